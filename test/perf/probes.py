# SPDX-License-Identifier: BSD-3-Clause
"""One run of plv-bench or of a peer, giving figures under plv-bench's JSON names."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from perftest_report import read_report

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("PLV_BUILD_DIR", HERE.parent.parent / "build"))
PLV_BENCH = BUILD / "apps/bench/plv-bench"
PLV_RUN = BUILD / "apps/run/plv-run"
# The last line's commit, which ./run bench has built.
LAST_RELEASE = re.findall(r"(?m)^\w+", (HERE.parents[1] / "config/releases").read_text())[-1]
RELEASE = BUILD / "releases" / LAST_RELEASE / "build"
UNCOUNTED = BUILD / "test/perf/uncounted"
DEADLINE = 60
SECONDS = 0.25
LOOPBACK = "127.0.0.1"
PERFTEST_ATTEMPTS = 5
TARGET_UCX = (1, 22)

Figures = dict[str, float]
Command = Sequence[object]


class Skip(Exception):
    """A peer or a device is missing."""


class Failure(Exception):
    """A program that is present did not give a result."""


@dataclass(frozen=True)
class Ucx:
    path: Path
    version: tuple[int, ...]


@dataclass(frozen=True)
class Rig:
    client_cpu: int
    server_cpu: int
    ucx: Ucx | None


@contextmanager
def started(command: Command, env: dict[str, str] | None = None,
            ) -> Iterator["subprocess.Popen[str]"]:
    """A process that is killed at the end of the block, or at the deadline."""
    with subprocess.Popen([str(word) for word in command], env=os.environ | (env or {}),
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE, text=True, errors="replace") as process:
        watchdog = threading.Timer(DEADLINE, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def failure(process: "subprocess.Popen[str]", errors: str | None = None) -> Failure:
    errors = process.communicate()[1] if errors is None else errors
    last = (errors.strip() or "no message").splitlines()[-1]
    return Failure(f"{last} (exit status {process.returncode})")


def output_of(command: Command, env: dict[str, str] | None = None) -> str:
    with started(command, env) as process:
        output, errors = process.communicate()
        if process.returncode != 0:
            raise failure(process, errors)
        return output


def find(pattern: str, output: str) -> "re.Match[str]":
    match = re.search(pattern, output)
    if not match:
        raise Failure(f"no figure in the output: {output[-200:]!r}")
    return match


def installed(program: str) -> str:
    if not shutil.which(program):
        raise Skip(f"{program} is not installed")
    return program


def free_port(kind: socket.SocketKind) -> int:
    with socket.socket(type=kind) as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def await_socket(server: "subprocess.Popen[str]", table: str, pattern: str) -> None:
    """Connecting to find out would use up the server's one client."""
    while not re.search(pattern, Path("/proc/net", table).read_text(errors="replace")):
        if server.poll() is not None:
            raise failure(server)
        time.sleep(0.005)


def newest_ucx(pointers: Sequence[str]) -> Ucx | None:
    """Each pointer is ucx_perftest, its folder or its prefix. With none, search the build and
    PATH."""
    found = []
    for pointer in map(Path, pointers or [str(BUILD / "ucx"), *os.get_exec_path()]):
        places = (pointer, pointer / "ucx_perftest", pointer / "bin/ucx_perftest")
        path = next((place for place in places if place.is_file()), None)
        if path and path.with_name("ucx_info").exists():
            version = find(r"\d+\.\d+\.\d+", output_of([path.with_name("ucx_info"), "-v"]))[0]
            found.append(Ucx(path, tuple(map(int, version.split(".")))))
        elif pointers:
            raise Failure(f"no ucx_perftest and ucx_info at {pointer}")
    return max(found, key=lambda each: each.version) if found else None


def plv_command(rig: Rig, arguments: str, seconds: float) -> Command:
    length = [] if "-n" in arguments.split() else ["-D", seconds]
    return [PLV_BENCH, *arguments.split(), "--pair", *length, "--timeout", 10,
            "--cpus", f"{rig.client_cpu},{rig.server_cpu}"]


def plv_rows(rig: Rig, arguments: str, seconds: float = SECONDS) -> list[Figures]:
    try:
        output = output_of([*plv_command(rig, arguments, seconds), "--json"])
    except Failure as error:
        if "cannot open the device" in str(error):
            raise Skip(str(error)) from error
        raise
    return [json.loads(line) for line in output.splitlines()]


def plv(rig: Rig, arguments: str) -> Figures:
    return plv_rows(rig, arguments)[0]


def released_plv(rig: Rig, arguments: str) -> Figures:
    command = plv_command(rig, arguments, SECONDS)[1:]
    return dict(json.loads(output_of([RELEASE / "apps/bench/plv-bench", *command, "--json"])))


