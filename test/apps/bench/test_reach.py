# SPDX-License-Identifier: BSD-3-Clause
"""Where plv-bench listens and where its traffic may go, in network namespaces of the test's own."""

import contextlib
import json
import os
import select
import socket
import subprocess
import sys

import pytest
from test_control import DEADLINE, Peer
from unit.eth.conftest import fixture_spaces  # noqa: F401

PORT, ROCE_PORT = 18515, 4791
SERVER, CLIENT, THIRD = "10.0.0.1", "10.0.0.2", "10.0.0.9"
LOOPBACK = {"127.0.0.1", "[::1]"}
ETH = "eth,ip=10.1.0.{}/24,port=net_af_packet0,iface={}"
MAC, GID = slice(22, 28), slice(28, 44)  # in an endpoint record


class Host:
    def __init__(self, space, stack, program):
        self.space, self.stack, self.program = space, stack, program

    def start(self, arguments):
        return self.space.start(self.program, *arguments.split(), stderr=subprocess.PIPE)

    def serve(self, arguments):
        process = self.start(arguments)
        assert select.select([process.stderr], [], [], DEADLINE)[0]
        assert "Waiting" in (line := process.stderr.readline()), line
        return process

    def listening(self):
        return {line.split()[3].rpartition(":")[0]
                for line in self.space.shell("ss -Hltn").splitlines()}

    def socket(self, kind, address):
        """A socket that is made in the namespace, for use here."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.space.start(
                sys.executable, "-c", f"from socket import *; s = socket(type={int(kind)}); "
                f"send_fds(socket(fileno={theirs.fileno()}), [b'.'], [s.fileno()])",
                pass_fds=[theirs.fileno()])
            ours.settimeout(DEADLINE)
            made = self.stack.enter_context(socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0]))
        made.settimeout(DEADLINE)
        made.bind(address)
        return made

    def sink(self, ip):
        return self.socket(socket.SOCK_DGRAM, (ip, ROCE_PORT))

    def dial(self, process, ip, source):
        connection = self.socket(socket.SOCK_STREAM, (source, 0))
        connection.connect((ip, PORT))
        return Peer(process, connection)


@pytest.fixture
def hosts(spaces, program):
    """Two hosts on one link. The second has the third address too."""
    left, right = spaces
    left.shell(f"ip link set lo up; ip address add {SERVER}/24 dev l0")
    right.shell(f"ip link set lo up; ip address add {CLIENT}/24 dev r0; "
                f"ip address add {THIRD}/24 dev r0")
    with contextlib.ExitStack() as stack:
        yield [Host(space, stack, program("plv-bench")) for space in spaces]


@pytest.fixture
def meet(hosts):
    """meet(ROLE, ARGUMENTS) gives the scripted peer, at CLIENT, of a plv-bench in that role."""
    left, right = hosts

    def call(role, arguments):
        arguments = f"-d udp,ip={SERVER} {arguments}"
        if role == "server":
            return right.dial(left.serve(arguments), SERVER, CLIENT)
        listener = right.socket(socket.SOCK_STREAM, (CLIENT, PORT))
        listener.listen()
        process = left.start(f"{arguments} {CLIENT}")
        connection = right.stack.enter_context(listener.accept()[0])
        connection.settimeout(DEADLINE)
        return Peer(process, connection)
    return call


def packets(sink):
    count = 0
    while select.select([sink], [], [], 0)[0]:
        sink.recv(1)
        count += 1
    return count


def greet(peer, address=None):
    """Without an address, as an end that offers no probe."""
    hello = peer.hear("hello")
    del hello["address"]
    peer.say({**hello, "address": address} if address else hello)


def name(peer, ip, mac=None):
    message = peer.hear("endpoint")
    message["bytes"][GID] = socket.inet_pton(socket.AF_INET6, f"::ffff:{ip}")
    message["bytes"][MAC] = mac or message["bytes"][MAC]
    peer.say(message)


def judge(peer):
    peer.say({"type": "verdict", "shown": True})
    return peer.hear("verdict")["shown"]


def check_run(server, client):
    for end in client, server:
        output, errors = end.communicate(timeout=DEADLINE)
        assert end.returncode == 0, errors
        assert json.loads(output)["verified"]


@pytest.mark.parametrize("arguments, addresses", [
    ("-d shm", LOOPBACK),
    (f"-d shm,ip={SERVER}", LOOPBACK),
    (f"-d emu,ip={SERVER}", LOOPBACK),
    ("-d udp", LOOPBACK),
    ("-d udp,ip=127.0.0.7", LOOPBACK | {"127.0.0.7"}),
    (f"-d udp,ip={SERVER}", LOOPBACK | {SERVER}),
    ("-d udp,ip=fe80::7", LOOPBACK | {"[fe80::7]%l0"}),
    (f"-d emu,via=udp,ip={SERVER}", LOOPBACK | {SERVER}),
    ("-d eth,ip=10.1.0.1/24,port=net_memif0,role=server,socket=/reach", LOOPBACK),
    (f"-d {ETH.format(1, 'l0')}", {"*"}),
    (f"-d {ETH.format(1, 'l0')} --bind {SERVER}", {SERVER}),
])
def test_server_listens_where_its_device_can_be_reached(hosts, arguments, addresses):
    hosts[0].space.shell("ip address add fe80::7/64 dev l0 nodad")
    hosts[0].serve(f"send_bw {arguments}")
    assert hosts[0].listening() == addresses


def test_taken_port_on_one_of_the_addresses_is_an_error(hosts):
    hosts[0].socket(socket.SOCK_STREAM, ("127.0.0.1", PORT)).listen()
    errors = hosts[0].start(f"send_bw -d udp,ip={SERVER}").communicate(timeout=DEADLINE)[1]
    assert f"port {PORT} of 127.0.0.1: Address already in use" in errors


@pytest.mark.parametrize("server, client, host", [
    ("shm", "shm", "localhost"),
    ("shm", "shm", "::1"),
    ("emu", "emu", "localhost"),
    ("udp", "udp", "localhost"),
    ("udp -R", "udp -R", "localhost"),
    (f"udp,ip={SERVER}", "udp", "localhost"),
    (f"udp,ip={SERVER}", "udp,ip=10.0.0.3", SERVER),
])
def test_client_on_the_same_host_is_served(hosts, server, client, host):
    hosts[0].space.shell("ip address add 10.0.0.3/24 dev l0")
    test = "send_lat -n 5 --verify --json -d"
    check_run(hosts[0].serve(f"{test} {server}"), hosts[0].start(f"{test} {client} {host}"))


@pytest.mark.parametrize("test, server, client", [
    ("write_bw", f"udp,ip={SERVER}", f"udp,ip={CLIENT}"),
    *((test, f"udp,ip={SERVER}", f"udp,ip={THIRD}") for test in (
        "write_lat", "send_lat -c UD", "send_lat -c DC", "read_bw -R", "send_bw --poller core",
        "write_bw --loss 10")),
    ("write_bw", f"emu,via=udp,ip={SERVER}", f"emu,via=udp,ip={THIRD}"),
    ("send_lat", f"emu,personality=roce,via=udp,ip={SERVER}",
     f"emu,personality=roce,via=udp,ip={THIRD}"),
    ("write_bw", ETH.format(1, "l0"), ETH.format(2, "r0")),
    ("send_lat -R", ETH.format(1, "l0"), ETH.format(2, "r0")),
])
def test_client_on_another_host_is_served_at_any_address_of_its_own(hosts, test, server, client):
    test += " -s 64 -n 5 --verify --json -d"
    check_run(hosts[0].serve(f"{test} {server}"), hosts[1].start(f"{test} {client} {SERVER}"))


@pytest.mark.parametrize("device", ["shm", "udp"])
def test_device_of_one_host_refuses_a_peer_on_another(hosts, device):
    server = hosts[0].serve(f"send_bw -d {device} --bind {SERVER}")
    for end in hosts[1].start(f"send_bw -d {device} {SERVER}"), server:
        assert "reaches only this host" in end.communicate(timeout=DEADLINE)[1]


@pytest.mark.parametrize("role", ["server", "client"])
def test_peer_that_offers_no_probe_gets_traffic_at_its_control_address(hosts, meet, role):
    sink, peer = hosts[1].sink(CLIENT), meet(role, "send_bw -b -c UD -s 64 -n 1")
    greet(peer)
    name(peer, CLIENT)
    peer.say({"type": "round", "size": 64, "count": 1, "seed": 1} if role == "server"
             else {"type": "ready"})
    assert len(sink.recv(4096)) > 64


@pytest.mark.parametrize("role", ["server", "client"])
@pytest.mark.parametrize("kind", ["RC", "UC", "UD", "DC"])
@pytest.mark.parametrize("offer", [None, CLIENT])
def test_record_with_a_third_address_is_refused(hosts, meet, role, kind, offer):
    sink, peer = hosts[1].sink(THIRD), meet(role, f"send_bw -b -c {kind} -s 64 -n 1")
    greet(peer, offer)
    assert not offer or judge(peer)
    name(peer, THIRD)
    assert f"names {THIRD}, " in peer.failure()
    assert packets(sink) == 0


def test_later_record_is_checked_too(meet):
    peer = meet("server", "send_bw -b -q 2 -n 1")
    greet(peer)
    name(peer, CLIENT)
    name(peer, THIRD)
    assert f"only {CLIENT} is shown" in peer.failure()


def test_cm_address_of_a_third_host_is_refused(hosts, meet):
    sink, peer = hosts[1].sink(THIRD), meet("client", "send_bw -R -n 1")
    greet(peer)
    peer.say({"type": "listening", "address": f"{THIRD}:{PORT}"})
    assert "not shown to be its own" in peer.failure()
    assert packets(sink) == 0


def test_cm_request_from_another_address_than_the_peers_is_refused(hosts, meet):
    """The peer passes the server's word on to a real client, whose device is at THIRD."""
    peer = meet("server", "send_bw -R -n 1")
    greet(peer)
    listener = hosts[0].socket(socket.SOCK_STREAM, (SERVER, PORT + 1))
    listener.listen()
    third = hosts[1].start(f"send_bw -R -n 1 -p {PORT + 1} -d udp,ip={THIRD} {SERVER}")
    with listener.accept()[0] as connection:
        connection.settimeout(DEADLINE)
        other = Peer(third, connection)
        greet(other)
        other.say(peer.hear("listening"))
        assert f"names {THIRD}, which is not shown" in peer.failure()


