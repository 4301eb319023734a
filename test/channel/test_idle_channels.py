# SPDX-License-Identifier: BSD-3-Clause
"""What idle channels cost."""

import json
import subprocess

import pytest


@pytest.mark.parametrize("device", ["shm", "udp"])
def test_ten_thousand_idle_channels_take_under_200_megabytes(program, device):
    output = subprocess.check_output([program("channel"), "idle", device, "10000"], timeout=120)
    assert 10 < json.loads(output)["megabytes"] < 200