def instructions(_: Rig, library: Path, device: str, operation: str) -> Figures:
    """For one message at both ends. The difference of two runs leaves out the warm-up."""
    if not (library / "libpollverbs.so.0").exists():
        raise Skip(f"./run bench has not built the library in {library}")

    def count(messages: int) -> int:
        with tempfile.NamedTemporaryFile("r") as profile:
            output_of([installed("valgrind"), "--tool=callgrind", "--toggle-collect=messages*",
                       f"--callgrind-out-file={profile.name}", BUILD / "test/perf/caller", device,
                       operation, messages], {"LD_LIBRARY_PATH": str(library)})
            return int(find(r"totals: (\d+)", profile.read())[1])

    return {"instructions": (count(60_000) - count(10_000)) / 50_000}


def idle_cpu(_: Rig, device: str) -> Figures:
    return dict(json.loads(output_of([BUILD / "test/perf/caller", device, "idle", 10])))


def threads(_: Rig, device: str, count: int) -> Figures:
    return dict(json.loads(output_of([BUILD / "test/perf/caller", device, "rate", count])))


def channel(rig: Rig, *arguments: object) -> Figures:
    cpus = () if arguments[0] == "idle" else (rig.client_cpu, rig.server_cpu)
    return dict(json.loads(output_of([BUILD / "test/perf/channel", *arguments, *cpus])))


def resident_kib(rig: Rig, arguments: str) -> int:
    """Of the client of a running pair. VmRSS leaves hugepages out."""
    with started(plv_command(rig, arguments, 0.5)) as bench:
        assert bench.stdout
        if not bench.stdout.readline():
            raise failure(bench)
        time.sleep(0.2)
        status = Path(f"/proc/{bench.pid}/status").read_text()
        return sum(int(find(rf"{name}:\s+(\d+)", status)[1]) for name in ("VmRSS", "HugetlbPages"))


def idle_memory(rig: Rig, qps: int) -> Figures:
    many, none = (resident_kib(rig, f"send_lat -d shm -s 8 --idle-qps {n}") for n in (qps, 0))
    return {"kib_per_qp": (many - none) / qps}


def initiator_memory(rig: Rig, connection: str, targets: int) -> Figures:
    """What writing to that many targets adds to a client with one RC QP."""
    test = "write_bw -d udp -s 8"
    grown = resident_kib(rig, f"{test} -c {connection} -q {targets}") - resident_kib(rig, test)
    return {"kib_per_qp": grown / targets}


def floor(rig: Rig, kind: str) -> Figures:
    cpus = [rig.client_cpu, rig.server_cpu] if kind == "line" else [rig.client_cpu]
    return dict(json.loads(output_of([BUILD / "test/perf/floor", kind, *cpus])))


def erdma(_: Rig) -> Figures:
    program = HERE / "erdma/measure"
    installed("valgrind")
    return dict(json.loads(output_of([program], {"PLV_BUILD_DIR": str(BUILD)})))


def incast(_: Rig) -> Figures:
    return dict(json.loads(output_of([BUILD / "test/unit/roce/incast"])))


def shape(_: Rig, *settings: str) -> Figures:
    return dict(json.loads(output_of([BUILD / "test/sim/shapes/shape", *settings])))


def isolated(_: Rig, program: str, *arguments: object) -> Figures:
    network = HERE.parent / "isolation/network"
    return dict(json.loads(output_of([network, BUILD / "test/isolation" / program, *arguments])))


