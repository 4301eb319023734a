# SPDX-License-Identifier: BSD-3-Clause
"""The layout as a check: includes point down the layers, and nothing depends on itself.

Usage: layers.py [FOLDER...]
"""

import os
import re
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

# From the top down. A part may include the parts on the lines below its own, but not those beside
# it. A file belongs to the longest name that its path starts with; * is any one folder.
LAYERS = [
    "apps/*",
    "apps/common",
    "lib/channel lib/compat",
    "lib/cm lib/telemetry",
    "drivers",
    "drivers/emu",
    "drivers/emu/*",
    "drivers/emu/common",
    "drivers/*",
    "drivers/card drivers/mlx5/queues",
    "drivers/*/hw.h",
    "drivers/*/hw",
    "drivers/soft/* drivers/soft/roce/*",
    "drivers/soft/roce",
    "drivers/soft/roce/dc drivers/soft/roce/tid",
    "drivers/soft/roce/rc",
    "drivers/soft/roce/common drivers/soft/roce/taps",
    "drivers/soft/roce/wire",
    "drivers/soft/core",
    "drivers/soft",
    "lib/verbs",
    "lib/pci lib/mtt lib/dpdk",
    "lib/mem",
    "lib/base",
    "config lib/verbs/include",
]

# These may include, of the layers below them, only what stands beside the first name that fits.
ONLY = {
    "apps/examples": "",
    "apps/run": "apps/common lib/compat/environment.h",
    "apps/emu": "apps/common drivers/emu drivers/*/hw.h",
    "apps/info": "apps/common lib/base lib/verbs/table.h",
    "apps": "apps/common lib/base",
    "lib/channel": "lib/base",
    "lib/compat": "lib/base",
    "lib/cm": "lib/base lib/verbs/connector.h lib/verbs/hold.h",
    "drivers/*/hw": "lib/base",
    "drivers/registry.c": "lib",
}

# What starts or stands for DPDK's EAL is used only in lib/dpdk, and by programs that start it.
EAL_HEADER = re.compile(r"#\s*include\s*<(rte_(?:eal\w*|alarm|lcore|launch|interrupts)\.h)>")
EAL_USERS = ["lib/dpdk", "apps"]

# In each of these folders, with its subfolders that no layer names, modules may call each other
# both ways: their objects or state machines act on one another. Elsewhere calls go one way.
MUTUAL_CALLS = ["drivers/erdma", "drivers/mlx5/queues", "lib/cm", "lib/compat"]

PUBLIC = "lib/verbs/include"
SOURCE_FOLDERS = ["lib", "drivers", "apps"]
SEARCH_PATH = [".", "lib", "drivers", "apps/common", PUBLIC]

COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|//[^\n]*|(["'])(\\.|[^\\\n])*?\1""", re.DOTALL)
FUNCTION = re.compile(r"^(\w[^\n;]*)\n(\w+)\([^;{]*\n(\{.*?^\})", re.MULTILINE | re.DOTALL)
TABLE = re.compile(r"^(\w[^\n;(]*?)(\w+)(?:\[\w*\])* = (\{.*?\});$", re.MULTILINE | re.DOTALL)

Graph = dict[Path, dict[Path, str]]  # who depends on whom, and why


class Definition(NamedTuple):
    path: Path
    name: str
    static: bool
    uses: set[str]


def is_under(path: Path, name: str) -> bool:
    pattern = name.split("/")
    parts = path.parent.parts if pattern[-1] == "*" else path.parts
    return len(parts) >= len(pattern) and all(map(fnmatchcase, parts, pattern))


def place(path: Path) -> tuple[int, Path] | None:
    """The line of LAYERS that holds `path`, and the part that it belongs to."""
    found = [(name.count("/") + 1, "*" not in name, line)
             for line, names in enumerate(LAYERS) for name in names.split() if is_under(path, name)]
    if not found:
        return None
    length, _, line = max(found)
    return line, Path(*path.parts[:length])


def is_source(path: Path) -> bool:
    return path.suffix in (".c", ".h") and path.parts[0] in SOURCE_FOLDERS


def sources(root: Path, folders: list[str]) -> list[Path]:
    return sorted(path.relative_to(root) for folder in folders
                  for path in (root / folder).rglob("*.[ch]"))


def includes(root: Path, path: Path) -> Iterator[Path]:
    """The project's files that `path` includes, whichever brackets it names them in."""
    text = (root / path).read_text()
    for bracket, name in re.findall(r'^\s*#\s*include\s*(["<])(.*?)[">]', text, re.MULTILINE):
        folders = [str(path.parent), *SEARCH_PATH] if bracket == '"' else SEARCH_PATH
        places = (Path(os.path.normpath(Path(folder, name))) for folder in folders)
        if found := next((each for each in places if (root / each).is_file()), None):
            yield found


def may_include(path: Path, header: Path) -> bool:
    ours, theirs = place(path), place(header)
    if not ours or not theirs:
        return False
    if ours == theirs or header.is_relative_to(PUBLIC):
        return True
    for name, allowed in ONLY.items():
        if is_under(path, name):
            return ours[0] < theirs[0] and any(is_under(header, each) for each in allowed.split())
    return ours[0] < theirs[0]


