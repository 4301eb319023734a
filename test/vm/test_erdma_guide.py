# SPDX-License-Identifier: BSD-3-Clause
"""The manual's walk-through for an ERDMA adapter, run from the page, without an IOMMU.

Each instance is an adapter, and a network namespace with its paired interface. They share a link,
and know nothing of each other beforehand.
"""

import re

import pytest
from linux_rping import pings_of
from perftest_report import read_report
from rig import Guest
from rig.host import SOURCE

PERSONALITIES = ["iwarp", "roce"]
MTU = 4200

PAGE = (SOURCE / "docs/guides/hardware.md").read_text()
SECTION = PAGE.split("\n## An ERDMA adapter\n")[1].split("\n## ")[0]
BLOCKS = re.findall(r"```sh\n(.*?)```", SECTION, re.DOTALL)
NAMES, BIND, UNLOAD, ALONE, SERVERS, CLIENTS, UNBIND = BLOCKS
# The output of the commands of ALONE.
ALONE_SAYS = {"plv-info": "passed", "hello": "SUCCESS: hello, RDMA",
              "block-store": "bytes identical"}


def instances(guest, personality):
    """The server's adapter and the client's."""
    return guest.adapters[2 * PERSONALITIES.index(personality):][:2]


def script(adapter, commands):
    server = adapter.guest.adapters[adapter.index // 2 * 2]
    return f"cd /tmp/checkout; ADAPTER={adapter.address} SERVER={server.ip}\n{commands}"


def start(adapter, command):
    return adapter.guest.start(
        script(adapter, f"exec nsenter --net=/run/netns/host{adapter.index} {command}"))


def line_of(block, program):
    line, = (line for line in block.splitlines() if re.search(rf"\b{program} ", line))
    return line


@pytest.fixture(scope="module", name="guest")
def fixture_guest():
    adapters = [f"personality={personality},timeout=18,version={version}"
                for personality in PERSONALITIES for version in (1, 2)]
    with Guest(iommu=False, adapters=adapters) as guest:
        guest.load_noiommu_vfio()
        guest.run("modprobe erdma; mkdir checkout; ln -s /build /src/README.md checkout")
        for adapter in guest.adapters:
            nic, host = f"eth{adapter.index}", f"host{adapter.index}"
            assert adapter.driver() == "erdma"
            guest.run(script(adapter, BIND))
            guest.run(f"ip netns add {host}; ip link set {nic} netns {host}\n"
                      f"ip -n {host} -b - <<E\nlink set lo up\nlink set {nic} mtu {MTU} up\n"
                      f"address add {adapter.ip}/24 dev {nic}\nE")
        guest.run(UNLOAD + "test ! -e /sys/module/erdma")
        yield guest


def converse(guest, personality, program):
    """Returns the server's job and the client's."""
    server, client = instances(guest, personality)
    job = start(server, line_of(SERVERS, program))
    job.wait_for_output("Waiting for a client" if program == "plv-bench" else "listening")
    return job, start(client, line_of(CLIENTS, program))


def test_every_command_of_the_page_is_run():
    assert re.findall(r"(\w+)=", NAMES) == ["ADAPTER", "SERVER"]
    assert len(ALONE.splitlines()) == len(ALONE_SAYS)
    assert len(SERVERS.splitlines()) == len(CLIENTS.splitlines()) == 3


@pytest.mark.parametrize("program", ALONE_SAYS)
@pytest.mark.parametrize("personality", PERSONALITIES)
def test_one_instance(guest, personality, program):
    adapter, _ = instances(guest, personality)
    output = start(adapter, line_of(ALONE, program)).wait().stdout
    assert ALONE_SAYS[program] in output
    if program == "plv-info":
        assert adapter.ip in output and str(MTU) in output


@pytest.mark.parametrize("personality", PERSONALITIES)
def test_bench(guest, personality):
    server, client = converse(guest, personality, "plv-bench")
    assert "verified" in client.wait().stdout
    server.wait()


@pytest.mark.parametrize("personality", PERSONALITIES)
def test_rping(guest, personality):
    server, client = converse(guest, personality, "rping")
    assert pings_of(client) == pings_of(server) == 10


@pytest.mark.parametrize("personality", PERSONALITIES)
def test_read_bw(guest, personality):
    server, client = converse(guest, personality, "ib_read_bw")
    assert read_report(client.wait().stdout).iterations == 100
    server.wait()


def test_linux_gets_the_adapter_back(guest):
    """The last test: the others need the adapter."""
    adapter = guest.adapters[0]
    guest.run("ip -n host0 link set eth0 netns 1\n" + script(adapter, UNBIND))
    assert adapter.driver() == "erdma"
