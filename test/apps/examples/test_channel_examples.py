# SPDX-License-Identifier: BSD-3-Clause
"""The examples on channels, and the README's first program as the page has it."""

import os
import random
import re
import subprocess
import time

import pytest

KINDS = ["shm", "udp", "emu,personality=roce", "emu,personality=iwarp", "emu,model=mlx5"]
SERVER = "127.20.5.1:7471"
PATIENCE = 60


def device(kind, host):
    return f"{kind},ip=127.20.5.{host}"


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def first_program(source_dir):
    return re.search(r"(?s)```c\n(.*?)```", (source_dir / "README.md").read_text())[1]


def test_examples_are_short_and_the_readme_shows_echo_as_it_is(source_dir):
    folder = source_dir / "apps/examples"
    assert (folder / "echo.c").read_text().split("\n", 1)[1] == first_program(source_dir)
    for name, limit in (("echo.c", 50), ("replicated_log.c", 150), ("feed.c", 150)):
        assert len((folder / name).read_text().splitlines()) < limit


@pytest.mark.parametrize("kind", KINDS)
def test_first_program_echoes(source_dir, build_dir, tmp_path, start, kind):
    echo = tmp_path / "echo"
    subprocess.run(["cc", "-Wall", "-Werror", "-xc", "-", f"-I{source_dir}/lib/verbs/include",
                    f"-L{build_dir}", f"-Wl,-rpath,{build_dir}", "-lpollverbs", "-o", echo],
                   input=first_program(source_dir), text=True, check=True, timeout=120)

    def echoed(text, peer=SERVER):
        return subprocess.run([echo, device(kind, 2), peer, text], capture_output=True, text=True,
                              timeout=PATIENCE, check=False)

    start(echo, device(kind, 1))
    wait_until(lambda: echoed("hello").stdout == "hello\n")
    long = "".join(random.Random(1).choices("abcdefgh", k=100_000))
    done = echoed(long)
    assert (done.returncode, done.stdout, done.stderr) == (0, long + "\n", "")
    done = echoed("hello", "127.20.5.1:7472")
    assert done.returncode == 1 and "listen" in done.stderr


def test_long_message_is_echoed_on_a_dpdk_port(program, start):
    port = f"port=net_memif0,socket=plv-echo-{os.getpid()}"
    start(program("echo"), f"eth,ip=192.0.2.1/24,{port},role=server")
    text = "0123456789" * 10_000
    wait_until(lambda: start(program("echo"), f"eth,ip=192.0.2.2/24,{port},role=client",
                             "192.0.2.1:7471", text).communicate(timeout=PATIENCE)[0]
               == f"{text}\n".encode())


def test_a_host_can_be_dialled_by_name(own_network, program):
    """In a network of its own, as another program may have 127.0.0.1."""
    script = """timeout 60 "$0" udp,ip=127.0.0.1 & trap 'kill $!' EXIT
                for _ in {1..100}; do "$0" udp,ip=127.0.0.2 localhost:7471 hi && break; done"""
    assert subprocess.check_output([own_network, "bash", "-c", script, program("echo")],
                                   timeout=PATIENCE) == b"hi\n"


@pytest.mark.parametrize("kind", KINDS + ["udp,loss=2"])
def test_logs_are_identical_after_a_follower_is_killed_and_rejoins(program, tmp_path, start, kind):
    chance = random.Random()
    logs = [tmp_path / name for name in ("leader", "steady", "killed")]
    leader = start(program("replicated-log"), "lead", device(kind, 1), logs[0], 2,
                   stdin=subprocess.PIPE, bufsize=0)
    written = bytearray()

    def follow(host):
        log = logs[host - 1]
        log.touch()
        return start(program("replicated-log"), "follow", device(kind, host), log, SERVER)

    def write():
        for _ in range(20):
            entry = chance.randbytes(chance.choice([10, 1000, 50_000]))
            written.extend(entry[:leader.stdin.write(entry)])

    steady = follow(2)
    for _ in range(3):
        victim = follow(3)
        copied = logs[2].stat().st_size
        write()
        goal = chance.randint(copied + 1, len(written))
        wait_until(lambda: logs[2].stat().st_size >= goal)
        write()
        victim.kill()
        victim.wait()
    write()
    leader.stdin.close()
    assert [each.wait(PATIENCE) for each in (follow(3), steady, leader)] == [0, 0, 0]
    assert [log.read_bytes() == written for log in logs] == [True] * 3


@pytest.mark.parametrize("kind", KINDS)
def test_slow_subscriber_of_a_feed_is_told_its_gaps(program, start, kind):
    ticks = 3000
    publisher = start(program("feed"), "publish", device(kind, 1), 3, ticks)
    assert publisher.stdout.readline() == b"listening\n"
    subscribers = [start(program("feed"), "subscribe", device(kind, host), SERVER, delay)
                   for host, delay in ((2, 0), (3, 0), (4, 1000))]
    counts = [list(map(int, re.findall(rb"\d+", each.communicate(timeout=PATIENCE)[0])))
              for each in subscribers]
    assert [each.wait(PATIENCE) for each in (publisher, *subscribers)] == [0] * 4
    assert list(map(sum, counts)) == [ticks] * 3
    assert counts[-1][1] > 0
