# SPDX-License-Identifier: BSD-3-Clause
"""eth,iface=: RoCE by AF_XDP, beside the kernel on a veth."""

import json
import os
import select
import subprocess
import sys
import time

import pytest

from network import DEADLINE

PORT_ACTIVE, PORT_ERR = "9", "10"
IFACE, IFACE6 = "eth,iface={interface}", "eth,iface={interface},ip={ip6}"

ECHO = """
import socket
peer, _ = socket.create_server(("", 7)).accept()
while data := peer.recv(1 << 16):
    peer.sendall(data)
"""
# Each line of input is answered with the number of blocks that have come back intact.
TALKER = """
import os, select, socket, sys
peer = socket.create_connection((sys.argv[1], 7), timeout=20)
echo = peer.makefile("rb")
for blocks in range(1, 1 << 20):
    peer.sendall(block := os.urandom(20000))
    assert echo.read(len(block)) == block
    if select.select([sys.stdin], [], [], 0.002)[0] and sys.stdin.readline():
        print(blocks, flush=True)
"""
# Prints the next datagram that is not empty: its "hello", if it is eth-host's.
LISTENER = """
import socket, sys
with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as listener:
    listener.setsockopt(socket.IPPROTO_UDP, 102, 1)  # UDP_NO_CHECK6_RX, as RoCEv2 needs
    listener.bind(("::ffff:" * ("." in sys.argv[1]) + sys.argv[1], int(sys.argv[2])))
    listener.settimeout(20)
    print(flush=True)
    while True:
        if data := listener.recv(100):
            print(data[20:25].decode(), flush=True)
"""
SENDER = """
import socket, sys
for _ in range(int(sys.argv[3])):
    with socket.socket(socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET,
                       socket.SOCK_DGRAM) as sender:
        sender.sendto(bytes(20) + b"hello" + bytes(3), (sys.argv[1], int(sys.argv[2])))
"""


def ask(process, line=""):
    print(line, file=process.stdin)
    answer = process.stdout.readline()
    assert answer, "the process has ended"
    return answer.strip()


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def listen(host, address, port=4791):
    listener = host.start(sys.executable, "-c", LISTENER, address, port)
    listener.stdout.readline()
    return listener


def send(host, address, port=4791, count=1):
    host.run(sys.executable, "-c", SENDER, address, port, count)


def counter(device, name):
    return int(ask(device, f"counter {name}"))


def await_arrival(device, host, address):
    """A datagram may be lost until the device has heard of a change."""
    listener = listen(host, address)
    eventually(lambda: ask(device, f"send {address}")
               and select.select([listener.stdout], [], [], 0.05)[0])
    assert listener.stdout.readline() == "hello\n"
    listener.kill()
    listener.wait()


def state_of(net):
    """What attaching a program to a veth changes, at both its ends."""
    return [host.shell(f"ip -d link show {host.interface}; ethtool -k {host.interface}")
            for host in (net.left, net.right)]


def set_queues(net, count):
    for host in net.left, net.right:
        host.shell(f"ethtool -L {host.interface} rx {count} tx {count}")


@pytest.fixture(autouse=True)
def need_root():
    if os.getuid() != 0:
        pytest.skip("only root can load an XDP program")


@pytest.fixture(name="net")
def fixture_net(network):
    return network()


@pytest.fixture(name="start")
def fixture_start(program):
    def start(host, device=IFACE):
        process = host.start(program("eth-host"), device.format(**vars(host)))
        assert ask(process, "port").startswith("1 ")
        return process
    return start


@pytest.fixture(name="conform")
def fixture_conform(program):
    def conform(net, *options, left=IFACE, right=IFACE):
        done = net.left.run(program("conformance"), *options, "--peer-netns",
                            f"/proc/{net.right.pid}/ns/net", left.format(**vars(net.left)),
                            right.format(**vars(net.right)))
        return done.stdout.count("[       OK ]")
    return conform


def test_suite_passes_while_tcp_goes_on_undisturbed(net, conform):
    net.right.await_listener(net.right.start(sys.executable, "-c", ECHO), 7)
    talker = net.left.start(sys.executable, "-c", TALKER, net.right.ip)
    before, blocks = state_of(net), int(ask(talker))
    assert conform(net) > 200
    assert int(ask(talker)) > blocks + 20
    assert state_of(net) == before


def test_pollers_share_several_queues_on_ipv6(net, conform):
    if os.cpu_count() < 2:
        pytest.skip("a veth has as many queues as there are CPUs")
    set_queues(net, 2)
    for cases in "test_pollers", "test_multicast":
        assert conform(net, "--poller", "core", "--filter", cases, left=IFACE6, right=IFACE6) > 3


