# SPDX-License-Identifier: BSD-3-Clause
"""Our RoCEv2 against Linux's soft-RoCE. In each exchange both ends request and respond."""

import re

import pytest
from rig import Guest, Network, nic_address

HOST, LINUX = "10.0.0.100", "10.0.0.1"
TAP_PORT = f"port=net_af_packet0,iface={Network.TAP}"
TCP_PORT = 7000
# Our fault link spoils what we receive, and this what Linux receives.
LINUX_LOSS = """
tc qdisc add dev eth0 ingress
tc filter add dev eth0 ingress protocol ip u32 match ip dport 4791 0xffff \\
    action pass random netrand drop 20
"""


@pytest.fixture(scope="module", name="network")
def fixture_network():
    with Network(f"{HOST}/24") as network:
        yield network


@pytest.fixture(scope="module", name="guest")
def fixture_guest(network):
    with Guest(network=network, nics=2) as guest:
        guest.run(f"ip address add {LINUX}/24 dev eth0; ip link set eth0 up")
        guest.load_soft_roce()
        yield guest


def check(*jobs):
    statuses = [job.wait(check=False).status for job in jobs]
    assert not any(statuses), "".join(job.stdout + job.stderr for job in jobs)
    assert all("checked" in job.stdout + job.stderr for job in jobs)


def run_piped(guest, network, our_command, their_command):
    ours = network.start(f"exec busybox nc -l -p {TCP_PORT}"
                         f" -e sh -c 'exec env {our_command} 2>&9' 9>&2")
    network.run(f"until ss -ltn | grep -q :{TCP_PORT}; do sleep 0.02; done")
    try:
        check(guest.start(f"{their_command} <>/dev/tcp/{HOST}/{TCP_PORT} >&0"), ours)
    finally:
        ours.kill()


def exchange(guest, network, device, environment="", our_environment=""):
    run_piped(guest, network, f"{our_environment} vm-exchange-plv {device} 0 wire",
              f"{environment} vm-exchange-verbs rxe0 1 wire")


@pytest.mark.parametrize("device", [f"eth,ip=10.0.0.2/24,{TAP_PORT}", f"udp,ip={HOST}"],
                         ids=["eth", "udp"])
def test_every_operation_carries_checked_data(guest, network, device):
    exchange(guest, network, device)


@pytest.mark.parametrize("side", [0, 1], ids=["linux-refuses", "we-refuse"])
def test_windows_of_both_types_work_both_ways(guest, network, side):
    run_piped(guest, network, f"plv-run -v -d udp,ip={HOST} vm-windows plv0 {side}",
              f"vm-windows rxe0 {1 - side}")


def test_qp_that_offers_tid_rdma_gets_plain_rc(guest, network):
    exchange(guest, network, f"udp,ip={HOST}", our_environment="END_TID=1")


@pytest.mark.parametrize("faults", ["loss=5", "loss=1,duplicate=3,reorder=3,corrupt=1"])
def test_every_operation_survives_loss_both_ways(guest, network, faults):
    guest.run(LINUX_LOSS)
    try:
        exchange(guest, network, f"eth,ip=10.0.0.2/24,{faults},{TAP_PORT}")
    finally:
        report = guest.run("tc -s qdisc show dev eth0 ingress; tc qdisc del dev eth0 ingress")
    assert int(re.search(r"dropped (\d+)", report.stdout)[1]) > 20


def test_ipv6_on_a_vlan_carries_checked_data_and_pings(guest, network):
    guest.run("ip link add link eth0 name vlan100 type vlan id 100\n"
              "echo 0 >/proc/sys/net/ipv6/conf/vlan100/accept_dad\n"
              "ip address add 2001:db8::1/64 dev vlan100 nodad; ip link set vlan100 up")
    device = f"eth,ip=2001:db8::2/64,vlan=100,{TAP_PORT}"
    try:
        exchange(guest, network, device, "END_IPV6=1")
        host = network.start(f"sleep 100 | eth-host {device}")
        guest.run("ping -c 1 -w 60 2001:db8::2")
        host.kill()
    finally:
        guest.run("ip link del vlan100")


class TestVirtioOnVfio:
    DEVICE = f"eth,ip=10.0.0.3/24,port={nic_address(1)}"

    @pytest.fixture(scope="class", name="bound")
    def fixture_bound(self, guest):
        refusal = guest.run(f"eth-host {self.DEVICE}", check=False)
        guest.run(f"plv-setup hugepages 128M; plv-setup bind {nic_address(1)}")
        return refusal

    def test_unbound_nic_names_the_remedy(self, bound):
        assert bound.status == 1 and "plv-setup" in bound.stderr

    @pytest.mark.usefixtures("bound")
    def test_every_operation_carries_checked_data(self, guest):
        guest.run("mkfifo /run/to0 /run/to1")
        check(guest.start(f"vm-exchange-plv {self.DEVICE} 0 wire </run/to0 >/run/to1"),
              guest.start("vm-exchange-verbs rxe0 1 wire >/run/to0 </run/to1"))

    @pytest.mark.usefixtures("bound")
    def test_sleeping_poller_is_woken_by_interrupts_before_and_after_an_mtu_change(self, guest):
        pings = "ping -c 10 -i 0.05 -w 60 -s 1100 10.0.0.3 >&2"
        job = guest.run(f"{{ {pings}; echo mtu 1200; {pings}; grep vfio /proc/interrupts >&2;"
                        f" echo port; }} | eth-host {self.DEVICE}")
        assert job.stdout.startswith("ok\n1 1200 1024 ")
        counts = re.findall(r"^ *\d+: +(\d+) +(\d+) .*vfio-msix\[1\]", job.stderr, re.MULTILINE)
        assert sum(map(int, counts[0])) >= 5, job.stderr
