# SPDX-License-Identifier: BSD-3-Clause
"""This tree and a release on a link with MTU 1500 that loses packets both ways."""

import json

import pytest

from network import Network, Unavailable
from standard_packets import standard_packets

DEVICES = {
    "udp": "udp,ip={ip},loss=5{options}",
    # On an address that the kernel does not have.
    "eth": "eth,ip={ip}0/24,loss=5{options},port=net_af_packet0,iface={interface}",
}
# What the new end must have sent, as the client and as the server.
TRAFFIC = {
    "write_bw": ("WRITE MIDDLE", "ACK"),
    "send_bw": ("SEND MIDDLE", "ACK"),
    "read_bw": ("READ", "RESPONSE MIDDLE"),
}


@pytest.fixture(scope="module")
def net():
    try:
        with Network() as network:
            yield network
    except Unavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture
def transfer(start, net, release, build_dir, tmp_path):
    """Move checked data with the release's plv-bench, and count what the first new end sent."""
    libraries = {"old": release.build, "new": build_dir}

    def run(link, arguments, client, server):
        watched = net.left if client == "new" else net.right
        capture = tmp_path / "sent.pcap"

        def bench(host, age, *more):
            options = f",capture={capture}" if host is watched else ""
            device = DEVICES[link].format(**vars(host), options=options)
            return start([*host.enter, release.program("plv-bench"), *arguments.split(), "-n", "20",
                          "-s", "100001", "--verify", "--json", "-d", device, *more],
                         libraries[age])

        serving = bench(net.right, server, "--bind", net.right.ip)
        net.right.await_listener(serving.popen, 18515)
        output = bench(net.left, client, net.right.ip).finish()
        serving.finish()
        [row] = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        assert (row["errors"], row["verified"]) == (0, True) and row["iterations"] >= 20
        return standard_packets(capture, watched.ip + "0" * (link == "eth"))

    return run


@pytest.mark.parametrize("client, server", [("new", "old"), ("old", "new")])
@pytest.mark.parametrize("traffic", TRAFFIC)
@pytest.mark.parametrize("link, connect", [("udp", ""), ("udp", "-R"), ("eth", "")],
                         ids=["udp", "udp-cm", "eth"])
def test_release_gets_checked_data_in_standard_packets(transfer, link, connect, traffic, client,
                                                       server):
    sent = transfer(link, f"{traffic} {connect}", client, server)
    assert sent[TRAFFIC[traffic][server == "new"]] >= 20


def test_extensions_between_two_new_ends_would_be_noticed(transfer):
    with pytest.raises(ValueError, match="192.0.2.1 sent"):
        transfer("udp", "write_bw -b", "new", "new")
