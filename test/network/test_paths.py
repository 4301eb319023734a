# SPDX-License-Identifier: BSD-3-Clause
"""Several paths, a firewall and NAT between two hosts."""

import pytest

from defaults.actors import (KIB, READ, RETRY_EXCEEDED, SEND, SUCCESS, WRITE, connect, establish,
                             until)

UDP, UDP6 = "udp,ip={ip}", "udp,ip={ip6}"
# An address beside the kernel's.
ETH = "eth,ip={ip}0/24,gw={gateway},port=net_af_packet0,iface={interface}"
PATHS = range(4)
BULK = "-s 16k -n 32 -q 32 -t 2 -e"
TID = "-s 256k -n 4 -q 16 -t 1 --tid -e"


@pytest.mark.parametrize("device, test, direction", [
    *(pytest.param(device, f"{test} {BULK}", direction, id=f"{name}-{test}-{direction}")
      for name, device in (("udp", UDP), ("eth", ETH))
      for test in ("write_bw", "read_bw") for direction in ("requests", "answers")),
    pytest.param(UDP6, f"send_bw {BULK}", "both", id="ipv6"),
    pytest.param(UDP, f"write_bw {BULK} -c DC", "both", id="dc"),
    pytest.param(UDP, f"write_bw {TID}", "both", id="tid-write"),
    pytest.param(UDP, f"read_bw {TID}", "both", id="tid-read"),
])
def test_one_of_four_paths_is_cut_and_no_qp_fails(network, program, device, test, direction):
    net = network(paths=len(PATHS))
    routers = {"requests": [net.near], "answers": [net.far], "both": [net.near, net.far]}
    # The routers' hash is random, and may leave a path unused.
    for path in [*PATHS] * 3:
        for router in routers[direction]:
            router.shell("nft flush ruleset")
            # On eth plv-bench first probes its peer, which must get through too.
            net.cut(router, path, after_bytes=0 if test.startswith("read") else 1000)
        assert net.bench(program("plv-bench"), f"{test} --verify", device)["verified"]
        if all(router.counted() for router in routers[direction]):
            return
    pytest.fail("no cut has lost a packet")


@pytest.mark.parametrize("options, test, spreads", [
    ("", "write_bw", True), ("", "write_bw -c UC", True), (",source_ports=1", "write_bw", False)])
def test_qps_spread_over_the_paths(network, program, options, test, spreads):
    net = network(paths=len(PATHS))
    for path in PATHS:
        net.near.nft("forward", f'oifname "path{path}" udp dport 4791 counter')
    net.bench(program("plv-bench"), f"{test} -s 1k -n 4 -q 64 -e", UDP + options)
    unused = net.near.shell("nft list ruleset").count("counter packets 0 ")
    assert (unused < len(PATHS) - 1) == spreads


def write_and_read(client, server):
    local, remote = client.fill(client.buffer(64 * KIB), 1), server.buffer(64 * KIB)
    assert client.perform(WRITE, local, remote) == SUCCESS and server.holds(remote, 1)
    assert client.perform(READ, local, server.fill(remote, 2)) == SUCCESS and client.holds(local, 2)


@pytest.mark.parametrize("keep_alive_ms", [(1000, 0), (0, 1000)])
def test_cm_gets_round_the_loss_of_its_usual_path(network, actor, keep_alive_ms):
    net = network(paths=1)
    for router in net.near, net.far:
        router.nft("forward", 'iifname "host" udp sport 4791 counter drop')
    client, server = actor(net.left), actor(net.right)
    establish(client, server, keep_alive_ms)
    assert client.event(1300) == server.event(0) == ""
    write_and_read(client, server)
    assert net.near.counted() and net.far.counted()


def test_firewall_that_passes_only_replies_is_crossed_from_port_4791(network, actor):
    net = network(paths=1)
    net.near.nft("forward", 'iifname "path0" ct state new counter drop')
    client, server = actor(net.left), actor(net.right)
    connect(client, server, "one-call")
    write_and_read(client, server)
    assert net.near.counted() and server.numbers("counter", "path_moves") >= [3]


@pytest.mark.parametrize("options", ["", ",share=off"])
def test_icmp_error_for_any_source_port_ends_the_qp(network, actor, options):
    net = network(paths=1)
    survivor, victim = actor(net.left, options), actor(net.right, options)
    connect(survivor, victim, "one-call")
    write_and_read(survivor, victim)
    victim.kill()
    survivor.post(1, SEND, survivor.buffer(8))
    # Its timeout would take 17 s.
    assert survivor.completion("wait", 10_000)[:2] == (1, RETRY_EXCEEDED)
    assert survivor.numbers("counter", "returned_packets") >= [1]


def test_death_of_one_process_of_an_address_spares_the_other(network, actor):
    net = network(paths=len(PATHS))
    bystander, sibling, survivor, victim = (actor(host) for host in [net.left, net.right] * 2)
    connect(bystander, sibling, "one-call")
    connect(survivor, victim, "one-call")
    write_and_read(survivor, victim)
    victim.kill()
    survivor.post(1, SEND, survivor.buffer(8))
    assert survivor.completion("wait", 10_000)[:2] == (1, RETRY_EXCEEDED)
    write_and_read(bystander, sibling)


@pytest.mark.parametrize("way", ["one-call", "cm"])
@pytest.mark.parametrize("ports", ["kept", "changed"])
def test_both_ends_are_told_of_nat(network, actor, way, ports):
    net = network(paths=1, nat=ports == "kept")
    if ports == "changed":
        net.near.nft("postrouting", 'iifname "host" masquerade random', "nat")
    # The notice must find the right process.
    actor(net.left)
    client, server = actor(net.left), actor(net.right)
    if way == "cm":
        server.do("listen")
        client.tell(("dial", server.ip, 0))
    else:
        connect(client, server, way)
        client.post(1, SEND, client.buffer(8))
    until(lambda: f"{server.ip} says that NAT rewrites our packets, which reach it from 203.0.113.1"
          in client.log.read_text())
    assert (f"NAT has rewritten a packet from {client.ip} to {server.ip}: it arrived from "
            "203.0.113.1") in server.log.read_text()
    assert server.numbers("counter", "nat_packets") >= [1]


def test_nat_that_hides_the_address_in_use_is_suspected(network, actor):
    """As in a cloud: the client names a public address, which the server does not know."""
    net = network(paths=1)
    net.far.nft("prerouting", f"ip daddr 198.51.100.9 dnat ip to {net.right.ip}", "nat")
    client, server = actor(net.left), actor(net.right)
    record = client.do("export"), server.do("export").replace(" 198 51 100 1 ", " 198 51 100 9 ")
    assert client.do("connect", record[1]) == server.do("connect", record[0]) == "0"
    client.post(1, SEND, client.buffer(8))
    until(lambda: f"from {client.ip} fails its ICRC, as it would behind NAT"
          in server.log.read_text())


def test_damaged_packets_are_not_taken_for_nat(network, actor):
    net = network()
    client, server = actor(net.left), actor(net.right, ",corrupt=5")
    connect(client, server, "one-call")
    while server.numbers("counter", "icrc_errors") < [10]:
        write_and_read(client, server)
    assert server.numbers("counter", "nat_packets") == [0] and not server.log.read_text()


def test_plv_bench_names_nat(network, program):
    bench = network(nat=True).start_bench(program("plv-bench"), "write_bw -n 1 --timeout 2")
    with pytest.raises(AssertionError, match="NAT"):
        bench.rows()
