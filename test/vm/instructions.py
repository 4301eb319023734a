# SPDX-License-Identifier: BSD-3-Clause
"""Count the instructions that our drivers and rdma-core's providers take for the same work.

The work is 8-byte inline WRITEs and their completions: lists of 32 with the `last` or `all`
signalled, `one` request a call, and `all` with our CQ `armed` before each poll. Callgrind counts
inside the post and poll calls only, in one guest. Figures are for each request. The last
columns are the `verbs` device: on ERDMA what it adds to that provider, and on a ConnectX its own
data path.
"""

import argparse
import json
import re
import sys

from rig import Guest, RigError
from rig.kernel import KernelError

ERDMA_TARGET = 0.3
CONNECTX_TARGETS = {"last": 0.5, "all": 0.5, "one": 0.7}
OUR_CALLS = "plv_post_send", "plv_cq_poll"
THEIR_CALLS = "counted_post", "counted_poll"
MOST_ADDED = 25
# Ours, and the provider's that it is compared with.
WORK = {"last": "last", "all": "all", "one": "one", "armed": "all"}
# A poll that comes too early is counted too, and would flatter the PMD.
MAX_EXTRA_POLLS = 10


def count(guest: Guest, command: str, functions: tuple[str, str]) -> float:
    toggles = " ".join(f"--toggle-collect={function}" for function in functions)
    job = guest.run(f"valgrind --quiet --tool=callgrind --collect-atstart=no {toggles} "
                    f"--callgrind-out-file=/share/profile {command}", timeout=600)
    work = json.loads(job.stdout)
    profile = (guest.share / "profile").read_text()
    total = re.search(r"^totals: ([1-9]\d*)", profile, re.MULTILINE)
    if not total or not all(function in profile for function in functions):
        raise RigError(f"callgrind did not count both {' and '.join(functions)}")
    if work.get("extra_polls", 0) > MAX_EXTRA_POLLS:
        raise RigError(f"{work['extra_polls']} polls came too early: use a quieter machine")
    if faults := guest.new_faults():
        raise RigError("\n".join(faults))
    return int(total[1]) / int(work["requests"])


def count_three(guest: Guest, device: str, linux_name: str, work: str,
                provider: str) -> tuple[float, float, float]:
    """Our driver on vfio-pci, the provider's command, and the `verbs` device."""
    return (count(guest, f"erdma-instructions {device} {work}", OUR_CALLS),
            count(guest, f"{provider} {linux_name} {WORK[work]}", THEIR_CALLS),
            count(guest, f"erdma-instructions verbs,dev={linux_name} {work}", OUR_CALLS))


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def compare_erdma() -> None:
    with Guest(adapters=["personality=roce"] * 2) as guest:
        ours, linux = guest.adapters
        guest.load_erdma()
        guest.run(f"plv-setup bind {ours.address}")
        name = linux.linux_name()
        print(f"{'ERDMA':10}{'pollverbs':>10}{'rdma-core':>11}{'ratio':>7}  at most {ERDMA_TARGET}"
              f"{'verbs':>8}{'adds':>7}  at most {MOST_ADDED}")
        for work in WORK:
            pmd, provider, verbs = count_three(guest, ours.device, name, work,
                                               "vm-provider-instructions")
            print(f"{work:10}{pmd:10.1f}{provider:11.1f}{pmd / provider:7.2f}  "
                  f"{verdict(pmd <= ERDMA_TARGET * provider):11}"
                  f"{verbs:8.1f}{verbs - provider:7.1f}  {verdict(verbs - provider <= MOST_ADDED)}",
                  flush=True)


def compare_connectx() -> None:
    with Guest(adapters=["model=mlx5"] * 2) as guest:
        linux, ours = guest.adapters
        guest.load_mlx5()
        guest.take_connectx(ours)
        name = linux.linux_name()
        print(f"{'ConnectX':10}{'pollverbs':>10}{'rdma-core':>11}{'ratio':>7}"
              f"{'verbs':>8}{'ratio':>7}  at most")
        for work, target in CONNECTX_TARGETS.items():
            pmd, provider, verbs = count_three(guest, ours.device, name, work,
                                               "vm-connectx-instructions")
            print(f"{work:10}{pmd:10.1f}{provider:11.1f}{pmd / provider:7.2f}"
                  f"{verbs:8.1f}{verbs / provider:7.2f}{target:9}  "
                  f"{verdict(max(pmd, verbs) <= target * provider)}", flush=True)


if __name__ == "__main__":
    comparisons = {"erdma": compare_erdma, "connectx": compare_connectx}
    parser = argparse.ArgumentParser(prog="./run vm instructions", description=__doc__)
    parser.add_argument("adapter", nargs="?", type=str.lower, choices=comparisons,
                        help="only this one")
    chosen = parser.parse_args().adapter
    try:
        for each in [chosen] if chosen else comparisons:
            comparisons[each]()
    except (KernelError, RigError) as error:
        sys.exit(str(error))
