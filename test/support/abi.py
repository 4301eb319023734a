# SPDX-License-Identifier: BSD-3-Clause
"""Hold the shared library to the recorded ABI, or record it.

Usage: abi.py BUILD_DIR [--record]
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BASELINE = ROOT / "lib/verbs/pollverbs.abi"
HEADERS = ROOT / "lib/verbs/include"


def describe(library: Path, out: Path) -> None:
    subprocess.run(["abidw", "--headers-dir", HEADERS, "--drop-private-types",
                    "--exported-interfaces-only", "--drop-undefined-syms", "--no-show-locs",
                    "--no-corpus-path", "--no-comp-dir-path", "--no-elf-needed", "--short-locs",
                    "--no-architecture", "--type-id-style", "hash", "--out-file", out, library],
                   check=True)
    # Which source file a function is in is no part of the ABI.
    out.write_text(re.sub(r"(<abi-instr [^>]*) path='[^']*'", r"\1", out.read_text()))


def main() -> int:
    build = Path(sys.argv[1])
    current = BASELINE if sys.argv[2:] == ["--record"] else build / "pollverbs.abi"
    describe(build / "libpollverbs.so", current)
    return subprocess.run(["abidiff", "--no-added-syms", "--suppressions",
                           BASELINE.with_suffix(".abignore"), BASELINE, current]).returncode


if __name__ == "__main__":
    sys.exit(main())
