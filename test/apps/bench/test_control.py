# SPDX-License-Identifier: BSD-3-Clause
"""plv-bench against a scripted peer on loopback, whose control messages are wrong."""

import contextlib
import json
import os
import select
import socket
import struct
import subprocess

import pytest

DEADLINE = 60
ROW = {"test": "write_bw", "device": "shm", "size": 64, "iterations": 4, "errors": 0,
       "verified": False, "msg_per_s": 1.0, "gbit_per_s": 1.0, "seconds": 1.0, "lost": 0,
       "checked": 0}
# What a client says. None stands for the other end's own message, sent back to it.
CLIENT = {
    "hello": None,
    "endpoint": None,
    "round": {"size": 64, "count": 4, "seed": 1},
    "done": {},
    "tally": {"completed": 4, "received": 0, "checked": 0, "seconds": 0.5},
    "row": {"row": ROW},
    "bye": {},
}


def framed(body):
    return struct.pack("!I", len(body)) + body


class Peer:
    """The control connection of a plv-bench whose fresh heap memory is poisoned."""

    def __init__(self, process, connection):
        self.process, self.connection = process, connection
        self.stream = connection.makefile("rb")

    def say(self, message):
        self.connection.sendall(framed(json.dumps(message).encode()))

    def hear(self, kind):
        while True:
            body = self.stream.read(struct.unpack("!I", self.stream.read(4))[0])
            message = json.loads(body.decode("ascii"))
            assert message["type"] != "error", message
            if message["type"] == kind:
                return message

    def play_client(self, last, change):
        for kind, body in CLIENT.items():
            message = self.hear(kind) if body is None else {"type": kind, **body}
            self.say({**message, **change} if kind == last else message)
            if kind == last:
                return

    def failure(self):
        output, errors = self.process.communicate(timeout=DEADLINE)
        assert self.process.returncode == 1, errors
        assert (output + errors).replace("\n", "").isprintable()
        return errors


@pytest.fixture
def bench(program, port):
    """bench(ARGUMENTS) gives a Peer of a server; with client=True, of a client."""
    with contextlib.ExitStack() as stack:
        def launch(arguments="write_bw -s 64 -n 4", client=False):
            address = ("127.0.0.1", port)
            if client:
                listener = stack.enter_context(socket.create_server(address))
                listener.settimeout(DEADLINE)
            process = stack.enter_context(subprocess.Popen(
                [program("plv-bench"), *arguments.split(), "-p", str(address[1]),
                 *([] if client else ["--bind"]), address[0]],
                text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                env={**os.environ, "MALLOC_PERTURB_": "65"}))
            stack.callback(process.kill)
            if client:
                connection = listener.accept()[0]
            else:
                assert select.select([process.stderr], [], [], DEADLINE)[0]
                assert "Waiting" in process.stderr.readline()
                connection = socket.create_connection(address)
            stack.enter_context(connection).settimeout(DEADLINE)
            return Peer(process, connection)

        yield launch


def test_unchanged_script_is_served_to_the_end(bench):
    peer = bench("write_bw -s 64 -n 4 --json")
    peer.play_client("bye", {})
    output, errors = peer.process.communicate(timeout=DEADLINE)
    assert peer.process.returncode == 0, errors
    assert json.loads(output) == ROW


def test_messages_hold_their_fields_and_nothing_else(bench):
    peer = bench()
    hello = peer.hear("hello")
    assert set(hello) == {"type", "version", "options", "outbox", "inbox", "rkey", "max_size",
                          "window"}
    peer.say(hello)
    assert peer.hear("endpoint")["bytes"][44:] == [0] * 84


@pytest.mark.parametrize("data, complaint", [
    (b"\0\0", "connection closed"),
    (framed(b'{"type":"hello"}')[:-1], "connection closed"),
    (struct.pack("!I", 4097), "a message of 4097 bytes"),
    (struct.pack("!I", 2**32 - 1), "a message of 4294967295 bytes"),
    (framed(b""), "not JSON"),
    (framed(b"[" * 4096), "not JSON"),
    (framed(b'{"type":"hello\\u0000"}'), "not JSON"),
    (framed(b"[]".ljust(4096)), "no 'hello'"),
    (framed(b'{"type":7}'), "no 'hello'"),
    (framed(b'{"type":"alive"}'), "no 'hello'"),
    (framed(b'{"type":"hello"}'), "in its 'hello'"),
    (framed(b'{"type":"error","text":"a\\u001b[2J\\u009bb"}'), "a?[2J??b"),
], ids=lambda value: value[:24] if isinstance(value, str) else "")
def test_truncated_oversized_or_nonsense_frame_is_refused(bench, data, complaint):
    peer = bench()
    peer.hear("hello")
    peer.connection.sendall(data)
    peer.connection.shutdown(socket.SHUT_WR)
    assert complaint in peer.failure()


