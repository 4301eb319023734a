# SPDX-License-Identifier: BSD-3-Clause
"""The processes of a host share one udp address, and none of them is special."""

import random
import time

import pytest

from actors import KIB, RETRY_EXCEEDED, SEND, SUCCESS, WRITE, connect, establish
from workload import Workload

AT_ONCE = 6
NO_THREAD = 4
EADDRINUSE, ECONNREFUSED = 98, 111
# A connection that nothing else ends times out after 17 s.
SOON_MS = 8000
KINDS = pytest.mark.parametrize("kind", ["udp-wired", "auto", "drop-in-auto"])


def ranks(stage, kind, side, count, flags=0):
    return [stage.actor(kind, side).open(flags) for _ in range(count)]


def pair_up(client, server, port):
    for actor in (client, server):
        actor.do("port", port)
    establish(client, server)


def sockets(host):
    return host.run("cat", "/proc/net/udp", "/proc/net/udp6").count(":12B7 ")


def udp_datagrams(host):
    names, values = (line.split() for line in host.run("cat", "/proc/net/snmp").splitlines()
                     if line.startswith("Udp:"))
    return int(dict(zip(names, values))["OutDatagrams"])


def assert_fails_soon(survivor, local):
    survivor.post(1, SEND, local)
    assert survivor.completion("wait", SOON_MS)[:2] == (1, RETRY_EXCEEDED)


@KINDS
def test_four_processes_on_each_host_reach_their_own_peers(stage, kind):
    here, there = ranks(stage, kind, 0, 4), ranks(stage, kind, 1, 4)
    assert {rank.ip for rank in here} == {"192.0.2.1"}
    pairs = [*zip(here[:2], there[:2]), *zip(there[2:], here[2:])]
    for number, (client, server) in enumerate(pairs):
        pair_up(client, server, 7000 + number)
    for pair in pairs:
        Workload(*pair).run()


@KINDS
def test_local_peers_use_no_socket(stage, kind):
    client, server = ranks(stage, kind, 0, 2)
    establish(client, server)
    Workload(client, server).run()
    assert udp_datagrams(stage.hosts[0]) == 0


@pytest.mark.parametrize("victim", range(3))
@pytest.mark.parametrize("ending", ["killed", "closed"])
@pytest.mark.parametrize("peer_side", [0, 1], ids=["local", "remote"])
def test_an_ending_is_reported_to_its_peer_alone(stage, victim, ending, peer_side):
    servers = ranks(stage, "udp-wired", 0, 3)
    clients = ranks(stage, "udp-wired", peer_side, 3)
    for client, server in zip(clients, servers):
        connect(client, server, "one-call")
    local = clients[victim].buffer(8)
    if ending == "killed":
        servers[victim].kill()
    else:
        servers[victim].do("close")
    assert_fails_soon(clients[victim], local)
    for number in set(range(3)) - {victim}:
        Workload(clients[number], servers[number]).run()
    newcomer = stage.actor("udp-wired", 0).open()
    establish(clients[victim], newcomer)
    assert clients[victim].perform(WRITE, local, newcomer.buffer(8)) == SUCCESS


@pytest.mark.parametrize("peer_side", [0, 1], ids=["local", "remote"])
@pytest.mark.parametrize("end", ["client", "server"])
def test_idle_connections_of_one_process_end_only_with_the_dead(stage, peer_side, end):
    first, second = ranks(stage, "udp-wired", 0, 2)
    peer = stage.actor("udp-wired", peer_side).open()
    for port, rank in ((7001, second), (7002, first), (7002, first)):
        pair_up(*((peer, rank, port) if end == "client" else (rank, peer, 7001)))
    first.kill()
    assert [peer.event(SOON_MS), peer.event(SOON_MS)] == ["DISCONNECTED"] * 2
    assert peer.event(1500) == second.event(0) == ""


def test_every_process_hears_that_a_whole_host_has_gone(stage):
    """The kernel gives the ICMP error to one socket, which may be a dead process's."""
    here, there = ranks(stage, "udp-wired", 0, 5), ranks(stage, "udp-wired", 1, 1)[0]
    for rank in here:
        connect(rank, there, "one-call")
    stage.hosts[1].shell("sysctl -q net.ipv4.icmp_ratelimit=0")
    there.kill()
    while here:
        rank = here.pop(0)
        assert_fails_soon(rank, rank.buffer(8))
        rank.kill()


