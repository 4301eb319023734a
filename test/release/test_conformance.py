# SPDX-License-Identifier: BSD-3-Clause
"""A release's conformance suite, on this tree's library at both ends or at one."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from processes import Process, new_address

# What a release's suite asserts and was changed on purpose: the case, and how a new end fails it.
CHANGED = {
    "a774a5f": {
        # The one-call connect rides out 17 s of silence, where it gave up after 0.54 s.
        "connect_takes_a_timeout_and_a_traffic_class": "attr->timeout is 19 (0x13), not 14",
    },
}
# The same, in one run only.
CHANGED_IN_RUN = {
    # On loopback the old responder sends its ACK behind a short reply.
    ("a774a5f", "udp-new-to-old"): {
        "send_completes_before_its_reply_arrives_if_acks_go_first":
            "count_early_replies(qp, cq, whole(&in), piece(&out, 0, lengths[i])) <= 2 is false",
    },
}
# The same, in the runs of one device between two new ends, where either end may say these words.
CHANGED_ON_DEVICE = {
    # This case waits for five RNR NAKs, and an invited sender gets one.
    ("a774a5f", "shm"): {"dci_waits_for_a_receive_or_runs_out_of_rnr_retries": "waited "},
    # An adapter now warns that it drops a polling core, and any warning fails a case.
    ("a774a5f", "emu"): {
        "pinned_polling_core_carries_traffic_and_leaves_the_callers_affinity_alone":
            "gets no polling core",
    },
}

# The requester's library, the responder's, and the arguments. The longest runs are first.
RUNS = {
    "emu-iwarp": ("new", "new", "--shared emu,personality=iwarp"),
    "emu-roce": ("new", "new", "--shared --malloc emu,personality=roce"),
    "shm": ("new", "new", "shm,ip={a} shm,ip={b}"),
    "shm-assisted": ("new", "new", "--poller assisted --malloc shm,ip={a} shm,ip={b}"),
    "udp": ("new", "new", "udp,ip={a} udp,ip={b}"),
    "udp-new-to-old": ("new", "old", "udp,ip={a} udp,ip={b}"),
    "udp-loss-new-to-old": ("new", "old", "--lossy udp,ip={a},loss=5 udp,ip={b},loss=5"),
    "shm-new-to-old": ("new", "old", "shm,ip={a} shm,ip={b}"),
    "shm-malloc-new-to-old": ("new", "old", "--malloc shm,ip={a} shm,ip={b}"),
    "udp-old-to-new": ("old", "new", "udp,ip={a} udp,ip={b}"),
    "udp-loss-old-to-new": ("old", "new", "--lossy udp,ip={a},loss=5 udp,ip={b},loss=5"),
    "shm-old-to-new": ("old", "new", "shm,ip={a} shm,ip={b}"),
    "shm-malloc-old-to-new": ("old", "new", "--malloc shm,ip={a} shm,ip={b}"),
}
# A run spends most of its time in the cases that wait 17 s for a silent peer.
RUNS_AT_ONCE = 5


def changed_since(release):
    return CHANGED.get(release.commit[:7], {})


def names(word, output):
    return set(re.findall(rf"^\[ +{word} +\] (\w+)$", output, re.M))


@pytest.fixture(scope="module")
def outputs(request, release, build_dir):
    """The future output of each selected run, and that of the release on its own library."""
    libraries = {"old": release.build, "new": build_dir}

    def run(requester, responder, arguments):
        name = "conformance" if requester == responder else "conformance-split"
        words = arguments.format(a=new_address(), b=new_address()).split()
        # A case that the release fails on its own library says nothing about this tree.
        is_baseline = "new" not in (requester, responder)
        statuses = [0, 1] if is_baseline else [int(bool(changed_since(release)))]
        return Process([release.program(name), "--deadline", "40", *words], libraries[requester],
                       libraries[responder]).finish(*statuses, seconds=300)

    selected = {item.callspec.params["name"] for item in request.session.items
                if item.module is request.module}
    pool = ThreadPoolExecutor(RUNS_AT_ONCE)
    runs = {name: pool.submit(run, *RUNS[name]) for name in RUNS if name in selected}
    baselines = {arguments: pool.submit(run, "old", "old", arguments)
                 for arguments in {RUNS[name][2] for name in runs}}
    yield {name: (runs[name], baselines[RUNS[name][2]]) for name in runs}
    pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("name", RUNS)
def test_what_passes_on_the_release_still_passes(release, outputs, name):
    output, baseline = (future.result() for future in outputs[name])
    changed = changed_since(release) | CHANGED_IN_RUN.get((release.commit[:7], name), {})
    new_ends = [end for end, library in zip(("requester", "responder"), RUNS[name])
                if library == "new"]
    on_device = CHANGED_ON_DEVICE.get((release.commit[:7], name.split("-")[0]), {})
    on_device = on_device if len(new_ends) == 2 else {}

    assert names("OK", baseline) and "test(s) run" in baseline, baseline
    assert names("FAILED", output) == set(changed | on_device), output
    assert names("OK", baseline) - set(changed | on_device) <= names("OK", output), output
    assert "test(s) run" in output and not re.search(r"^conformance.*: ", output, re.M), output
    complaints = re.findall(r"\.c:\d+: (requester|responder): (.*)", output)
    complaints = [each for each in complaints
                  if not any(words in each[1] for words in on_device.values())]
    assert sorted(complaints) == sorted((end, text) for end in new_ends
                                        for text in changed.values())
