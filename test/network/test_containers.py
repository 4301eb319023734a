# SPDX-License-Identifier: BSD-3-Clause
"""Each claim of docs/guides/containers.md, in the namespaces that an engine would make."""

import subprocess

import pytest

from defaults.actors import until

NO_PRIVILEGE = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
OWN_FILES = ["sh", "-ec", 'mount -t tmpfs none /dev/shm; exec "$@"', "sh"]
# All but the network and the processes, and then all but the network.
IN_ONE_POD = ["unshare", "--mount", "--ipc", "--uts", *OWN_FILES, *NO_PRIVILEGE]
CONTAINER = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *IN_ONE_POD]
TEXT = "0123456789" * 5000


@pytest.fixture(name="echo")
def fixture_echo(program):
    class Echo:
        @staticmethod
        def serve(host, device, wrapper=CONTAINER):
            host.start(*wrapper, program("echo"), device)

        @staticmethod
        def start(host, device, peer, wrapper=CONTAINER):
            return host.start(*wrapper, program("echo"), device, f"{peer}:7471", TEXT,
                              stderr=subprocess.STDOUT)

        def reaches(self, *call):
            until(lambda: self.start(*call).stdout.readline() == TEXT + "\n")

        def is_told(self, cause, *call):
            until(lambda: cause in self.start(*call).stdout.readline())
    return Echo()


def add_container(host, ip):
    container = host.another()
    name = "veth" + ip[-1]
    host.join(name, container, "eth0")
    host.shell(f"ip link set {name} master bridge")
    container.shell(f"ip link set lo up; ip address add {ip}/24 dev eth0; "
                    "ip route add default via 203.0.113.1")
    return container


def test_udp_with_the_hosts_network_or_a_pods(network, echo):
    net = network()
    echo.serve(net.right, "udp,ip=any")
    echo.reaches(net.left, "udp,ip=auto", net.right.ip)
    echo.reaches(net.right, "udp", "127.0.0.1")
    echo.serve(net.left, "udp")
    echo.reaches(net.left, "udp", "127.0.0.1")


def test_udp_shares_an_address_between_pid_namespaces(network, echo):
    host = network().left
    host.nft("input", "udp dport 4791 counter")
    echo.serve(host, "udp,ip=127.0.0.1")
    echo.reaches(host, "udp,ip=127.0.0.1", "127.0.0.1")
    assert host.counted() == 0


def test_udp_on_a_bridge_goes_where_addresses_are_not_rewritten(network, echo):
    net = network()
    host = net.right
    host.shell("ip link add name bridge type bridge; ip address add 203.0.113.1/24 dev bridge; "
               "ip link set bridge up")
    host.sysctl("ipv4/conf/all/forwarding", 1)
    first, second = add_container(host, "203.0.113.2"), add_container(host, "203.0.113.3")
    echo.serve(first, "udp,ip=any")
    echo.reaches(second, "udp,ip=auto", "203.0.113.2")
    echo.reaches(host, "udp,iface=bridge", "203.0.113.2")
    net.left.shell(f"ip route add 203.0.113.0/24 via {host.ip}")
    echo.reaches(net.left, "udp,ip=auto", "203.0.113.2")

    # As an engine leads containers out, and publishes a port.
    host.nft("postrouting", 'oifname "r0" masquerade', "nat")
    host.nft("prerouting", 'iifname "r0" udp dport 4791 ct state new dnat ip to 203.0.113.2', "nat")
    net.left.shell("ip address add 192.0.2.8/24 dev l0; ip address add 192.0.2.9/24 dev l0")
    echo.serve(net.left, "udp,ip=192.0.2.8")
    echo.is_told("NAT", second, "udp,ip=auto", "192.0.2.8")
    echo.is_told("NAT", net.left, "udp,ip=192.0.2.9", host.ip)


def test_udp_on_macvlan(network, echo):
    net = network()
    container = net.right.another()
    if net.right.run("sh", "-c", "PATH=$PATH:/usr/sbin ip link add link r0 name eth0 "
                     f"netns {container.pid} type macvlan", check=False).returncode:
        pytest.skip("this kernel has no macvlan")
    container.shell("ip link set eth0 up; ip address add 192.0.2.3/24 dev eth0")
    echo.serve(container, "udp,iface=eth0")
    echo.reaches(net.left, "udp,ip=auto", "192.0.2.3")


def test_shm_needs_one_network_pid_and_user_namespace_and_no_other(network, echo, actor):
    net = network()
    echo.serve(net.left, "shm", IN_ONE_POD)
    echo.reaches(net.left, "shm", "127.0.0.1", IN_ONE_POD)
    echo.is_told("another PID namespace", net.left, "shm", "127.0.0.1")
    ours = actor(net.right, device="shm")
    assert ours.ip == "127.0.0.1"
    theirs = actor(net.right, device="shm", wrapper=["unshare", "--map-root-user"])
    theirs.do("export")
    assert "An shm peer needs our user" in theirs.do("connect", ours.do("export"))
