# SPDX-License-Identifier: BSD-3-Clause
"""Run meson's tests and count their cmocka and pytest cases.

Usage: run_tests.py BUILD_DIR [options of `meson test`]
"""

import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

CMOCKA_LINE = re.compile(r"\[ +(RUN|OK|FAILED|SKIPPED|REASON) +\] (.*)")
PYTEST_LINE = re.compile(r"(PASSED|FAILED|ERROR) (\S+\.py\b.*)")
PYTEST_SKIP = re.compile(r"SKIPPED \[(\d+)\] \S+ (.*)")
NO_REASON = "no reason given"


@dataclass
class Tally:
    passed: int = 0
    failures: list[str] = field(default_factory=list)
    skips: Counter[str] = field(default_factory=Counter)  # by reason


def count_cases(output: str) -> Tally:
    """Count the cases that one program reported. One that started and never ended has failed."""
    tally = Tally()
    running = None
    reason = NO_REASON
    for line in output.splitlines():
        if match := CMOCKA_LINE.search(line):
            word, text = match.groups()
            if word == "RUN":
                if running:
                    tally.failures.append(running)
                running, reason = text, NO_REASON
            elif word == "REASON":
                reason = text
            elif text == running:  # cmocka's closing summary repeats the names
                running = None
                if word == "OK":
                    tally.passed += 1
                elif word == "FAILED":
                    tally.failures.append(text)
                else:
                    tally.skips[reason] += 1
        elif match := PYTEST_LINE.match(line):
            if match[1] == "PASSED":
                tally.passed += 1
            else:
                tally.failures.append(match[2])
        elif match := PYTEST_SKIP.match(line):
            tally.skips[match[2]] += int(match[1])
    if running:
        tally.failures.append(running)
    return tally


def count_program(result: str, returncode: int, output: str) -> Tally:
    """Add meson's verdict, which also sees crashes, timeouts and sanitizer reports at exit."""
    tally = count_cases(output)
    if result == "SKIP":
        tally.skips[output.strip().rpartition("\n")[2] or NO_REASON] += 1
    elif result != "OK":
        if not tally.failures:
            tally.failures.append(f"{result} (exit status {returncode})")
    elif tally == Tally():
        tally.passed = 1  # a plain program, which reports by its exit status alone
    return tally


def report(log: Path) -> bool:
    """Print the skips, the failures and the totals. True if nothing failed."""
    passed = skipped = 0
    failures = []
    for line in log.read_text().splitlines():
        entry = json.loads(line)
        tally = count_program(entry["result"], entry["returncode"], entry["stdout"])
        passed += tally.passed
        skipped += tally.skips.total()
        failures += [f"{entry['name']}: {name}" for name in tally.failures]
        for reason, count in tally.skips.items():
            print(f"skipped {count} in {entry['name']}: {reason}")
    for failure in failures:
        print(f"failed: {failure}")
    print(f"{passed} passed, {len(failures)} failed, {skipped} skipped")
    return not failures


def main() -> int:
    build, *options = sys.argv[1:]
    log = Path(build) / "meson-logs/cases-default.json"
    log.unlink(missing_ok=True)
    status = subprocess.call(["/usr/bin/meson", "test", "-C", build, "--no-rebuild",
                              "--print-errorlogs", "--setup", "default", "--logbase", "cases",
                              *options])
    if not log.exists():
        if {"--list", "--help", "-h"} & set(options):
            return status
        print("no test ran; `./run test --list` shows their names", file=sys.stderr)
        return 1
    return 0 if report(log) and status == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
