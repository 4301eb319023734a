# SPDX-License-Identifier: BSD-3-Clause
"""plv-info on real programs, and the library's probes."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest

PATIENCE = 60
NETWORK = f"127.22.{os.getpid() % 256}"


def wait_for(look):
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def device(kind, host):
    if kind != "eth":
        return f"{kind},ip={NETWORK}.{host}"
    return (f"eth,ip=192.0.2.{host}/24,port=net_memif0,socket=plv-feed-{os.getpid()},"
            f"role={'server' if host == 1 else 'client'}")


def start_feed(program, start, kind, delays):
    """The subscribers are hosts 2, 3 and so on."""
    publisher = start(program("feed"), "publish", device(kind, 1), len(delays), 10_000 * PATIENCE)
    assert publisher.stdout.readline() == b"listening\n"
    network = "192.0.2" if kind == "eth" else NETWORK
    subscribers = [start(program("feed"), "subscribe", device(kind, 2 + i), f"{network}.1:7471",
                         delay) for i, delay in enumerate(delays)]
    return publisher, subscribers, network


@pytest.mark.parametrize("kind, delays", [
    ("shm", [0, 1000, 0]), ("udp", [0, 1000, 0]), ("emu,personality=roce", [1000]),
    ("eth", [1000])])
def test_the_slow_subscriber_of_a_feed_is_pointed_at(program, start, info, promtool, kind, delays):
    """On a busy machine the others fall behind too, but only for a while.

    On emu they might never catch up, as every process also runs a model.
    """
    publisher, _, network = start_feed(program, start, kind, delays)
    slow = f"{network}.{2 + delays.index(1000)}"

    def report_with_only_it(pattern, *options):
        text = info("--pid", publisher.pid, *options).stdout
        return text if re.findall(pattern, text) == [slow] else None

    text = wait_for(lambda: report_with_only_it(r"slow peer: (\S+) is \d+ messages behind"))
    assert re.search(rf"REFUSED\n +\d+ RC +RTS +{slow}#", text)
    promtool(wait_for(lambda: report_with_only_it(
        r'(?m)^pollverbs_qp_slow_peer\{.*peer="([^"]+)".*\} 1$', "--prometheus")))


def test_a_subscriber_that_has_caught_up_is_no_longer_slow(program, start, device_of, info):
    publisher, (subscriber,), _ = start_feed(program, start, "shm", [0])

    def channel_has(condition):
        return [qp for qp in device_of(publisher.pid)["qps"]
                if qp["type"] == "RC" and condition(qp)]

    wait_for(lambda: channel_has(lambda qp: qp["counters"]["tx_messages"] > 10))
    subscriber.send_signal(signal.SIGSTOP)
    wait_for(lambda: channel_has(lambda qp: qp["slow_peer"] and qp["counters"]["refusals"]))
    subscriber.send_signal(signal.SIGCONT)
    wait_for(lambda: channel_has(lambda qp: not qp["slow_peer"] and qp["state"] == "RTS"))
    everyone = info("--prometheus").stdout
    assert all(f'pid="{each.pid}"' in everyone for each in (publisher, subscriber))


def test_a_program_under_plv_run_is_shown(program, start, device_of):
    script = """if True:
        from pyverbs import cq, device, pd, qp
        context = device.Context(name=device.get_device_list()[0].name.decode())
        queue = cq.CQ(context, 16)
        made = qp.QP(pd.PD(context), qp.QPInitAttr(qp_type=2, scq=queue, rcq=queue))
        print(made.qp_num, flush=True)
        input()"""
    process = start(program("plv-run"), "-d", "shm", sys.executable, "-c", script,
                    stdin=subprocess.PIPE)
    number = int(process.stdout.readline())
    assert (number, "RC", "RESET") in [(qp["qp"], qp["type"], qp["state"])
                                       for qp in device_of(process.pid)["qps"]]


def test_the_guide_lists_the_probes_that_the_library_has(build_dir, source_dir):
    notes = subprocess.check_output(["readelf", "-n", build_dir / "libpollverbs.so"], text=True)
    probes = {name: arguments.count("@") for name, arguments in
              re.findall(r"Provider: pollverbs\n +Name: (\w+)\n.*\n +Arguments: (.*)", notes)}
    guide = (source_dir / "docs/guides/inspecting.md").read_text().split("## Probes")[1]
    assert probes == {name: arguments.count(";") + 1
                      for name, arguments in re.findall(r"(?m)^\| `(\w+)` \|.*\|(.*)\|$", guide)}
    assert len(probes) == 5
