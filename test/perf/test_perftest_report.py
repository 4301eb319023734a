# SPDX-License-Identifier: BSD-3-Clause
"""Reading perftest's results, timed or not."""

import pytest

import probes
from perftest_report import Report, read_report

HEAD = " TX depth        : 128\n GID: 00:00:00\n #bytes     #iterations    BW peak[MB/sec]\n"
RATE = " 65536      200              9000.10            8000.20\t\t   0.128003\n"
NO_RATE = " 65536      200              0.00               0.00   \t\t   0.000000\n"
LATENCY = " 2       200          0.21           9.50         0.25     \t       0.30  \t0.61\n"
NO_LATENCY = " 2       200          inf            inf          inf      \t       inf   \t-nan\n"


@pytest.mark.parametrize("row, report", [
    (RATE, Report(65536, 200, 0.128003)), (NO_RATE, Report(65536, 200, None)),
    (LATENCY, Report(2, 200, 0.25)), (NO_LATENCY, Report(2, 200, None))])
def test_row_gives_its_counts_and_a_figure_only_if_it_was_timed(row, report):
    assert read_report(HEAD + row) == report


def test_output_without_a_row_is_an_error():
    with pytest.raises(ValueError, match="no results"):
        read_report(HEAD + " Completion with error at client\n")


def test_benchmark_repeats_an_untimed_run(monkeypatch):
    rows = iter([NO_RATE, RATE])
    monkeypatch.setattr(probes, "perftest_output", lambda *_: next(rows))
    assert probes.perftest(None, "send_bw", "", 200) == {"msg_per_s": pytest.approx(128003)}


def test_benchmark_fails_if_no_run_is_timed(monkeypatch):
    monkeypatch.setattr(probes, "perftest_output", lambda *_: NO_LATENCY)
    with pytest.raises(probes.Failure, match="could not calibrate"):
        probes.perftest(None, "send_lat", "", 200)
