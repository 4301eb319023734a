# SPDX-License-Identifier: BSD-3-Clause
"""Checked data through a tunnel, or to a far link, whose MTU is below that of the sender's link."""

import time
from itertools import cycle, product

import pytest

DEVICES = {
    ("udp", 4): "udp,ip={ip}",
    ("udp", 6): "udp,ip={ip6}",
    # The kernel keeps its own address for plv-bench's TCP, so eth takes the one that ends in 10.
    ("eth", 4): "eth,ip={ip}0/24,gw={gateway},port=net_af_packet0,iface={interface}",
    ("eth", 6): "eth,ip={ip6}0/64,gw={gateway6},port=net_af_packet0,iface={interface}",
}
ETHERNET = 14
LEAST_IPV6_MTU = 1280


def set_mtu(net, mtu):
    for router in net.near, net.far:
        router.shell(f"ip link set path0 mtu {mtu}")


def await_frames(router, least, most):
    """Until the frames that it forwards, a thousand or more, have a mean size in that range."""
    deadline = time.monotonic() + 30
    while True:
        before = after = router.sent("path0")
        while after["packets"] < before["packets"] + 1000:
            assert time.monotonic() < deadline, f"no frames of {least} to {most} bytes"
            after = router.sent("path0")
        size = (after["bytes"] - before["bytes"]) / (after["packets"] - before["packets"])
        if least <= size - ETHERNET <= most:
            return


@pytest.mark.parametrize("narrow, mtu, icmp", [
    ("mtu", 1300, True), ("far_mtu", 1300, False), ("far_mtu", 1000, True), ("mtu", 1000, False)])
def test_data_crosses_a_small_mtu(network, program, narrow, mtu, icmp):
    net = network(**{narrow: mtu}, icmp=icmp)
    families = [4, 6] if mtu >= LEAST_IPV6_MTU else [4]
    # Each link and family runs two of the three, and each route all three.
    tests = cycle(["send_bw", "write_bw", "read_bw"])
    for link, family, _ in product(["udp", "eth"], families, range(2)):
        test = next(tests)
        row = net.bench(program("plv-bench"), f"{test} -s 100001 -n 20 -t 2 --verify",
                        DEVICES[link, family])
        assert row["verified"], (link, family, test)


@pytest.mark.parametrize("link, test, icmp", [("udp", "write_bw", True), ("eth", "read_bw", False)])
def test_path_shrinks_in_a_transfer_and_grows_back(network, program, link, test, icmp):
    net = network(icmp=icmp)
    # It checks each message, and ends at the first that is wrong.
    bench = net.start_bench(program("plv-bench"), f"{test} -s 256k -t 2 -D 90 --verify",
                            DEVICES[link, 4])
    router = net.far if test == "read_bw" else net.near
    await_frames(router, 1350, 1500)
    set_mtu(net, 1000)
    await_frames(router, 900, 1000)
    set_mtu(net, 1500)
    await_frames(router, 1350, 1500)
    assert bench.client.poll() is None and bench.server.poll() is None


def test_cm_takes_a_path_mtu_that_the_route_allows(network, program):
    net = network(mtu=1000, icmp=False)
    net.left.shell(f"ip route add {net.right.ip} via {net.left.gateway} mtu 1000")
    # TID RDMA keeps to the path MTU, as a standard peer does.
    assert net.bench(program("plv-bench"), "write_bw -R --tid -s 256k -n 4 --verify")["verified"]


@pytest.mark.parametrize("link, family", DEVICES)
def test_what_cannot_adapt_names_the_mtu(network, program, link, family):
    net = network(mtu=1280)
    for host, router in (net.left, net.near), (net.right, net.far):
        host.shell(f"ip link set {host.interface} mtu 2200")
        router.shell("ip link set host mtu 2200")
    device = DEVICES[link, family] + ",blocksz=8192,framesz=8192" * (link == "eth")
    bench = net.start_bench(program("plv-bench"), "write_bw -c DC -s 8k -n 1", device)
    assert any("has an MTU of 1280" in line for line in bench.client.stderr)
