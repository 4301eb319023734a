# SPDX-License-Identifier: BSD-3-Clause
"""The totals of ./run test never hide a failure and never count a skip as a pass."""

from collections import Counter

import pytest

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