@pytest.mark.parametrize("kind, change, complaint", [
    ("hello", {"version": 2}, "version 2"),
    ("hello", {"options": {"TEST": "\x9b\x1b"}}, "options differ"),
    ("hello", {"outbox": -1}, "outbox is -1"),
    ("hello", {"inbox": -1}, "inbox is -1"),
    ("hello", {"rkey": 2**32}, "rkey is 4294967296"),
    ("hello", {"max_size": 63}, "max_size is 63"),
    ("hello", {"max_size": 2**32 + 64}, "max_size is 4294967360"),
    ("hello", {"window": -1}, "window is -1"),
    ("endpoint", {"bytes": [0] * 129}, "has 129 bytes"),
    ("endpoint", {"bytes": "PLVE"}, "has 0 bytes"),
    ("endpoint", {"bytes": [256] * 128}, "is not a byte"),
    ("endpoint", {"bytes": [None] * 128}, "is not a byte"),
    ("endpoint", {"bytes": [0] * 128}, "not an endpoint record"),
    ("round", {"size": 63}, "do not fit"),
    ("round", {"size": 2**32 + 64}, "do not fit"),
    ("round", {"count": 0}, "do not fit"),
    ("round", {"count": 5}, "do not fit"),
    ("round", {"seed": "1"}, "in its 'round'"),
    ("done", {"type": "round"}, "no 'done'"),
    ("tally", {"completed": 5}, "completions is 5"),
    ("tally", {"received": -2**63}, "arrivals is -"),
    ("tally", {"checked": 1}, "checks is 1"),
    ("tally", {"seconds": -1.0}, "cannot have taken"),
    ("tally", {"seconds": 1e-320}, "cannot have taken"),
    ("tally", {"seconds": 1e308}, "cannot have taken"),
    ("row", {"row": []}, "not a result"),
    ("row", {"row": {**ROW, "more": 1}}, "not a result"),
    ("row", {"row": {**ROW, "size": "64"}}, "not a result"),
    ("row", {"row": {**ROW, "lost": -1}}, "not a result"),
    ("row", {"row": {**ROW, "test": "read_bw"}}, "not a result"),
])
def test_server_refuses_a_wrong_value(bench, kind, change, complaint):
    peer = bench()
    peer.play_client(kind, change)
    assert complaint in peer.failure()


def test_client_refuses_a_limit_that_would_leave_nothing_to_measure(bench):
    peer = bench("write_bw -a -n 4", client=True)
    peer.say({**peer.hear("hello"), "max_size": 1})
    assert "max_size is 1" in peer.failure()


@pytest.mark.parametrize("address", [7, "\x1b[2J", "1" * 3000], ids=["number", "escape", "long"])
def test_client_refuses_a_nonsense_cm_address(bench, address):
    peer = bench("write_bw -R -n 4", client=True)
    peer.say(peer.hear("hello"))
    peer.say({"type": "listening", "address": address})
    assert "not an IP address" in peer.failure()


def test_half_a_message_does_not_outlast_the_timeout(bench):
    peer = bench("write_bw --timeout 0.2")
    peer.connection.sendall(framed(b"{}")[:-1])
    assert "has not answered" in peer.failure()


def test_stream_of_heartbeats_does_not_keep_a_signal_from_ending_the_run(bench):
    peer = bench()
    peer.play_client("endpoint", {})
    heartbeats = framed(b'{"type":"alive"}') * 50000
    peer.connection.sendall(heartbeats)
    peer.process.terminate()
    with pytest.raises(ConnectionError):
        for _ in range(200):
            peer.connection.sendall(heartbeats)
    assert "interrupted" in peer.failure()
