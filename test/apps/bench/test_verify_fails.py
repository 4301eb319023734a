# SPDX-License-Identifier: BSD-3-Clause
"""plv-bench notices when one request among many goes wrong, and tells late from lost."""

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
    ("write_bw -s 100 -c UC -d udp --timeout 2", "key", "data was lost: 1 of "),
    ("write_bw -s 100 -c UC -d udp", "bit", "data mismatch: byte 50"),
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


@pytest.mark.parametrize("arguments, messages", [
    ("write_bw -c UC", 4), ("write_bw -c UC -e -b -q 2", 16), ("send_bw -c UD", 4)])
def test_late_data_is_neither_wrong_nor_lost(program, build_dir, port, arguments, messages):
    command = [program("plv-bench"), *f"{arguments} -d udp -s 100 -n 4 -p {port}".split(),
               "--verify", "--json"]
    lag = {"LD_PRELOAD": str(build_dir / "test/apps/bench/liblag.so")}
    with subprocess.Popen([*command, "--bind", "127.0.0.1"], env=os.environ | lag) as server:
        try:
            client = subprocess.run([*command, "127.0.0.1"], stdout=subprocess.PIPE, check=True,
                                    timeout=60)
            assert server.wait(60) == 0
        finally:
            server.kill()
    row = json.loads(client.stdout)
    assert (row["checked"], row["lost"], row["verified"]) == (messages, 0, True)
