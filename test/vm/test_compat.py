# SPDX-License-Identifier: BSD-3-Clause
"""Stock programs under plv-run: against soft-RoCE, and on the PMD."""

import pytest
from linux_rping import pings_of
from perftest_report import read_report
from rig import USER, Guest, Network

GUEST, HOST = "10.0.0.1", "10.0.0.100"
PORT = 18515
PINGS = 20
LISTENING = "listening on RDMA-CM port"
RPING = f"rping -V -v -C {PINGS} -S 5000"
ON_HOST = f"plv-run -v -d udp,ip={HOST}"
# Soft-RoCE's GID 0 is link-local, and 1 is the interface's IPv4 address.
SOFT_ROCE = "-d rxe0 -x 1"


@pytest.fixture(scope="module", name="network")
def fixture_network():
    with Network(f"{HOST}/24") as network:
        yield network


@pytest.fixture(scope="module", name="guest")
def fixture_guest(network):
    with Guest(network=network) as guest:
        guest.run(f"ip address add {GUEST}/24 dev eth0; ip link set eth0 up")
        guest.load_soft_roce()
        yield guest


def serve_on_host(network, command, table, pattern):
    server = network.start(command)
    network.run(f"until grep -q '{pattern}' /proc/net/{table}; do sleep 0.05; done")
    return server


def test_write_bw_each_way_between_soft_roce_and_the_host(guest, network):
    command = "ib_write_bw -F -n 50 -m 1024 -u 18"
    server = guest.serve(f"{command} {SOFT_ROCE}", PORT)
    assert read_report(network.run(f"{ON_HOST} {command} {GUEST}").stdout).iterations == 50
    server.wait()
    server = serve_on_host(network, f"{ON_HOST} {command}", "tcp", f":{PORT:04X} 0*:0000 0A")
    assert read_report(guest.run(f"{command} {SOFT_ROCE} {HOST}").stdout).iterations == 50
    server.wait()


def test_write_bw_through_the_cm_each_way_between_soft_roce_and_the_host(guest, network):
    """Its server closes its listener, and listens again only after the client may call."""
    command = "ib_write_bw -F -R -n 50 -m 1024 -u 18"
    server = guest.start(command)
    guest.run("until rdma resource show cm_id | grep LISTEN; do sleep 0.2; done")
    assert read_report(network.run(f"{ON_HOST} {command} {GUEST}").stdout).iterations == 50
    server.wait()
    server = network.start(f"{ON_HOST} {command}")
    server.wait_for_output(LISTENING)
    assert read_report(guest.run(f"{command} {HOST}").stdout).iterations == 50
    server.wait()


def test_rping_each_way_between_soft_roce_and_the_host(guest, network):
    server = guest.start(f"{RPING} -s -a {GUEST}")
    guest.run("until rdma resource show cm_id | grep LISTEN; do sleep 0.2; done")
    assert network.run(f"{ON_HOST} {RPING} -c -a {GUEST}").stdout.count("ping data:") == PINGS
    assert pings_of(server) == PINGS
    server = network.start(f"{ON_HOST} {RPING} -s")
    server.wait_for_output(LISTENING)
    assert pings_of(guest.start(f"{RPING} -c -a {HOST}")) == PINGS
    server.wait()


def test_soft_roce_gives_the_answers_that_are_expected_of_the_drop_in(guest):
    guest.run(f"ip link set lo up; compat-answers {GUEST}")


def multicast(receiver, receiver_command, sender, sender_command):
    job = receiver.start(f"{receiver_command} receive")
    job.wait_for_output("joined")
    sender.run(f"{sender_command} send")
    job.wait()


@pytest.mark.parametrize("link, address", [("udp", HOST), ("udp", "2001:db8::100"),
                                           ("eth", "10.0.0.2"), ("eth", "2001:db8::2")])
def test_multicast_each_way_between_soft_roce_and_the_host(guest, network, link, address):
    ipv6 = ":" in address
    linux, group = ("2001:db8::1", "ff05::1:2") if ipv6 else (GUEST, "239.129.2.3")
    port = f"/24,port=net_af_packet0,iface={Network.TAP}" if link == "eth" else ""
    ours = f"plv-run -v -d {link},ip={address}{port} compat-multicast {address} {group}"
    theirs = f"compat-multicast {linux} {group}"
    if ipv6:
        network.run(f"ip address replace 2001:db8::100/64 dev {Network.TAP} nodad")
        guest.run(f"ip address replace {linux}/64 dev eth0 nodad\n"
                  f"until ibv_devinfo -v | grep {linux}; do sleep 0.1; done")
    multicast(network, ours, guest, theirs)
    if ipv6:
        # Linux's CM joins no IPv6 group, and soft-RoCE's attach does not tell its IP layer.
        guest.run(f"ip address add {group} dev eth0 autojoin")
    multicast(guest, theirs, network, ours)
    if ipv6:
        guest.run(f"ip address del {group}/128 dev eth0 autojoin")


