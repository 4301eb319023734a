# SPDX-License-Identifier: BSD-3-Clause
"""A release's examples and tools on this tree's library, and its plv-bench against this tree's."""

import json
import os
import random
import re
import socket

import pytest

from processes import new_address

KINDS = ["shm", "udp", "emu,personality=iwarp", "emu,personality=roce"]
TRAFFIC = [
    "send_lat", "write_lat", "send_bw -s 100k", "write_bw -s 100k", "read_bw -s 100k", "atomic_bw",
]
SOFT_TRAFFIC = [
    "send_lat -c UC", "send_lat -c UD", "write_bw -c DC -q 4", "write_bw --tid -s 1M",
    "read_bw --tid -s 1M", "send_bw -R -q 4", "send_lat -R -c UD",
    "send_bw -c DC -q 4 -s 8",
]


def device(kind):
    return kind if kind.startswith("emu") else f"{kind},ip={new_address()}"


def check_verified(output):
    [row] = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert (row["errors"], row["verified"]) == (0, True) and row["iterations"] >= 20


@pytest.fixture
def run_old(start, release, build_dir):
    """run_old("hello", ARGUMENT...) is the output of the release's program on the new library."""
    return lambda name, *arguments: start([release.program(name), *arguments], build_dir).finish()


@pytest.fixture
def port():
    """A TCP port for plv-bench to listen on. While it is held, the kernel gives it to no other."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield str(holder.getsockname()[1])


def test_program_that_falls_back_to_its_own_library_is_noticed(start, release, tmp_path):
    with pytest.raises(AssertionError, match="it loaded libpollverbs from .*/releases/"):
        start([release.program("hello"), device("shm")], tmp_path).finish()


@pytest.mark.parametrize("kind", KINDS)
def test_hello_writes_its_greeting(run_old, kind):
    assert run_old("hello", device(kind)) == "SUCCESS: hello, RDMA\n"


@pytest.mark.parametrize("kind", KINDS)
def test_every_tick_gets_its_order(run_old, kind):
    assert run_old("tick-to-order", device(kind), device(kind), "200").startswith("200 orders")


@pytest.mark.parametrize("kind", KINDS)
def test_stored_file_comes_back_identical(run_old, kind, tmp_path):
    size = 2 * 2**20 + 12345
    (tmp_path / "file").write_bytes(random.Random(1).randbytes(size))
    output = run_old("block-store", tmp_path / "file", device(kind), device(kind))
    assert re.findall(rf"(\d+) KiB.* {size} bytes identical", output) == [
        "4", "16", "64", "256", "1024"]


@pytest.mark.parametrize("kind", KINDS)
def test_dpdk_application_sends_from_its_own_pool(run_old, kind):
    cpus = sorted(os.sched_getaffinity(0))
    output = run_old("dpdk-app", f"--lcores=0@{cpus[0]},1@{cpus[-1]}", "--no-huge", "-m", "256",
                     "--no-pci", "--no-shconf", "--no-telemetry", "--", device(kind), device(kind))
    assert "4096 messages of 1000 bytes went from mbuf to mbuf" in output


@pytest.mark.parametrize("kind", KINDS)
def test_plv_info_keeps_every_line_of_its_description(start, run_old, release, kind):
    def labels(output):
        return {line.split()[0] for line in output.splitlines() if line.strip()}

    name = device(kind)
    before = start([release.program("plv-info"), "-d", name], release.build).finish()
    assert labels(before) and labels(before) <= labels(run_old("plv-info", "-d", name))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("traffic", TRAFFIC)
def test_plv_bench_moves_verified_data(run_old, traffic, kind):
    check_verified(run_old("plv-bench", *traffic.split(), "-d", kind, "--pair", "--verify",
                           "-n", "20", "--json"))


@pytest.mark.parametrize("mode", ["core", "assisted"])
def test_plv_bench_runs_on_the_other_pollers(run_old, mode):
    check_verified(run_old("plv-bench", "send_bw", "--poller", mode, "--pair", "--verify",
                           "-n", "20", "--json"))


@pytest.mark.parametrize("server, client", [("old", "new"), ("new", "old")])
@pytest.mark.parametrize("traffic", TRAFFIC + SOFT_TRAFFIC)
def test_old_and_new_plv_bench_meet_over_udp(start, release, program, build_dir, port, traffic,
                                             server, client):
    def bench(age, address, *arguments):
        path, library = {"old": (release.program("plv-bench"), release.build),
                         "new": (program("plv-bench"), build_dir)}[age]
        return start([path, *traffic.split(), "-d", f"udp,ip={address}", "-p", port, "--verify",
                      "-n", "20", "--json", *arguments], library)

    address = new_address()
    listening = bench(server, address, "--bind", address)
    check_verified(bench(client, new_address(), address).finish())
    listening.finish()
