# SPDX-License-Identifier: BSD-3-Clause
"""The examples, on every device that needs no hardware."""

import os
import random
import re
import subprocess

import pytest

KINDS = ["shm", "udp", "emu,personality=iwarp", "emu,personality=roce", "emu,model=mlx5", "eth"]


def ends(kind):
    if kind != "eth":
        return [kind, kind]
    socket = f"socket=plv-examples-{os.getpid()}"
    return [f"eth,ip=192.0.2.1/24,port=net_memif0,role=server,{socket}",
            f"eth,ip=192.0.2.2/24,port=net_memif1,role=client,{socket}"]


def run(*command, status=0):
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


@pytest.mark.parametrize("kind", KINDS[:-1] + ["eth,ip=192.0.2.1/24,port=net_ring0"])
def test_hello_writes_its_greeting(program, kind):
    assert run(program("hello"), kind) == "SUCCESS: hello, RDMA\n"


def test_hello_names_a_bad_device(program):
    assert "shn" in run(program("hello"), "shn", status=1)


def test_guide_shows_hello_as_it_is_and_it_is_short(source_dir):
    source = (source_dir / "apps/examples/hello.c").read_text()
    assert len(source.splitlines()) < 80
    assert source.split("\n", 1)[1] in (source_dir / "docs/guides/programming.md").read_text()


@pytest.mark.parametrize("kind", KINDS)
def test_every_tick_gets_its_order(program, kind):
    out = run(program("tick-to-order"), *ends(kind), "500")
    times = [float(time) for time in re.findall(r" (\d+\.\d\d)", out)]
    assert out.startswith("500 orders") and len(times) == 4
    assert 0 < times[0] and times == sorted(times)


@pytest.mark.parametrize("kind", KINDS + ["udp,loss=2"])
def test_file_of_odd_size_comes_back_identical_at_every_block_size(program, kind, tmp_path):
    size = 2 * 2**20 + 12345
    (tmp_path / "a file").write_bytes(random.Random(1).randbytes(size))
    out = run(program("block-store"), tmp_path / "a file", *ends(kind))
    assert re.findall(rf"(\d+) KiB.* {size} bytes identical", out) == [
        "4", "16", "64", "256", "1024"]


def test_block_store_names_a_missing_file(program, tmp_path):
    assert "No such file" in run(program("block-store"), tmp_path / "none", status=1)


@pytest.mark.parametrize("kind", KINDS)
def test_dpdk_application_sends_from_its_own_pool(program, kind):
    cpus = sorted(os.sched_getaffinity(0))
    out = run(program("dpdk-app"), f"--lcores=0@{cpus[0]},1@{cpus[-1]}", "--no-huge", "-m", "256",
              "--no-pci", "--no-shconf", "--no-telemetry", "--", *ends(kind))
    assert "4096 messages of 1000 bytes went from mbuf to mbuf" in out
