# SPDX-License-Identifier: BSD-3-Clause
"""udp on a host with no sysctl, beside absent hosts, and on an interface that merges packets."""

import re
import sys

import pytest

from defaults.actors import MIB, SUCCESS, WRITE, connect, until
from network import MTU

# One batch, which leaves the interface as packets for two QPs in turn.
SEND_ALTERNATELY = """
import socket, struct, sys
sender = socket.socket(type=socket.SOCK_DGRAM)
sender.setsockopt(socket.IPPROTO_UDP, 103, 64)  # UDP_SEGMENT
sender.sendto(b"".join(struct.pack("!2BH2I52x", 4, 0, 0xffff, int(sys.argv[2 + n % 2]), n)
                       for n in range(16)), (sys.argv[1], 4791))
"""


@pytest.mark.parametrize("test", ["write_bw", "read_bw"])
def test_bulk_crosses_the_default_buffers_in_batches(network, program, default_buffers, test):
    net = network()
    row = net.bench(program("plv-bench"), f"{test} -s 1M -n 64 --verify -e",
                    wrapper=default_buffers)
    assert row["verified"]
    sender, receiver = (net.left, net.right)[::1 if test == "write_bw" else -1]
    sent = sender.sent(sender.interface)
    assert sent["bytes"] / sent["packets"] > 4 * MTU
    # An end that loses its core may get some packets twice.
    assert receiver.udp_errors("RcvbufErrors") < sent["packets"] / 4


@pytest.mark.parametrize("options", ["", ",source_ports=1"])
def test_absent_hosts_do_not_fill_the_default_send_buffer(network, actor, default_buffers, options):
    net = network()
    client, server = actor(net.left, options, default_buffers), actor(net.right)
    assert set(re.findall(r"tb(\d+)", net.left.shell("ss -Huam"))) == {str(2 * 208 * 1024)}
    local, remote = client.fill(client.buffer(MIB), 1), server.buffer(MIB)
    record = server.do("export")
    for host in range(10, 24):
        client.do("export")
        assert client.do("connect", record.replace(" 192 0 2 2 ", f" 192 0 2 {host} ")) == "0"
        client.post(host, WRITE, local, remote)
    connect(client, server, "one-call")
    for _ in range(10):
        assert client.perform(WRITE, local, remote) == SUCCESS
    assert server.holds(remote, 1)
    assert re.search("INCOMPLETE|FAILED", net.left.shell("ip -4 neighbour"))
    assert net.left.udp_errors("SndbufErrors") == 0


def merging_network(network):
    net = network()
    net.left.shell("ethtool -K l0 tso off tx-udp-segmentation off")
    net.right.shell("ethtool -K r0 gro on")
    net.left.shell(f"ping -c 1 {net.right.ip}")
    return net


def test_gro_does_not_mix_the_packets_of_two_processes(network, actor):
    net = merging_network(network)
    ends = [actor(net.right) for _ in range(2)]

    def arrivals():
        return [end.numbers("counter", "rx_drops")[0] for end in ends]

    net.left.run(sys.executable, "-c", SEND_ALTERNATELY, net.right.ip, 7, 1 << 16 | 7)
    until(lambda: sum(arrivals()) == 16)
    assert arrivals() == [8, 8]


def test_gro_does_not_mix_the_packets_of_two_pollers(network, actor):
    net = merging_network(network)
    end, peer = actor(net.right, ",share=off"), actor(net.left)
    qpns = []
    for _ in range(2):
        connect(peer, end, "one-call")
        qpns.append(peer.numbers("path")[0])
        end.do("start", 0)
    net.left.run(sys.executable, "-c", SEND_ALTERNATELY, net.right.ip, *qpns)
    until(lambda: end.numbers("counter", "rx_drops") == [16])
    assert end.numbers("counter", "forwarded_packets") == [0]


@pytest.mark.parametrize("test", ["write_bw", "read_bw"])
def test_merged_packets_arrive_intact(network, program, test):
    net = merging_network(network)
    net.right.shell("ethtool -K r0 tso off tx-udp-segmentation off")
    net.left.shell("ethtool -K l0 gro on")
    assert net.bench(program("plv-bench"), f"{test} -s 100k -n 20 -q 8 --verify -e")["verified"]