def check_includes(root: Path, files: list[Path]) -> list[str]:
    """The includes of `files`, which are relative to `root`, that go against the layers."""
    problems = []
    for path in filter(is_source, files):
        if not place(path):
            problems.append(f"{path}: its folder has no place in test/support/layers.py")
            continue
        problems += [f"{path}: may not include {header}; see test/support/layers.py"
                     for header in includes(root, path) if not may_include(path, header)]
        if not any(is_under(path, name) for name in EAL_USERS):
            problems += [f"{path}: may not include {header}; EAL is used through lib/dpdk"
                         for header in EAL_HEADER.findall((root / path).read_text())]
    return problems


def include_graph(root: Path, files: list[Path], node_of: Callable[[Path], Path]) -> Graph:
    """The includes between files, modules or folders, as `node_of` groups them."""
    graph: Graph = defaultdict(dict)
    for path in files:
        for header in includes(root, path):
            if node_of(header) != node_of(path) or header == path:
                graph[node_of(path)].setdefault(node_of(header),
                                                f"{path.name} includes {header.name}")
    return graph


def module_of(path: Path) -> Path:
    return path.with_suffix("")


def program_of(path: Path) -> Path:
    """What `path` is linked into: elsewhere the same name may be another function's."""
    if path.parts[0] == "apps" or path.is_relative_to("lib/compat"):
        return Path(*path.parts[:2])
    return Path()


def definitions(root: Path, path: Path) -> Iterator[Definition]:
    """The file's functions and tables, as clang-format lays them out."""
    text = COMMENT_OR_LITERAL.sub("", (root / path).read_text())
    for pattern in (FUNCTION, TABLE):
        for kind, name, body in pattern.findall(text):
            body = re.sub(r"(\.|->|\b(struct|union|enum|goto) )\w+", "", body)
            yield Definition(path, name, "static" in kind.split(), set(re.findall(r"\w+", body)))


def call_graph(root: Path, files: list[Path]) -> Graph:
    """Which modules use each other's functions and tables, also through inline functions."""
    defined = [each for path in files for each in definitions(root, path)]
    private = {(each.path, each.name) for each in defined}
    shared = {(program_of(each.path), each.name): each for each in defined
              if not each.static or each.path.suffix == ".h"}
    graph: Graph = defaultdict(dict)
    for user in (each for each in defined if each.path.suffix == ".c"):
        names = sorted(name for name in user.uses if (user.path, name) not in private)
        for name in names:
            used = shared.get((program_of(user.path), name))
            if used and used.static:
                names += sorted(used.uses.difference(names))
            elif used and used.path != user.path:
                graph[module_of(user.path)].setdefault(module_of(used.path),
                                                       f"{user.name} uses {name}")
    return graph


def shortest_ring(graph: Graph, start: Path) -> list[Path]:
    queue, seen = deque([[start]]), set()
    while queue:
        trail = queue.popleft()
        for node in graph.get(trail[-1], {}):
            if node == start:
                return trail + [start]
            if node not in seen:
                seen.add(node)
                queue.append(trail + [node])
    return []


def rings(graph: Graph, nodes: set[Path]) -> Iterator[list[Path]]:
    """Short rings, so that each of `nodes` that is on some ring is on one of these."""
    covered: set[Path] = set()
    for ring in sorted((shortest_ring(graph, node) for node in sorted(nodes)), key=len):
        if ring and ring[0] not in covered:
            covered.update(ring)
            yield ring


def are_mutual(module: Path, other: Path) -> bool:
    ours = place(module)
    return ours is not None and ours == place(other) and str(ours[1]) in MUTUAL_CALLS


def check_cycles(root: Path, files: list[Path]) -> list[str]:
    """The cycles that pass through any of `files`, or through their modules or folders.

    A module is x.c with x.h. Calls count as well as includes, since one header that declares the
    functions of several files would hide a cycle between them.
    """
    tree = sources(root, SOURCE_FOLDERS)
    calls = {module: {other: why for other, why in used.items() if not are_mutual(module, other)}
             for module, used in call_graph(root, tree).items()}
    graphs = {"include cycle": include_graph(root, tree, Path),
              "include cycle of modules": include_graph(root, tree, module_of),
              "include cycle of folders": include_graph(root, tree, lambda path: path.parent),
              "call cycle": calls}
    chosen = {node for path in files for node in (path, module_of(path), path.parent)}
    problems: dict[str, str] = {}  # by its reasons: a ring of files is one of modules too
    for kind, graph in graphs.items():
        for ring in rings(graph, chosen):
            reasons = "; ".join(graph[a][b] for a, b in zip(ring, ring[1:]))
            problems.setdefault(reasons, f"{kind}: {' -> '.join(map(str, ring))} ({reasons})")
    return list(problems.values())


def main() -> int:
    root = Path(__file__).resolve().parents[2]
    files = sources(root, sys.argv[1:] or SOURCE_FOLDERS)
    problems = check_includes(root, files) + check_cycles(root, files)
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
