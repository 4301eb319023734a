# SPDX-License-Identifier: BSD-3-Clause
"""Where actors run: network namespaces that end with the test."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import pytest

from actors import LONGEST_WAIT, Actor

ROOTLESS = os.getuid() != 0
# Stages run in threads, while pytest changes the process's environment at each test.
ENVIRONMENT = dict(os.environ)
DROP_IN = "drop-in-"
# The drop-in is loaded before a sanitizer's runtime.
LOADED_LATE = "verify_asan_link_order=0"
# "{ip}" and "{interface}" need the switched network.
DEVICES = {
    "shm": "shm",
    "udp": "udp",
    "emu": "emu,personality=roce",
    "emu-iwarp": "emu",
    "eth": "eth,ip={ip}/24,port=net_af_packet0,iface={interface}",
    "udp-wired": "udp,ip={ip}",
    "auto": "udp,ip=auto",
    "emu-wired": "emu,personality=roce,via=udp,ip={ip}",
}


class Namespace:
    def __init__(self, stage: "Stage", inside: "Namespace | None" = None) -> None:
        """Later ones are made `inside` the first, so that links can join them."""
        user = ["--map-root-user"] if ROOTLESS and not inside else []
        holder = stage.start([*(inside.enter if inside else []), "unshare", "--net", *user, "sh",
                              "-ec", "PATH=$PATH:/usr/sbin; ip link set lo up; echo; exec cat"],
                             stderr=subprocess.STDOUT)
        if complaint := Actor(holder).answer():
            pytest.skip(f"cannot make a network namespace: {complaint}")
        self.pid = holder.pid
        self.enter: list[str] = ["nsenter", f"--target={self.pid}", "--net",
                                 *(["--user", "--preserve-credentials"] if ROOTLESS else [])]

    def run(self, *argv: str) -> str:
        done = subprocess.run([*self.enter, *argv], capture_output=True, text=True, check=False,
                              timeout=LONGEST_WAIT, env=ENVIRONMENT)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def shell(self, script: str) -> None:
        self.run("sh", "-ec", f"PATH=$PATH:/usr/sbin; {script}")


class Stage(ExitStack):
    def __init__(self, program: Callable[[str], str]) -> None:
        super().__init__()
        self._program = program
        self._actors: list[Actor] = []
        self._folder = self.enter_context(tempfile.TemporaryDirectory())
        self._log = self.enter_context(tempfile.TemporaryFile("a+"))

    def perform(self, test: Callable[..., None], **parameters: object) -> None:
        """Run a test and let its actors leave. A failure shows what they printed."""
        try:
            test(self, **parameters)
            for actor in self._actors:
                actor.leave()
        except (AssertionError, OSError) as error:
            self._log.seek(0)
            statuses = [actor.process.poll() for actor in self._actors]
            error.add_note(f"{self._log.read()}exit statuses: {statuses}")
            raise

    def start(self, argv: list[str], **options: Any) -> subprocess.Popen[bytes]:
        options.setdefault("env", ENVIRONMENT)
        # In our process group, a stopped one would get SIGHUP if the group's shell ended.
        process = self.enter_context(subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True,
            **options))
        self.callback(process.kill)
        return process

    @cached_property
    def home(self) -> Namespace:
        return Namespace(self)

    @cached_property
    def hosts(self) -> list[Namespace]:
        """Two more namespaces. Their links end at port0 and port1 of a switch at home."""
        hosts = [Namespace(self, self.home) for _ in range(2)]
        self.home.shell("ip link add name switch up type bridge")
        for side, host in enumerate(hosts):
            self.home.shell(f"ip link add name port{side} up master switch type veth"
                            f" peer name wire netns {host.pid}")
            host.shell("ip link set wire up")
        self.home.shell("until [ $(bridge link | grep -c forwarding) = 2 ]; do sleep 0.01; done")
        for host in hosts:
            host.shell("until ip link show wire | grep -q 'state UP'; do sleep 0.01; done")
        return hosts

    def actor(self, kind: str, side: int = 0, ip: str | None = None,
              wrapper: Sequence[str] = ()) -> Actor:
        """Start one for a key of DEVICES, which may follow DROP_IN. It has opened nothing yet."""
        device, place = DEVICES[kind.removeprefix(DROP_IN)], self.home
        if "{ip}" in device or kind.endswith("auto"):
            place, ip = self.hosts[side], f"192.0.2.{side + 1}"
            device = device.format(ip=ip, interface="wire")
            if kind != "eth":
                place.shell(f"ip address replace {ip}/24 dev wire")
        elif ip:
            device += f",ip={ip}"
        argv, environment = [self._program("actor-native")], dict(ENVIRONMENT)
        # A stopped actor's telemetry socket would hold up the machine's other DPDK programs.
        environment["RUNTIME_DIRECTORY"] = self._folder
        if kind.startswith(DROP_IN):
            argv = [self._program("plv-run"), *([] if kind.endswith("auto") else ["-d", device]),
                    self._program("actor-verbs")]
            environment["ASAN_OPTIONS"] = f"{os.getenv('ASAN_OPTIONS', '')}:{LOADED_LATE}"
        process = self.start([*place.enter, *wrapper, *argv], env=environment, stderr=self._log)
        self._actors.append(Actor(process, device))
        return self._actors[-1]

    def pair(self, kind: str) -> list[Actor]:
        """Two actors that have opened their devices."""
        return [actor.open() for actor in [self.actor(kind, side) for side in (0, 1)]]
