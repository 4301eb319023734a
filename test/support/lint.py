# SPDX-License-Identifier: BSD-3-Clause
"""Run every linter, on the whole tree or on the given files and folders.

Usage: lint.py BUILD_DIR [PATH...]
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from layers import check_cycles, check_includes

ROOT = Path(__file__).resolve().parents[2]
PUBLIC = Path("lib/verbs/include")
PYTHON = "/usr/bin/python3"
# Padding would be bytes that callers do not zero, where a struct later grows.
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wpadded", "-Werror", "-fsyntax-only", f"-I{PUBLIC}"]


def list_files(paths: list[str]) -> list[Path]:
    """The files under `paths` that git does not ignore, relative to the root."""
    listing = subprocess.check_output(
        ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths],
        cwd=ROOT, text=True)
    return sorted({Path(name) for name in listing.split("\0") if (ROOT / name).is_file()})


def language(path: Path) -> str:
    with path.open(errors="replace") as file:
        first = file.readline()
    if path.suffix in (".c", ".h"):
        return "c"
    if path.suffix == ".py" or re.match(r"#!.*python", first):
        return "python"
    if path.suffix == ".sh" or re.match(r"#!.*sh\b", first):
        return "shell"
    return "meson" if path.name == "meson.build" else ""


def is_test(path: Path) -> bool:
    return path.name.startswith("test_") or path.name == "conftest.py"


def commands(build: Path, files: list[Path]) -> list[list[str]]:
    c, python, shell = ([str(path) for path in files if language(path) == name]
                        for name in ("c", "python", "shell"))
    database = json.loads((build / "compile_commands.json").read_text())
    # The builds without fast paths or counters have the same sources, and by design dead code.
    variants = ("-DPLV_FAST_PATHS=0", "-DPLV_QP_COUNTERS=0")
    database = [entry for entry in database
                if not any(variant in entry["command"] for variant in variants)]
    tidy = build / "tidy"
    tidy.mkdir(exist_ok=True)
    (tidy / "compile_commands.json").write_text(json.dumps(database))
    compiled = {Path(entry["directory"], entry["file"]).resolve() for entry in database}
    typed = [Path(name) for name in python if not is_test(Path(name))]

    batches = [(["clang-format", "--dry-run", "--Werror"], c),
               (["shellcheck", "--external-sources"], shell),
               ([PYTHON, "-m", "flake8"], python)]
    # A folder at a time: scripts of different folders may share a module name.
    batches += [([PYTHON, "-m", "mypy", "--strict", "--scripts-are-modules", "--cache-dir",
                  str(build / "mypy" / folder)], [str(p) for p in typed if p.parent == folder])
                for folder in {path.parent for path in typed}]
    jobs = [command + names for command, names in batches if names]
    for name in c:
        if ROOT / name in compiled:
            jobs.append(["clang-tidy", "--quiet", "-p", str(tidy), name])
        elif Path(name).is_relative_to(PUBLIC):
            jobs.append(["gcc", "-std=c11", *STRICT, "-x", "c", name])
            jobs.append(["g++", "-std=c++17", *STRICT, "-include", name, "-x", "c++", "/dev/null"])
    return jobs


def run(command: list[str]) -> str:
    """What the command printed if it failed; otherwise nothing."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return f"{done.stdout}{' '.join(command[:4])} ...: failed" if done.returncode else ""


def check_licences(files: list[Path]) -> list[str]:
    return [f"{path}: no SPDX line at the top" for path in files
            if language(path) and "SPDX-License-Identifier" not in path.read_text()[:200]]


def check_exports(build: Path) -> list[str]:
    """The shared library exports what the public headers declare, and nothing else."""
    headers = "".join(path.read_text() for path in PUBLIC.rglob("*.h"))
    declared = set(re.findall(r"^PLV_API\b[^;(]*?(\w+)\(", headers, re.MULTILINE))
    symbols = subprocess.check_output(
        ["nm", "--dynamic", "--defined-only", str(build / "libpollverbs.so")], text=True)
    exported = set(re.findall(r"^\w+ [^A] (\w+)", symbols, re.MULTILINE))
    return ([f"{name} is exported but not declared PLV_API" for name in exported - declared] +
            [f"{name} is declared PLV_API but not exported" for name in declared - exported])


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    paths = [os.path.abspath(path) for path in sys.argv[2:]]
    for path in paths:
        if not os.path.exists(path) or not Path(path).resolve().is_relative_to(ROOT):
            print(f"lint: {path} is not a file or folder of this project", file=sys.stderr)
            return 2
    files = list_files(paths)
    os.chdir(ROOT)

    problems = check_licences(files) + check_includes(ROOT, files) + check_cycles(ROOT, files)
    if any(path.is_relative_to(PUBLIC) for path in files):
        problems += check_exports(build)
        problems += filter(None, [run([PYTHON, "test/support/abi.py", str(build)])])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        problems += filter(None, pool.map(run, commands(build, files)))
    for problem in problems:
        print(problem)
    print(f"lint: {len(files)} files, {len(problems)} failed checks")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
