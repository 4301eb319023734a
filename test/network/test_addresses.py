# SPDX-License-Identifier: BSD-3-Clause
"""udp's addresses as people give them: interfaces, names, the wildcard, and none at all."""

import errno
import re
import subprocess

import pytest

from defaults.actors import KIB, READ, RETRY_EXCEEDED, SUCCESS, WRITE, until

# More than a port lists. The last is on a second network.
MANY = [f"192.0.2.{n}" for n in range(2, 8)] + ["198.51.100.2"]
MANY6 = [f"2001:db8:1::{n}" for n in range(2, 8)] + ["2001:db8:2::2"]
HOSTS = """127.0.0.1 localhost
127.0.1.1 debian both
2001:db8:1::2 both
192.0.2.99 both stranger
198.51.100.2 both
"""


@pytest.fixture(name="net")
def fixture_net(network):
    net = network()
    net.left.join("l1", net.right, "r1")
    for host, name, n in (net.left, "l1", 1), (net.right, "r1", 2):
        host.shell(f"ip address add 198.51.100.{n}/24 dev {name}; "
                   f"ip address add 2001:db8:2::{n}/64 dev {name} nodad")
    net.right.shell("; ".join([f"ip address add {ip}/24 dev r0" for ip in MANY[1:-1]]
                              + [f"ip address add {ip}/64 dev r0" for ip in MANY6[1:-1]]))
    return net


@pytest.fixture(name="own_names")
def fixture_own_names(tmp_path):
    """A wrapper under which names come from HOSTS, and from nowhere else."""
    (tmp_path / "hosts").write_text(HOSTS)
    (tmp_path / "nsswitch.conf").write_text("hosts: files\n")
    (tmp_path / "host.conf").write_text("multi on\n")
    return ["unshare", "--mount", "sh", "-ec", """
        for name in hosts nsswitch.conf host.conf; do mount --bind "$0/$name" /etc/$name; done
        ! test -d /run/nscd || mount -t tmpfs none /run/nscd
        exec "$@" """, tmp_path]


def dial(client, server, address):
    """Returns the server's and the client's addresses, on which both ends agree."""
    server.tell(("accept", 0))
    assert client.do("dial", f"[{address}]" if ":" in address else address, 0) == "0"
    assert server.answer() == "0"
    assert server.event() == "ESTABLISHED"
    ends = server.do("addresses").split()
    assert client.do("addresses").split() == ends[::-1]
    check_traffic(client, server)
    return ends


def check_traffic(client, server):
    local, remote = client.fill(client.buffer(64 * KIB), 1), server.buffer(64 * KIB)
    assert client.perform(WRITE, local, remote) == SUCCESS
    assert server.holds(remote, 1)
    assert server.perform(READ, remote, client.fill(local, 2)) == SUCCESS
    assert server.holds(remote, 2)
    for end in client, server:
        for counter in "icrc_errors", "wrong_source_packets":
            assert not any(end.numbers("counter", counter))


def listening(actor, host, device):
    server = actor(host, device=device)
    server.do("listen")
    return server


def test_each_spelling_finds_its_address(net, actor, own_names):
    net.right.shell("ip link add name six type veth peer name bare; ip link set six up; "
                    "ip address add fe80::7/64 dev six")
    for options, ip in {"iface=r1": MANY[-1], "iface=r0,ip=192.0.2.4": "192.0.2.4",
                        "iface=r1,ip=auto": MANY[-1], "iface=lo": "127.0.0.1",
                        "iface=six": "fe80::7", "ip=[fe80::7%six]": "fe80::7",
                        "ip=192.0.2.5/24": "192.0.2.5", "ip=both": MANY[-1],
                        "ip=debian": "127.0.1.1", "ip=localhost": "127.0.0.1"}.items():
        end = actor(net.right, wrapper=own_names, device=f"udp,{options}")
        assert end.ip == ip
        assert end.do("try_open", f"udp,{options}") == end.do("try_open", f"udp,ip={ip}") == "1"
        assert ("no other host can reach" in end.log.read_text()) == (options == "ip=debian")
    for options, cause in {"ip=stranger": "192.0.2.99, which no interface",
                           "ip=unknown": 'cannot find an address of "unknown"',
                           "iface=bare": "bare has no address",
                           "iface=r0,ip=both": "r0 has no address 198.51.100.2"}.items():
        assert re.match(f"-{errno.EADDRNOTAVAIL} .*{cause}", end.do("try_open", f"udp,{options}"))


def test_devices_that_are_named_carry_traffic(net, actor, own_names):
    server = actor(net.right, wrapper=own_names, device="udp,ip=both")
    server.do("listen")
    assert dial(actor(net.left, device="udp,iface=l1"), server, MANY[-1]) == [
        MANY[-1], "198.51.100.1"]


@pytest.mark.parametrize("wildcard, addresses, late", [
    ("ip=any", MANY, "192.0.2.50/24"), ("ip=::,share=off", MANY6, "2001:db8:1::50/64")])
