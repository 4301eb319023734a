# SPDX-License-Identifier: BSD-3-Clause
"""plv-bench -i through a terminal and from files, and telemetry under its load."""

import json
import os
import pty
import re
import select
import shutil
import socket
import subprocess
import tempfile
import termios
import time

import pytest

DEADLINE = 60
PROMPT = "plv-bench> "


@pytest.fixture
def private():
    """A command prefix under which EAL keeps its sockets in a folder of this test's."""
    with tempfile.TemporaryDirectory() as folder:
        yield ["env", f"RUNTIME_DIRECTORY={folder}"]


def wait_until(condition):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Terminal:
    def __init__(self, command, held):
        self.master, self.slave = pty.openpty()
        if held:
            termios.tcflow(self.slave, termios.TCOOFF)
        self.process = subprocess.Popen(["setsid", "--ctty", *command], stdin=self.slave,
                                        stdout=self.slave, stderr=self.slave)
        self.unread = ""

    def expect(self, pattern):
        deadline = time.monotonic() + DEADLINE
        while not (match := re.search(pattern, self.unread, re.S)):
            left = max(deadline - time.monotonic(), 0)
            assert select.select([self.master], [], [], left)[0], (pattern, self.unread)
            self.unread += os.read(self.master, 65536).decode()
        self.unread = self.unread[match.end():]
        return match

    def press(self, keys):
        os.write(self.master, keys.encode())

    def ask(self, line):
        self.press(line + "\r")
        return self.expect(r"\n(.*?)" + PROMPT)[1]

    def await_traffic(self):
        wait_until(lambda: any(counts(self.ask("show port stats all"))))


@pytest.fixture
def shell(program, private):
    opened = []

    def launch(*arguments, held=False):
        """A `held` terminal takes no output yet, so it shows no prompt."""
        opened.append(Terminal([*private, program("plv-bench"), "-i", *arguments], held))
        if not held:
            opened[-1].expect(PROMPT)
        return opened[-1]

    yield launch
    for terminal in opened:
        terminal.process.kill()
        terminal.process.wait()
        os.close(terminal.master)
        os.close(terminal.slave)


@pytest.fixture
def script(program, private, tmp_path):
    def run(content, *arguments, eal=()):
        path = tmp_path / "commands"
        path.write_bytes(content)
        return subprocess.run(
            [*private, program("plv-bench"), *eal, "-i", "--cmdline-file", path, *arguments],
            stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=DEADLINE)
    return run


def counts(text):
    return [int(re.search(rf"{way}-messages: (\d+)", text)[1]) for way in ("TX", "RX")]


def test_terminal_completes_recalls_explains_and_survives_mistakes(shell):
    terminal = shell()
    assert "Driver name: " in terminal.ask("sho\tpo\tin\t")
    assert "Driver name: " in terminal.ask("\x1b[A")
    assert "set size BYTES" in terminal.ask("help")
    terminal.press("set bu?")
    terminal.expect("Requests in one post.*" + PROMPT)
    assert "'many' is not a number" in terminal.ask("rst many")
    assert "not found" in terminal.ask("launch")
    terminal.press("\x04")
    assert terminal.process.wait(DEADLINE) == 0


def test_terminal_is_ready_for_keys_before_the_prompt_shows(shell):
    terminal = shell(held=True)
    wanted = termios.ISIG | termios.NOFLSH
    flags = wanted | termios.ECHO | termios.ICANON
    wait_until(lambda: termios.tcgetattr(terminal.slave)[3] & flags == wanted)
    termios.tcflow(terminal.slave, termios.TCOON)
    terminal.expect(PROMPT)
    assert terminal.ask("set fwd write") == ""


def test_prompt_is_live_under_traffic_and_ctrl_c_prints_totals(shell):
    terminal = shell("--verify")
    for line in "set fwd write", "set size 4 KiB", "set qps 3", "set depth 64", "set burst 8":
        assert terminal.ask(line) == ""
    assert "burst: 8\r\n" in terminal.ask("show config")
    assert "Started write_bw: 4096 B, 3 QPs" in terminal.ask("start")
    terminal.await_traffic()
    assert len(re.findall(r"RC +RTS +64 ", terminal.ask("show qp"))) == 6
    assert re.search(r"MTT level +Page size.*\nclient +0x", terminal.ask("show mr"))
    assert "'stop' it first" in terminal.ask("set size 8")
    terminal.press("\x03")
    totals = terminal.expect(r"Totals.*Verified: (\d+)\r")
    assert counts(totals[0]) == [int(totals[1])] * 2 and int(totals[1]) > 0
    assert terminal.process.wait(DEADLINE) == 0
    assert termios.tcgetattr(terminal.slave)[3] & termios.ICANON


