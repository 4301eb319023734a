# SPDX-License-Identifier: BSD-3-Clause
"""Fixtures for every pytest file."""

import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def source_dir():
    return ROOT


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("PLV_BUILD_DIR", ROOT / "build"))


@pytest.fixture(scope="session")
def program(build_dir):
    """program("plv-bench") is the path of that built executable."""
    targets = json.loads((build_dir / "meson-info/intro-targets.json").read_text())
    paths = {t["name"]: t["filename"][0] for t in targets if t["type"] == "executable"}
    return paths.__getitem__