@pytest.mark.parametrize("left, right", [
    (IFACE, "udp,ip={ip}"), ("udp,ip={ip6}", IFACE6), (IFACE + ",xdp=generic",) * 2])
def test_transfers_pass_with_udp_and_in_generic_mode(net, conform, left, right):
    assert conform(net, "--filter", "test_transfer", left=left, right=right) > 10


def test_qps_reach_their_own_address(net, program):
    done = net.left.run(program("conformance"), "--shared", "--filter", "test_transfer",
                        "eth,iface=l0")
    assert done.stdout.count("[       OK ]") > 10
    assert net.left.sent("l0")["packets"] < 20


@pytest.mark.parametrize("device, options", [(IFACE, "-R"), (IFACE6, "--events")])
def test_bench_needs_no_second_interface_across_a_tunnel(network, program, device, options):
    row = network(mtu=1300).bench(program("plv-bench"), f"read_bw -s 256k -n 8 --verify {options}",
                                  device)
    assert row["verified"]


def test_rping_runs_under_plv_run(net, program):
    def rping(host, role, **options):
        return host.start(program("plv-run"), "-v", "-d", IFACE.format(**vars(host)),
                          "rping", "-d", "-V", "-v", "-C", 5, role, "-a", net.right.ip, **options)

    server = rping(net.right, "-s", stderr=subprocess.STDOUT)
    assert any("listening on RDMA-CM port" in line for line in server.stdout)
    client = rping(net.left, "-c")
    assert client.communicate(timeout=DEADLINE)[0].count("ping data: rdma-ping-") == 5
    assert client.returncode == 0


@pytest.mark.parametrize("name, cases", [
    ("fork", "test_child_*"), ("failures", "*_in_opening_is_*")])
def test_host_process_may_fork_and_meet_failures(net, program, name, cases):
    net.left.run("env", f"PEER_NETNS=/proc/{net.right.pid}/ns/net", program(f"test_host_{name}"),
                 "iface", cases)


@pytest.mark.parametrize("device, own, other", [
    (IFACE, "192.0.2.1", "192.0.2.7"), (IFACE6, "2001:db8:1::1", "2001:db8:1::7")])
def test_only_roce_for_our_address_leaves_the_kernel(net, start, device, own, other):
    net.left.shell(f"ip address add {other} dev l0 {'nodad' * (':' in other)}")
    ours = start(net.left, device)
    for address, port in (other, 4791), (own, 4790):
        listener = listen(net.left, address, port)
        send(net.right, address, port)
        assert listener.stdout.readline() == "hello\n"
    net.right.shell(f"ping -c 1 -s 3000 {own}")
    assert counter(ours, "icrc_errors") == 0
    send(net.right, own)
    eventually(lambda: counter(ours, "icrc_errors") == 1)
    assert counter(ours, "eth_rx_strays") == 0


def test_kill_leaves_the_interface_as_it_was(net, start):
    before = state_of(net)
    ours = start(net.left)
    assert "prog/xdp" in state_of(net)[0]
    ours.kill()
    ours.wait()
    ours = start(net.left)
    ours.kill()
    eventually(lambda: state_of(net) == before)
    net.right.shell(f"ping -c 1 {net.left.ip}")


@pytest.mark.parametrize("device, address", [(IFACE, "ip"), (IFACE6, "ip6")])
def test_packet_that_finds_no_receiver_comes_back(net, start, device, address):
    ours = start(net.left, device)
    peer = getattr(net.right, address)
    if address == "ip6":
        # Linux drops UDP without a checksum silently, so the error is made by its firewall.
        net.right.nft("input", "udp dport 4791 reject")
    ask(ours, f"send {peer}")
    eventually(lambda: counter(ours, "returned_packets") == 1)
    assert counter(ours, "eth_rx_malformed") == 0


def test_port_follows_mtu_carrier_address_and_removal(net, start):
    ours = start(net.left)
    for mtu, expected in (1000, "1 1000 512"), (9000, "1 3000 2048"), (1500, "1 1500 1024"):
        net.left.shell(f"ip link set l0 mtu {mtu}")
        assert ask(ours, "port").startswith(expected)
    assert "raise it with" in ask(ours, "mtu 2000")
    assert ask(ours, "mtu 700") == "ok" and ask(ours, "port").startswith("1 700 512")
    assert "mtu 1500" in net.left.shell("ip link show l0")
    for host, down, up in [(net.right, "link set r0 down", "link set r0 up"),
                           (net.left, "link set l0 down", "link set l0 up"),
                           (net.left, "address del 192.0.2.1/24 dev l0",
                            "address add 192.0.2.1/24 dev l0")]:
        for change, event in (down, PORT_ERR), (up, PORT_ACTIVE):
            host.shell(f"ip {change}")
            assert ask(ours, "event") == event
        await_arrival(ours, net.right, net.right.ip)
    net.left.shell("ip link del l0")
    assert ask(ours, "event") == PORT_ERR
    ask(ours, f"send {net.right.ip}")
    ours.stdin.close()
    assert ours.wait(DEADLINE) == 0


