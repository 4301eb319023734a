# SPDX-License-Identifier: BSD-3-Clause
"""Our RoCEv2 against Linux's soft-RoCE. In each exchange both ends request and respond."""

import re

import pytest
from rig import Guest, Network, nic_address
from rig.adapter import nic_mac
from standard_packets import standard_packets

HOST, LINUX = "10.0.0.100", "10.0.0.1"
TAP_PORT = f"port=net_af_packet0,iface={Network.TAP}"
TCP_PORT = 7000
NIC = "0000:00:08.0"  # that nic_on_hub() adds
JUMBO, FULL_FRAMES = 4200, "END_IPV6=1 END_MTU_4096=1"
LINUX_JUMBO = f"ip link set eth0 mtu {JUMBO}; ip address replace 2001:db8:1::1/64 dev eth0"
# Our fault link spoils what we receive, and this what Linux receives.
LINUX_LOSS = """
tc qdisc add dev eth0 ingress
tc filter add dev eth0 ingress protocol ip u32 match ip dport 4791 0xffff \\
    action pass random netrand drop 20
"""


def nic_on_hub(model):
    return ["-netdev", "hubport,id=other,hubid=0",
            "-device", f"{model},netdev=other,addr=8,mac=52:54:00:bb:00:01,romfile="]


def start_linux(guest):
    guest.run("echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad; ip link set eth0 up\n"
              f"ip address add {LINUX}/24 dev eth0; mkfifo /run/to0 /run/to1")
    guest.load_soft_roce()


@pytest.fixture(scope="module", name="network")
def fixture_network():
    with Network(f"{HOST}/24") as network:
        yield network


@pytest.fixture(scope="module", name="guest")
def fixture_guest(network):
    with Guest(network=network, nics=2, qemu_args=nic_on_hub("e1000e")) as guest:
        start_linux(guest)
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


def exchange_in_guest(guest, device, environment=""):
    check(guest.start(f"{environment} vm-exchange-plv {device} 0 wire </run/to0 >/run/to1"),
          guest.start(f"{environment} vm-exchange-verbs rxe0 1 wire >/run/to0 </run/to1"))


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


@pytest.mark.parametrize("link, faults", [
    ("eth", "loss=5"), ("eth", "loss=1,duplicate=3,reorder=3,corrupt=1"), ("udp", "loss=5")])
def test_every_operation_survives_loss_both_ways_in_standard_packets(guest, network, tmp_path, link,
                                                                     faults):
    address, options = {"eth": "10.0.0.2", "udp": HOST}[link], f"{faults},capture={tmp_path}/all"
    device = {"eth": f"eth,ip={address}/24,{options},{TAP_PORT}",
              "udp": f"udp,ip={address},{options}"}[link]
    guest.run(LINUX_LOSS)
    try:
        exchange(guest, network, device)
    finally:
        report = guest.run("tc -s qdisc show dev eth0 ingress; tc qdisc del dev eth0 ingress")
    assert int(re.search(r"dropped (\d+)", report.stdout)[1]) > 20
    sent = standard_packets(tmp_path / "all", address)
    assert min(sent[f"{kind} MIDDLE"] for kind in ("SEND", "WRITE", "RESPONSE")) > 300
    assert sent["READ"] and sent["ATOMIC"] and sent["ACK"]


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


class TestNicsOnVfio:
    """DPDK's own drivers. Each NIC has its own address, and so its own neighbour entry."""

    VIRTIO, E1000E = f"eth,ip=10.0.0.3/24,port={nic_address(1)}", f"eth,ip=10.0.0.4/24,port={NIC}"

    @pytest.fixture(scope="class", name="bound")
    def fixture_bound(self, guest):
        guest.run(f"plv-setup hugepages 128M; plv-setup bind {nic_address(1)}\n"
                  f"plv-setup bind {NIC}; {LINUX_JUMBO}")
        yield
        guest.run("ip link set eth0 mtu 1500; ip address del 2001:db8:1::1/64 dev eth0")

    @pytest.mark.parametrize("vendor, remedy", [("0x1af4", "vfio-pci? See plv-setup"),
                                                ("0x15b3", "stays on its kernel driver")],
                             ids=["virtio", "connectx"])
    def test_nic_that_cannot_be_probed_names_the_remedy(self, guest, vendor, remedy):
        job = guest.run(f"echo {vendor} >/tmp/vendor; unshare -m sh -c 'mount --bind /tmp/vendor"
                        f" /sys/bus/pci/devices/{nic_address(0)}/vendor;"
                        f" eth-host eth,ip=10.0.0.9/24,port={nic_address(0)}'", check=False)
        assert job.status == 1 and remedy in job.stderr

    @pytest.mark.usefixtures("bound")
    @pytest.mark.parametrize("device", [VIRTIO, E1000E], ids=["virtio", "e1000e"])
    def test_every_operation_carries_checked_data(self, guest, device):
        exchange_in_guest(guest, device)

    @pytest.mark.usefixtures("bound")
    def test_full_frames_that_e1000e_splits_carry_checked_data(self, guest):
        exchange_in_guest(guest, f"eth,ip=2001:db8:1::4/64,mtu={JUMBO},port={NIC}", FULL_FRAMES)

    @pytest.mark.usefixtures("bound")
    def test_sleeping_poller_is_woken_by_interrupts_before_and_after_mtu_changes(self, guest):
        def pings(count, size):
            return f"ping -c {count} -i 0.05 -w 60 -s {size} 10.0.0.3 >&2"

        # ping would give up on a neighbour that is slow to start.
        guest.run(f"ip neighbour replace 10.0.0.3 lladdr {nic_mac(1)} dev eth0")
        # The second change restarts the port.
        job = guest.run(f"{{ {pings(3, 1100)}; echo mtu 1200; {pings(3, 1100)}; echo mtu {JUMBO};"
                        f" {pings(20, 4100)}; grep vfio /proc/interrupts >&2;"
                        f" echo port; }} | eth-host {self.VIRTIO}")
        assert job.stdout.startswith(f"ok\nok\n1 {JUMBO} 4096 ")
        counts = re.findall(r"^ *\d+: +(\d+) +(\d+) .*vfio-msix\[1\]", job.stderr, re.MULTILINE)
        assert sum(map(int, counts[0])) >= 5, job.stderr
