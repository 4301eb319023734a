# SPDX-License-Identifier: BSD-3-Clause
"""These tests mostly sleep, so AT_ONCE of a file's tests run at a time, each on its own stage."""

from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.register_assert_rewrite("actors", "stages", "workload")

from stages import Stage  # noqa: E402


def perform(item, program):
    with Stage(program) as stage:
        stage.perform(item.function, **(item.callspec.params if hasattr(item, "callspec") else {}))


@pytest.fixture(name="performances", scope="module")
def fixture_performances(request, program):
    pool = ThreadPoolExecutor(request.module.AT_ONCE)
    yield {item: pool.submit(perform, item, program)
           for item in request.session.items if item.path == request.path}
    pool.shutdown(cancel_futures=True)


@pytest.fixture(name="stage")
def fixture_stage(request, performances):
    """The test itself gets a Stage. This is for pytest_pyfunc_call()."""
    return performances[request.node]


def pytest_pyfunc_call(pyfuncitem):
    pyfuncitem.funcargs["stage"].result()
    return True
