# SPDX-License-Identifier: BSD-3-Clause
"""Build and run the libFuzzer targets for `./run fuzz`. See docs/internals/testing.md."""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# How many inputs make the quick run.
QUICK = {"roce": 2000, "eth": 1500, "cm": 2500, "endpoint": 1000, "devargs": 4000, "shm": 700,
         "model": 1500, "connectx": 700, "erdma": 700, "channel": 5000}

SETUP = ["-Db_sanitize=address,undefined", "-Db_lundef=false", "-Doptimization=1", "-Ddebug=false",
         "-Dc_args=-fsanitize=fuzzer-no-link -fno-sanitize-recover=all -gline-tables-only"]
# The time limit finds endless loops; the targets' own deadlines are on a virtual clock.
FLAGS = ["-max_len=2048", "-timeout=120", "-reload=0", "-print_funcs=0", "-print_final_stats=1"]
SANITIZERS = {"UBSAN_OPTIONS": "print_stacktrace=1",
              "ASAN_OPTIONS": "quarantine_size_mb=32:malloc_context_size=8"}


def build(folder: Path, targets: list[str]) -> None:
    if not (folder / "build.ninja").exists():
        subprocess.run(["/usr/bin/meson", "setup", str(folder), str(ROOT), *SETUP], check=True,
                       env={**os.environ, "CC": "clang"}, stdout=sys.stderr)
    subprocess.run(["ninja", "-C", str(folder), *(f"test/fuzz/fuzz_{name}" for name in targets)],
                   check=True, stdout=sys.stderr)


def fuzz(folder: Path, name: str, seconds: int) -> bool:
    """One run of one target: the quick one, or with `seconds` a search."""
    work = folder / "fuzz" / name
    corpus = work / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    command = [str(folder / "test/fuzz" / f"fuzz_{name}"), *FLAGS, f"-artifact_prefix={work}/"]
    if seconds:
        command = ["prlimit", f"--cpu={seconds}:", *command, str(corpus)]
        mode = {"PLV_FUZZ_CORPUS": str(corpus)}
    else:
        # Leaks show at the exit; looking for them after single inputs takes a varying time.
        command += ["-seed=1", "-detect_leaks=0", f"-runs={QUICK[name]}"]
        mode = {"PLV_FUZZ_BLIND": "1"}

    log = work / ("search.log" if seconds else "quick.log")
    with log.open("w") as file:
        status = subprocess.call(command, stdout=file, stderr=file,
                                 env={**SANITIZERS, **os.environ, **mode})
    text = log.read_text(errors="replace")
    inputs = re.findall(r"number_of_executed_units: (\d+)", text)
    edges = re.findall(r" cov: (\d+)", text)
    if status or not inputs or not edges:
        report = "".join(re.findall(r"^(?!#\d+\t).*\n", text, re.MULTILINE))
        print(f"{report}{name}: FAILED; the log is {log}", flush=True)
        return False
    print(f"{name}: {inputs[-1]} inputs reached {edges[-1]} edges", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run fuzz", description="Fuzz the parsers.")
    parser.add_argument("--seconds", type=int, default=0, metavar="N",
                        help="after the quick run, search for this much CPU time on each target")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(QUICK))
    args = parser.parse_args(sys.argv[2:])
    targets = list(dict.fromkeys(name.lower() for name in args.targets or QUICK))
    for name in set(targets) - set(QUICK):
        parser.error(f"there is no target {name}; the targets are {', '.join(QUICK)}")
    if args.seconds < 0:
        parser.error("--seconds must not be negative")

    folder = Path(sys.argv[1])
    try:
        build(folder, targets)
    except subprocess.CalledProcessError:
        print(f"fuzz: cannot build the targets\n0 passed, {len(targets)} failed")
        return 1

    def run(name: str) -> bool:
        return fuzz(folder, name, 0) and (not args.seconds or fuzz(folder, name, args.seconds))

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = sum(pool.map(run, targets))
    print(f"{passed} passed, {len(targets) - passed} failed")
    return int(passed < len(targets))


if __name__ == "__main__":
    sys.exit(main())
