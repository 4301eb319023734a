# SPDX-License-Identifier: BSD-3-Clause
"""Runs of plv-bench and of the kernel's TCP across the test network."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from network import DEADLINE, Failed, Host, Network, Process, Route, Unavailable, require
from probes import BUILD, PLV_BENCH, Failure, Figures, Rig, Skip, find

PORT = 5201
UDP = "udp,ip={ip}"
# Our socket buffers are those of a host with no sysctl, whatever this one has. TCP sizes its own.
NO_SYSCTL = ["env", f"LD_PRELOAD={BUILD / 'test/network/libdefault_buffers.so'}"]


@contextmanager
def built(route: Route | None) -> Iterator[Network]:
    try:
        with Network(route) as network:
            yield network
    except Unavailable as reason:
        raise Skip(reason) from None
    except (Failed, subprocess.TimeoutExpired) as error:
        raise Failure((str(error).strip() or "no message").splitlines()[-1]) from None


def pinned(host: Host, cpu: int, *command: object) -> Process:
    return host.start("taskset", "-c", cpu, *command, stderr=subprocess.STDOUT)


def plv(rig: Rig, route: Route | None, arguments: str, device: str = UDP) -> Figures:
    with built(route) as network:
        return network.bench(PLV_BENCH, arguments, device, (rig.client_cpu, rig.server_cpu),
                             NO_SYSCTL)


def iface(rig: Rig, arguments: str) -> Figures:
    """By AF_XDP, over veth."""
    if os.getuid() != 0:
        raise Skip("only root can load an XDP program")
    return plv(rig, None, arguments, "eth,iface={interface}")


def start_iperf(rig: Rig, network: Network, reverse: bool, *options: object) -> Process:
    """One CUBIC stream, which goes as a READ's data does if `reverse`."""
    require("iperf3")
    server = pinned(network.right, rig.server_cpu, "iperf3", "-s", "-1", "-p", PORT)
    network.right.await_listener(server, PORT)
    return pinned(network.left, rig.client_cpu, "iperf3", "-c", network.right.ip, "-p", PORT,
                  "-C", "cubic", "--json", *["-R"] * reverse, *options)


def iperf(rig: Rig, route: Route | None, reverse: bool, seconds: int) -> Figures:
    """Behind routers the first second, with the slow start, is not counted."""
    with built(route) as network:
        client = start_iperf(rig, network, reverse, "-t", seconds, "-O", int(bool(route)))
        report = json.loads(client.communicate(timeout=DEADLINE)[0])
    if "error" in report:
        raise Failure(f"iperf3: {report['error']}")
    return {"gbit_per_s": report["end"]["sum_received"]["bits_per_second"] / 1e9}


def shared(rig: Rig, route: Route, test: str, count: int) -> Figures:
    """1 MiB messages beside a CUBIC stream that began before them. Shares are of payload."""
    reverse = test == "read_bw"
    with built(route) as network:
        def delivered() -> tuple[int, float]:
            sockets = (network.left if reverse else network.right).shell(
                f"ss -Htin '( sport = {PORT} or dport = {PORT} )'")
            return (sum(int(word.partition(":")[2]) for word in sockets.split()
                        if word.startswith("bytes_received:")), time.monotonic())

        start_iperf(rig, network, reverse, "-t", DEADLINE)
        time.sleep(1)
        bench = network.start_bench(PLV_BENCH, f"{test} -s 1M -n {count}", UDP,
                                    (rig.client_cpu, rig.server_cpu), NO_SYSCTL)
        samples = [delivered()]
        while bench.client.poll() is None and time.monotonic() < samples[0][1] + DEADLINE:
            time.sleep(0.1)
            samples.append(delivered())
        row = bench.rows()[0]
    # TCP's rate counts only while the timed round ran, which is the last thing before the exit.
    last = samples[-1]
    first = next(sample for sample in samples if sample[1] >= last[1] - row["seconds"])
    ours = row["gbit_per_s"] * 1000 / route.mbit
    theirs = (last[0] - first[0]) * 8e-6 / (last[1] - first[1]) / route.mbit
    return {"link_share": ours, "tcp_share": theirs}


def sockperf(rig: Rig, size: int) -> Figures:
    """Over veth. Both ends poll non-blocking TCP sockets without sleeping."""
    with built(None) as network:
        require("sockperf")
        common = ["--tcp", "-i", network.right.ip, "-p", PORT, "--nonblocked"]
        server = pinned(network.right, rig.server_cpu, "sockperf", "server", *common)
        network.right.await_listener(server, PORT)
        client = pinned(network.left, rig.client_cpu, "sockperf", "ping-pong", *common,
                        "-t", 1, "-m", size)
        output = client.communicate(timeout=DEADLINE)[0]
        # Left to spin, it would take a CPU from every later run.
        server.kill()
        server.wait()
    return {"p50_us": float(find(r"percentile 50.000 = +([\d.]+)", output)[1])}
