# SPDX-License-Identifier: BSD-3-Clause
"""What two pollers of one device share, from valgrind's trace of every load and store."""

import bisect
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from probes import BUILD, Figures, Rig, installed, output_of

LINE = 64
MESSAGES = 128
# A timer's work does not grow with the messages. More than this in a phase is the data path's.
TIMER_ACCESSES = MESSAGES // 16

Place = tuple[str, int]


@dataclass
class Phase:
    instructions: int = 0
    accesses: Counter[Place] = field(default_factory=Counter)
    stores: Counter[Place] = field(default_factory=Counter)


def locator(maps: str) -> Callable[[int], Place]:
    """A line of shared memory is known by its file, as it may be mapped at several addresses."""
    rows = [row.split() for row in maps.splitlines()]
    starts = [int(row[0].partition("-")[0], 16) for row in rows]

    def locate(address: int) -> Place:
        index = bisect.bisect(starts, address) - 1
        _, rights, offset, device, inode, *_ = rows[index]
        if rights.endswith("s"):
            return f"{device} {inode}", (address - starts[index] + int(offset, 16)) // LINE
        return "", address // LINE

    return locate


def read_phases(trace: Iterable[str], marker: int, locate: Callable[[int], Place]) -> list[Phase]:
    phases: list[Phase] = []
    mark, inside = f" S {marker:08x},", False
    for event in trace:
        if event.startswith(mark):
            inside = not inside
            phases += [Phase()] if inside else []
        elif inside and event[0] == "I":
            phases[-1].instructions += 1
        elif inside and event[0] == " ":
            address, size = event[3:].split(",")
            places = {locate(int(address, 16) + offset) for offset in (0, int(size) - 1)}
            phases[-1].accesses.update(places)
            phases[-1].stores.update(places if event[1] != "L" else [])
    return phases


def shared_lines(first: Phase, second: Phase) -> set[Place]:
    """Those that one keeps writing while the other keeps reading or writing them."""
    return {place for writer, other in ((first, second), (second, first))
            for place, stores in writer.stores.items()
            if min(stores, other.accesses[place]) > TIMER_ACCESSES}


def trace(device: str) -> list[Phase]:
    with tempfile.NamedTemporaryFile("r") as log:
        marker, _, maps = output_of([
            installed("valgrind"), "--tool=lackey", "--basic-counts=no", "--trace-mem=yes",
            f"--log-file={log.name}", BUILD / "test/perf/caller", device, "trace", MESSAGES,
        ]).partition("\n")
        return read_phases(log, int(marker, 16), locator(maps))


def measure(_: Rig, device: str) -> Figures:
    alone, first, second = trace(device)
    return {"shared_lines": len(shared_lines(first, second)),
            "instructions": (first.instructions + second.instructions) / 2 / MESSAGES,
            "alone_instructions": alone.instructions / MESSAGES}
