# SPDX-License-Identifier: BSD-3-Clause
"""A private network namespace with a tap, for host programs that talk to a guest."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from .host import BUILD, DEADLINE, HostJob, Job, search_path


class Network:
    """A context manager. Pass it to Guest(network=...), whose eth0 is then the tap's far end."""

    TAP = "tap0"

    def __init__(self, address: str | None = None) -> None:
        """`address`, such as 10.0.0.100/24, is the host kernel's on the tap."""
        self._address = address
        self._stack = ExitStack()
        self._count = 0

    def __enter__(self) -> "Network":
        with ExitStack() as stack:
            self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory("-plv-net")))
            # An ordinary user needs a user namespace too, and is root only there.
            rootless = os.getuid() != 0
            holder = HostJob(["unshare", "--net", *(["--map-root-user"] if rootless else []),
                              "sh", "-c", "echo ready; exec sleep infinity"],
                             self._directory / "holder")
            stack.callback(holder.close)
            holder.wait_for_output("ready")
            self.enter = ["nsenter", f"--target={holder.process.pid}", "--net",
                          *(["--user", "--preserve-credentials"] if rootless else [])]
            stack.push(self._stack)
            self.run(f"ip link set lo up; ip tuntap add {self.TAP} mode tap;"
                     f" ip link set {self.TAP} up")
            if self._address:
                self.run(f"ip address add {self._address} dev {self.TAP}")
            self._outer = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._outer.close()

    def start(self, command: str) -> Job:
        """Start a bash command in the namespace, with the build's programs on its PATH."""
        self._count += 1
        job = HostJob([*self.enter, "env", f"PATH={search_path(BUILD)}",
                       "bash", "-e", "-o", "pipefail", "-c", command],
                      self._directory / str(self._count))
        self._stack.callback(job.close)
        return job

    def run(self, command: str, timeout: float = DEADLINE, check: bool = True) -> Job:
        return self.start(command).wait(timeout, check)