def test_wildcard_answers_from_the_address_that_was_dialled(net, actor, wildcard, addresses, late):
    server = listening(actor, net.right, f"udp,{wildcard}")
    client = actor(net.left, device=f"udp,{wildcard}")
    net.right.shell(f"ip address add {late} dev r0")
    for address in [*addresses, late.partition("/")[0]]:
        ours, theirs = dial(client, server, address)
        assert ours == address
        assert f" src {theirs} " in net.left.shell(f"ip route get {address}")


def test_datagrams_credits_and_dc_answers_leave_from_the_address_that_was_called(net, program):
    server = net.right.start(program("unconnected"), "udp,ip=0.0.0.0")
    client = [program("unconnected"), f"udp,ip={net.left.ip}", *server.stdout.readline().split()]
    net.left.nft("input", f"udp dport 4791 ip saddr != {MANY[5]} counter")
    assert net.left.run(*client, MANY[5]).stdout.split() == [MANY[5]]
    assert net.left.counted() == 0
    assert net.left.run(*client, *MANY[:-1]).stdout.split() == MANY[:-1]


def test_listener_on_one_address_of_a_wildcard_refuses_the_others(net, actor):
    server, client = actor(net.right, device="udp,ip=*"), actor(net.left)
    server.do("listen_at", MANY[5])
    assert "nothing listens" in client.do("dial", MANY[0], 0)
    assert dial(client, server, MANY[5])[0] == MANY[5]


def test_records_name_the_main_address_or_the_chosen_one(net, actor):
    net.right.shell("ip route add default via 198.51.100.1")
    server = actor(net.right, device="udp,ip=any")
    assert server.ip == MANY[-1]
    for interface, export in ("l1", ["export"]), ("l0", ["export_at", MANY[5]]):
        client = actor(net.left, device=f"udp,iface={interface}")
        records = client.do("export"), server.do(*export)
        assert client.do("connect", records[1]) == server.do("connect", records[0]) == "0"
        check_traffic(client, server)


def test_only_the_hosts_addresses_get_numbers_and_loopback_cannot_take_them_all(net, actor):
    server = actor(net.right, device="udp,ip=any")
    for other in net.left.ip, "192.0.2.255", "224.0.0.1", "0.0.0.0", MANY6[0]:
        assert "is not an address of" in server.do("gid_index", other)
    answers = [server.do("gid_index", f"127.0.0.{n}") for n in range(1, 130)]
    assert answers[:124] == [str(n) for n in range(4, 128)]
    assert all(each.startswith(f"-{errno.ENOSPC} ") for each in answers[124:])
    assert [server.do("gid_index", ip) for ip in (MANY[5], "127.0.0.1")] == ["128", "4"]
    assert server.log.read_text().count("does not answer at") == 1


def test_other_devices_work_beside_a_wildcard_and_keep_to_their_own_address(net, actor):
    server = listening(actor, net.right, "udp,ip=any")
    assert [server.do("try_open", f"udp,ip={ip}") for ip in ("0.0.0.0", server.ip)] == ["1", "0"]
    for device, address in (("udp", "127.0.0.1"), ("udp,ip=auto", "127.0.0.1"),
                            ("udp,ip=127.0.0.2", "127.0.0.9"), ("udp,iface=r1", MANY[3]),
                            ("udp,ip=any", MANY[4])):
        dial(actor(net.right, device=device), server, address)
    assert server.do("try_open", f"udp,ip={MANY[1]},share=off").startswith(f"-{errno.EADDRINUSE}")

    narrow, client = actor(net.right, device=f"udp,ip={MANY[1]}"), actor(net.left)
    records = client.do("export"), narrow.do("export")
    assert client.do("connect", records[1]) == narrow.do("connect", records[0]) == "0"
    check_traffic(client, narrow)
    client.do("export")
    assert client.do("connect", records[1].replace(" 192 0 2 3 ", " 192 0 2 4 ")) == "0"
    taken = narrow.numbers("counter", "rx_drops")
    client.post(1, WRITE, client.buffer(KIB), narrow.buffer(KIB))
    until(lambda: narrow.numbers("counter", "rx_drops") > taken)
    assert narrow.numbers("counter", "icrc_errors") == [0]

    # The others keep the sockets, and the server comes back to them.
    server.kill()
    dial(actor(net.left), listening(actor, net.right, "udp,ip=any"), MANY[5])


def test_wildcard_that_comes_second_says_what_to_do(net, actor):
    first = actor(net.right, device="udp")
    assert "open the wildcard device first" in first.do("try_open", "udp,ip=any")


def test_death_is_told_from_the_address_that_was_dialled(net, actor):
    server, client = listening(actor, net.right, "udp,ip=any"), actor(net.left)
    actor(net.right, device="udp,ip=any")
    dial(client, server, MANY[5])
    local, remote = client.buffer(KIB), server.buffer(KIB)
    server.kill()
    until(lambda: client.numbers("counter", "returned_packets") > [0])
    assert client.event() == "DISCONNECTED"
    assert client.perform(WRITE, local, remote) not in (SUCCESS, RETRY_EXCEEDED)


