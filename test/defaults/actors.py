# SPDX-License-Identifier: BSD-3-Clause
"""Directing an actor, the program of actor.h."""

import os
import select
import signal
import time
from collections import namedtuple
from contextlib import contextmanager

PATIENCE = 30
PATIENCE_MS = PATIENCE * 1000
KIB, MIB = 1 << 10, 1 << 20
WRITE, SEND, READ, FETCH_ADD, RECEIVE = 0, 2, 4, 6, 128
SUCCESS, RETRY_EXCEEDED = 0, 12

Completion = namedtuple("Completion", "id status length")


class Buffer(namedtuple("Buffer", "address length lkey rkey")):
    def part(self, offset, length):
        return self._replace(address=self.address + offset, length=length)


NOWHERE = Buffer(0, 0, 0, 0)


def request(number, opcode, local, remote=NOWHERE):
    return number, opcode, local.address, local.length, local.lkey, remote.address, remote.rkey


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


class Actor:
    def __init__(self, process, device):
        self.process = process
        self.device = device
        self.ip = None
        self._unread = b""

    def tell(self, *steps):
        """The actor takes these steps with no pause between them."""
        lines = "".join(" ".join(map(str, step)) + "\n" for step in steps)
        self.process.stdin.write(lines.encode())

    def _read(self):
        output = select.poll()
        output.register(self.process.stdout, select.POLLIN)
        assert output.poll(2 * PATIENCE_MS), "the actor hangs"
        return self.process.stdout.read(4096)

    def answer(self):
        while b"\n" not in self._unread:
            more = self._read()
            if not more:
                raise AssertionError(f"the actor ended with {self.process.wait(PATIENCE)}")
            self._unread += more
        line, self._unread = self._unread.split(b"\n", 1)
        return line.decode().strip()

    def do(self, *step):
        self.tell(step)
        return self.answer()

    def numbers(self, *step):
        return [int(word) for word in self.do(*step).split()]

    def open(self, poller_flags=0):
        self.ip = self.do("open", self.device)
        self.do("start", poller_flags)
        return self

    def register(self, address, length):
        return Buffer(address, length, *self.numbers("register", address, length))

    def buffer(self, length, kind="mmap"):
        step = ("realloc", 0) if kind == "malloc" else (kind,)
        return self.register(int(self.do(*step, length)), length)

    def fill(self, buffer, seed):
        self.do("fill", buffer.address, buffer.length, seed)
        return buffer

    def holds(self, buffer, seed):
        return self.do("differences", buffer.address, buffer.length, seed) == "0"

    def has_traces(self, buffer, seed):
        return self.do("traces", buffer.address, buffer.length, seed) != "0"

    def post(self, *arguments):
        self.do("post", *request(*arguments))

    def completion(self, how="wait", timeout_ms=PATIENCE_MS):
        fields = self.numbers(how, timeout_ms)
        assert fields, f"no completion in {timeout_ms} ms"
        return Completion(*fields)

    def perform(self, opcode, local, remote=NOWHERE):
        """Returns the status."""
        self.post(99, opcode, local, remote)
        done = self.completion()
        assert done.id == 99
        return done.status

    def event(self, timeout_ms=PATIENCE_MS):
        """The CM's next event, or "" if none comes."""
        return self.do("event", timeout_ms)

    def stop(self):
        self.process.send_signal(signal.SIGSTOP)
        until(lambda: os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT))

    @contextmanager
    def stopped(self):
        self.stop()
        yield
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        """Returns when the process has been reaped."""
        self.process.kill()
        self.process.wait(PATIENCE)

    def leave(self):
        """The actor returns from main(), unless it has ended already."""
        if self.process.returncode != -signal.SIGKILL:
            self.process.stdin.close()
            # A daemon is not our child, but it holds the pipe.
            while self._read():
                pass
            assert self.process.wait(PATIENCE) == 0


def connect(client, server, way="cm", keep_alive_ms=(0, 0)):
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


def establish(client, server, keep_alive_ms=(0, 0)):
    """Connect through the CM, and leave no event waiting."""
    connect(client, server, "cm", keep_alive_ms)
    assert server.event() == "ESTABLISHED"