@pytest.mark.parametrize("service", ["UC", "UD"])
def test_soft_roce_takes_packets_that_ask_for_a_credit(guest, network, service):
    """They are about three windows, and its server ends only when it has had them all."""
    command = f"ib_send_bw -F -c {service} -s 1000 -m 1024 -n 200"
    server = guest.serve(f"{command} {SOFT_ROCE}", PORT)
    network.run(f"{ON_HOST} {command} -x 0 {GUEST}")
    assert read_report(server.wait().stdout).iterations == 200


def test_send_bw_runs_on_both_stacks_in_one_guest(guest):
    """With -s it prints their rates. Timings of an emulated guest are no ground for failure."""
    rates = {}
    for name, prefix, flags, count in (("soft-RoCE", "", SOFT_ROCE, 2000),
                                       ("shm", "plv-run -d shm", "", 50000)):
        command = f"{prefix} ib_send_bw -F -s 64 --noPeak -n {count} {flags}"
        server = guest.serve(command, PORT)
        report = read_report(guest.run(f"{command} 127.0.0.1").stdout)
        server.wait()
        assert (report.size, report.iterations) == (64, count)
        rates[name] = report.figure or "not timed"
    print(f"ib_send_bw, M messages/s: {rates}")


class TestPmd:
    """An adapter belongs to one process, so each end has its own."""

    @pytest.fixture(scope="class", name="guest")
    def fixture_guest(self):
        with Guest(adapters=["personality=roce,timeout=18"] * 2) as guest:
            addresses = " ".join(adapter.address for adapter in guest.adapters)
            guest.address_adapters()
            guest.run(f"plv-setup hugepages 128M; plv-setup bind --user {USER} {addresses}")
            yield guest

    def run_pair(self, guest, command, client_arguments, wait_for_tcp):
        first, second = (f"plv-run -v -d {adapter.device} {command}" for adapter in guest.adapters)
        server = guest.serve(first, PORT) if wait_for_tcp else guest.start(first)
        if not wait_for_tcp:
            server.wait_for_output(LISTENING)
        client = guest.run(f"{second} {client_arguments}")
        return server.wait().stdout, client.stdout

    def test_devinfo_shows_the_adapter_to_an_ordinary_user(self, guest):
        adapter = guest.adapters[0]
        output = guest.run(f"plv-run -d {adapter.device} ibv_devinfo -v", user=True).stdout
        assert "PORT_ACTIVE" in output and f"::ffff:{adapter.ip}" in output

    def test_pingpong_checks_its_data(self, guest):
        for output in self.run_pair(guest, "ibv_rc_pingpong -g 0 -c -e -n 50", "127.0.0.1", True):
            assert "50 iters in" in output and "invalid data" not in output

    @pytest.mark.parametrize("flags", ["", "-R"])
    @pytest.mark.parametrize("measure", ["lat", "bw"])
    @pytest.mark.parametrize("verb", ["write", "read", "send", "atomic"])
    def test_perftest(self, guest, verb, measure, flags):
        peer = guest.adapters[0].ip if flags else "127.0.0.1"
        _, client = self.run_pair(guest, f"ib_{verb}_{measure} -F -n 5 {flags}", peer, not flags)
        assert read_report(client).iterations == 5

    def test_ucmatose(self, guest):
        for output in self.run_pair(guest, "ucmatose", f"-s {guest.adapters[0].ip}", False):
            assert "data transfers complete" in output

    def test_rping_runs_between_two_adapters(self, guest):
        first, second = guest.adapters
        server = guest.start(f"plv-run -v -d {first.device} {RPING} -s")
        server.wait_for_output(LISTENING)
        client = guest.run(f"plv-run -v -d {second.device} {RPING} -c -a {first.ip}", user=True)
        assert client.stdout.count("ping data:") == PINGS
        server.wait()
