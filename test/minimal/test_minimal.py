# SPDX-License-Identifier: BSD-3-Clause
"""A build with -Ddrivers=shm,udp needs neither DPDK nor libpciaccess at run time."""

import json
import re
import subprocess

import pytest

UNWANTED = re.compile("rte_|dpdk|pciaccess")


def run(*command, check=True):
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode == 0) == check, done.stdout + done.stderr
    return done.stdout + done.stderr


def loaded_by(path):
    names = [line.split()[0] for line in run("ldd", path).splitlines()]
    assert "libc.so.6" in names
    return " ".join(names)


@pytest.mark.parametrize("name", ["libpollverbs.so", "lib/compat/libplv-compat.so"])
def test_library_loads_neither(build_dir, name):
    assert not UNWANTED.search(loaded_by(build_dir / name))


@pytest.mark.parametrize("name", ["plv-bench", "plv-info", "plv-run"])
def test_program_loads_neither(program, name):
    assert not UNWANTED.search(loaded_by(program(name)))


def test_static_program_loads_neither(source_dir, build_dir, tmp_path):
    flags = run("pkg-config", "--libs", "--static", build_dir / "meson-private/pollverbs.pc")
    assert not UNWANTED.search(flags)
    archive = str(build_dir / "lib/archive/libpollverbs.a")
    run("gcc", "-I", source_dir / "lib/verbs/include", source_dir / "apps/examples/hello.c",
        *flags.replace("-lpollverbs", archive).split(), "-o", tmp_path / "hello")
    loaded = loaded_by(tmp_path / "hello")
    assert not UNWANTED.search(loaded) and "pollverbs" not in loaded
    assert run(tmp_path / "hello", "shm") == "SUCCESS: hello, RDMA\n"


def test_every_public_symbol_is_still_exported(source_dir, build_dir):
    public = re.findall(r"plv_\w+", (source_dir / "lib/verbs/version.map").read_text())
    exported = run("nm", "--dynamic", "--defined-only", build_dir / "libpollverbs.so")
    assert set(re.findall(r" T (plv_\w+)", exported)) == set(public)


def test_plv_info_lists_only_what_is_built(program):
    rows = map(json.loads, run(program("plv-info"), "--json").splitlines())
    assert [row["device"] for row in rows] == ["shm", "udp[,ip=ADDR]"]


def test_plv_bench_runs_but_for_what_needs_eal(program):
    bench = program("plv-bench")
    run(bench, "write_lat", "-d", "shm", "--pair", "--verify", "-n", "100")
    assert "no DPDK" in run(bench, "--no-huge", "--", "write_lat", "--pair", check=False)
    assert "no DPDK" in run(bench, "--interactive", check=False)


@pytest.mark.parametrize("drivers, error", [
    ("shm,mlx4", 'there is no "mlx4"; the drivers are emu, erdma, '),
    ("shm,emu", "emu needs erdma"),
])
def test_bad_choice_of_drivers_is_explained(source_dir, tmp_path, drivers, error):
    assert error in run("/usr/bin/meson", "setup", tmp_path, source_dir, f"-Ddrivers={drivers}",
                        check=False)