def test_packets_follow_routes_and_neighbours(net, start):
    far = "198.51.100.1"
    net.right.shell(f"ip address add {far} dev lo")
    ours = start(net.left)

    def is_refused():
        refused = counter(ours, "eth_unreachable")
        ask(ours, f"send {far}")
        return counter(ours, "eth_unreachable") > refused

    assert is_refused()
    net.left.shell(f"ip route add {far} via {net.right.ip}")
    await_arrival(ours, net.right, far)
    # The router's new MAC address reaches our kernel by its own traffic.
    net.right.shell(f"ip link set r0 address 02:00:00:00:00:77; ping -c 1 {net.left.ip}")
    await_arrival(ours, net.right, far)
    net.left.shell(f"ip route replace {far} via 192.0.2.99")
    eventually(is_refused)


def test_queue_that_is_added_later_gets_a_socket(net, start):
    if os.cpu_count() < 2:
        pytest.skip("a veth has as many queues as there are CPUs")
    ours = start(net.left)
    set_queues(net, 2)
    send(net.right, net.left.ip, count=40)
    eventually(lambda: counter(ours, "icrc_errors") + counter(ours, "eth_rx_strays") == 40)
    ask(ours, "port")  # this waits for the poller that is opening the socket
    strays = counter(ours, "eth_rx_strays")
    send(net.right, net.left.ip, count=40)
    eventually(lambda: counter(ours, "icrc_errors") + strays == 80)
    assert strays


def test_refusals_name_their_cause(net, start, program):
    def refusal(device, *before):
        done = net.left.run(*before, program("plv-info"), "-d", device, check=False)
        assert done.returncode
        return done.stderr

    def only(*capabilities):
        return "setpriv", "--bounding-set=-all" + "".join(f",+{name}" for name in capabilities)

    before = state_of(net)
    net.left.shell("ip link add bare type veth; ip link add bridge0 up type bridge; "
                   "ip address add 203.0.113.1/24 dev bridge0")
    for device, text in [("eth,iface=absent", 'no interface "absent"'),
                         ("eth,iface=lo", "not an Ethernet interface"),
                         ("eth,iface=bare", "bare has no address"),
                         ("eth,iface=l0,ip=192.0.2.9", "l0 has no address 192.0.2.9"),
                         ("eth,iface=l0,gw=192.0.2.9", "the kernel has the network's settings"),
                         ("eth,iface=bridge0,xdp=native", "try xdp=generic")]:
        assert text in refusal(device)
    net.left.run(program("plv-info"), "-d", "eth,iface=bridge0")

    assert "CAP_BPF and CAP_NET_ADMIN" in refusal("eth,iface=l0", *only("net_raw", "net_admin"))
    assert "CAP_BPF and CAP_NET_ADMIN" in refusal("eth,iface=l0", *only("net_raw", "bpf"))
    assert "CAP_NET_RAW" in refusal("eth,iface=l0", *only("net_admin", "bpf"))
    needed = "net_raw", "net_admin", "bpf"
    assert "CAP_IPC_LOCK" in refusal("eth,iface=l0", "prlimit", "--memlock=65536", *only(*needed))
    done = net.left.run(*only(*needed, "ipc_lock"), program("plv-info"), "--json", "-d",
                        "eth,iface=l0")
    assert json.loads(done.stdout)["device"] == "eth,iface=l0"
    assert state_of(net) == before

    start(net.left)
    for device in "eth,iface=l0", "udp,ip=192.0.2.1", "eth,iface=l0,ip=2001:db8:1::1":
        assert "(eth-host) has eth,iface=l0: plv-info --pid" in refusal(device)


def test_dpdk_port_on_af_xdp_carries_checked_data(net, program):
    """That port takes the whole queue, so plv-bench meets its peer over another link."""
    net.left.join("l1", net.right, "r1")
    for host, name, number in (net.left, "l1", 1), (net.right, "r1", 2):
        host.port = f"ip=203.0.113.{number}/24,port=net_af_xdp0,iface={name}"
    row = net.bench(program("plv-bench"), "write_bw -s 256k -n 8 --verify", "eth,{port}")
    assert row["verified"]
    assert net.left.sent("l1")["bytes"] > 8 * 256 * 1024
