# SPDX-License-Identifier: BSD-3-Clause
"""The row of results that perftest's ib_*_lat and ib_*_bw print."""

import math
import re
from dataclasses import dataclass

ROW = re.compile(r"^ (\d+) +(\d+) +\S+\s+\S+\s+(\S+)", re.MULTILINE)


@dataclass(frozen=True)
class Report:
    """`figure` is the median latency in microseconds, or millions of messages a second.

    After its run, perftest fits its cycle counter to the clock, and one preemption can spoil the
    fit. It then prints rates of 0 and latencies of inf for a run that worked: `figure` is None.
    """

    size: int
    iterations: int
    figure: float | None


def read_report(output: str) -> Report:
    row = ROW.search(output)
    if not row:
        raise ValueError(f"perftest printed no results: {output[-500:]!r}")
    figure = float(row[3])
    return Report(int(row[1]), int(row[2]), figure if 0 < figure < math.inf else None)
