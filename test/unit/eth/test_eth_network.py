# SPDX-License-Identifier: BSD-3-Clause
"""The eth link as an IP host, against the kernel at the far end of a veth pair or a tap."""

import os
import time

import pytest

PORT_ACTIVE, PORT_ERR = "9", "10"
OURS = {4: "192.0.2.1", 6: "2001:db8::1"}
KERNELS = {4: "192.0.2.2", 6: "2001:db8::2"}
LENGTH = {4: 24, 6: 64}
FAMILIES = pytest.mark.parametrize("family", [4, 6])
AF_PACKET = "port=net_af_packet0,iface=l0"

LISTENER = """
import socket
with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as listener:
    listener.setsockopt(socket.IPPROTO_UDP, 102, 1)  # UDP_NO_CHECK6_RX, as RoCEv2 needs
    listener.bind(("::", 4791))
    listener.settimeout(20)
    print(flush=True)
    data, source = listener.recvfrom(100)
    print(data[20:25].decode(), source[0].removeprefix("::ffff:"))
"""
SNIFFER = """
import socket, struct
with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
    raw.setsockopt(263, 8, 1)  # SOL_PACKET, PACKET_AUXDATA: the kernel reports the tag there
    raw.bind(("r0", 3))
    raw.settimeout(20)
    print(flush=True)
    while True:
        frame, [(_, _, aux)], _, _ = raw.recvmsg(2000, 100)
        if b"hello" in frame:
            break
    print(*struct.unpack_from("H", aux, 16))
"""


class Host:
    """An eth-host process; calling it sends a command and returns the answer."""

    def __init__(self, process):
        self.process = process
        self.mac = self("port").split()[3]

    def __call__(self, command):
        print(command, file=self.process.stdin)
        answer = self.process.stdout.readline()
        assert answer, "eth-host has exited"
        return answer.strip()

    def close(self):
        self.process.stdin.close()
        assert self.process.wait(20) == 0


@pytest.fixture(name="start")
def fixture_start(spaces, program):
    hosts = []

    def start(family=4, options=AF_PACKET, address=None, space=spaces[0]):
        device = f"eth,ip={address or OURS[family]}/{LENGTH[family]},{options}"
        hosts.append(Host(space.start(program("eth-host"), device)))
        return hosts[-1]
    yield start
    for host in hosts:
        host.close()


@pytest.fixture(name="kernel")
def fixture_kernel(spaces):
    give_addresses(spaces[1], "r0")
    return spaces[1]


def give_addresses(space, interface):
    space.shell(f"ip address add {KERNELS[4]}/24 dev {interface};"
                f" ip address add {KERNELS[6]}/64 dev {interface} nodad")


def ping(space, address, size=56):
    # ping checks the checksum and the data of a reply, and says so only in its text.
    text = space.run("ping", "-n", "-c1", "-w20", "-i0.1", "-Mdo", f"-s{size}", address).stdout
    assert f"{size + 8} bytes from" in text and "BAD" not in text and "wrong" not in text, text


def listen(space, script=LISTENER):
    listener = space.start("/usr/bin/python3", "-c", script)
    listener.stdout.readline()
    return listener.stdout


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@FAMILIES
def test_kernel_finds_and_pings_us(start, kernel, family):
    host = start(family)
    for size in 0, 57, 1452:
        ping(kernel, OURS[family], size)
    assert host.mac in kernel.shell(f"ip neighbour show {OURS[family]}")
    assert int(host("counter eth_ping_replies")) >= 3


@FAMILIES
def test_first_datagram_waits_until_the_kernel_is_found(start, kernel, family):
    host, heard = start(family), listen(kernel)
    assert host(f"send {KERNELS[family]}") == "0"
    assert heard.read().split() == ["hello", OURS[family]]
    assert int(host("counter eth_neighbour_requests")) >= 1


@pytest.mark.parametrize("family, far, gateway", [(4, "198.51.100.1", KERNELS[4]),
                                                  (6, "2001:db8:1::1", "fe80::9")])
