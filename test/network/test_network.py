# SPDX-License-Identifier: BSD-3-Clause
"""The test network has the shapes that it is asked for, and udp crosses it."""

import re

from network import Network


def test_delay_line_delays_and_carries_checked_data(network, program):
    net = network(mbit=200, rtt_ms=10, loss_percent=1)
    pings = net.left.shell(f"ping -c 5 -i 0.01 {net.right.ip}")
    assert float(re.search(r"= ([\d.]+)/", pings)[1]) >= 9
    assert net.bench(program("plv-bench"), "write_bw -s 256k -n 2 --verify -e")["verified"]
    # Batches were cut up before the router.
    assert net.near.sent("path0")["packets"] > 2 * 256 * 1024 / 1500


def test_small_mtu_is_reported_only_if_icmp_passes(network):
    for icmp in True, False:
        net = network(mtu=1300, icmp=icmp)
        net.left.shell(f"ping -c 1 -s 1272 -M do {net.right.ip}")
        done = net.left.run("ping", "-c1", "-W0.3", "-s1273", "-Mdo", net.right.ip, check=False)
        assert done.returncode and ("mtu = 1300" in done.stdout) == icmp


def test_programs_end_with_their_network(network):
    network()  # skips where there can be none
    with Network() as net:
        sleeper = net.left.start("sleep", 30)
    assert sleeper.poll() is not None
