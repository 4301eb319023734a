# SPDX-License-Identifier: BSD-3-Clause
"""plv-bench -R, and an independent decoder's view of the messages that it sends."""

import json
import shlex
import subprocess

import pytest


def bench(program, arguments):
    return subprocess.run(
        [program("plv-bench"), *shlex.split(arguments), "-R", "--pair", "--verify", "--json"],
        capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize("arguments", [
    "send_lat -d shm",
    "send_lat -d shm -c UD",
    "write_bw -d shm -c UC -s 1k --poller core",
    "send_bw -d shm -s 64 -q 3 --use-srq --idle-qps 2000",
    "read_bw -d udp -s 5000 -q 40 --loss 10",
    "send_bw -d udp -s 64 -c UC --loss 10",
    "atomic_lat -d emu,personality=roce",
    # The CM binds the UDP port of this address, so no other test may have it.
    "read_bw -d emu,personality=iwarp,ip=127.21.5.1 -s 5000 -q 4",
    "write_bw -d eth -s 5000 -q 4 --loss 5",
])
def test_qps_connected_through_the_cm_carry_checked_data(program, arguments):
    run = bench(program, f"{arguments} -n 20")
    assert run.returncode == 0, run.stderr
    row = json.loads(run.stdout)
    assert row["verified"] and row["checked"] > 0 and row["errors"] == 0


def test_wireshark_reads_the_whole_exchange(program, tmp_path):
    run = bench(program, f"send_lat -d udp,capture={tmp_path}/%p.pcap -n 1 -p 7471")
    assert run.returncode == 0, run.stderr
    text = subprocess.run(["tshark", "-V", "-Y", "infiniband.mad", "-r", min(tmp_path.iterdir())],
                          capture_output=True, text=True, timeout=60, check=True).stdout
    for expected in ("CM ConnectRequest", "Destination Port: 0x1d2f", "CM ConnectReply",
                     "CM ReadyToUse", "CM DisconnectRequest", "CM DisconnectReply"):
        assert expected in text
    assert "Malformed" not in text
