# SPDX-License-Identifier: BSD-3-Clause
"""A pause is not a death: of the program, of its process, or of the network."""

import time

import pytest

from actors import connect, establish
from workload import ONE_SIDED, SENDS, Workload

AT_ONCE = 40
BLOCKED, STOPPED, CUT_OFF, IDLE = 10, 3, 3, 60
DEVICES = ["shm", "udp", "eth", "emu"]
CONNECTIONS = pytest.mark.parametrize("device, way", [
    *((device, way) for device in DEVICES for way in ("one-call", "cm")),
    ("emu-iwarp", "one-call"), ("drop-in-udp", "cm")])
EITHER_END = pytest.mark.parametrize("end", ["client", "server"])
# Both kinds are used, as shm has other paths for each.
MEMORY = {"one-call": "plv_mem_alloc", "cm": "mmap"}
# What the switch does to a port, and how that is undone.
OUTAGES = {"dropped": ("nomaster", "master switch"), "link-down": ("down", "up")}


def connected(stage, device, way, end):
    """Returns `end`, and the other."""
    client, server = stage.pair(device)
    connect(client, server, way)
    return (client, server) if end == "client" else (server, client)


# The longest come first.
@pytest.mark.parametrize("device", DEVICES)
@EITHER_END
def test_idle_connection_survives_a_peer_that_is_stopped_for_a_minute(stage, device, end):
    client, server = stage.pair(device)
    establish(client, server)
    sleeper, other = (client, server) if end == "client" else (server, client)
    with sleeper.stopped():
        time.sleep(IDLE)
    Workload(other, sleeper).run()
    assert sleeper.event(1500) == other.event(0) == ""


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("keep_alive_ms", [(3000, 0), (0, 3000)], ids=["client", "server"])
def test_keep_alive_spares_a_peer_that_only_blocks(stage, device, keep_alive_ms):
    client, server = stage.pair(device)
    establish(client, server, keep_alive_ms)
    time.sleep(BLOCKED)
    assert client.event(0) == server.event(0) == ""
    Workload(client, server).run()


@CONNECTIONS
@EITHER_END
def test_peer_is_served_while_the_program_blocks_after_a_poll(stage, device, way, end):
    sleeper, other = connected(stage, device, way, end)
    work = Workload(other, sleeper, MEMORY[way])
    work.post_receives()
    work.post(SENDS[:1])
    work.reap_receives(SENDS[:1], "poll")
    work.reap_requests(SENDS[:1])
    time.sleep(BLOCKED / 2)
    work.post(ONE_SIDED + SENDS[1:])
    work.reap_requests(ONE_SIDED + SENDS[1:])
    time.sleep(BLOCKED / 2)
    work.reap_receives(SENDS[1:], "poll")
    work.check()


@CONNECTIONS
@EITHER_END
def test_requests_run_while_the_program_blocks_after_a_post(stage, device, way, end):
    sleeper, other = connected(stage, device, way, end)
    work = Workload(sleeper, other, MEMORY[way])
    work.post_receives()
    work.post()
    work.reap_receives()
    time.sleep(BLOCKED)
    work.reap_requests(how="poll")
    work.check()


@CONNECTIONS
@EITHER_END
def test_messages_wait_while_the_program_blocks_before_its_first_receive(stage, device, way, end):
    client, server = stage.pair(device)
    sleeper, other = (client, server) if end == "client" else (server, client)
    work = Workload(other, sleeper, MEMORY[way])
    connect(client, server, way)
    work.post()
    work.reap_requests(ONE_SIDED)
    time.sleep(BLOCKED)
    work.post_receives()
    work.reap_receives()
    work.reap_requests(SENDS)
    work.check()


@CONNECTIONS
@EITHER_END
def test_requests_outlast_a_stopped_target(stage, device, way, end):
    sleeper, other = connected(stage, device, way, end)
    work = Workload(other, sleeper, MEMORY[way])
    work.post_receives()
    with sleeper.stopped():
        work.post()
        time.sleep(STOPPED)
    work.finish()


@CONNECTIONS
@EITHER_END
def test_requests_outlast_a_stopped_requester(stage, device, way, end):
    sleeper, other = connected(stage, device, way, end)
    work = Workload(sleeper, other, MEMORY[way])
    work.post_receives()
    # So that they are still outstanding when it stops.
    with other.stopped():
        work.post()
        sleeper.stop()
    with sleeper.stopped():
        time.sleep(STOPPED)
    work.finish()


@pytest.mark.parametrize("device", ["udp-wired", "eth", "emu-wired"])
@pytest.mark.parametrize("way", ["one-call", "cm"])
@pytest.mark.parametrize("outage", OUTAGES)
def test_requests_outlast_the_loss_of_every_packet(stage, device, way, outage):
    client, server = connected(stage, device, way, "client")
    work = Workload(client, server)
    work.post_receives()
    stage.home.shell(f"ip link set port0 {OUTAGES[outage][0]}")
    work.post()
    assert client.do("wait", CUT_OFF * 1000) == ""
    stage.home.shell(f"ip link set port0 {OUTAGES[outage][1]}")
    work.finish()


def test_eth_opens_beside_a_stopped_process(stage):
    """DPDK calls on other processes' telemetry sockets, whose backlog is two."""
    with stage.actor("eth").open().stopped():
        for _ in range(3):
            assert stage.actor("eth", 1).open().ip == "192.0.2.2"