def growth(_: Rig, scenario: str, device: str, amount: int) -> Figures:
    """What ten times as much costs for each unit: linear is 1, and quadratic 10."""
    def run(size: int) -> Figures:
        return dict(json.loads(output_of([BUILD / "test/scale/scale", scenario, device, size])))

    tenth = sorted((run(amount // 10) for _ in range(3)), key=lambda each: each["cpu_seconds"])[1]
    full = run(amount)
    return {"time": full["cpu_seconds"] / tenth["cpu_seconds"] / 10,
            "memory": max(full["resident_kib"], 1) / max(tenth["resident_kib"], 1) / 10}


def ucx(rig: Rig, transport: str, test: str, size: int, count: int,
        from_malloc: bool = False) -> Figures:
    """The transport "rc" is ours, with an address for each end, so that sockets carry it."""
    if not rig.ucx:
        raise Skip("no ucx_perftest on PATH; name one with --ucx")
    env = {"UCX_TLS": transport, "UCX_SYSV_HUGETLB_MODE": "try", "UCX_POSIX_HUGETLB_MODE": "try"}
    if from_malloc:
        # ucx_perftest never writes its buffer, and the kernel would copy the zero page instead.
        env |= {"UCX_ALLOC_PRIO": "heap", "MALLOC_PERTURB_": "1"}
    if transport == "tcp":
        env["UCX_NET_DEVICES"] = "lo"
    command: Command = [PLV_RUN, "-d", "udp", rig.ucx.path] if transport == "rc" else [rig.ucx.path]
    # Without -y, the handler of an active message never looks at its data.
    copy = ["-y"] if test.startswith("ucp_am") and rig.ucx.version >= TARGET_UCX else []
    port = free_port(socket.SOCK_STREAM)
    with started([*command, "-p", port, "-c", rig.server_cpu], env) as server:
        await_socket(server, "tcp", rf":{port:04X} 0+:0000 0A")
        output = output_of([*command, LOOPBACK, "-p", port, "-c", rig.client_cpu, "-f", "-v",
                            "-t", test, "-s", size, "-n", count, "-w", count // 10, *copy], env)
        server.wait()
    # iterations, median latency, ..., overall message rate
    fields = find(r"(?m)^ *\d+,([\d.]+),.*,([\d.]+)$", output)
    rate = float(fields[2])
    return {"p50_us": float(fields[1]), "msg_per_s": rate, "gbit_per_s": rate * size * 8 / 1e9}


def sockperf(rig: Rig) -> Figures:
    """14 bytes is its smallest message."""
    program, port = installed("sockperf"), free_port(socket.SOCK_DGRAM)
    common = ["-i", LOOPBACK, "-p", port, "--nonblocked"]
    with started(["taskset", "-c", rig.server_cpu, program, "server", *common]) as server:
        await_socket(server, "udp", f":{port:04X} ")
        output = output_of(["taskset", "-c", rig.client_cpu, program, "ping-pong", *common,
                            "-t", 1, "-m", 14])
    return {"p50_us": float(find(r"percentile 50.000 = +([\d.]+)", output)[1])}


def perftest_output(rig: Rig, test: str, flags: str, count: int) -> str:
    port = free_port(socket.SOCK_STREAM)
    command = [PLV_RUN, "-d", "shm", installed(f"ib_{test}"), "-F", "-p", port, "-n", count,
               *flags.split(), *(["--noPeak"] if test.endswith("bw") else [])]
    with started(["taskset", "-c", rig.server_cpu, *command]) as server:
        await_socket(server, "tcp", rf":{port:04X} 0+:0000 0A")
        output = output_of(["taskset", "-c", rig.client_cpu, *command, LOOPBACK])
        server.wait()
    return output


def perftest(rig: Rig, test: str, flags: str, count: int) -> Figures:
    """Debian's ib_TEST under plv-run, on shm."""
    for _ in range(PERFTEST_ATTEMPTS):
        try:
            figure = read_report(perftest_output(rig, test, flags, count)).figure
        except ValueError as error:
            raise Failure(error) from None
        if figure:
            return {"p50_us": figure} if test.endswith("lat") else {"msg_per_s": figure * 1e6}
    raise Failure(f"ib_{test} could not calibrate its clock in {PERFTEST_ATTEMPTS} runs")


def frames_per_second(receiver: "subprocess.Popen[str]", seconds: float) -> float:
    """testpmd's receive rate since it was last asked, `seconds` from now."""
    assert receiver.stdin and receiver.stdout
    time.sleep(seconds)
    if receiver.poll() is None:
        print("show port stats 0", file=receiver.stdin, flush=True)
    for line in receiver.stdout:
        if match := re.search(r"Rx-pps: +(\d+)", line):
            return float(match[1])
    raise failure(receiver)


def testpmd(rig: Rig, frame: int) -> Figures:
    """txonly to rxonly over memif, counted at the receiver."""
    name = f"/plv-perf-{os.getpid()}"
    hugepages = floor(rig, "memcpy")["page_kib"] >= 2048
    memory = ["--in-memory"] if hugepages else ["--no-huge", "--no-shconf", "-m", "256"]

    def command(cpu: int, role: str, mode: str) -> Command:
        return ["stdbuf", "-oL", installed("dpdk-testpmd"), *memory, "--no-pci", "--no-telemetry",
                "--lcores", f"(0,1)@{cpu}", "--vdev", f"net_memif0,role={role},socket={name}",
                "--", "--interactive", "--auto-start", "--disable-link-check",
                "--total-num-mbufs=8192", f"--forward-mode={mode}", f"--txpkts={frame}"]

    with started(command(rig.server_cpu, "server", "rxonly")) as server:
        await_socket(server, "unix", name)
        with started(command(rig.client_cpu, "client", "txonly")) as client:
            while not frames_per_second(server, 0.05):
                if client.poll() is not None:
                    raise failure(client)
            rate = frames_per_second(server, 2 * SECONDS)
    return {"msg_per_s": rate, "gbit_per_s": rate * frame * 8 / 1e9}


@dataclass(frozen=True)
class Probe:
    """A run that can be named before it is made. Equal probes are the same run."""

    label: str
    function: Callable[..., Figures]
    arguments: tuple[object, ...] = ()

    def run(self, rig: Rig) -> Figures:
        return self.function(rig, *self.arguments)
