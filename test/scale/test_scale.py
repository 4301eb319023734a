# SPDX-License-Identifier: BSD-3-Clause
"""Full sizes with checked data, and memory that is linear or flat. ./run bench judges time."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

GIB = 1 << 30
DEVICES = pytest.mark.parametrize("device", ["shm", "udp", "eth", "emu"])
# DPDK 22.11's memif keeps an interrupt handle each time that its peer hangs up.
MEMIF_LEAK_KIB = 26.5


def need_memory(gib):
    free = [int(re.search(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())[1]) << 10]
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and limit.read_text().strip().isdigit():
        free.append(int(limit.read_text()))
    if min(free) < gib * GIB:
        pytest.skip(f"it needs {gib} GiB of free memory")


@pytest.fixture(name="run", scope="module")
def fixture_run(program, build_dir):
    def run(name, *arguments, fault=None):
        env = {"FAULT": fault, "LD_PRELOAD": build_dir / "test/scale/libfaulty.so"} if fault else {}
        return subprocess.run([program(name), *map(str, arguments)], env=os.environ | env,
                              capture_output=True, text=True, timeout=600, check=False)
    return run


@pytest.fixture(name="scale", scope="module")
def fixture_scale(run):
    def scale(*arguments, fault=None):
        done = run("scale", *arguments, fault=fault)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)
    return scale


@DEVICES
@pytest.mark.parametrize("scenario, count", [("qps", 10_000), ("regions", 100_000)])
def test_many_objects_carry_data_in_linear_memory(scale, device, scenario, count):
    need_memory(1)
    tenth, full = scale(scenario, device, count // 10), scale(scenario, device, count)
    assert full["resident_kib"] <= 15 * tenth["resident_kib"]
    # Well inside the usual limits of 1,024 and 65,530.
    assert full["descriptors"] < 200 and full["mappings"] < 1000


@DEVICES
@pytest.mark.parametrize("scenario", ["region", "page-list", "fast-region"])
def test_a_10_gib_region_is_reached_everywhere_and_stays_sparse(scale, device, scenario):
    pool = Path("/proc/meminfo").read_text()
    if scenario == "fast-region" and int(re.search(r"Hugetlb: +(\d+)", pool)[1]) << 10 >= 10 * GIB:
        pytest.skip("it would take 10 GiB of hugepages")
    assert scale(scenario, device, "10G")["resident_kib"] < 128 << 10


def test_a_10_gib_table_of_small_pages_is_walked_by_emu(scale):
    assert 20 << 10 < scale("region", "emu,max_page_shift=12", "10G")["resident_kib"] < 128 << 10


@DEVICES
def test_a_1_gib_message_arrives_whole_and_is_not_buffered(scale, device):
    need_memory(2)
    assert scale("message", device, "1G")["resident_kib"] < 64 << 10


def test_a_1_gib_message_arrives_whole_in_one_copy_on_shm(scale):
    need_memory(3)
    scale("fast-message", "shm", "1G")


@DEVICES
def test_1000_openings_leave_nothing_behind(scale, device):
    grown = scale("openings", device, 1000)
    assert grown["resident_kib"] < 2048 + (1000 * MEMIF_LEAK_KIB if device == "eth" else 0)
    # The least leak would be 32 KiB, or 1,000. A caller on EAL's telemetry socket adds a few.
    assert grown["heap_kib"] < 24
    assert max(grown["descriptors"], grown["mappings"], grown["threads"]) < 20


def test_a_short_soak_passes_on_every_device(run):
    done = run("soak", "--minutes", 0.02, "--load", 50)
    assert done.returncode == 0, done.stderr
    counts = re.findall(r"(\d+) messages", done.stdout)
    assert len(counts) == 4 * 2 * 4 and min(map(int, counts)) > 500


@pytest.mark.parametrize("fault, complaint", [
    ("byte", "wrong data"), ("heap", "heap_kib grew"), ("descriptor", "descriptors grew")])
def test_the_soak_notices_a_planted_fault(run, fault, complaint):
    done = run("soak", "shm", "--minutes", 0, fault=fault)
    assert done.returncode == 1 and complaint in done.stderr


def test_the_scenarios_notice_planted_faults(run, scale):
    for scenario, amount in ("qps", 2), ("regions", 2), ("region", "32M"), ("message", "1M"):
        assert "wrong" in run("scale", scenario, "shm", amount, fault="byte").stderr
    assert scale("openings", "shm", 10, fault="heap")["heap_kib"] > 10_000
    assert scale("openings", "shm", 10, fault="descriptor")["descriptors"] == 40


@pytest.mark.parametrize("device", ["shm", "udp", "eth"])
def test_60000_connections_leave_while_their_completions_wait(scale, device):
    need_memory(2)
    full = scale("departures", device, 60_000)
    assert full["descriptors"] < 200 and full["mappings"] < 1000