def test_other_subnet_is_reached_through_the_gateway(start, kernel, family, far, gateway):
    kernel.shell(f"ip link set lo up; ip address add {far} dev lo;"
                 " ip address add fe80::9/64 dev r0 nodad;"
                 " echo 1 >/proc/sys/net/ipv4/conf/r0/arp_ignore")
    host, heard = start(family, f"gw={gateway},{AF_PACKET}"), listen(kernel)
    assert host(f"send {far}") == "0"
    assert heard.read().split() == ["hello", OURS[family]]


@FAMILIES
def test_address_that_is_alone_in_its_subnet_sends_all_through_its_gateway(spaces, program, kernel,
                                                                           family):
    """As in Google Cloud, where only the router answers, also for the address next to ours."""
    ours, near, length = {4: ("10.1.0.5", "10.1.0.6", 32),
                          6: ("2001:db8:1::5", "2001:db8:1::6", 128)}[family]
    kernel.shell(f"ip link set lo up; ip address add {near} dev lo; ip route add {ours} dev r0;"
                 " echo 1 >/proc/sys/net/ipv4/conf/r0/arp_ignore")
    host = Host(spaces[0].start(program("eth-host"),
                                f"eth,ip={ours}/{length},gw={KERNELS[family]},{AF_PACKET}"))
    heard = listen(kernel)
    assert host(f"send {near}") == "0"
    assert heard.read().split() == ["hello", ours]
    ping(kernel, ours)
    host.close()


def test_datagram_without_a_route_or_an_answer_is_counted_as_lost(start):
    host = start()
    assert host("send 192.0.2.99") == "0"
    assert host("counter eth_unreachable") == "1"
    asked = host("counter eth_neighbour_requests")
    assert host("send 198.51.100.1") == "0"
    assert (host("counter eth_unreachable"), host("counter eth_neighbour_requests")) == ("2", asked)


@FAMILIES
def test_opening_corrects_the_kernels_stale_entry(start, kernel, family):
    kernel.shell(f"ip neighbour add {OURS[family]} dev r0 lladdr 02:00:00:00:00:99 nud stale")
    host = start(family)
    eventually(lambda: host.mac in kernel.shell(f"ip neighbour show {OURS[family]}"))


def test_kernel_sees_our_vlan_and_priority_and_untagged_frames_are_ignored(start, spaces, kernel):
    host, tag = start(4, f"vlan=100,{AF_PACKET}"), listen(kernel, SNIFFER)
    peer = start(4, "vlan=100,port=net_af_packet0,iface=r0", "192.0.2.3", kernel)
    assert host("send 192.0.2.3") == "0"
    assert int(tag.read()) == 3 << 13 | 100
    eventually(lambda: peer("counter rx_drops") == "1")
    assert kernel.run("ping", "-c1", "-W0.2", OURS[4], check=False).returncode == 1
    assert host("counter eth_neighbour_replies") == "0"


def test_carrier_changes_raise_events(start, kernel):
    host = start()
    kernel.shell("ip link set r0 down")
    assert host("event") == PORT_ERR and host("port").startswith("0 ")
    kernel.shell("ip link set r0 up")
    assert host("event") == PORT_ACTIVE and host("port").startswith("1 ")
    ping(kernel, OURS[4])


def test_mtu_changes_reach_the_kernel_and_come_from_it(start, spaces, kernel):
    host = start(4, f"{AF_PACKET},blocksz=8192,framesz=8192")
    kernel.shell("ip link set r0 mtu 4200")
    assert host("mtu 4200") == "ok" and host("port").startswith("1 4200 4096")
    assert "mtu 4200" in spaces[0].shell("ip link show l0")
    ping(kernel, OURS[4], 4172)
    assert "framesz" in host("mtu 9000")
    spaces[0].shell("ip link set l0 mtu 1000")
    assert host("port").startswith("1 1000 512")


@pytest.mark.skipif(not os.access("/dev/net/tun", os.R_OK | os.W_OK), reason="needs /dev/net/tun")
def test_port_with_checksum_offload_sends_what_the_kernel_accepts(start, spaces):
    left = spaces[0]
    host = start(4, "port=net_tap0,iface=t0")
    # The driver gives both ends one MAC address.
    left.shell("ip link set t0 address 02:00:00:00:00:07")
    give_addresses(left, "t0")
    heard = listen(left)
    assert host(f"send {KERNELS[4]}") == "0"
    assert heard.read().split() == ["hello", OURS[4]]
    assert host("mtu 1200") == "ok"
    assert "mtu 1200" in left.shell("ip link show t0")
    ping(left, OURS[4], 1172)


