# SPDX-License-Identifier: BSD-3-Clause
"""plv-info on a process whose state is known, and on tables that are damaged."""

import fcntl
import json
import os
import pty
import random
import re
import resource
import signal
import struct
import subprocess
import termios
from contextlib import contextmanager
from pathlib import Path

import pytest

ADDRESS = f"127.23.{os.getpid() % 256}.1"
ROW = 768


@pytest.fixture
def inspected(program, start):
    def started(kind="shm", idle=0, ip=f",ip={ADDRESS}", wrapper=(), **options):
        process = start(*wrapper, program("inspected"), kind + ip, idle, stdin=subprocess.PIPE,
                        stderr=subprocess.PIPE, text=True, **options)
        return process, json.loads(process.stdout.readline() or pytest.fail(process.stderr.read()))

    return started


def table_of(pid):
    return next(path for path in Path(f"/proc/{pid}/fd").iterdir()
                if "pollverbs-table" in os.readlink(path))


@pytest.mark.parametrize("kind", ["shm", "udp", "emu,personality=roce", "emu,personality=iwarp",
                                  "emu,model=mlx5"])
def test_a_stopped_process_shows_what_its_api_gives(inspected, info, device_of, kind):
    process, known = inspected(kind)
    process.send_signal(signal.SIGSTOP)
    device = device_of(process.pid)
    assert device["address"] == ADDRESS
    assert device["pollers"] == [{"poller": 0, "mode": "caller", "thread_safe": False, "qps": 2}]
    qp, = (each for each in device["qps"] if each["qp"] == known["qp"])
    assert (qp["state"], qp["peer"], qp["peer_qpn"]) == ("ERR", ADDRESS, known["peer_qpn"])
    assert (qp["counters"], qp["last_error"]) == (known["counters"], known["error"])
    assert (qp["counters"]["tx_bytes"], qp["counters"]["errors"]) == (200, 1)
    assert ("rtt_ns" in qp["counters"]) == (kind == "udp")
    text = info("--pid", process.pid).stdout
    assert re.search(rf"{qp['qp']} RC +ERR +{ADDRESS}#{qp['peer_qpn']} +2 +200 ", text)
    assert known["error"] in text
    process.send_signal(signal.SIGCONT)
    assert process.communicate("", timeout=60)[1].splitlines() == [
        f"pollverbs: QP {qp['qp']} on {device['device']}: {known['error']}"]


def test_the_table_has_no_key_and_no_address(inspected):
    process, known = inspected()
    table = table_of(process.pid).read_bytes()
    spans = [[int(end, 16) for end in line.split()[0].split("-")]
             for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines()]
    # AddressSanitizer's shadow covers numbers that are no pointers, and ASCII text is longer.
    words = {word for word, in struct.iter_unpack("Q", table) if word >> 44 in range(5, 8)}
    assert not [word for word in words for low, high in spans if low <= word < high]
    assert known["key"] < 1 << 24 or struct.pack("I", known["key"]) not in table
    assert not re.search(r"0x|\d{9}", known["error"])


def test_the_table_grows_with_the_qps(inspected, device_of):
    device = device_of(inspected(idle=1000)[0].pid)
    assert (len({qp["qp"] for qp in device["qps"]}), device["unlisted"]) == (1002, 0)


