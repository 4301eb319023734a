# SPDX-License-Identifier: BSD-3-Clause
"""Two hosts in network namespaces, and the path between them. For the tests and ./run bench.

    Network():         left l0 ----------------------------------------------- r0 right
    Network(Route()):  left l0 -- host [near] path0..N ---- path0..N [far] host -- r0 right

Nothing here touches the machine's own network, and all of it ends with the `with` block.
"""

import json
import os
import re
import select
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

DEADLINE = 100
MTU = 1500
LEAST_IPV6_MTU = 1280
LEAST_QUEUE = 128 << 10
PATH = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"

Process = subprocess.Popen[str]


class Unavailable(Exception):
    """This machine cannot make the network."""


class Failed(AssertionError):
    """A command in a namespace failed."""


def require(*programs: str) -> None:
    for program in programs:
        if not shutil.which(program, path=PATH):
            raise Unavailable(f"{program} is not installed")


class Namespace:
    def __init__(self, stack: ExitStack, inside: "Namespace | None" = None) -> None:
        """A second namespace is made `inside` the first, so that a link can join them."""
        self._stack = stack
        # An ordinary user needs a user namespace too, and is root only there.
        rootless = os.getuid() != 0
        self.enter: list[str] = inside.enter if inside else []
        holder = self.start("unshare", "--net", *(["-r"] if rootless and not inside else []),
                            "sh", "-c", "echo ready; exec cat", stderr=subprocess.STDOUT)
        assert holder.stdout
        if (line := holder.stdout.readline()) != "ready\n":
            raise Unavailable(f"cannot make a network namespace: {line.strip()}")
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net",
                      *(["--user", "--preserve-credentials"] if rootless else [])]
        # IPv6 addresses would be unusable for their first second.
        self.sysctl("ipv6/conf/default/accept_dad", 0)

    def another(self) -> "Namespace":
        return Namespace(self._stack, self)

    def start(self, *argv: object, **options: Any) -> Process:
        options = {"text": True, "bufsize": 1} | options
        process: Process = self._stack.enter_context(subprocess.Popen(
            [*self.enter, "setpriv", "--pdeathsig", "KILL", *map(str, argv)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options))
        self._stack.callback(process.kill)
        return process

    def run(self, *argv: object, check: bool = True) -> "subprocess.CompletedProcess[str]":
        done = subprocess.run([*self.enter, *map(str, argv)], capture_output=True, text=True,
                              check=False, timeout=DEADLINE)
        if check and done.returncode:
            raise Failed(done.stdout[-4000:] + done.stderr[-4000:])
        return done

    def shell(self, script: str) -> str:
        return self.run("sh", "-ec", f"PATH=$PATH:/usr/sbin:/sbin; {script}").stdout

    def sysctl(self, name: str, value: int) -> None:
        """One of this namespace's own, under /proc/sys/net."""
        self.shell(f"echo {value} >/proc/sys/net/{name}")

    def nft(self, hook: str, rule: str, kind: str = "filter") -> None:
        require("nft")
        self.shell(f"nft 'add table inet test; add chain inet test {hook} "
                   f"{{ type {kind} hook {hook} priority 0; }}; add rule inet test {hook} {rule}'")

    def counted(self) -> int:
        """The packets that have matched rules with a counter."""
        return sum(map(int, re.findall(r"counter packets (\d+)", self.shell("nft list ruleset"))))

    def udp_errors(self, name: str) -> int:
        """Such as "RcvbufErrors", for IPv4."""
        names, values = (line.split() for line in self.shell("grep Udp: /proc/net/snmp").split("\n")
                         if line)
        return int(values[names.index(name)])

    def join(self, name: str, other: "Namespace", other_name: str, mtu: int = MTU) -> None:
        """Make a veth pair, and wait until the kernel calls both ends running."""
        self.shell(f"ip link add name {name} mtu {mtu} type veth"
                   f" peer name {other_name} mtu {mtu} netns {other.pid}; ip link set {name} up")
        other.shell(f"ip link set {other_name} up")
        self.await_up(name)
        other.await_up(other_name)

    def await_up(self, name: str) -> None:
        self.shell(f"until ip link show {name} | grep -q ',LOWER_UP.*state U'; do sleep 0.01; done")

    def await_listener(self, server: Process, port: int) -> None:
        """Connecting to find out would use up the server's one client."""
        deadline = time.monotonic() + DEADLINE
        while not self.shell(f"ss -Hlntu sport = {port}"):
            if server.poll() is not None or time.monotonic() > deadline:
                raise Failed(f"nothing listens on port {port}")
            time.sleep(0.01)

    def sent(self, interface: str) -> dict[str, int]:
        """The interface's "packets", "bytes" and "dropped"."""
        return dict(json.loads(self.shell(f"ip -j -s link show {interface}"))[0]["stats64"]["tx"])


class Host(Namespace):
    def __init__(self, stack: ExitStack, inside: Namespace | None, interface: str, ip: str,
                 ip6: str) -> None:
        super().__init__(stack, inside)
        self.interface, self.ip, self.ip6 = interface, ip, ip6
        self.gateway, self.gateway6 = ip[:-1] + "254", ip6[:-1] + "fe"


@dataclass(frozen=True)
class Route:
    """What the two routers do, in each direction."""

    mbit: int = 0  # of each path, counting Ethernet headers; 0 for no limit
    rtt_ms: int = 0  # an even number, as the delay line counts milliseconds
    queue_bytes: int = 0  # before the rate limit; 0 for one round trip's, and at least 128 KiB
    loss_percent: float = 0
    mtu: int = MTU  # between the routers, as in a tunnel: neither host knows it
    far_mtu: int = MTU  # of the right host's own link
    icmp: bool = True  # the routers send and forward ICMP errors
    paths: int = 1  # chosen by a hash of addresses and ports
    nat: bool = False  # the left host's packets leave with its router's address


class Network:
    """The hosts `left` and `right`; with a route, also the routers `near` and `far`."""

    def __init__(self, route: Route | None = None) -> None:
        self.route = route
        self._stack = ExitStack()

    def __enter__(self) -> "Network":
        with ExitStack() as on_failure:
            on_failure.callback(self._stack.close)
            self.left = Host(self._stack, None, "l0", "192.0.2.1", "2001:db8:1::1")
            addresses = ("198.51.100.1", "2001:db8:2::1") if self.route else (
                "192.0.2.2", "2001:db8:1::2")
            self.right = Host(self._stack, self.left, "r0", *addresses)
            if self.route:
                self._build(self.route)
            else:
                self.left.join("l0", self.right, "r0")
                for host in self.left, self.right:
                    self._address(host, host.interface, host.ip, host.ip6, MTU)
            on_failure.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @staticmethod
    def _address(space: Namespace, interface: str, ip: str, ip6: str, mtu: int) -> None:
        space.shell(f"ip link set lo up; ip address add {ip}/24 dev {interface}"
                    + (f"; ip address add {ip6}/64 dev {interface}" * (mtu >= LEAST_IPV6_MTU)))
        # Even without duplicate detection, an IPv6 address is unusable until a kernel thread runs.
        space.shell(f"while ip address show {interface} | grep -q tentative; do sleep 0.01; done")

    def _build(self, route: Route) -> None:
        self.near, self.far = self.left.another(), self.left.another()
        self._attach(self.left, self.near, MTU)
        self._attach(self.right, self.far, route.far_mtu)
        for index in range(route.paths):
            if route.rtt_ms:
                self._delay_line(f"path{index}", route)
            else:
                self.near.join(f"path{index}", self.far, f"path{index}", route.mtu)
        self._configure(self.near, 1, route)
        self._configure(self.far, 2, route)
        if route.nat:
            self.near.nft("postrouting", 'iifname "host" masquerade', "nat")

    def _attach(self, host: Host, router: Namespace, mtu: int) -> None:
        gateway, gateway6 = host.gateway, host.gateway6
        require("ethtool")
        host.join(host.interface, router, "host", mtu)
        self._address(host, host.interface, host.ip, host.ip6, mtu)
        self._address(router, "host", gateway, gateway6, mtu)
        # veth would pass a batch whole, and a router would drop, count and time it as one packet.
        host.shell(f"ethtool -K {host.interface} tso off tx-udp-segmentation off; "
                   f"ip route add default via {gateway}"
                   + f"; ip route add default via {gateway6}" * (mtu >= LEAST_IPV6_MTU))

    def _delay_line(self, name: str, route: Route) -> None:
        """A tap at each router, and wirefilter between them: not every kernel has netem."""
        require("vde_switch", "wirefilter")
        if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
            raise Unavailable("delay needs /dev/net/tun")
        folder = self._stack.enter_context(tempfile.TemporaryDirectory())
        # Ends that spin must not keep the line from running. Only root's request is granted.
        urgent = ["nice", "-n", "-20"]
        self.near.sysctl("unix/max_dgram_qlen", 4096)
        self.far.sysctl("unix/max_dgram_qlen", 4096)
        self.near.start(*urgent, "vde_switch", "--hub", "--tap", name, "--sock", f"{folder}/hub",
                        stderr=subprocess.DEVNULL)
        exists = f"until ip link show {name}; do sleep 0.01; done"
        self.near.shell(f"{exists}; until test -S {folder}/hub/ctl; do sleep 0.01; done")
        self.far.start(*urgent, "wirefilter", "-v", f"{folder}/hub:tap://{name}",
                       "-d", route.rtt_ms // 2, stderr=subprocess.DEVNULL)
        for router in self.near, self.far:
            router.shell(f"{exists}; ip link set {name} mtu {route.mtu} txqueuelen 10000 up")
            router.await_up(name)

    def _configure(self, router: Namespace, side: int, route: Route) -> None:
        paths = range(route.paths)
        for index in paths:
            router.shell(f"ip address add 203.0.113.{4 * index + side}/30 dev path{index}"
                         + f"; ip address add 2001:db8:f{index}::{side}/64 dev path{index}"
                         * (route.mtu >= LEAST_IPV6_MTU))
        hops = {"ipv4": [f"203.0.113.{4 * index + 3 - side}" for index in paths]}
        if route.mtu >= LEAST_IPV6_MTU:
            hops["ipv6"] = [f"2001:db8:f{index}::{3 - side}" for index in paths]
        for family, gateways in hops.items():
            router.sysctl(f"{family}/conf/all/forwarding", 1)
            if route.paths > 1:
                # Addresses, protocol and ports. Policy 1 would trust a hash that came over veth.
                router.sysctl(f"{family}/fib_multipath_hash_fields", 0x37)
                router.sysctl(f"{family}/fib_multipath_hash_policy", 3)
            router.shell(f"ip -{family[-1]} route add default "
                         + " ".join(f"nexthop via {gateway}" for gateway in gateways))
        queue = route.queue_bytes or max(route.mbit * route.rtt_ms * 125, LEAST_QUEUE)
        for index in paths if route.mbit else ():
            router.shell(f"tc qdisc add dev path{index} root tbf rate {route.mbit}mbit "
                         f"burst {max(route.mbit * 125, 4 * MTU)} limit {queue}")
        if route.loss_percent:
            router.nft("forward", 'iifname "host" numgen random mod 1000000 < '
                       f"{round(route.loss_percent * 10000)} drop")
        for hook in () if route.icmp else ("output", "forward"):
            router.nft(hook, "icmp type { destination-unreachable, time-exceeded } drop")
            router.nft(hook, "icmpv6 type { destination-unreachable, packet-too-big } drop")

    def cut(self, router: Namespace, path: int, after_bytes: int = 0) -> None:
        """Silently drop the UDP that `router` sends on a path. plv-bench's TCP still passes."""
        router.nft("forward", f'oifname "path{path}" meta l4proto udp '
                   f"quota over {after_bytes} bytes counter drop")

    def start_bench(self, program: object, arguments: str, device: str = "udp,ip={ip}",
                    cpus: tuple[int, int] | None = None, wrapper: Sequence[str] = ()) -> "Bench":
        """plv-bench's server on the right, and its client on the left. `device` may name each
        host's {ip}, {ip6}, {gateway} and {interface}; `cpus` are the client's and the server's;
        `wrapper` is a command that runs each."""
        def start(host: Host, index: int, *more: str) -> Process:
            return host.start(*(["taskset", "-c", cpus[index]] if cpus else []), *wrapper, program,
                              *arguments.split(), "--json", "-d", device.format(**vars(host)),
                              *more, stderr=subprocess.PIPE)

        server = start(self.right, 1, "--bind", self.right.ip)
        assert server.stderr
        line = ""
        while "Waiting" not in line:
            last = line
            if not (select.select([server.stderr], [], [], DEADLINE)[0]
                    and (line := server.stderr.readline())):
                raise Failed(f"the server did not start: {last}")
        return Bench(start(self.left, 0, self.right.ip), server)

    def bench(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        """start_bench(), and its last row."""
        return self.start_bench(*arguments, **options).rows()[-1]


@dataclass
class Bench:
    client: Process
    server: Process

    def rows(self) -> list[dict[str, Any]]:
        """Wait for both ends, and raise Failed with their messages unless both succeed."""
        output, errors = self.client.communicate(timeout=DEADLINE)
        errors = self.server.communicate(timeout=DEADLINE)[1] + errors
        if self.client.returncode or self.server.returncode:
            raise Failed(errors[-4000:])
        return [json.loads(line) for line in output.splitlines()]