@pytest.mark.parametrize("device", ["shm", "udp"])
def test_two_shells_agree_on_totals_whichever_stops(shell, port, device):
    server, client = shell("-d", device), shell("-d", device)
    assert re.search(r"Listening on port \d+ of 127\.", server.ask(f"listen {port}"))
    assert "Connected" in client.ask(f"connect 127.0.0.1 {port}")
    client.ask("set size 100")
    client.ask("start")
    client.await_traffic()
    first = counts(client.ask("stop"))
    client.ask("clear port stats all")
    client.ask("set fwd echo")
    client.ask("start")
    client.await_traffic()
    assert "fwd: send_lat" in server.ask("show config")
    served = counts(server.ask("stop"))
    second = counts(client.expect("Totals.*Latency")[0])
    assert served == [second[1], first[0] + second[0]]
    client.expect("The peer has left")
    for terminal in client, server:
        terminal.press("quit\r")
        assert terminal.process.wait(DEADLINE) == 0


def test_wait_lasts_until_the_client_disconnects(shell, port):
    server, client = shell("--bind", "127.0.0.1"), shell()
    server.ask(f"listen {port}")
    server.press("wait\r")
    server.expect("wait\r*\n")
    client.ask(f"connect 127.0.0.1 {port}")
    assert "peer: connected" in client.ask("show config")
    client.ask("disconnect")
    assert "The peer has left" in server.expect(r"(.*?)" + PROMPT)[1]
    assert "both ends here" in client.ask("start")


def test_show_mr_gives_the_table_of_small_pages(script):
    done = script(b"set size 1M\nstart\nstop\nshow mr\n", "-d", "emu,max_page_shift=12")
    length, level, page, table = map(int, done.stdout.splitlines()[-1].split()[2:6])
    assert (length, page) == (2 * (2**20 + 4096), 4096)
    assert level >= 1 and table >= 8 * length // page


def test_show_latency_holds_every_echo(script):
    output = script(b"set fwd echo\nstart\nstop\nshow latency\n").stdout
    samples = sum(map(int, re.findall(r"(\d+) +[\d.]+% \|", output)))
    assert counts(output) == [2 * samples] * 2 and samples > 0


@pytest.mark.parametrize("device", ["shm", "udp", "emu"])
def test_every_mode_moves_messages(script, device):
    modes = ["send", "write", "read", "atomic", "echo"]
    done = script(b"set size 1k\n" + "".join(f"set fwd {mode}\nstart\nstop\n"
                                             for mode in modes).encode(), "-d", device, "--verify")
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"Verified: [1-9]", done.stdout)) == len(modes)


def test_loss_and_mtu_reach_the_device_and_clear_resets_its_counters(shell):
    terminal = shell("-d", "udp")
    for line in "set loss 5%", "set mtu 512", "start":
        assert "Error" not in terminal.ask(line)
    assert re.search(r"RTS +\d+ +\d+ +512 ", terminal.ask("show qp"))
    wait_until(lambda: re.search(r"retrans\w*: [1-9]", terminal.ask("show port xstats")))
    assert "Errors: 0" in terminal.ask("stop")

    def clear_leaves_zeros():
        """Packets that were sent twice may still be on their way."""
        terminal.ask("clear port stats")
        return set(re.findall(r": (\d+)", terminal.ask("show port xstats"))) == {"0"}

    wait_until(clear_leaves_zeros)


def test_stats_period_shows_the_statistics_unasked(shell):
    terminal = shell("--stats-period", "0.05")
    terminal.press("start\r")
    assert terminal.expect("Statistics for.*Statistics for")


def test_file_may_have_bom_crlf_blanks_comments_any_case_and_no_final_newline(script):
    done = script(b"\xef\xbb\xbf# a run\r\n\r\n \t\r\nSET Size 2 KiB  # why\r\n\tset\xc2\xa0qps 3 "
                  b"\r\nshow config",
                  eal="--no-huge --no-shconf --no-pci --lcores=(0,1)@0 --".split())
    assert done.returncode == 0, done.stderr
    assert "size: 2048\n" in done.stdout and "qps: 3\n" in done.stdout


