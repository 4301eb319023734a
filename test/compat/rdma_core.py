# SPDX-License-Identifier: BSD-3-Clause
"""Run rdma-core's Python tests where Debian installs them, and print each one's outcome.

Usage: plv-run /usr/bin/python3 rdma_core.py MODULE[.CLASS[.TEST]]... [OPTION]...
The options are those of rdma-core's run_tests.py. The default is --dev plv0.
"""

import gzip
import importlib.abc
import importlib.machinery
import importlib.util
import itertools
import sys
import types
import unittest
from collections.abc import Sequence
from pathlib import Path

INSTALLED = Path("/usr/share/doc/rdma-core/tests")
# test_resize_cq counts on completions that it does not wait for.
RACE_ATTEMPTS = 10


class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the package `tests`, whose larger files Debian compresses."""

    def find_spec(self, fullname: str, path: Sequence[str] | None,
                  target: types.ModuleType | None = None) -> importlib.machinery.ModuleSpec | None:
        if fullname.partition(".")[0] != "tests":
            return None
        return importlib.util.spec_from_loader(fullname, self, is_package=fullname == "tests")

    def exec_module(self, module: types.ModuleType) -> None:
        # The package's own __init__ would import every vendor's tests.
        if module.__name__ == "tests":
            return
        plain = INSTALLED / f"{module.__name__.partition('.')[2]}.py"
        source = (plain.read_bytes() if plain.exists()
                  else gzip.decompress(plain.with_suffix(".py.gz").read_bytes()))
        exec(compile(source, plain, "exec"), vars(module))


def cases(suite: unittest.TestSuite | unittest.TestCase) -> list[unittest.TestCase]:
    if isinstance(suite, unittest.TestCase):
        return [suite]
    return [case for child in suite for case in cases(child)]


def main() -> None:
    names = list(itertools.takewhile(lambda word: not word.startswith("-"), sys.argv[1:]))
    sys.argv[1:] = sys.argv[1 + len(names):] or ["--dev", "plv0"]
    sys.meta_path.insert(0, Importer())
    sys.path.append(str(INSTALLED))
    importlib.import_module("args_parser").parser.parse_args()
    loader = unittest.defaultTestLoader
    for case in cases(loader.loadTestsFromNames([f"tests.{name}" for name in names])):
        for _ in range(RACE_ATTEMPTS if case.id().endswith(".test_resize_cq") else 1):
            result = unittest.TestResult()
            case.run(result)
            if result.wasSuccessful():
                break
        problems = [text for _, text in result.errors + result.failures]
        reasons = [text for _, text in result.skipped]
        outcome = "failed" if problems else "skipped" if reasons else "passed"
        print("outcome", case.id().removeprefix("tests."), outcome, repr(problems or reasons),
              flush=True)


if __name__ == "__main__":
    main()
