# SPDX-License-Identifier: BSD-3-Clause
"""Our connection manager against Linux's, which stock rping drives over soft-RoCE."""

import pytest
from linux_rping import pings_of
from standard_packets import standard_packets
from test_roce import HOST, LINUX, TAP_PORT, fixture_guest, fixture_network  # noqa: F401

# Each link has an address of its own, and so a neighbour entry of its own in the guest.
ADDRESSES = {"udp": HOST, "eth": "10.0.0.2"}
DEVICES = {
    "udp": f"udp,ip={ADDRESSES['udp']}",
    "eth": f"eth,ip={ADDRESSES['eth']}/24,duplicate=50,{TAP_PORT}",
}
PINGS, SIZE = 20, 5000
RPING = f"rping -V -v -C {PINGS} -S {SIZE}"


def captured(link, folder):
    return DEVICES[link].replace(",", f",capture={folder}/all,", 1)


def start_server(network, device, pings=PINGS):
    server = network.start(f"rping_peer {device} server :7174 {pings} {SIZE}")
    server.wait_for_output("listening")
    return server


def start_linux_server(guest, command):
    server = guest.start(command)
    guest.run("until rdma resource show cm_id | grep LISTEN; do sleep 0.2; done")
    return server


@pytest.mark.parametrize("link", DEVICES)
def test_linux_client_pings_our_server(guest, network, tmp_path, link):
    server = start_server(network, captured(link, tmp_path))
    assert pings_of(guest.start(f"{RPING} -c -a {ADDRESSES[link]} -p 7174")) == PINGS
    assert server.wait().stdout == f"{PINGS} pings, then disconnected\n"
    assert standard_packets(tmp_path / "all", ADDRESSES[link])["WRITE MIDDLE"] >= PINGS


@pytest.mark.parametrize("link", DEVICES)
def test_our_client_pings_a_linux_server(guest, network, tmp_path, link):
    server = start_linux_server(guest, f"{RPING} -s -a {LINUX} -p 7174")
    client = network.run(f"rping_peer {captured(link, tmp_path)} client {LINUX}:7174"
                         f" {PINGS} {SIZE}")
    assert client.stdout == f"{PINGS} pings, then disconnected\n"
    assert pings_of(server, "server ping data: ") == PINGS
    assert standard_packets(tmp_path / "all", ADDRESSES[link])["RESPONSE MIDDLE"] >= PINGS


def test_each_end_understands_the_others_rejection(guest, network):
    ours = network.run(f"rping_peer {DEVICES['udp']} client {LINUX}:7175 1 64", check=False)
    assert "nothing listens on that port (reason 8)" in ours.stderr
    server = start_server(network, DEVICES["udp"])
    theirs = guest.run(f"{RPING} -c -a {ADDRESSES['udp']} -p 7175", check=False)
    server.kill()
    assert "RDMA_CM_EVENT_REJECTED, error 8" in theirs.stderr


def test_each_end_looks_up_the_others_datagram_qp(guest, network):
    server = start_linux_server(guest, f"udaddy -C 0 -b {LINUX}")
    ours = network.run(f"rping_peer {DEVICES['udp']} client {LINUX}:7174 0 64")
    assert "Q_Key 0x1234567" in ours.stdout
    server.wait()
    server = start_server(network, DEVICES["udp"], pings=0)
    assert "test complete" in guest.run(f"udaddy -C 0 -s {ADDRESSES['udp']}").stdout
    server.wait()
