# SPDX-License-Identifier: BSD-3-Clause
"""A death is noticed at once, and nothing else is taken for one."""

import struct
import sys
import time
from pathlib import Path

import pytest

from actors import (FETCH_ADD, KIB, LONGEST_WAIT_MS, READ, RECEIVE, RETRY_EXCEEDED, SEND, SUCCESS,
                    WRITE, connect, establish, request, until)
from workload import Workload

AT_ONCE = 24
ROUNDS = 10
# A connection that nothing else ends times out after 17 s.
WELL_BEFORE_TIMEOUT = 10
EITHER_END = pytest.mark.parametrize("end", ["client", "server"])
HOST_UNREACHABLE, PORT_UNREACHABLE = 1, 3


def check_time(limit, measure):
    """A busy machine may delay some rounds, but one of them must keep the limit."""
    times = []
    while min(times, default=limit) >= limit:
        assert len(times) < ROUNDS, times
        times.append(measure())
        assert times[-1] < WELL_BEFORE_TIMEOUT


def established(stage, device, end, keep_alive_ms=0):
    """Returns `end`, which alone has that keep-alive time, and the other."""
    client, server = stage.pair(device)
    establish(client, server, (keep_alive_ms, 0) if end == "client" else (0, keep_alive_ms))
    return (client, server) if end == "client" else (server, client)


@pytest.mark.parametrize("device", ["shm", "udp"])
@EITHER_END
def test_without_keep_alive_silence_ends_nothing(stage, device, end):
    survivor, peer = established(stage, device, end)
    with peer.stopped():
        assert survivor.event(1200) == ""
    Workload(survivor, peer).run()


@pytest.mark.parametrize("device", ["shm", "udp", "drop-in-shm", "drop-in-udp"])
@EITHER_END
def test_idle_connection_hears_of_a_killed_peer_within_3_s(stage, device, end):
    def measure():
        client, server = stage.pair(device)
        establish(client, server)
        survivor, victim = (client, server) if end == "client" else (server, client)
        start = time.monotonic()
        victim.kill()
        assert survivor.event() == "DISCONNECTED"
        return time.monotonic() - start
    check_time(3, measure)


@pytest.mark.parametrize("device", ["shm", "udp", "eth", "emu"])
@EITHER_END
def test_restarted_peer_ends_its_old_connections(stage, device, end):
    client, server = stage.pair(device)
    for _ in range(3):
        establish(client, server)
    survivor, victim = (client, server) if end == "client" else (server, client)
    # The survivor never finds the address vacant.
    with survivor.stopped():
        victim.kill()
        heir = stage.actor(device, int(victim is server), victim.ip).open()
        heir.do("listen")
    assert heir.ip == victim.ip
    assert [survivor.event(WELL_BEFORE_TIMEOUT * 1000) for _ in range(3)] == ["DISCONNECTED"] * 3
    establish(survivor, heir)
    Workload(survivor, heir).run()


@pytest.mark.parametrize("device", ["shm", "udp"])
@EITHER_END
def test_keep_alive_ends_a_connection_to_a_stopped_peer(stage, device, end):
    survivor, peer = established(stage, device, end, keep_alive_ms=300)
    with peer.stopped():
        assert survivor.event(WELL_BEFORE_TIMEOUT * 1000) == "DISCONNECTED"
    assert peer.event() == "DISCONNECTED"


@pytest.mark.parametrize("device", ["shm", "udp"])
@pytest.mark.parametrize("way", ["one-call", "cm"])
@pytest.mark.parametrize("moment", ["before", "after"])
def test_killed_peer_fails_requests_within_100_ms(stage, device, way, moment):
    def measure():
        survivor, victim = stage.pair(device)
        connect(survivor, victim, way)
        local, remote = survivor.buffer(4 * KIB), victim.buffer(4 * KIB)
        assert survivor.perform(WRITE, local, remote) == SUCCESS
        posts = [("post", *request(number, SEND, local)) for number in range(2)]
        if moment == "before":
            victim.stop()
            for post in posts:
                survivor.do(*post)
            # Long enough for the repetitions to slow down.
            assert survivor.do("wait", 150) == ""
        start = time.monotonic()
        victim.kill()
        for post in posts if moment == "after" else []:
            survivor.do(*post)
        done = [survivor.completion() for _ in posts]
        assert [(each.id, each.status != SUCCESS) for each in done] == [(0, True), (1, True)]
        return time.monotonic() - start
    check_time(0.1, measure)


