# SPDX-License-Identifier: BSD-3-Clause
"""plv-info, as a user runs it."""

import json

import pytest


def test_without_a_device_it_lists_them(info):
    assert "emu[,personality=iwarp|roce]" in info().stdout
    assert "shm" in [json.loads(line)["device"] for line in info("--json").stdout.splitlines()]


@pytest.mark.parametrize("device, protocol, datagrams", [
    ("shm", "shm", True),
    ("emu,personality=iwarp", "iWARP", False),
    ("emu,personality=roce", "RoCEv2", True),
])
def test_json_describes_the_device(info, device, protocol, datagrams):
    description = json.loads(info("-d", device, "--json").stdout)
    assert description["protocol"] == protocol
    assert ("ud" in description["capabilities"]) == datagrams
    assert description["port"]["link_up"] is True
    assert description["limits"]["max_qp"] > 0
    assert description["counters"]


def test_text_has_every_limit_and_counter_of_the_json(info):
    description = json.loads(info("-d", "shm", "--json").stdout)
    lines = [line.split() for line in info("-d", "shm").stdout.splitlines()]
    for name, value in (description["limits"] | description["counters"]).items():
        assert [name, str(value)] in lines


@pytest.mark.parametrize("arguments, status, message", [
    (["-d", "shm,colour=red"], 1, "colour"),
    (["-d"], 2, "-d needs a value"),
    (["shm"], 2, "name a device with -d"),
])
def test_bad_input_names_the_cause(info, arguments, status, message):
    run = info(*arguments)
    assert (run.returncode, run.stdout) == (status, "")
    assert message in run.stderr
