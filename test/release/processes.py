# SPDX-License-Identifier: BSD-3-Clause
"""Programs that run on a chosen libpollverbs.so, with the loader's word that they did."""

import itertools
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

_hosts = itertools.count()


def new_address() -> str:
    """A loopback address for one device, so that programs side by side never meet."""
    subnet, host = divmod(next(_hosts), 250)
    return f"127.{64 + os.getpid() % 128}.{subnet}.{host + 1}"


class Process:
    """`library` is the folder of the library; `responder` is that for second_end.c."""

    def __init__(self, command: Sequence[str | Path], library: Path,
                 responder: Path | None = None) -> None:
        self.libraries = {library, responder or library}
        self.logs = tempfile.TemporaryDirectory()
        env = {"LD_LIBRARY_PATH": str(library), "RESPONDER_LIBRARY_PATH": str(responder or library),
               "LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": f"{self.logs.name}/loader"}
        self.popen = subprocess.Popen(command, env=os.environ | env, stdin=subprocess.DEVNULL,
                                      stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                                      bufsize=0, start_new_session=True)
        self.output = ""

    def wait_for(self, line: str) -> None:
        """Read up to this line. The program's own deadlines bound the wait."""
        assert self.popen.stdout
        while line not in self.output.splitlines():
            more = self.popen.stdout.readline()
            assert more, f"it ended without '{line}':\n{self.output}"
            self.output += more.decode(errors="replace")

    def kill(self) -> None:
        if self.popen.returncode is None:
            os.killpg(self.popen.pid, signal.SIGKILL)

    def finish(self, *statuses: int, seconds: float = 60) -> str:
        """Wait, check the libraries and the exit status (by default 0), and give all the output."""
        hung = False
        try:
            rest = self.popen.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            hung = True
            self.kill()
            rest = self.popen.communicate()[0]
        self.output += rest.decode(errors="replace")
        assert not hung, f"it was still running after {seconds} s:\n{self.output}"
        status = self.popen.returncode
        assert status in (statuses or (0,)), f"status {status}:\n{self.output}"
        log = "".join(path.read_text() for path in Path(self.logs.name).iterdir())
        loaded = {Path(name) for name in re.findall(r"calling init: (.*)/libpollverbs\.so", log)}
        assert loaded == self.libraries, f"it loaded libpollverbs from {loaded}:\n{self.output}"
        return self.output