@pytest.mark.parametrize("memory", ["plv_mem_alloc", "mmap"])
@pytest.mark.parametrize("opcode", [WRITE, READ, FETCH_ADD, SEND],
                         ids=["write", "read", "fetch-add", "send"])
def test_no_request_to_a_reaped_shm_peer_succeeds(stage, memory, opcode):
    survivor, victim = stage.pair("shm")
    connect(survivor, victim, "one-call")
    local, remote = survivor.buffer(8, memory), victim.buffer(8, memory)
    for number in range(4):
        victim.post(number, RECEIVE, remote)
    for _ in range(3):
        assert survivor.perform(opcode, local, remote) == SUCCESS
    # The request is the first thing that the survivor does, before its threads can look round.
    with survivor.stopped():
        victim.kill()
        survivor.tell(("post", *request(0, opcode, local, remote)))
    survivor.answer()
    assert survivor.completion("poll").status != SUCCESS


@pytest.mark.parametrize("device", ["shm", "udp", "emu"])
def test_failed_qp_disconnects_both_ends(stage, device):
    client, server = established(stage, device, "client")
    local = client.buffer(8)
    assert client.perform(WRITE, local._replace(lkey=local.lkey ^ 1), server.buffer(8)) != SUCCESS
    assert client.event() == server.event() == "DISCONNECTED"


@pytest.mark.parametrize("device, way", [
    ("shm", "one-call"), ("shm", "cm"), ("udp", "one-call"), ("udp", "cm"), ("eth", "one-call"),
    ("emu", "one-call"), ("emu-wired", "one-call"), ("drop-in-shm", "cm"), ("drop-in-udp", "cm")])
def test_message_that_was_polled_just_before_exit_succeeds(stage, device, way):
    sender, receiver = stage.pair(device)
    connect(sender, receiver, way)
    message = sender.buffer(64)
    receiver.post(7, RECEIVE, receiver.buffer(64))
    receiver.tell(("poll", LONGEST_WAIT_MS), ("exit",))
    assert sender.perform(SEND, message) == SUCCESS
    assert receiver.answer() == f"7 {SUCCESS} 64"


def send_packet(qpn, psn):
    return struct.pack("!2BH2I8x", 0x04, 0, 0xffff, qpn & 0xffffff, psn & 0xffffff)


def cm_packet(attribute):
    """A message between two ids that are not this connection's."""
    headers = struct.pack("!2BH4I", 0x64, 0, 0xffff, 1, 0, 0x80010000, 1)
    return headers + struct.pack("!4B12xH6x2I228x", 1, 7, 2, 3, attribute, 1, 1)


def test_only_an_icmp_error_that_quotes_our_packet_ends_a_connection(stage):
    survivor, peer = established(stage, "udp", "client")

    def forge(*errors):
        stage.home.run(sys.executable, "-IS", Path(__file__).with_name("icmp.py"), survivor.ip,
                       peer.ip, *(f"{code}:{packet.hex()}" for code, packet in errors))

    qpn, psn = survivor.numbers("path")
    with peer.stopped():
        survivor.post(1, SEND, survivor.buffer(8))
        wrong = [send_packet(qpn + 1, psn), send_packet(qpn, psn - 1), send_packet(qpn, psn + 1),
                 *(cm_packet(attribute) for attribute in range(0x10, 0x17))]
        forge((HOST_UNREACHABLE, send_packet(qpn, psn)), (PORT_UNREACHABLE, b""),
              *((PORT_UNREACHABLE, packet) for packet in wrong))
        until(lambda: survivor.numbers("counter", "returned_packets") == [len(wrong)])
        assert survivor.do("wait", 200) == survivor.event(0) == ""
        forge((PORT_UNREACHABLE, send_packet(qpn, psn)))
        assert survivor.completion("wait", WELL_BEFORE_TIMEOUT * 1000)[:2] == (1, RETRY_EXCEEDED)
