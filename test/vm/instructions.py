# SPDX-License-Identifier: BSD-3-Clause
"""Count the instructions that our PMD and rdma-core's erdma provider take for the same work.

The work is 8-byte inline WRITEs and their completions: lists of 32 with the `last` or `all`
signalled, `one` request a call, and `all` with our CQ `armed` before each poll. Callgrind counts
inside the post and poll calls only, in one guest. Figures are for each request. The last
columns are the `verbs` device on that provider, and what it adds.
"""

import argparse
import json
import re
import sys

from rig import Guest, RigError
from rig.kernel import KernelError

TARGET = 0.3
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


def compare() -> None:
    with Guest(adapters=["personality=roce"] * 2) as guest:
        ours, linux = guest.adapters
        guest.load_erdma()
        guest.run(f"plv-setup bind {ours.address}")
        print(f"{'work':10}{'pollverbs':>10}{'rdma-core':>11}{'ratio':>7}  at most {TARGET}"
              f"{'verbs':>8}{'adds':>7}  at most {MOST_ADDED}")
        for work, theirs in WORK.items():
            pmd = count(guest, f"erdma-instructions {ours.device} {work}",
                        ("plv_post_send", "plv_cq_poll"))
            provider = count(guest, f"vm-provider-instructions {linux.linux_name()} {theirs}",
                             ("counted_post", "counted_poll"))
            verbs = count(guest, f"erdma-instructions verbs,dev={linux.linux_name()} {work}",
                          ("plv_post_send", "plv_cq_poll"))
            print(f"{work:10}{pmd:10.1f}{provider:11.1f}{pmd / provider:7.2f}  "
                  f"{'met' if pmd <= TARGET * provider else 'MISSED':11}"
                  f"{verbs:8.1f}{verbs - provider:7.1f}  "
                  f"{'met' if verbs - provider <= MOST_ADDED else 'MISSED'}", flush=True)


if __name__ == "__main__":
    argparse.ArgumentParser(prog="./run vm instructions", description=__doc__).parse_args()
    try:
        compare()
    except (KernelError, RigError) as error:
        sys.exit(str(error))
