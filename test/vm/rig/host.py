# SPDX-License-Identifier: BSD-3-Clause
"""The host's side: where things are, waiting, and processes that cannot outlive a test."""

import json
import os
import re
import shlex
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("PLV_BUILD_DIR") or SOURCE / "build").resolve()

# Emulation on a busy machine is slow, and a deadline only has to catch a hang.
DEADLINE = 120.0


class RigError(Exception):
    """A command failed, or something did not happen in time."""


@cache
def programs() -> dict[str, Path]:
    """The build's executables, by name."""
    targets = json.loads((BUILD / "meson-info/intro-targets.json").read_text())
    return {target["name"]: Path(target["filename"][0]).resolve()
            for target in targets if target["type"] == "executable"}


def search_path(build: Path) -> str:
    """A PATH with the build's programs and scripts, for a machine that has the build there."""
    folders = {path.parent for path in programs().values()} | set(BUILD.glob("apps/*/"))
    return ":".join([*sorted(str(build / folder.relative_to(BUILD)) for folder in folders),
                     "/usr/sbin", "/usr/bin"])


def read_text(path: Path) -> str:
    """What another process has written so far."""
    return path.read_text(errors="replace") if path.exists() else ""


def wait_until(ready: Callable[[], object], what: str, timeout: float = DEADLINE) -> None:
    deadline = time.monotonic() + timeout
    while not ready():
        if time.monotonic() > deadline:
            raise RigError(f"waited {timeout:g} s for {what}")
        time.sleep(0.02)


class Job(ABC):
    """A command that has started, on the host or in a guest. Its output is in two files."""

    def __init__(self, command: str, stem: Path) -> None:
        self.command = command
        self.stem = stem

    @property
    @abstractmethod
    def status(self) -> int | None:
        """The exit status, 128 + N after signal N, or None while it runs."""

    @abstractmethod
    def kill(self, number: int = signal.SIGKILL) -> None:
        """Signal the command and its children, if it still runs."""

    @property
    def stdout(self) -> str:
        return read_text(self.stem.with_suffix(".out"))

    @property
    def stderr(self) -> str:
        return read_text(self.stem.with_suffix(".err"))

    def _error(self, what: str) -> RigError:
        # cmocka's list of skips would crowd out the cause.
        out, err = (re.sub(r"(?m)^\[ +(SKIPPED|REASON) +\].*\n", "", text)[-6000:]
                    for text in (self.stdout, self.stderr))
        return RigError(f"`{self.command}` {what}\n{out}{err}")

    def wait(self, timeout: float = DEADLINE, check: bool = True) -> "Job":
        """Wait for the end. A job that overruns is killed."""
        try:
            wait_until(lambda: self.status is not None, "its end", timeout)
        except RigError as error:
            self.kill()
            raise self._error(f"did not finish: {error}") from None
        if check and self.status:
            raise self._error(f"exited with {self.status}")
        return self

    def wait_for(self, ready: Callable[[], object], what: str, timeout: float = DEADLINE) -> None:
        """Wait for something that the job brings about, and fail at once if it ends first."""
        try:
            wait_until(lambda: self.status is not None or ready(), what, timeout)
        except RigError as error:
            raise self._error(str(error)) from None
        if self.status is not None and not ready():
            raise self._error(f"exited with {self.status} before {what}")

    def wait_for_output(self, text: str, timeout: float = DEADLINE) -> None:
        self.wait_for(lambda: text in self.stdout + self.stderr, f"the output {text!r}", timeout)


class HostJob(Job):
    """A process of the host. It dies with the thread that started it."""

    def __init__(self, argv: Sequence[str | Path], stem: Path, fds: Sequence[int] = ()) -> None:
        super().__init__(shlex.join(map(str, argv)), stem)
        with stem.with_suffix(".out").open("w") as out, stem.with_suffix(".err").open("w") as err:
            self.process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *argv], stdin=subprocess.DEVNULL, stdout=out,
                stderr=err, pass_fds=fds, start_new_session=True)

    @property
    def status(self) -> int | None:
        code = self.process.poll()
        return code if code is None or code >= 0 else 128 - code

    def kill(self, number: int = signal.SIGKILL) -> None:
        if self.status is None:
            os.killpg(self.process.pid, number)

    def close(self) -> None:
        self.kill()
        self.process.wait(DEADLINE)
