# SPDX-License-Identifier: BSD-3-Clause
"""plv-bench notices when one request among many goes wrong."""

import json
import os
import subprocess

import pytest


@pytest.mark.parametrize("arguments, fault, message", [
    ("send_lat -s 100", "bit", "data mismatch: byte 50 of a 100-byte message"),
    ("send_bw -s 1", "bit", "data mismatch: byte 0 of a 1-byte message"),
    ("send_bw -s 100", "short", "received 99 bytes instead of 100"),
    ("write_lat -s 100", "bit", "data mismatch: byte 50"),
    ("write_bw -s 64k", "bit", "data mismatch: byte 32768"),
    ("write_bw -s 100", "short", "data mismatch: byte 99"),
    ("write_bw -s 100", "key", "failed"),
    ("read_lat -s 100", "address", "data mismatch"),
    ("read_bw -s 100", "short", "data mismatch: byte 99"),
    ("atomic_lat", "address", "an atomic returned"),
    ("atomic_bw", "operand", "an atomic left"),
    ("atomic_bw -A CMP_AND_SWAP", "operand", "an atomic left"),
])
def test_spoiled_request_fails_the_run(program, build_dir, arguments, fault, message):
    spoiler = {"LD_PRELOAD": str(build_dir / "test/apps/bench/libspoil.so"), "SPOIL": fault}
    run = subprocess.run(
        [program("plv-bench"), *arguments.split(), "--pair", "--verify", "--json", "-n", "50"],
        env=os.environ | spoiler, capture_output=True, text=True, timeout=60)
    assert run.returncode == 1
    assert message in run.stderr
    row = json.loads(run.stdout)
    assert (row["errors"], row["verified"]) == (1, False)
