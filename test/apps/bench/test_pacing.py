# SPDX-License-Identifier: BSD-3-Clause
"""--rate, --gap, --histogram and --percentiles."""

import csv
import json
import subprocess
import time

import pytest


@pytest.fixture
def bench(program):
    def run(*arguments, status=0):
        done = subprocess.run([program("plv-bench"), "--pair", *map(str, arguments)], text=True,
                              capture_output=True, timeout=60)
        assert done.returncode == status, done.stderr
        return done
    return run


@pytest.mark.parametrize("test", ["send_lat", "write_lat", "read_lat"])
@pytest.mark.parametrize("pace", ["--rate=1k", "--gap=1 ms"])
def test_paced_run_lasts_as_long_as_its_timetable(bench, test, pace):
    began = time.monotonic()
    row = json.loads(bench(test, pace, "-n", 200, "--verify", "--json").stdout)
    assert time.monotonic() - began > 0.2
    assert (row["iterations"], row["verified"]) == (200, True)


def test_rate_beyond_reach_counts_the_wait_to_send(bench):
    # All are due at once, so the median one waits for 2,500 round trips of two copies of 64 KiB.
    row = json.loads(bench("send_lat", "-s", "64k", "--rate=1000M", "-n", 5000, "--json").stdout)
    assert row["p50_us"] > 1000


def test_gap_is_not_counted_as_latency(bench):
    row = json.loads(bench("read_lat", "--gap=50ms", "-n", 5, "--json").stdout)
    assert row["p50_us"] < 25000


def test_histogram_and_percentile_file_hold_every_sample(bench, tmp_path):
    path = tmp_path / "latency.csv"
    done = bench("send_lat", "-n", 1000, "--json", "--histogram", "--percentiles", path)
    row = json.loads(done.stdout)
    assert sum(int(line.split()[1]) for line in done.stderr.splitlines() if "|" in line) == 1000
    points = [{key: float(value) for key, value in point.items()}
              for point in csv.DictReader(path.read_text().splitlines())]
    assert sum(point["count"] for point in points) == 1000
    for percent, key in (50, "p50_us"), (99, "p99_us"), (100, "max_us"):
        point = next(point for point in points if point["percentile"] >= percent)
        assert point["latency_us"] == pytest.approx(row[key], abs=1e-4)


@pytest.mark.parametrize("arguments, status, text", [
    ("send_bw --rate 1k", 2, "for latency tests"),
    ("send_lat --rate 1k --gap 5", 2, "not both"),
    ("write_lat --read-data", 2, "for send_lat and send_bw"),
    ("send_lat --gap soon", 2, "'soon' is not a time"),
    ("send_lat --gap 20s", 2, "--timeout must be"),
    ("send_lat --percentiles /dev/full", 1, "cannot write '/dev/full'"),
])
def test_bad_request_is_refused_with_its_cause(bench, arguments, status, text):
    assert text in bench(*arguments.split(), status=status).stderr
