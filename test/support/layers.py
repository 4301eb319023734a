# SPDX-License-Identifier: BSD-3-Clause
"""Which parts of the tree may include which: docs/internals/architecture.md as a check."""

import os
import re
from graphlib import TopologicalSorter
from pathlib import Path

BASE = {"config", "lib/base"}
CORE = BASE | {"lib/mem", "lib/verbs"}
ADAPTER = CORE | {"lib/mtt", "lib/pci", "drivers/erdma/hw.h"}
ROCE = CORE | {"drivers/soft", "drivers/soft/core", "drivers/soft/roce"}

# A file belongs to the longest of these that its path starts with.
MAY_INCLUDE: dict[str, set[str]] = {
    "config": set(),
    "lib/base": set(),
    "lib/mem": BASE,
    "lib/mtt": BASE | {"lib/mem"},
    "lib/pci": BASE | {"lib/mem"},
    "lib/verbs": BASE | {"lib/mem", "lib/verbs/hold.h"},
    "lib/verbs/hold.h": set(),
    "lib/telemetry": CORE,
    "lib/cm": BASE | {"lib/verbs/hold.h"},
    "lib/compat": BASE,
    "drivers/erdma/hw": BASE,
    "drivers/erdma/hw.h": {"drivers/erdma/hw"},
    "drivers/erdma": ADAPTER,
    "drivers/soft": CORE,
    "drivers/soft/core": CORE | {"drivers/soft"},
    "drivers/soft/shm": CORE | {"drivers/soft", "drivers/soft/core"},
    "drivers/soft/roce": ROCE - {"drivers/soft/roce"},
    "drivers/soft/roce/eth": ROCE,
    "drivers/soft/roce/udp": ROCE,
    "drivers/emu": ADAPTER | {"drivers/soft"},
    "drivers": ADAPTER | {"lib/telemetry", "drivers/erdma", "drivers/emu", "drivers/soft",
                          "drivers/soft/roce/eth", "drivers/soft/roce/udp"},
    "apps/common": BASE,
    "apps/examples": set(),
    "apps/bench": BASE | {"apps/common"},
    "apps/info": BASE | {"apps/common"},
    "apps/run": {"apps/common", "lib/compat"},
    "apps/emu": {"apps/common", "drivers/emu", "drivers/erdma/hw.h"},
}
SEARCH_PATH = [".", "lib", "drivers", "apps", "apps/common", "apps/bench"]


def part_of(path: Path) -> str:
    return max((part for part in MAY_INCLUDE if path.is_relative_to(part)), key=len, default="")


def check_includes(root: Path, files: list[Path]) -> list[str]:
    """The includes of `files`, which are relative to `root`, that the table does not allow."""
    TopologicalSorter(MAY_INCLUDE).prepare()  # raises if the table itself has a cycle
    problems = []
    for path in files:
        if path.suffix not in (".c", ".h") or path.parts[0] == "test":
            continue
        ours = part_of(path)
        if not ours:
            problems.append(f"{path}: its folder has no place in test/support/layers.py")
            continue
        for name in re.findall(r'^#include "(.*)"', (root / path).read_text(), re.MULTILINE):
            places = (Path(os.path.normpath(Path(folder, name)))
                      for folder in [str(path.parent), *SEARCH_PATH])
            theirs = next((part_of(place) for place in places if (root / place).exists()), name)
            if theirs != ours and theirs not in MAY_INCLUDE[ours]:
                problems.append(f"{path}: {ours} may not include {name}, of {theirs}")
    return problems
