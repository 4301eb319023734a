# SPDX-License-Identifier: BSD-3-Clause
"""The verdicts of programs in a guest that check their own data."""

import json
import re

from rig import Guest, Job

# Conformance cases. Only a device that keeps the keys itself can say what was wrong with one.
DIAGNOSES = ["local_error_names_its_key_range_or_right",
             "log_has_a_first_error_once_and_no_disconnection_or_flood"]


def passed(job: Job) -> int:
    """How many cases of a cmocka program have passed."""
    found = re.search(r"PASSED +\] (\d+) test", job.stdout + job.stderr)
    assert found, job.stdout + job.stderr
    return int(found[1])


def assert_verified(job: Job, count: int) -> None:
    """Wait for so many runs of plv-bench with --verify and --json."""
    rows = [json.loads(line) for line in job.wait().stdout.splitlines()]
    assert len(rows) == count
    assert all(row["verified"] and row["errors"] == 0 and row["iterations"] for row in rows), rows


def exchange(guest: Guest, first: tuple[str, bool], second: tuple[str, bool]) -> None:
    """Pipe two vm-exchange programs, each a (command, as_user), to each other."""
    guest.run("rm -f /run/to[01]; mkfifo -m 666 /run/to0 /run/to1")
    jobs = [guest.start(f"{first[0]} 0 </run/to0 >/run/to1", user=first[1]),
            guest.start(f"{second[0]} 1 >/run/to0 </run/to1", user=second[1])]
    statuses = [job.wait(check=False).status for job in jobs]
    assert statuses == [0, 0], "".join(job.stderr for job in jobs)
    assert all("checked" in job.stderr for job in jobs)
