# SPDX-License-Identifier: BSD-3-Clause
"""In the tests' environment, each sanitizer of this build fails a program that it should."""

import os
import re
import subprocess

import pytest

MISTAKES = {
    "address": [("leak", "LeakSanitizer: detected"), ("use-after-free", "heap-use-after-free")],
    "undefined": [("overflow", "signed integer overflow")],
    "thread": [("race", "data race")],
}
SANITIZERS = os.environ["PLV_SANITIZERS"].split(",")
CASES = [case for name in SANITIZERS for case in MISTAKES.get(name, [])]


def test_program_without_a_mistake_passes(program):
    subprocess.run([program("canary")], check=True, timeout=60)


@pytest.mark.parametrize("mistake, report", CASES)
def test_mistake_fails_the_program(program, mistake, report):
    run = subprocess.run([program("canary"), mistake], capture_output=True, text=True, timeout=60)
    assert run.returncode != 0 and report in run.stderr


def test_each_suppression_names_a_function_of_the_software_devices(source_dir):
    """A stale name would show only in the rare run that has the race."""
    suppressions = (source_dir / "test/support/tsan.supp").read_text()
    names = set(re.findall(r"(?m)^race:\^(\w+)\$$", suppressions))
    defined = {name for path in (source_dir / "drivers/soft").rglob("*.[ch]")
               for name in re.findall(r"(?m)^(\w+)\(", path.read_text())}
    assert names and not names - defined