def limit_files(size):
    """Only udp without an address needs no other file."""
    return {"ip": "", "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


def test_qps_that_find_no_room_in_the_table_work_and_are_counted(inspected, device_of):
    process, known = inspected("udp", 300, **limit_files(256 * ROW))
    device = device_of(process.pid)
    assert (len(device["qps"]), device["unlisted"]) == (254, 48)
    assert known["counters"]["tx_bytes"] == 200


def test_a_process_without_a_table_works_and_says_why(inspected, info):
    process, known = inspected("udp", **limit_files(4096))
    assert known["counters"]["tx_bytes"] == 200
    assert "shows no pollverbs device" in info("--pid", process.pid).stderr
    assert "raise ulimit -f" in process.communicate("", timeout=60)[1]


def test_the_list_has_the_process_but_not_its_child(inspected, info):
    process, known = inspected()
    kinds = {line["device"]: line["processes"]
             for line in map(json.loads, info("--json").stdout.splitlines())}
    assert [(kind, each) for kind in kinds for each in kinds[kind]
            if each["pid"] in (process.pid, known["child"])] == [
        ("shm", {"pid": process.pid, "command": "inspected", "device": f"shm,ip={ADDRESS}",
                 "qps": 2})]
    assert re.search(rf"(?m)^ *{process.pid} inspected +2 shm,ip={ADDRESS}$", info().stdout)


@pytest.mark.parametrize("holder, wanted", [("shm", "shm"), ("emu", "emu"), ("emu", "shm")])
def test_a_busy_address_points_to_its_process(inspected, info, holder, wanted):
    process, _ = inspected(holder)
    run = info("-d", f"{wanted},ip={ADDRESS}")
    assert run.returncode == 1 and f"plv-info --pid {process.pid} " in run.stderr


def test_a_shared_address_names_its_other_processes(inspected, info):
    process, _ = inspected("udp")
    description = json.loads(info("-d", f"udp,ip={ADDRESS}", "--json").stdout)
    assert description["shared_with_pids"] == [process.pid]


def test_the_same_address_in_another_network_is_not_ours(inspected, info, own_network):
    strangers = [inspected(kind, wrapper=[own_network])[0] for kind in ("shm", "udp")]
    process, _ = inspected("emu")
    assert f"plv-info --pid {process.pid} " in info("-d", f"shm,ip={ADDRESS}").stderr
    assert not json.loads(info("-d", f"udp,ip={ADDRESS}", "--json").stdout).get("shared_with_pids")
    assert all(f"{each.pid} inspected" in info().stdout for each in strangers)


def test_a_watch_repeats_until_the_process_ends(inspected, program, start):
    process, _ = inspected()
    watch = start(program("plv-info"), "--watch", "0.05", "--json", "--pid", process.pid)
    for _ in range(3):
        assert json.loads(watch.stdout.readline())["pid"] == process.pid
    process.kill()
    watch.communicate(timeout=60)
    assert watch.returncode == 0


def test_a_watch_on_a_terminal_has_rates_and_fits_the_screen(inspected, program):
    process, known = inspected(idle=100)
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with subprocess.Popen(["timeout", "60", program("plv-info"), "-p", str(process.pid),
                           "--watch=0.05"], stdout=slave) as watch:
        os.close(slave)
        output = ""
        while output.count("\033[2J") < 3:
            output += os.read(master, 1 << 16).decode()
        process.kill()
        watch.terminate()
    os.close(master)
    screen = output.split("\033[2J")[2]
    assert screen.count("\n") < 24 and " more" in screen
    assert re.search(rf"TX_MSG/s.*\n +{known['qp']} RC +ERR +\S+ +0 +0 ", screen)


@contextmanager
def forgery(content, size=None, seals=fcntl.F_SEAL_SHRINK):
    with open(os.memfd_create("pollverbs-table", os.MFD_ALLOW_SEALING), "wb", buffering=0) as file:
        file.write(content)
        file.truncate(size or len(content))
        fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
        yield file


def header(version=1, rows=2**32 - 1):
    return (struct.pack("Q4I", 0x706c767461626c65, version, 7, rows, 0) + bytes(16)
            + b'"\\\n\033\xff' * 200)[:ROW]


def test_a_table_of_noise_gives_clean_reports(info, promtool):
    chance = random.Random(1)
    rows = b"".join(chance.randbytes(4) + bytes([i % 4]) + chance.randbytes(ROW - 5)
                    for i in range(40))
    with forgery(header() + rows, size=1 << 40) as file:
        blocks = os.fstat(file.fileno()).st_blocks
        text, as_json, metrics = (info("--pid", os.getpid(), *more)
                                  for more in ([], ["--json"], ["--prometheus"]))
        assert os.fstat(file.fileno()).st_blocks == blocks
    assert [run.returncode for run in (text, as_json, metrics)] == [0, 0, 0]
    assert re.fullmatch(r"[ -~\n]+", text.stdout)
    assert len(json.loads(as_json.stdout)["devices"][0]["qps"]) == 10
    promtool(metrics.stdout)


@pytest.mark.parametrize("content, seals, message", [
    (header(version=2), fcntl.F_SEAL_SHRINK, "a status table of version 2"),
    (header(), 0, "shows no pollverbs device"),
    (header()[:100], fcntl.F_SEAL_SHRINK, "shows no pollverbs device"),
    (bytes(ROW), fcntl.F_SEAL_SHRINK, "shows no pollverbs device"),
], ids=["newer", "unsealed", "short", "blank"])
def test_a_table_that_cannot_be_read_is_refused(info, content, seals, message):
    with forgery(content, seals=seals):
        run = info("--pid", os.getpid())
        assert info().returncode == 0
    assert (run.returncode, run.stdout) == (1, "") and message in run.stderr


@pytest.mark.parametrize("arguments, status, message", [
    ("--pid 2147483647", 1, "there is no process 2147483647"),
    ("--pid feed", 2, "--pid"),
    ("--pid 0", 2, "--pid"),
    ("--watch", 2, "--watch needs --pid"),
    ("--pid 1 --watch 0", 2, "--watch"),
    ("--pid 1 -d shm", 2, "not both"),
    ("--prometheus --json", 2, "--prometheus"),
    ("--prometheus --pid 1 --watch", 2, "--prometheus"),
    ("1234", 2, "a process with --pid"),
])
def test_bad_input_names_the_cause(info, arguments, status, message):
    run = info(*arguments.split())
    assert (run.returncode, run.stdout) == (status, "") and message in run.stderr
