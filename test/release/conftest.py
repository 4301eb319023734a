# SPDX-License-Identifier: BSD-3-Clause
"""Fixtures for ./run release, and its closing line."""

import pytest

from processes import Process
from releases import Release, commits


@pytest.fixture(scope="session", params=commits(), ids=lambda commit: commit[:7])
def release(request, build_dir):
    return Release(build_dir, request.param)


@pytest.fixture
def start():
    """Process(), for one that is killed at the end of the test."""
    started = []

    def launch(*arguments):
        started.append(Process(*arguments))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.popen.wait()


def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors = (len(stats.get(kind, [])) for kind in ("passed", "failed", "error"))
    print(f"{passed} passed, {failed + errors} failed")
