# SPDX-License-Identifier: BSD-3-Clause
"""Directing an actor, the program of actor.h."""

import os
import select
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from subprocess import Popen
from typing import NamedTuple

LONGEST_WAIT = 30
LONGEST_WAIT_MS = LONGEST_WAIT * 1000
KIB, MIB = 1 << 10, 1 << 20
WRITE, SEND, READ, FETCH_ADD, RECEIVE = 0, 2, 4, 6, 128
SUCCESS, RETRY_EXCEEDED = 0, 12


class Completion(NamedTuple):
    id: int
    status: int
    length: int


class Buffer(NamedTuple):
    address: int
    length: int
    lkey: int
    rkey: int

    def part(self, offset: int, length: int) -> "Buffer":
        return self._replace(address=self.address + offset, length=length)


NOWHERE = Buffer(0, 0, 0, 0)


def request(number: int, opcode: int, local: Buffer, remote: Buffer = NOWHERE) -> Sequence[int]:
    return number, opcode, local.address, local.length, local.lkey, remote.address, remote.rkey


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + LONGEST_WAIT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


class Actor:
    def __init__(self, process: Popen[bytes], device: str = "") -> None:
        assert process.stdin and process.stdout
        self.process, self._input, self._output = process, process.stdin, process.stdout
        self.device = device
        self.ip = ""
        self._unread = b""

    def tell(self, *steps: Sequence[object]) -> None:
        """The actor takes these steps with no pause between them."""
        lines = "".join(" ".join(map(str, step)) + "\n" for step in steps)
        self._input.write(lines.encode())

    def _read(self) -> bytes:
        output = select.poll()
        output.register(self._output, select.POLLIN)
        assert output.poll(2 * LONGEST_WAIT_MS), "the actor hangs"
        return self._output.read(4096)

    def answer(self) -> str:
        while b"\n" not in self._unread:
            more = self._read()
            if not more:
                raise AssertionError(f"the actor ended with {self.process.wait(LONGEST_WAIT)}")
            self._unread += more
        line, self._unread = self._unread.split(b"\n", 1)
        return line.decode().strip()

    def do(self, *step: object) -> str:
        self.tell(step)
        return self.answer()

    def numbers(self, *step: object) -> list[int]:
        return [int(word) for word in self.do(*step).split()]

    def open(self, poller_flags: int = 0) -> "Actor":
        self.ip = self.do("open", self.device)
        self.do("start", poller_flags)
        return self

    def register(self, address: int, length: int) -> Buffer:
        return Buffer(address, length, *self.numbers("register", address, length))

    def buffer(self, length: int, kind: str = "mmap") -> Buffer:
        step = ("realloc", 0) if kind == "malloc" else (kind,)
        return self.register(int(self.do(*step, length)), length)

    def fill(self, buffer: Buffer, seed: int) -> Buffer:
        self.do("fill", buffer.address, buffer.length, seed)
        return buffer

    def holds(self, buffer: Buffer, seed: int) -> bool:
        return self.do("differences", buffer.address, buffer.length, seed) == "0"

    def has_traces(self, buffer: Buffer, seed: int) -> bool:
        return self.do("traces", buffer.address, buffer.length, seed) != "0"

    def post(self, number: int, opcode: int, local: Buffer, remote: Buffer = NOWHERE) -> None:
        self.do("post", *request(number, opcode, local, remote))

    def completion(self, how: str = "wait", timeout_ms: int = LONGEST_WAIT_MS) -> Completion:
        fields = self.numbers(how, timeout_ms)
        assert fields, f"no completion in {timeout_ms} ms"
        return Completion(*fields)

    def perform(self, opcode: int, local: Buffer, remote: Buffer = NOWHERE) -> int:
        """Returns the status."""
        self.post(99, opcode, local, remote)
        done = self.completion()
        assert done.id == 99
        return done.status

    def event(self, timeout_ms: int = LONGEST_WAIT_MS) -> str:
        """The CM's next event, or "" if none comes."""
        return self.do("event", timeout_ms)

    def threads(self) -> list[str]:
        return os.listdir(f"/proc/{self.process.pid}/task")

    def stop(self) -> None:
        self.process.send_signal(signal.SIGSTOP)
        until(lambda: os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT))

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self.stop()
        yield
        self.process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        """Returns when the process has been reaped."""
        self.process.kill()
        self.process.wait(LONGEST_WAIT)

    def leave(self) -> None:
        """The actor returns from main(), unless it has ended already."""
        if self.process.returncode != -signal.SIGKILL:
            self._input.close()
            # A daemon is not our child, but it holds the pipe.
            while self._read():
                pass
            assert self.process.wait(LONGEST_WAIT) == 0


def connect(client: Actor, server: Actor, way: str = "cm",
            keep_alive_ms: Sequence[int] = (0, 0)) -> None:
    """Give each a new QP. The server's last call is the one that accepts."""
    if way == "cm":
        server.do("listen")
        server.tell(("accept", keep_alive_ms[1]))
        assert client.do("dial", server.ip, keep_alive_ms[0]) == "0"
        assert server.answer() == "0"
    else:
        records = client.do("export"), server.do("export")
        assert client.do("connect", records[1]) == "0"
        assert server.do("connect", records[0]) == "0"


def establish(client: Actor, server: Actor, keep_alive_ms: Sequence[int] = (0, 0)) -> None:
    """Connect through the CM, and leave no event waiting."""
    connect(client, server, "cm", keep_alive_ms)
    assert server.event() == "ESTABLISHED"
