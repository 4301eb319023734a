# SPDX-License-Identifier: BSD-3-Clause
"""rdma-core's own tests: each one in must-pass.txt passes, and a skip is not a pass."""

import re
import shlex
from pathlib import Path

import pytest

HERE = Path(__file__).parent
MUST_PASS = [line for line in (HERE / "must-pass.txt").read_text().splitlines()
             if line and not line.startswith("#")]


@pytest.mark.parametrize("device", ["", "-d shm"], ids=["default", "shm"])
@pytest.mark.parametrize("module", sorted({name.partition(".")[0] for name in MUST_PASS}))
def test_listed_cases_pass(host, device, module):
    names = [name for name in MUST_PASS if name.startswith(f"{module}.")]
    output = host.script(f"""
        ip link add name wire up type veth peer name other
        ip link set other up
        ip address add 192.0.2.9/24 dev wire
        "$RUN" {device} /usr/bin/python3 -B {shlex.quote(str(HERE / "rdma_core.py"))} \
            {" ".join(names)}""")
    assert re.findall(r"^outcome (\S+) passed", output, re.MULTILINE) == names, output