@pytest.mark.parametrize("role", ["server", "client"])
def test_third_address_gets_only_a_handful_of_probes(hosts, meet, role):
    sink, peer = hosts[1].sink(THIRD), meet(role, "send_bw -b -c UD -s 64 -n 1 --timeout 2")
    greet(peer, THIRD)
    assert not judge(peer)
    name(peer, THIRD)
    peer.say({"type": "ready"})
    assert "a probe got no answer" in peer.failure()
    assert 1 <= packets(sink) <= 8


def test_guessed_secret_is_no_proof(hosts, meet):
    hosts[1].sink(THIRD)
    peer = meet("server", "send_bw -b -n 1")
    greet(peer, THIRD)
    assert not judge(peer)
    name(peer, THIRD)
    peer.say({"type": "ready"})
    peer.say({"type": "proof", "secret": "5a" * 15})
    assert "does not know what a probe carried" in peer.failure()


@pytest.mark.parametrize("ip, mac", [(CLIENT, None), (THIRD, [255] * 6)])
def test_probe_goes_to_the_offered_address_alone(meet, ip, mac):
    peer = meet("server", "send_bw -b -n 1")
    greet(peer, THIRD)
    assert not judge(peer)
    name(peer, ip, mac)
    assert "probe at another address" in peer.failure()


