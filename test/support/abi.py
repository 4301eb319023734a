# SPDX-License-Identifier: BSD-3-Clause
"""Hold the shared library to the recorded ABI, or record it.

Usage: abi.py BUILD_DIR [--record]

libabigail reads a probe with one variable for each exported function and each public type. Unlike
the library itself, that shows the enums that no prototype names, and nothing private.
"""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
BASELINE = ROOT / "lib/verbs/pollverbs.abi"
RULES = ROOT / "lib/verbs/pollverbs.abignore"
HEADERS = ROOT / "lib/verbs/include"


def probe_source(library: Path) -> str:
    headers = sorted(HEADERS.rglob("*.h"))
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    lines = [f"#include <{path.relative_to(HEADERS)}>" for path in headers]
    lines += [f"__typeof__({name}) *{version}_{name};"
              for name, version in sorted(re.findall(r" T (\w+)@+(\w+)", symbols))]
    for path in headers:
        lines += [f"{kind} {name} *{kind}_{name};"
                  for kind, name in re.findall(r"^(enum|struct) (\w+) {", path.read_text(), re.M)]
        macros = re.findall(r"^#define (PLV_(?!VERSION)\w+) \d", path.read_text(), re.M)
        lines += [f"enum of_{name} {{ VALUE_OF_{name} = {name} }} *of_{name};" for name in macros]
    return "\n".join(lines) + "\n"


def members(record: str) -> set[tuple[str | None, ...]]:
    return {(struct.get("name"), field.get("name"), member.get("layout-offset-in-bits"),
             field.get("type-id"))
            for struct in ElementTree.fromstring(record).iter("class-decl")
            for member in struct.findall("data-member") for field in member
            if field.get("name") != "reserved"}


def moved_members(before: str, after: str) -> list[str]:
    """The rule that lets a struct grow also hides every other change to it from abidiff."""
    return sorted(f"struct {struct}: {name} has gone, moved or changed its type"
                  for struct, name, *_ in members(before) - members(after))


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    current = BASELINE if sys.argv[2:] == ["--record"] else build / "pollverbs.abi"
    (build / "abi_probe.c").write_text(probe_source(build / "libpollverbs.so"))
    subprocess.run(["gcc", "-g", "-shared", "-fPIC", f"-I{HEADERS}", "abi_probe.c", "-o",
                    "abi_probe.so"], cwd=build, check=True)
    subprocess.run(["abidw", "--no-show-locs", "--no-corpus-path", "--no-comp-dir-path",
                    "--no-elf-needed", "--no-architecture", "--type-id-style", "hash",
                    "--out-file", current, "abi_probe.so"], cwd=build, check=True)
    moved = moved_members(BASELINE.read_text(), current.read_text())
    sys.stdout.writelines(f"{line}\n" for line in moved)
    return subprocess.run(["abidiff", "--no-added-syms", "--suppressions", RULES,
                           BASELINE, current]).returncode or int(bool(moved))


if __name__ == "__main__":
    sys.exit(main())
