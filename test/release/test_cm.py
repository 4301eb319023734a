# SPDX-License-Identifier: BSD-3-Clause
"""CM connections between a release and this tree. cm_peer.c has the steps."""

import re
import signal

import pytest

from processes import new_address

IDLE_MS = 5000
pytestmark = pytest.mark.parametrize("listener", ["old", "new"])


@pytest.fixture
def connect(start, release, program, build_dir, listener):
    """connect(KIND, old=STEPS, new=STEPS) starts both ends, and gives the old one and the new."""
    peers = {"old": (release.program("cm-peer"), release.build),
             "new": (program("cm-peer"), build_dir)}

    def launch(kind, old, new, new_terms=""):
        def end(age, address, opening):
            steps = f"{opening} {old}" if age == "old" else f"{new_terms} {opening} {new}"
            path, library = peers[age]
            return start([path, f"{kind},ip={address}", *steps.split()], library)

        address = new_address()
        server = end(listener, address, f"listen={address}:7471 accept")
        server.wait_for("listen")
        client = end("new" if listener == "old" else "old", new_address(), f"dial={address}:7471")
        return (server, client) if listener == "old" else (client, server)
    return launch


def growth(output):
    """What the counters gained between a peer's two `counters` steps."""
    before, after = ({name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", line)}
                     for line in output.splitlines() if line.endswith(" counters"))
    return {name: after[name] - before[name] for name in after if after[name] != before[name]}


@pytest.mark.parametrize("kind", ["udp", "shm"])
@pytest.mark.parametrize("leaver", ["old", "new"])
def test_connection_carries_data_and_either_end_ends_it(connect, kind, leaver):
    # The one that answers last knows that both messages have arrived.
    steps = {age: "ask answer disconnect end" if age == leaver else "answer ask end"
             for age in ("old", "new")}
    for end in connect(kind, **steps):
        assert end.finish(seconds=5).endswith("\nend\n")


@pytest.mark.parametrize("idling", ["serve", "sleep"])
def test_probes_of_an_idle_connection_do_not_disturb_the_release(connect, idling):
    old, new = connect(
        "udp", old=f"ask serve=100 counters {idling}={IDLE_MS} serve=100 counters ask end",
        new="answer answer disconnect end")
    gained = growth(old.finish())
    new.finish()
    assert gained["rx_packets"] >= 3, "the connection was not probed"
    assert set(gained) <= {"rx_packets", "rx_bytes", "tx_packets", "tx_bytes"}


def test_release_answers_the_probes_of_a_keep_alive(connect):
    ends = connect("udp", new_terms="keep-alive=1500", old="ask serve=4000 ask end",
                   new="answer answer disconnect end")
    for end in ends:
        assert end.finish().endswith("\nend\n")


def test_killed_release_ends_an_idle_connection_within_3_s(connect):
    old, new = connect("udp", old="ask serve=20000", new="answer end")
    new.wait_for("answer")
    old.kill()
    old.finish(-signal.SIGKILL)
    assert new.finish(seconds=3).endswith("\nend\n")
