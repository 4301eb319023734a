# SPDX-License-Identifier: BSD-3-Clause
"""The totals of ./run test never hide a failure and never count a skip as a pass."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import run_tests
from run_tests import Tally, count_program

PASS = "[ RUN      ] a\n[       OK ] a\n"


def test_cmocka_cases_are_counted_once_despite_the_closing_summary():
    output = (PASS + "[ RUN      ] b\n[  FAILED  ] b\n"
              "[ RUN      ] c\n[  REASON  ] no SRQ\n[  SKIPPED ] c\n"
              "[  SKIPPED ] c\n[  FAILED  ] 1 test(s), listed below:\n[  FAILED  ] b\n")
    assert count_program("FAIL", 1, output) == Tally(1, ["b"], Counter({"no SRQ": 1}))


@pytest.mark.parametrize("result", ["FAIL", "TIMEOUT"])
def test_case_that_never_ends_is_a_failure(result):
    assert count_program(result, -11, PASS + "[ RUN      ] b\n") == Tally(1, ["b"])


def test_case_whose_setup_fails_is_a_failure():
    assert count_program("FAIL", 1, "[ RUN      ] b\n" + PASS) == Tally(1, ["b"])


def test_bad_exit_after_passing_cases_is_a_failure():
    assert count_program("FAIL", 23, PASS) == Tally(1, ["FAIL (exit status 23)"])


def test_pytest_summary_is_counted():
    output = ("PASSED a/test_a.py::test_x[1 2]\nFAILED a/test_a.py::test_y\nERROR a/test_b.py\n"
              "SKIPPED [3] a/test_a.py:7: needs root\n")
    assert count_program("FAIL", 1, output) == Tally(
        1, ["a/test_a.py::test_y", "a/test_b.py"], Counter({"needs root": 3}))


def test_program_that_skips_itself_gives_its_last_line_as_the_reason():
    assert count_program("SKIP", 77, "hello\nneeds root\n") == Tally(
        skips=Counter({"needs root": 1}))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """run("OPTIONS") gives the status and the lines of a run in a project of four programs."""
    root = tmp_path_factory.mktemp("project")
    (root / "meson.build").write_text(r"""
        project('sample')
        add_test_setup('default', is_default: true)
        sh = find_program('sh')
        test('quick', sh, args: ['-c', 'true'], suite: 'unit')
        test('slow', sh, args: ['-c', 'true'], suite: ['unit', 'long'])
        test('absent', sh, args: ['-c', 'echo needs a card; exit 77'])
        test('broken', sh, args: ['-c', 'seq 500; echo why >&2; exit 3'], suite: 'bad')
        """)
    subprocess.run(["/usr/bin/meson", "setup", root / "build", root], check=True, timeout=60)

    def call(options):
        done = subprocess.run([sys.executable, run_tests.__file__, root / "build",
                               *options.split()], capture_output=True, text=True, timeout=60)
        return done.returncode, (done.stdout + done.stderr).splitlines()
    return call


def test_good_run_is_three_lines_and_names_the_file_of_reasons(run):
    status, lines = run("--no-suite bad")
    assert (status, len(lines), lines[-1]) == (0, 3, "1 passed, 0 failed, 1 skipped")
    log, reasons = (Path(line.split(": ")[1]).read_text() for line in lines[:2])
    assert "quick" in log and reasons.endswith("absent: needs a card\n")


def test_failure_is_shown_in_full(run):
    status, lines = run("")
    assert (status, lines[-1]) == (1, "1 passed, 1 failed, 1 skipped")
    assert lines[2:503] == [*map(str, range(1, 501)), "why"]
    assert lines[-4].endswith("broken: FAIL (exit status 3)")


@pytest.mark.parametrize("options, passed", [
    ("-t 10", 1), ("--timeout-multiplier 10 --num-processes=1", 1), ("--all", 2),
    ("--suite long", 1), ("--suite=unit", 2), ("slow", 1), ("-t 2 quick slow", 2),
])
def test_long_suite_runs_only_when_asked_for(run, options, passed):
    status, lines = run(f"--no-suite bad {options}")
    assert (status, lines[-1].split(",")[0]) == (0, f"{passed} passed")


def test_list_shows_long_tests_too(run):
    status, lines = run("--list")
    assert status == 0 and any(line.endswith("slow") for line in lines)


def test_unknown_name_is_a_failure(run):
    status, lines = run("quack")
    assert status == 1 and "no test ran" in lines[-1]