def test_processes_that_come_and_are_killed_at_any_moment_disturb_no_other(stage):
    first, server = ranks(stage, "udp-wired", 0, 2)
    client = stage.actor("udp-wired", 1).open()
    establish(client, server)
    first.kill()
    local, remote = client.buffer(8), server.buffer(8)
    for _ in range(20):
        crowd = [stage.actor("udp-wired", 0) for _ in range(2)]
        for rank in crowd:
            rank.do("port", 0)
        for rank in crowd:
            rank.tell(("open", rank.device), ("start", 0), ("listen",))
        time.sleep(random.uniform(0, 0.004))
        for rank in crowd:
            rank.kill()
            assert client.perform(WRITE, local, remote) == SUCCESS
    assert server.numbers("counter", "unknown_qp_packets") == [0]
    assert client.numbers("counter", "returned_packets") == [0]
    establish(client, server)
    Workload(client, server).run()


def test_a_stopped_process_holds_up_no_other(stage):
    first, server = ranks(stage, "udp-wired", 0, 2)
    first.do("port", 7001)
    first.do("listen")
    with first.stopped():
        late = stage.actor("udp-wired", 0).open()
        for client in (stage.actor("udp-wired", 1).open(), late):
            establish(client, server)
            Workload(client, server).run()


@pytest.mark.parametrize("peer_side", [0, 1], ids=["local", "remote"])
def test_keep_alive_tells_a_stopped_process_from_its_siblings(stage, peer_side):
    sibling, server = ranks(stage, "udp-wired", 0, 2)
    sibling.do("port", 7001)
    sibling.do("listen")
    client = stage.actor("udp-wired", peer_side).open()
    establish(client, server, (2000, 0))
    assert client.event(2500) == ""
    with server.stopped():
        assert client.event(SOON_MS) == "DISCONNECTED"


def test_a_port_belongs_to_one_process_until_that_ends(stage):
    first, second = ranks(stage, "udp-wired", 0, 2)
    client = stage.actor("udp-wired", 1).open()
    first.do("listen")
    assert second.do("bind").startswith(f"-{EADDRINUSE} port 7471 of udp,ip=192.0.2.1 is taken")
    client.do("port", 7001)
    assert client.do("dial", first.ip, 0).startswith(f"-{ECONNREFUSED} ")
    first.kill()
    pair_up(client, second, 7471)


def test_processes_that_forbid_threads_share_too(stage):
    server = stage.actor("udp-wired", 0).open(NO_THREAD)
    server.tell(("wait", 3000))
    client = stage.actor("udp-wired", 0).open(NO_THREAD)
    server.answer()
    assert [len(actor.threads()) for actor in (client, server)] == [1, 1]
    connect(client, server, "one-call")
    local, remote = client.buffer(4 * KIB), server.buffer(4 * KIB)
    server.tell(("wait", 3000))
    assert client.perform(WRITE, client.fill(local, 5), remote) == SUCCESS
    server.answer()
    assert server.holds(remote, 5)
    server.kill()
    assert_fails_soon(client, local)


def test_a_receiver_that_stops_with_a_full_ring_loses_nothing(stage):
    client, server = ranks(stage, "auto", 0, 2)
    connect(client, server, "one-call")
    workload = Workload(client, server)
    workload.post_receives()
    with server.stopped():
        workload.post()
        time.sleep(1.3)
    workload.finish()


@pytest.mark.parametrize("kind", ["auto", "drop-in-auto"])
@pytest.mark.parametrize("opener", ["listen", "dial"])
def test_the_host_stays_closed_until_a_program_listens_or_connects(stage, kind, opener):
    first, second = ranks(stage, kind, 0, 2)
    if kind == "auto":
        connect(first, second, "one-call")
        Workload(first, second).run()
    assert sockets(stage.hosts[0]) == 0
    other = stage.actor("udp-wired", 1).open()
    establish(*((other, second) if opener == "listen" else (second, other)))
    assert sockets(stage.hosts[0]) > 0
    Workload(second, other).run()


def test_a_listener_on_localhost_is_for_this_host_alone(stage):
    server, client, online = ranks(stage, "auto", 0, 3)
    server.do("listen_at", "127.0.0.1")
    server.ip = "127.0.0.1"
    establish(client, server)
    assert sockets(stage.hosts[0]) == 0
    stranger = stage.actor("udp-wired", 1).open()
    pair_up(stranger, online, 7001)
    pair_up(server, stranger, 7002)
    stranger.do("port", 7471)
    assert stranger.do("dial", online.ip, 0).startswith(f"-{ECONNREFUSED} ")
