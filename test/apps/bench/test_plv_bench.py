# SPDX-License-Identifier: BSD-3-Clause
"""plv-bench and the demo, as a user runs them."""

import json
import os
import select
import shlex
import signal
import socket
import struct
import subprocess
import time

import pytest

TESTS = [f"{op}_{kind}" for op in ("send", "write", "read", "atomic") for kind in ("lat", "bw")]
DEADLINE = 60


@pytest.fixture
def start(program):
    """start("ARGUMENTS") runs plv-bench in the background, until the test ends."""
    started = []

    def launch(arguments):
        started.append(subprocess.Popen(
            [program("plv-bench"), *shlex.split(arguments)], text=True,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.wait()


def rows(process):
    output, errors = process.communicate(timeout=DEADLINE)
    assert process.returncode == 0, errors
    return [json.loads(line) for line in output.splitlines()]


def failure(process, status=1):
    errors = process.communicate(timeout=DEADLINE)[1]
    assert process.returncode == status, errors
    return errors


def next_line(stream):
    assert select.select([stream], [], [], DEADLINE)[0]
    return stream.readline()


def running_ends(start, port, options):
    """A server and a client that have connected, and would go on for a minute."""
    server = start(f"{options} -D 60 -p {port} --bind 127.0.0.1")
    client = start(f"{options} -D 60 -p {port} 127.0.0.1")
    assert " on shm" in next_line(client.stdout)
    return server, client


@pytest.mark.parametrize("device", ["shm", "udp", "emu,personality=iwarp", "emu,personality=roce"])
@pytest.mark.parametrize("test", TESTS)
def test_every_size_arrives_intact(start, test, device):
    results = rows(start(f"{test} -d {device} --pair --verify -a -n 3 --json"))
    sizes = [8] if "atomic" in test else [2**n for n in range(1, 24)]
    assert [row["size"] for row in results] == sizes
    for row in results:
        assert (row["test"], row["device"], row["iterations"]) == (test, device, 3)
        assert (row["errors"], row["verified"]) == (0, True)
        assert row["checked"] == (6 if test in ("send_lat", "write_lat") else 3)


@pytest.mark.parametrize("verify", ["", "--verify"])
@pytest.mark.parametrize("arguments, iterations", [
    ("send_bw -s 8 -n 1001 -l 32 -Q 32 -r 16", 1001),
    ("send_bw -s 100 -n 333 -l 7 -Q 5 -t 9 -q 3 -b", 999),
    ("send_bw -s 1k -n 200 -q 5 --use-srq", 1000),
    ("send_bw -s 256 -n 100 -q 2 -c UD -r 64", 200),
    ("send_bw -s 5000 -n 100 -c uc", 100),
    ("send_bw -s 64 -n 100 -e", 100),
    ("send_bw -s 64 -n 100 -r 32 -d emu", 100),
    ("send_bw -s 5000 -n 200 -d udp -m 1024 --loss 5%", 200),
    ("write_bw -s 1M -n 10 -d udp --tid", 10),
    ("write_bw -s 64k -n 20 -d eth -m 4096 --loss 1", 20),
    ("send_lat -n 20 -c UD", 20),
    ("send_lat -n 20 -c dc", 20),
    ("send_bw -s 5000 -n 50 -q 3 -c DC -b", 150),
    ("read_bw -s 100 -n 40 -q 5 -l 4 -c DC --idle-qps 2", 200),
    ("send_bw -s 3000 -n 20 -q 6 -c DC --streams 3 -t 4", 120),
    ("write_bw -s 8 -n 30 -q 7 -c DC", 210),
    ("read_bw -s 100 -n 40 -q 5 -l 4 -c DC --idle-qps 2 -d emu,model=mlx5", 200),
    ("send_bw -s 3000 -n 20 -q 6 -c DC --streams 3 -t 4 -d emu,model=mlx5", 120),
    ("send_bw -s 256 -n 100 -q 2 -c UD --use-srq -e -d emu,model=mlx5", 200),
    ("write_lat -n 20 -s 300 -I 300 -d emu,model=mlx5", 20),
    ("send_lat -n 20 -e -d udp", 20),
    ("send_lat -n 20 -e --idle-qps 10", 20),
    ("send_lat -n 20 -e -d emu", 20),
    ("send_lat -n 20 -t 1 -r 1", 20),
    ("send_lat -n 20 --poller core", 20),
    ("write_lat -n 20 -s 1 -I 0 --malloc", 20),
    ("write_bw -s 1MiB -n 20 --malloc -b", 20),
    ("write_bw -s 8 -n 500 --poller assisted", 500),
    ("read_bw -s 3 -n 500 --malloc -e", 500),
    ("atomic_bw -n 500 -A cmp_and_swap -b -q 2", 1000),
])
def test_options_carry_exactly_the_messages_asked_for(start, arguments, iterations, verify):
    (row,) = rows(start(f"{arguments} {verify} --pair --json"))
    assert (row["iterations"], row["errors"], row["verified"]) == (iterations, 0, bool(verify))


def test_lost_datagrams_are_not_in_the_rate(start):
    (row,) = rows(start("send_bw -d udp -c UD -s 64 -n 300 --loss 30 --verify --pair --json"))
    assert 0 < row["lost"] < 300
    assert row["iterations"] == row["checked"] == 300 - row["lost"]


def test_rate_is_the_completed_messages_over_the_real_time(start):
    began = time.monotonic()
    (row,) = rows(start("write_bw -s 1k -D 1.5 --pair --json"))
    # The time between rounds is part of -D, but not of the result.
    assert 0.5 < row["seconds"] < time.monotonic() - began
    assert row["msg_per_s"] == pytest.approx(row["iterations"] / row["seconds"])
    assert row["gbit_per_s"] == pytest.approx(row["msg_per_s"] * 1024 * 8 / 1e9)


def test_one_long_stall_is_the_maximum_and_progress_is_reported(start, port):
    options = f"send_lat -D 3 -p {port} --json"
    server = start(f"{options} --bind 127.0.0.1")
    assert "Waiting" in next_line(server.stderr)
    client = start(f"{options} 127.0.0.1")
    # A stop between two rounds delays no message, so the stops go on for the whole run.
    deadline = time.monotonic() + DEADLINE
    while client.poll() is None:
        assert time.monotonic() < deadline
        server.send_signal(signal.SIGSTOP)
        time.sleep(0.2)
        server.send_signal(signal.SIGCONT)
        time.sleep(0.03)
    output, errors = client.communicate(timeout=DEADLINE)
    assert client.returncode == 0 and "% done" in errors, errors
    row = json.loads(output)
    assert rows(server) == [row]
    assert 0 < row["p50_us"] <= row["p99_us"] <= row["p999_us"] <= row["p9999_us"] <= row["max_us"]
    assert row["max_us"] > 0.9 * 0.2e6 / 2


@pytest.mark.parametrize("text, size", [("64k", 65536), (" 1.5 KiB ", 1536), ("1M", 2**20),
                                        ("10B", 10), ("0x100", 256), ("010", 10)])
def test_sizes_are_read_as_people_type_them(start, text, size):
    assert rows(start(f"WRITE_BW -s '{text}' -n 1 --pair --json"))[0]["size"] == size


@pytest.mark.parametrize("arguments, message", [
    ("", "name a test"),
    ("send_latency", "is not one of send_lat, send_bw"),
    ("send_lat --colour", "unknown option --colour"),
    ("send_lat -s", "-s needs a value"),
    ("send_lat -s 0", "from 1 to"),
    ("send_lat -s 1.5", "not a whole number"),
    ("send_lat -s 8x", "not a number"),
    ("send_lat -n -1", "from 1 to"),
    ("send_lat -D nan", "not a number"),
    ("send_lat -n 5 -D 5", "not both"),
    ("send_lat -q 2", "for bandwidth tests"),
    ("send_bw -l 200", "cannot exceed"),
    ("send_bw -m 1500", "-m takes"),
    ("send_bw --loss 1", "udp or eth"),
    ("read_bw -c UC", "only SEND and WRITE"),
    ("send_bw -c DC -R", "takes no -R"),
    ("send_bw -c DC -q 4 --streams 3", "a multiple of its count"),
    ("atomic_bw -s 16", "always 8 bytes"),
    ("send_bw 127.0.0.1", "takes no SERVER"),
])
def test_bad_usage_exits_with_2_and_names_the_cause(start, arguments, message):
    assert message in failure(start(f"--pair {arguments}"), 2)


@pytest.mark.parametrize("arguments, message", [
    ("send_lat -d shm,colour=red", "colour"),
    ("send_bw -c UD -s 1M", "hold at most"),
    ("send_bw -I 1M", "bytes inline"),
    ("send_bw -d emu --use-srq", "does not support shared receive queues"),
])
def test_what_a_device_refuses_exits_with_1_and_names_the_cause(start, arguments, message):
    assert message in failure(start(f"--pair {arguments}"))


def test_different_options_fail_both_ends(start, port):
    server = start(f"send_bw -s 8 -p {port} --bind 127.0.0.1")
    client = start(f"send_bw -s 16 -p {port} 127.0.0.1")
    assert "-s is 16 here and 8 at the peer" in failure(client)
    assert "-s is 8 here and 16 at the peer" in failure(server)


def test_client_without_a_server_gives_up(start, port):
    assert "Connection refused" in failure(start(f"send_bw -p {port} --timeout 0.1 127.0.0.1"))


@pytest.mark.parametrize("data, message", [
    (b"GET / HTTP/1.1\r\n\r\n", "announced a message of"),
    (struct.pack("!I", 3) + b"abc", "not JSON"),
    (struct.pack("!I", 16) + b'{"type":"hello"}', "in its 'hello' message"),
    (struct.pack("!I", 100) + b"{", "has not answered for 0.5 s"),
])
def test_server_refuses_what_is_not_a_client(start, port, data, message):
    timeout = 0.5 if "not answered" in message else DEADLINE
    server = start(f"send_bw -p {port} --bind 127.0.0.1 --timeout {timeout}")
    assert "Waiting" in next_line(server.stderr)
    with socket.create_connection(("127.0.0.1", port), DEADLINE) as connection:
        connection.sendall(data)
        assert message in failure(server)


@pytest.mark.parametrize("test", ["send_lat", "write_bw"])
@pytest.mark.parametrize("victim", [0, 1])
def test_killed_peer_fails_the_other_end(start, port, test, victim):
    ends = running_ends(start, port, f"{test} --timeout 600")
    ends[victim].kill()
    assert "plv-bench: " in failure(ends[1 - victim])


def test_stopped_peer_times_out(start, port):
    server, client = running_ends(start, port, "send_lat --timeout 1")
    server.send_signal(signal.SIGSTOP)
    assert "for 1 s" in failure(client)


def test_ctrl_c_ends_both_processes_of_a_pair(start):
    pair = start("send_bw -s 8 -D 60 --pair")
    assert " on shm" in next_line(pair.stdout)
    os.killpg(pair.pid, signal.SIGINT)
    assert failure(pair) == "plv-bench: interrupted\n"
    with pytest.raises(ProcessLookupError):
        os.killpg(pair.pid, 0)


def test_eal_options_come_before_the_test(start):
    eal = "--no-huge --no-shconf --no-pci --no-telemetry"
    assert rows(start(f"{eal} -- send_lat -d emu --pair -n 5 --json"))[0]["iterations"] == 5
    assert "cannot start EAL" in failure(start(f"{eal} -l x -- send_lat -d emu --pair"))


def test_demo_verifies_data_and_says_that_it_is_a_model(source_dir, build_dir):
    run = subprocess.run([source_dir / "test/perf/demo"], capture_output=True, text=True,
                         env=os.environ | {"PLV_BUILD_DIR": str(build_dir)}, timeout=DEADLINE)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("  verified\n") == 3
    assert "software model" in run.stdout
