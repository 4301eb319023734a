# SPDX-License-Identifier: BSD-3-Clause
"""Hold the shared library to the recorded ABI, or record it.

Usage: abi.py BUILD_DIR [--record]
"""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BASELINE = ROOT / "lib/verbs/pollverbs.abi"
RULES = ROOT / "lib/verbs/pollverbs.abignore"
HEADERS = ROOT / "lib/verbs/include"


def describe(library: Path, out: Path) -> None:
    subprocess.run(["abidw", "--headers-dir", HEADERS, "--drop-private-types",
                    "--exported-interfaces-only", "--drop-undefined-syms", "--no-show-locs",
                    "--no-corpus-path", "--no-comp-dir-path", "--no-elf-needed", "--short-locs",
                    "--no-architecture", "--suppressions", RULES,
                    "--type-id-style", "hash", "--out-file", out, library],
                   check=True)


def main() -> int:
    build = Path(sys.argv[1])
    current = BASELINE if sys.argv[2:] == ["--record"] else build / "pollverbs.abi"
    describe(build / "libpollverbs.so", current)
    return subprocess.run(["abidiff", "--no-added-syms", "--suppressions", RULES,
                           BASELINE, current]).returncode


if __name__ == "__main__":
    sys.exit(main())
