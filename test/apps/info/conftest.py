# SPDX-License-Identifier: BSD-3-Clause
import json
import subprocess

import pytest


@pytest.fixture
def device_of(info):
    """The one device of a process, as --json has it."""
    def look(pid):
        run = info("--pid", pid, "--json")
        assert run.returncode == 0, run.stderr
        device, = json.loads(run.stdout)["devices"]
        return device

    return look


@pytest.fixture
def promtool(build_dir):
    def check(text):
        path = build_dir / "prometheus/usr/bin/promtool"
        if not path.exists():
            pytest.skip("./run test has not unpacked promtool")
        run = subprocess.run([path, "check", "metrics"], input=text, capture_output=True,
                             text=True, timeout=60)
        assert (run.returncode, run.stdout + run.stderr) == (0, "")

    return check
