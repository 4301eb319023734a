# SPDX-License-Identifier: BSD-3-Clause
"""libfabric's verbs provider. fi_pingpong -c checks the data."""

import re

import pytest

ENDPOINTS = {"msg": "-p verbs -e msg -S 65536", "rxm": "-p 'verbs;ofi_rxm' -e rdm -S 1048576",
             "dgram": "-p verbs -e dgram -S 512"}


@pytest.mark.parametrize("layout", ["udp", "shm", "one-host", "two-hosts", "two-hosts-ip"])
@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_pingpong(user, layout, endpoint):
    command = f"fi_pingpong {ENDPOINTS[endpoint]} -I 10 -c"
    output = user.pair(command, f"{command} $ADDRESS", layout)
    assert re.search(r"(?m)^\w+ +10 +=10 ", output), output
