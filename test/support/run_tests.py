# SPDX-License-Identifier: BSD-3-Clause
"""Run meson's tests and count their cmocka and pytest cases.

Usage: run_tests.py BUILD_DIR [--all] [options of `meson test`]

The suite `long` is left out, unless there is --all, a --suite or the name of a test.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

CMOCKA_LINE = re.compile(r"\[ +(RUN|OK|FAILED|SKIPPED|REASON) +\] (.*)")
PYTEST_LINE = re.compile(r"(PASSED|FAILED|ERROR) (\S+\.py\b.*)")
PYTEST_SKIP = re.compile(r"SKIPPED \[(\d+)\] \S+ (.*)")
PASSING_CASE = re.compile(r"^\[ RUN +\] (.*)\n\[ +OK \] \1\n|^PASSED \S+\.py\b.*\n", re.M)
MESON_LINE = re.compile(r" *(\d+/\d+) .* ([A-Z]+) +[\d.]+s\b")
NO_REASON = "no reason given"
# Meson's options whose value could be taken for the name of a test.
WITH_VALUE = ["--maxfail", "--repeat", "--gdb-path", "--wrapper", "--no-suite", "--logbase",
              "--num-processes", "-j", "--timeout-multiplier", "-t", "--setup", "--test-args", "-C"]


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
    """Print the failures and the totals, and file the skips' reasons. True if nothing failed."""
    passed = skipped = 0
    failures, skips = [], []
    for line in log.read_text().splitlines():
        entry = json.loads(line)
        tally = count_program(entry["result"], entry["returncode"], entry["stdout"])
        passed += tally.passed
        skipped += tally.skips.total()
        failures += [f"{entry['name']}: {name}" for name in tally.failures]
        skips += [f"skipped {count} in {entry['name']}: {reason}\n"
                  for reason, count in tally.skips.items()]
        if tally.failures:
            print(f"=== {entry['name']}: {entry['result']}\n$ {shlex.join(entry['command'] or [])}")
            print(PASSING_CASE.sub("", entry["stdout"]) + entry.get("stderr", ""))
    reasons = log.with_name("skips.txt")
    reasons.write_text("".join(sorted(skips)))
    for failure in failures:
        print(f"failed: {failure}")
    print(f"Every program's output and time: {log.with_suffix('.txt')}")
    if skipped:
        print(f"The reason for each skip: {reasons}")
    print(f"{passed} passed, {len(failures)} failed, {skipped} skipped")
    return not failures


def read_options(options: list[str]) -> tuple[list[str], bool]:
    """The options for meson, and whether they ask for meson's own output."""
    parser = argparse.ArgumentParser(prog="./run test", add_help=False)
    parser.add_argument("--suite")
    parser.add_argument("--list", "--help", "-h", action="store_true")
    parser.add_argument("--verbose", "-v", "--gdb", "--interactive", action="store_true")
    parser.add_argument(*WITH_VALUE)
    known, rest = parser.parse_known_args(options)
    chosen = known.suite or any(not word.startswith("-") for word in rest)
    short = [] if chosen or known.list or "--all" in rest else ["--no-suite", "long"]
    return [*short, *(word for word in options if word != "--all")], known.list or known.verbose


def run_quietly(command: list[str]) -> tuple[int, str]:
    """Keep meson's output. A terminal gets one line of progress, which is wiped at the end."""
    lines = []
    ended = {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace") as meson:
        for line in meson.stdout or []:
            lines.append(line)
            if sys.stdout.isatty() and (match := MESON_LINE.match(line)):
                ended[match[1]] = match[2]
                bad = sum(result not in ("OK", "SKIP") for result in ended.values())
                print(f"\r{match[1]} programs, {bad} failed\x1b[K", end="", flush=True)
    if ended:
        print("\r\x1b[K", end="")
    return meson.returncode, "".join(lines)


def main() -> int:
    build, *words = sys.argv[1:]
    options, direct = read_options(words)
    log = Path(build) / "meson-logs/cases-default.json"
    log.unlink(missing_ok=True)
    command = ["/usr/bin/meson", "test", "-C", build, "--no-rebuild", "--setup", "default",
               "--logbase", "cases", *options]
    status, output = (subprocess.call(command), "") if direct else run_quietly(command)
    if not log.exists():
        if {"--list", "--help", "-h"} & set(options):
            return status
        print(f"{output}no test ran; `./run test --list` shows their names", file=sys.stderr)
        return 1
    if status != 0 and "\nOk:" not in output:
        print(output, end="")  # meson itself has failed, before its summary
    return 0 if report(log) and status == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