@pytest.mark.parametrize("line, cause", [
    (b"launch", "unknown command 'launch'"),
    (b"set fwd sideways", "bad arguments in 'set fwd sideways'"),
    (b"set mtu 1500", "mtu is 256, 512"),
    (b"set loss 1", "loss needs a udp or eth device"),
])
def test_bad_line_is_reported_with_its_number_and_ends_the_file(script, line, cause):
    done = script(b"# first\r\n\r\n" + line + b"\r\nshow config\r\n")
    assert (done.returncode, done.stdout) == (2, "")
    assert f"line 3: {cause}" in done.stderr


@pytest.fixture
def telemetry(private):
    """telemetry("qp,0,2", ...) gives the answers of DPDK's own client."""
    if not shutil.which("dpdk-telemetry.py"):
        pytest.skip("needs dpdk-telemetry.py, which on Debian 13 is in the package dpdk")

    def ask(*commands):
        done = subprocess.run(
            [*private, "/usr/bin/python3", shutil.which("dpdk-telemetry.py")], text=True,
            input="".join(f"/pollverbs/{command}\n" for command in commands),
            capture_output=True, timeout=DEADLINE)
        answers = [json.loads(line).popitem()[1] for line in done.stdout.splitlines()]
        assert len(answers) == len(commands), done.stderr
        return answers
    return ask


def test_telemetry_under_load_pages_through_every_qp(shell, telemetry):
    terminal = shell("-q", "100", "-s", "64")
    terminal.ask("start")
    terminal.await_traffic()
    peers = {int(row[1]): int(row[7])
             for row in map(str.split, terminal.ask("show qp").splitlines()[1:])}
    devices, info, pollers, poller, counters, first = telemetry(
        "list", "info,0", "pollers,0", "poller,0,1", "counters,0", "qps,0")
    assert (devices, pollers) == ({"devices": [0]}, {"pollers": [0, 1]})
    assert (info["qps"], poller["qps"], poller["mode"]) == (200, 100, "caller")
    assert list(counters) == re.findall(r"(\w+): \d", terminal.ask("show port xstats"))
    rest, later, *qps = telemetry(f"qps, 0, {first['next']}", "counters,0,2",
                                  *(f"qp,0,{number}" for number in peers))
    assert first["qps"] + rest["qps"] == sorted(peers) and "next" not in rest
    assert list(later) == list(counters)[2:]
    assert [(qp["state"], qp["peer_qpn"]) for qp in qps] == [("RTS", n) for n in peers.values()]
    assert any(qp["tx_messages"] and qp["tx_bytes"] for qp in qps)
    assert not any(qp["errors"] or "last_error" in qp for qp in qps)
    errors = telemetry("info,7", "qp,0,99999999", "poller,0,9", "qp,0", "info,x", "info,0,1")
    for answer, text in zip(errors, ["no device 7", "no QP", "no poller", *["give decimal"] * 3]):
        assert text in answer["error"]
    assert "Errors: 0" in terminal.ask("stop")


def test_telemetry_survives_objects_and_devices_that_come_and_go(shell, telemetry):
    terminal = shell("-d", "udp", "-q", "8", "-s", "64")
    rounds, seen = 8, set()
    terminal.press("".join(f"set loss 0.00{n + 1}\rstart\rsleep 0.05\rstop\r"
                           for n in range(rounds)))
    deadline = time.monotonic() + DEADLINE
    while rounds not in seen:
        assert time.monotonic() < deadline
        for answer in telemetry(*[command for n in range(rounds + 1) for command in (
                "list", f"qps,{n}", f"poller,{n},0", f"counters,{n}")] * 20):
            seen.update(answer.get("devices", []))
    terminal.press("quit\r")
    terminal.expect("quit")
    assert terminal.process.wait(DEADLINE) == 0


@pytest.mark.parametrize("settings, complaint", [
    ({"fwd": "send_bw", "qps": 2}, "qps: '?' is not a number"),
    ({"fwd": "send_bw", "depth": "65537"}, "from 1 to 65536"),
    ({"fwd": "\x1b[2J"}, "'?' is not one of"),
])
def test_listening_shell_refuses_nonsense_settings(shell, port, settings, complaint):
    shell("--bind", "127.0.0.1").ask(f"listen {port}")
    body = json.dumps({"type": "start", "settings": settings}).encode()
    with socket.create_connection(("127.0.0.1", port), DEADLINE) as connection:
        connection.sendall(len(body).to_bytes(4, "big") + body)
        with connection.makefile("rb") as stream:
            answer = json.loads(stream.read(int.from_bytes(stream.read(4), "big")))
    assert complaint in answer["text"]
