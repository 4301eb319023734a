# SPDX-License-Identifier: BSD-3-Clause
"""The two plots. Each curve is one run, so they show shapes; the table has the comparisons."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib  # type: ignore[import]
from matplotlib.figure import Figure  # type: ignore[import]

import probes
from probes import Failure, Rig, Skip

Curve = dict[float, float]

PERCENTILES = {"p50_us": "50", "p90_us": "90", "p99_us": "99", "p999_us": "99.9",
               "p9999_us": "99.99", "max_us": "max"}
SIZES = {8: "8 B", 64: "64 B", 512: "512 B", 2**12: "4 KiB", 2**15: "32 KiB", 2**18: "256 KiB",
         2**21: "2 MiB", 2**23: "8 MiB"}


def percentiles(rig: Rig, test: str, device: str) -> Curve:
    row = probes.plv_rows(rig, f"{test} -d {device} -s 8", 1)[0]
    return {index: row[key] for index, key in enumerate(PERCENTILES)}


def ucx_median(rig: Rig) -> Curve:
    """ucx_perftest keeps too few samples for a tail."""
    return {0: probes.ucx(rig, "sm", "ucp_am_lat", 8, 500_000)["p50_us"]}


def bandwidths(rig: Rig, arguments: str) -> Curve:
    rows = probes.plv_rows(rig, f"{arguments} -a", 0.04)
    return {row["size"]: row["gbit_per_s"] for row in rows if row["size"] >= min(SIZES)}


def ucx_bandwidths(rig: Rig) -> Curve:
    counts = {size: min(1_000_000, 2**30 // size) for size in SIZES}
    return {size: probes.ucx(rig, "sm", "tag_bw", size, count)["gbit_per_s"]
            for size, count in counts.items()}


def draw(curves: dict[str, Callable[[], Curve]], **labels: str) -> Any:
    axes = Figure(figsize=(8, 4.2), layout="constrained").subplots()
    for label, measure in curves.items():
        try:
            curve = measure()
        except (Skip, Failure) as problem:
            print(f"The plot leaves out {label}: {problem}", file=sys.stderr)
            continue
        axes.plot(list(curve), list(curve.values()), "ks--" if "UCX" in label else ".-",
                  label=label)
    axes.set(yscale="log", **labels)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return axes


def write_plots(rig: Rig, folder: Path) -> list[Path]:
    latency = draw(
        {"shm write_lat": partial(percentiles, rig, "write_lat", "shm")}
        | {f"{device} send_lat": partial(percentiles, rig, "send_lat", device)
           for device in ("shm", "emu", "eth", "udp")}
        | {"UCX sm ucp_am_lat": partial(ucx_median, rig)},
        title="Latency of 8 B messages", xlabel="Percentile", ylabel="Half a round trip (µs)")
    latency.set_xticks(range(len(PERCENTILES)), list(PERCENTILES.values()))

    bandwidth = draw(
        {"shm send_bw": partial(bandwidths, rig, "send_bw -d shm --read-data")}
        | {f"{device.split()[0]} write_bw": partial(bandwidths, rig, f"write_bw -d {device}")
           for device in ("shm", "emu", "eth -m 4096", "udp")}
        | {"UCX sm tag_bw": partial(ucx_bandwidths, rig)},
        title="Bandwidth by message size", xlabel="Message size", ylabel="Gbit/s", xscale="log")
    bandwidth.set_xticks(list(SIZES), list(SIZES.values()))
    bandwidth.set_xticks([], minor=True)

    paths = [folder / "latency.svg", folder / "bandwidth.svg"]
    folder.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pollverbs"}):
        for axes, path in zip((latency, bandwidth), paths):
            axes.figure.savefig(path, metadata={"Date": None})
    return paths
