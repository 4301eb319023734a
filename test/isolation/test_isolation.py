# SPDX-License-Identifier: BSD-3-Clause
"""Peers in trouble, between processes. ./run bench judges the healthy one's speed."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

TROUBLES = ["slow", "starved", "stopped", "killed", "absent"]
CROWDS = [(device, kind, trouble, count)
          for device in ("shm", "udp", "eth")
          for kind in ("rc", "dc", "ud")
          # A memif port has one peer.
          for trouble in (["absent"] if device == "eth" else TROUBLES)
          for count in ((1, 100, 5000) if kind == "rc" else (1, 5000) if kind == "ud" else (5000,))]


@pytest.fixture(name="run", scope="module")
def fixture_run(own_network, program):
    def run(name, *arguments):
        done = subprocess.run([own_network, program(name), *map(str, arguments)],
                              capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)
    return run


@pytest.fixture(name="crowds", scope="module")
def fixture_crowds(run):
    """They mostly wait for timeouts, so many run at once."""
    with ThreadPoolExecutor(12) as pool:
        slowest_first = sorted(CROWDS, key=lambda crowd: crowd[2] not in ("stopped", "absent"))
        return {crowd: pool.submit(run, "crowd", "endure", *crowd) for crowd in slowest_first}


@pytest.mark.parametrize("crowd", CROWDS, ids=lambda crowd: "-".join(map(str, crowd)))
def test_healthy_peer_loses_nothing_and_the_others_fail_within_twice_their_timeout(crowds, crowd):
    seconds = crowds[crowd].result()["last_failure_seconds"]
    device, kind, trouble, _ = crowd
    if kind != "ud" and (trouble == "absent" or (trouble, device) == ("stopped", "udp")):
        # The program itself checks the upper bound.
        assert seconds >= 17


@pytest.mark.parametrize("device", ["shm", "udp"])
@pytest.mark.parametrize("kind", ["rc", "dc"])
@pytest.mark.parametrize("batch", [1, 128])
def test_senders_into_one_srq_get_equal_shares(run, device, kind, batch):
    assert run("shares", device, kind, batch)["fairness"] >= 0.95


@pytest.mark.parametrize("arguments", [("shm", 10_000), ("shm", 500, "no-thread"), ("udp", 2000)],
                         ids=["shm", "shm-no-thread", "udp"])
def test_server_that_never_polls_keeps_nothing_of_departed_clients(run, arguments):
    usage = run("clients", *arguments)
    # The last few may not have been missed yet. The directory has a line for each QP number.
    allowance = {"descriptors": 12, "mappings": 24, "threads": 0, "heap_kib": 256,
                 "resident_kib": 2048}
    for name, most in allowance.items():
        assert usage["late"][name] - usage["early"][name] <= most, usage
