# SPDX-License-Identifier: BSD-3-Clause
"""The conformance suite on DPDK ports, and what tshark and scapy make of its packets."""

import os
import struct
import subprocess
from collections import Counter
from contextlib import closing

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.utils import RawPcapReader

LOSS = pytest.mark.parametrize("faults", ["", ",loss=5,duplicate=2,reorder=2"],
                               ids=["clean", "lossy"])
RC = {*range(0x15), 0x17}
UC = {0x20, 0x21, 0x23, 0x24, 0x25, 0x26, 0x27, 0x29, 0x2a, 0x2b}
UD = {0x64, 0x65}
# Wireshark would guess what the test's bytes mean, and blame the packet for a wrong guess.
GUESSERS = "rpcordma,smc,smb_direct,nvme-rdma,lnet,iser,infiniband.eoib,infiniband_sdp,fcoib"


def memif(addresses, first="", second=""):
    port = f"port=net_memif0,socket=/plv-conformance-{os.getpid()},bsize=4352"
    return [f"eth,ip={addresses[0]}{first},{port},role=server",
            f"eth,ip={addresses[1]}{second},{port},role=client"]


IPV4 = "192.0.2.1/24", "192.0.2.2/24"
IPV6 = "2001:db8::1/64", "2001:db8::2/64"


@pytest.fixture(name="conform", scope="module")
def fixture_conform(program):
    def conform(*arguments, enter=()):
        lossy = ["--lossy"] if "loss=" in arguments[-1] else []
        done = subprocess.run([*enter, program("conformance"), *lossy, *arguments], text=True,
                              capture_output=True, timeout=100, check=False)
        assert done.returncode == 0, done.stderr[-6000:]
        return done.stdout.count("[       OK ]")
    return conform


@LOSS
def test_suite_passes_on_memif(conform, faults):
    assert conform(*memif(IPV4, faults, faults)) > 100


def test_suite_passes_with_ipv6_a_vlan_and_polling_threads(conform):
    options = ",vlan=7,queues=2"
    assert conform("--poller", "core", *memif(IPV6, options, options)) > 100


@LOSS
def test_suite_passes_on_af_packet_between_namespaces(conform, spaces, faults):
    left, right = spaces
    assert conform("--peer-netns", f"/proc/{right.pid}/ns/net",
                   f"eth,ip={IPV4[0]}{faults},port=net_af_packet0,iface=l0",
                   f"eth,ip={IPV4[1]}{faults},port=net_af_packet0,iface=r0", enter=left.enter) > 100


def test_suite_passes_with_threads_on_af_packet(conform, spaces):
    left, right = spaces
    assert conform("--poller", "core", "--peer-netns", f"/proc/{right.pid}/ns/net",
                   f"eth,ip={IPV4[0]},port=net_af_packet0,iface=l0",
                   f"eth,ip={IPV4[1]},port=net_af_packet0,iface=r0", enter=left.enter) > 100


@pytest.mark.parametrize("other", ["192.0.2.2", "127.0.0.1"])
def test_acks_go_first_on_udp_beyond_loopback_addresses(conform, spaces, other):
    left, _ = spaces
    left.shell("ip link set lo up && ip address add 192.0.2.1 dev lo && "
               "ip address add 192.0.2.2 dev lo")
    assert conform("--filter", "acks_go_first", "udp,ip=192.0.2.1", f"udp,ip={other}",
                   enter=left.enter) == 1


@pytest.mark.parametrize("subnet", ["10.0.{}.{}", "2001:db8:{}::{}"])
def test_transfers_pass_a_kernel_router(conform, spaces, subnet):
    left, router = spaces
    far = left.another()
    far.join("l1", router, "r1")
    length, forwarding = ("64 nodad", "ipv6/conf/all/forwarding") if ":" in subnet else \
        ("24", "ipv4/ip_forward")
    devices = []
    for side in 0, 1:
        router.shell(f"ip address add {subnet.format(side, 9)}/{length} dev r{side}")
        devices.append(f"eth,ip={subnet.format(side, 1)}/{length[:2]},gw={subnet.format(side, 9)},"
                       f"port=net_af_packet0,iface=l{side}")
    router.shell(f"echo 1 >/proc/sys/net/{forwarding}")
    assert conform("--filter", "test_transfer", "--peer-netns", f"/proc/{far.pid}/ns/net", *devices,
                   enter=left.enter) > 10


def sample_of(capture):
    """A few packets of each opcode and length, but for QP1's, where the suite sends non-MADs."""
    seen = Counter()
    with closing(RawPcapReader(str(capture))) as reader:
        for packet, _ in reader:
            bth = packet[28 if packet[0] >> 4 == 4 else 48:]
            seen[bth[0], len(bth)] += 1
            if seen[bth[0], len(bth)] <= 2 and bth[5:8] != b"\0\0\1":
                yield packet


def dissect(packets, original, directory):
    with original.open("rb") as file:
        header = file.read(24)
    path = directory / "sample.pcap"
    path.write_bytes(header + b"".join(struct.pack("4I", 0, 0, len(packet), len(packet)) + packet
                                       for packet in packets))
    fields = "infiniband.bth.opcode", "_ws.malformed", "ip.checksum.status"
    done = subprocess.run(
        ["tshark", "-n", "-r", path, "-o", "ip.check_checksum:TRUE", "-T", "fields",
         *(f"--disable-protocol={name}" for name in GUESSERS.split(",")),
         *(f"-e{field}" for field in fields)], capture_output=True, text=True, check=True,
        timeout=100)
    return [line.split("\t") for line in done.stdout.splitlines()]


@pytest.mark.parametrize("link", ["eth", "eth-ipv6", "udp"])
def test_tshark_and_scapy_accept_a_capture_of_every_operation(conform, tmp_path, link):
    capture = tmp_path / "all.pcap"
    option = f",capture={capture}"
    # That case opens the device again, which starts a new capture.
    conform("--except", "log_has_a_first_error_once_and_no_disconnection_or_flood",
            *{"eth": memif(IPV4, option), "eth-ipv6": memif(IPV6, option),
              "udp": [f"udp{option}", "udp"]}[link])
    packets = list(sample_of(capture))
    # The last is cut short, to show that tshark would object.
    *rows, cut = dissect([*packets, packets[0][:-len(packets[0]) // 3]], capture, tmp_path)
    capture.unlink()
    assert cut[1] and len(rows) == len(packets)
    assert {int(opcode) for opcode, _, _ in rows} >= RC | UC | UD
    assert [row for row in rows if row[1] or row[2] not in ("", "1")] == []
    # scapy has no ICRC for IPv6.
    for packet in packets if link != "eth-ipv6" else []:
        assert IP(packet)[BTH].compute_icrc(b"") == packet[-4:], packet.hex()