def test_channels_on_a_wildcard(net, program, own_names):
    net.right.start(program("echo"), "udp,ip=any")
    text = "0123456789" * 5000
    for host, device, peer in ((net.left, "udp,iface=l0", MANY[5]),
                               (net.left, "udp,ip=any", MANY[-1]), (net.right, "udp", "localhost")):
        until(lambda: host.run(*own_names, program("echo"), device, f"{peer}:7471", text,
                               check=False).stdout == text + "\n")


@pytest.mark.parametrize("kind", ["udp", "shm", "emu,personality=roce"])
def test_bare_clients_that_start_first_wait_for_the_server(network, actor, kind):
    host = network().left
    clients = [actor(host, device=kind) for _ in range(2)]
    for client in clients:
        client.tell(("dial", "127.0.0.1", 0))
    server = actor(host, device=kind)
    assert [end.ip for end in (*clients, server)] == ["127.0.0.1", "127.0.0.2", "127.0.0.3"]
    server.do("listen_at", "127.0.0.1")
    assert [server.do("accept", 0) for _ in clients] == ["0", "0"]
    assert [client.answer() for client in clients] == ["0", "0"]
    assert [client.do("addresses").split()[1] for client in clients] == [server.ip] * 2
    assert [server.event() for _ in clients] == ["ESTABLISHED"] * 2
    check_traffic(next(each for each in clients if each.ip == server.do("addresses").split()[1]),
                  server)


def test_localhost_is_the_lowest_address_that_listens(network, actor):
    host = network().left
    first, second, client = (actor(host, device="udp") for _ in range(3))
    second.do("listen")
    assert dial(client, second, "::1")[0] == second.ip
    first.do("listen")
    assert dial(client, first, "127.0.0.1")[0] == first.ip
    assert dial(client, second, second.ip)[0] == second.ip


def test_a_server_at_localhost_refuses_another_port_without_a_wait(network, actor):
    host = network().left
    listening(actor, host, "udp,ip=127.0.0.1")
    client = actor(host, device="udp")
    client.do("port", 7472)
    assert "rejected the connection: nothing listens" in client.do("dial", "127.0.0.1", 0)


def test_a_bare_program_reaches_its_own_listener(network, actor):
    host = network().left
    for end in [actor(host, device="udp") for _ in range(2)]:
        end.do("port", 7000 + int(end.ip[-1]))
        end.do("listen")
        assert end.do("call", "127.0.0.1", 30000) == "0"
        assert end.event() == "REQUEST"


def test_a_wait_for_the_server_ends_as_a_refusal(network, actor):
    client = actor(network().left, device="udp")
    assert client.do("call", "127.0.0.1", 300) == "0"
    assert client.event() == "FAILED"
    assert re.search("awaited for 300 ms: nothing listens|did not answer", client.do("last_error"))


@pytest.mark.parametrize("server", ["udp", "udp,ip=127.0.0.1"])
def test_a_hub_that_dials_first_leaves_localhost_to_its_server(network, program, server):
    host = network().left
    client = host.start(program("echo"), "udp", "127.0.0.1:7471", "hello")
    until(lambda: host.shell("ss -Hua sport = 4791 | awk '{print $4}'") == "127.0.0.2:4791\n")
    host.start(program("echo"), server)
    assert client.stdout.readline() == "hello\n"


def rping(program, device, *arguments):
    return program("plv-run"), "-v", "-d", device, "rping", "-C", 3, "-V", *arguments


def start_rping_server(host, program, device, address):
    server = host.start(*rping(program, device, "-s", "-a", address), stderr=subprocess.STDOUT)
    assert any("listening on RDMA-CM port" in line for line in server.stdout)
    return server


def test_plv_run_on_a_wildcard(net, program):
    for bound, host, device, address in (("0.0.0.0", net.left, "udp,ip=any", MANY[-1]),
                                         (MANY[5], net.left, "udp,iface=l0", MANY[5]),
                                         ("127.0.0.1", net.right, "udp", "127.0.0.1"),
                                         ("0.0.0.0", net.right, "udp,ip=auto", "127.0.0.1")):
        server = start_rping_server(net.right, program, "udp,ip=any", bound)
        host.run(*rping(program, device, "-c", "-a", address))
        server.wait(60)


def test_native_and_plv_run_programs_find_each_other_at_localhost(network, program, actor):
    host = network().left
    first, native = actor(host, device="udp"), actor(host, device="udp")
    native.do("listen")
    host.start(*rping(program, "udp", "-c", "-a", "127.0.0.1", "-p", 7471))
    assert native.event() == "REQUEST"
    start_rping_server(host, program, "udp", "127.0.0.1")
    first.do("port", 7174)
    assert first.do("dial", "127.0.0.1", 0) == "0"
