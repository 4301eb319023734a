# SPDX-License-Identifier: BSD-3-Clause
"""What behaviour.c and answers/ check. Those programs are ours, so they can be sanitized."""

import shlex

import pytest

# The drop-in is loaded before a sanitizer's runtime. A cancelled thread leaves its stack
# poisoned, and ASan would trip over that itself when it takes the thread's signal stack down.
SANITIZERS = """
export ASAN_OPTIONS="$ASAN_OPTIONS:verify_asan_link_order=0:use_sigaltstack=0"
export TSAN_OPTIONS="$TSAN_OPTIONS:atexit_sleep_ms=0"
"""


@pytest.mark.parametrize("device", ["udp", "shm", "emu"])
def test_behaviour(host, program, device):
    behaviour = shlex.quote(program("compat-behaviour"))
    output = host.script(f'{SANITIZERS}"$RUN" -v -d {device} {behaviour} 2>&1')
    assert "[  PASSED  ]" in output and "SKIPPED" not in output


@pytest.mark.parametrize("device", ["udp,ip=auto", "udp", "shm"])
def test_answers(host, program, device):
    answers = shlex.quote(program("compat-answers"))
    output = host.script(f'{SANITIZERS}"$RUN" -v -d {device} {answers} 127.0.0.1 2>&1')
    assert "[  PASSED  ]" in output and "SKIPPED" not in output


def test_slow_behaviour(host, program):
    behaviour = shlex.quote(program("compat-behaviour"))
    assert "[  PASSED  ]" in host.script(f'{SANITIZERS}"$RUN" -v -d udp {behaviour} slow 2>&1')