@pytest.mark.parametrize("address, complaint", [
    ("127.0.0.9", "is not on this host"),
    ("224.0.0.1", "not the address of one host"),
    ("255.255.255.255", "not the address of one host"),
    ("ff02::1", "not the address of one host"),
    ("\x1b[2J", "not an IP address"),
    (7, "not an IP address"),
])
def test_address_that_cannot_be_the_peers_is_refused(meet, address, complaint):
    peer = meet("server", "send_bw -n 1")
    greet(peer, address)
    assert complaint in peer.failure()


@pytest.mark.parametrize("ip", ["127.0.0.9", THIRD])
def test_local_peer_must_have_a_device_at_the_address(hosts, ip):
    peer = hosts[0].dial(hosts[0].serve("send_bw -b -n 1 -d udp"), "127.0.0.1", "127.0.0.9")
    greet(peer)
    name(peer, ip)
    assert "not shown to be its own" in peer.failure()


@pytest.mark.skipif(os.geteuid() != 0, reason="a second user needs root")
@pytest.mark.parametrize("device, complaint", [("shm", "one of user 65534"),
                                               ("udp", "not shown to be its own")])
def test_another_user_cannot_name_a_device_of_ours(hosts, device, complaint):
    sink, server = hosts[0].sink("127.0.0.9"), hosts[0].serve(f"send_bw -b -n 1 -d {device}")
    connection = hosts[0].socket(socket.SOCK_STREAM, ("127.0.0.9", 0))
    os.fchown(connection.fileno(), 65534, 65534)
    connection.connect(("127.0.0.1", PORT))
    peer = Peer(server, connection)
    if device == "shm":
        peer.say(peer.hear("hello"))
    else:
        greet(peer)
        name(peer, "127.0.0.9")
    assert complaint in peer.failure()
    assert packets(sink) == 0