def test_af_xdp_port_opens_and_answers_thousands_of_long_pings(start, kernel, tmp_path,
                                                               monkeypatch):
    if os.getuid() != 0:
        pytest.skip("only root may attach an XDP program")
    # DPDK's driver makes this record of its own, and does not free it when the port closes.
    (tmp_path / "leaks").write_text("leak:xsk_umem__create\n")
    monkeypatch.setenv("LSAN_OPTIONS", f"suppressions={tmp_path / 'leaks'}")
    kernel.shell("ip link set r0 mtu 3400")
    host = start(4, "mtu=3400,port=net_af_xdp0,iface=l0")
    assert host("port").startswith("1 3400 2048")
    ping(kernel, OURS[4], 3372)
    text = kernel.run("ping", "-nq", "-f", "-l64", "-c5000", "-w20", "-s3372", OURS[4]).stdout
    assert "BAD" not in text and "wrong" not in text and int(host("counter eth_no_mbuf")) == 0
    assert int(host("counter eth_ping_replies")) > 5000


@pytest.mark.parametrize("family, version", [(4, "igmp_version 3"), (6, "mld_version 2")])
def test_snooping_bridge_hears_of_a_join_an_answer_and_a_leave(start, spaces, family, version):
    switch, group = spaces[1], {4: "239.129.2.3", 6: "ff05::1:2:3"}[family]
    listed = f"bridge mdb show | grep -q 'port r0 grp {group} '"
    # Times are in hundredths of a second.
    switch.shell(f"ip link add br0 type bridge mcast_snooping 1 mcast_{version}"
                 " mcast_query_response_interval 10 mcast_last_member_interval 5"
                 " mcast_startup_query_count 1000 mcast_startup_query_interval 20;"
                 " ip link set r0 master br0; ip link set br0 up")
    give_addresses(switch, "br0")
    host = start(family)
    assert host(f"join {group}") == "ok"
    switch.shell(f"until {listed}; do sleep 0.01; done")
    switch.shell("ip link set br0 type bridge mcast_querier 1")
    # A first report is repeated once, so the third is an answer.
    for _ in range(2):
        switch.shell(f"bridge mdb del dev br0 port r0 grp {group};"
                     f" until {listed}; do sleep 0.01; done")
    assert host(f"leave {group}") == "ok"
    switch.shell(f"while {listed}; do sleep 0.01; done")


def test_snooping_bridge_hears_where_to_send_solicitations_for_our_address(start, spaces):
    switch, entry = spaces[1], "port r0 grp ff02::1:ff00:1"
    listed = f"until bridge mdb show | grep -q '{entry} '; do sleep 0.01; done"
    switch.shell("ip link add br0 type bridge mcast_snooping 1 mcast_query_response_interval 10"
                 " mcast_startup_query_count 1000 mcast_startup_query_interval 20;"
                 " ip link set r0 master br0; ip link set br0 up")
    give_addresses(switch, "br0")
    start(6)
    switch.shell(listed)
    switch.shell(f"bridge mdb del dev br0 {entry}; ip link set br0 type bridge mcast_querier 1;"
                 + listed)


@FAMILIES
@pytest.mark.parametrize("other", ["udp", "eth"])
def test_groups_carry_datagrams_between_namespaces(spaces, program, family, other):
    left, right = spaces
    left.shell(f"ip address add {OURS[family]}/{LENGTH[family]} dev l0")
    devices = [f"udp,ip={OURS[family]}", f"udp,ip={KERNELS[family]}"]
    if other == "udp":
        give_addresses(right, "r0")
    else:
        devices.insert(0, f"eth,ip={KERNELS[family]}/{LENGTH[family]},port=net_af_packet0,iface=r0")
        left, right = right, left
    done = left.run(program("conformance"), "--filter", "test_multicast", "--peer-netns",
                    f"/proc/{right.pid}/ns/net", *devices[:2])
    assert done.stdout.count("[       OK ]") == 5
