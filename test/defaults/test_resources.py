# SPDX-License-Identifier: BSD-3-Clause
"""What is connected goes on working, children can start afresh, and closing frees everything."""

import errno
import os
import subprocess
from pathlib import Path

import pytest

from actors import LONGEST_WAIT, LONGEST_WAIT_MS, connect, establish, until
from workload import SENDS, Workload

AT_ONCE = 4
NO_THREAD = 1 << 2
OWN_PIDS = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


def threads_of(actor):
    return sorted(os.listdir(f"/proc/{actor.process.pid}/task"))


def holdings_of(actor):
    """Descriptors, threads, and the mappings that are shared."""
    proc = Path(f"/proc/{actor.process.pid}")
    mappings = [line for line in (proc / "maps").read_text().splitlines()
                if line.split()[1].endswith("s")]
    return sorted(os.listdir(proc / "fd")), threads_of(actor), mappings


@pytest.mark.parametrize("device", ["shm", "udp"])
def test_poller_without_a_thread_and_its_cm_start_none(stage, device):
    actor, peer = stage.actor(device), stage.actor(device).open()
    actor.ip = actor.do("open", actor.device)
    before = threads_of(actor)
    actor.do("start", NO_THREAD)
    establish(actor, peer)
    work = Workload(actor, peer)
    work.post_receives()
    work.post()
    work.reap_requests()
    work.reap_receives()
    work.check()
    assert threads_of(actor) == before
    assert len(threads_of(peer)) > len(before)


@pytest.mark.parametrize("device, way, memory, wait", [
    *((device, *rest) for device in ("shm", "udp") for rest in [
        ("one-call", "mmap", "wait"), ("one-call", "plv_mem_alloc", "wait_on_poller"),
        ("cm", "plv_mem_alloc", "wait"), ("cm", "mmap", "wait_on_descriptor")]),
    ("drop-in-shm", "cm", "mmap", "wait"), ("drop-in-udp", "cm", "mmap", "wait")])
def test_first_waits_and_messages_need_no_descriptor(stage, device, way, memory, wait):
    client, server = stage.pair(device)
    works = Workload(client, server, memory), Workload(server, client, memory)
    connect(client, server, way)
    for work in works:
        for actor in client, server:
            actor.do("use_up_descriptors")
        work.post_receives()
        assert work.target.do(wait, 10) == ""
        work.target.tell((wait, LONGEST_WAIT_MS))
        work.post()
        assert work.target.answer().split()[:2] == [str(SENDS[0]), "0"]
        work.reap_receives(SENDS[1:], wait)
        work.reap_requests(how=wait)
        work.check()


@pytest.mark.parametrize("device", ["shm", "udp", "drop-in-shm", "drop-in-udp"])
@pytest.mark.parametrize("steps, ip", [
    ("fork", None), ("fork closefrom", None), ("daemon", None), ("daemon", "127.0.0.9"),
    ("daemon closefrom", "127.0.0.9")])
def test_child_opens_the_device_and_is_reached(stage, device, steps, ip):
    server = stage.actor(device, ip=ip).open()
    server.buffer(4096)
    client = stage.actor(device).open()
    server.tell(*((step,) for step in steps.split()), ("open", server.device), ("start", 0))
    *_, server.ip, _ = (server.answer() for _ in range(len(steps.split()) + 2))
    assert ip in (None, server.ip)
    establish(client, server)
    Workload(client, server).run()


@pytest.mark.parametrize("device", ["shm", "udp", "emu"])
def test_closing_frees_descriptors_mappings_and_threads(stage, device):
    actor, peer = stage.actor(device), stage.actor(device).open()
    actor.do("break")
    before = holdings_of(actor)
    for way in "one-call", "cm":
        connect(actor.open(), peer, way)
        Workload(actor, peer, "plv_mem_alloc").run()
        assert holdings_of(actor) != before
        actor.do("close")
        # A thread that has been joined may still be listed for a moment.
        until(lambda: threads_of(actor) == before[1])
        assert holdings_of(actor) == before
        peer.do("close")
        peer.open()


@pytest.mark.parametrize("way", ["one-call", "cm"])
@pytest.mark.parametrize("inside", ["caller", "callee", "both"])
def test_shm_across_pid_namespaces_names_the_cause(stage, way, inside):
    probe = subprocess.run([*stage.home.enter, *OWN_PIDS, "true"], capture_output=True, text=True,
                           timeout=LONGEST_WAIT, check=False)
    if probe.returncode:
        pytest.skip(f"cannot make a PID namespace: {probe.stderr.strip()}")
    caller, callee = (stage.actor("shm", wrapper=OWN_PIDS * (inside in (name, "both"))).open()
                      for name in ("caller", "callee"))
    callee.do("listen")
    for _ in range(3):
        if way == "cm":
            result = caller.do("dial", callee.ip, 0)
        else:
            caller.do("export")
            result = caller.do("connect", callee.do("export"))
        assert result.startswith(f"{-errno.EACCES} ") and "PID namespace" in result
