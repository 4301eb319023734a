# SPDX-License-Identifier: BSD-3-Clause
"""Fixtures for every pytest file."""

import json
import os
import subprocess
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


@pytest.fixture(scope="session")
def own_network():
    """A command that runs its arguments in a network namespace of their own."""
    network = ROOT / "test/isolation/network"
    trial = subprocess.run([network, "true"], capture_output=True, text=True, timeout=60)
    if trial.returncode:
        pytest.skip(f"cannot make a network namespace: {trial.stderr.strip()}")
    return network
