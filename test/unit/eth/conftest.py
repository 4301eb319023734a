# SPDX-License-Identifier: BSD-3-Clause
"""Private network namespaces. They, and all that runs in them, end with the test."""

import os
import subprocess
from contextlib import ExitStack

import pytest

DEADLINE = 100


class Namespace:
    def __init__(self, stack, inside=None):
        """A second namespace is made `inside` the first, so that a link can join them."""
        self._stack = stack
        # An ordinary user needs a user namespace too, and is root only there.
        rootless = os.getuid() != 0
        self.enter = inside.enter if inside else []
        holder = self.start("unshare", "--net", *(["-r"] if rootless and not inside else []),
                            "sh", "-c", "echo ready; exec cat", stderr=subprocess.STDOUT)
        if (line := holder.stdout.readline()) != "ready\n":
            pytest.skip(f"cannot make a network namespace: {line.strip()}")
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net",
                      *(["--user", "--preserve-credentials"] if rootless else [])]
        # IPv6 addresses would be unusable for their first second.
        self.shell("echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad")

    def another(self):
        return Namespace(self._stack, self)

    def start(self, *argv, **options):
        process = self._stack.enter_context(subprocess.Popen(
            [*self.enter, "setpriv", "--pdeathsig", "KILL", *argv], stdin=subprocess.PIPE,
            stdout=subprocess.PIPE, text=True, bufsize=1, **options))
        self._stack.callback(process.kill)
        return process

    def run(self, *argv, check=True):
        done = subprocess.run([*self.enter, *argv], capture_output=True, text=True, check=False,
                              timeout=DEADLINE)
        assert not (check and done.returncode), done.stdout[-4000:] + done.stderr[-4000:]
        return done

    def shell(self, script):
        return self.run("sh", "-ec", f"PATH=$PATH:/usr/sbin:/sbin; {script}").stdout

    def join(self, name, other, other_name, mtu=1500):
        """Make a veth pair, and wait until the kernel calls both ends running."""
        self.shell(f"ip link add name {name} mtu {mtu} type veth"
                   f" peer name {other_name} mtu {mtu} netns {other.pid}; ip link set {name} up")
        other.shell(f"ip link set {other_name} up")
        for space, end in (self, name), (other, other_name):
            space.shell(f"until ip link show {end} | grep -q 'state UP'; do sleep 0.01; done")


@pytest.fixture(name="spaces")
def fixture_spaces():
    """Two namespaces: `left` has the interface l0, whose far end r0 is in `right`."""
    with ExitStack() as stack:
        left = Namespace(stack)
        right = left.another()
        left.join("l0", right, "r0")
        yield left, right
