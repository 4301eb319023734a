# SPDX-License-Identifier: BSD-3-Clause
"""Checks that every test of a guest gets, and the closing line."""

import signal

import pytest
from rig import Guest, RigError
from rig.kernel import KernelError, cached_kernel


def guests_of(item):
    return [value for value in (item.funcargs or {}).values() if isinstance(value, Guest)]


def pytest_sessionstart():
    # Clean up after a time limit as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        cached_kernel()
    except KernelError as error:
        pytest.exit(str(error), returncode=1)


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item):
    """After a test's body has passed: it fails if the model or the kernel has complained."""
    for guest in guests_of(item):
        faults = guest.new_faults()
        assert not faults, "\n".join(faults)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item):
    """Leave a shared guest idle, and show a failed test's faults with that test."""
    for guest in guests_of(item):
        try:
            guest.stop_jobs()
            print(*guest.new_faults(), sep="\n")
        except RigError as error:
            print(error)


def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors, skipped = (len(stats.get(outcome, []))
                                       for outcome in ("passed", "failed", "error", "skipped"))
    print(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
