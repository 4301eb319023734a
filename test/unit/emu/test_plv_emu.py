# SPDX-License-Identifier: BSD-3-Clause
"""plv-emu's command line, report and exit status. The tests in test/vm give it a real QEMU."""
import json
import signal
import subprocess
import sys

import pytest

# Stands in for QEMU: it finds its socket among the options that plv-emu appends.
GUEST = """
import re, socket, struct, sys
proxy = socket.socket(fileno=int(re.search(r"proxy-dev,\\S*fd=(\\d+)", " ".join(sys.argv))[1]))
def ask(command, payload):
    proxy.sendall(struct.pack("=IIQ", command, 0, len(payload)) + payload)
    return struct.unpack("=IIQQ", proxy.recv(24, socket.MSG_WAITALL))[3]
def config(offset, value=None):
    return ask(3 if value is None else 2, struct.pack("=III", offset, value or 0, 4))
def bar(address, value=None):
    return ask(5 if value is None else 4, struct.pack("=QQII", address, value or 0, 4, 1))
"""


def run(program, *arguments):
    return subprocess.run([program("plv-emu"), *arguments], capture_output=True, text=True,
                          timeout=60)


def run_guest(program, script, *options):
    return run(program, *options, "--", sys.executable, "-c", GUEST + script)


def test_function_has_the_adapters_ids_bars_and_options(program):
    done = run_guest(program, """
assert config(0) == 0x107f1ded
for offset in range(0x10, 0x28, 4):
    config(offset, 0xffffffff)
assert [config(offset) != 0 for offset in range(0x10, 0x28, 4)] == [1, 0, 1, 0, 0, 0]
assert config(config(0x34)) & 0x7ff00ff == 0x30011
config(0x10, 0xc0000000)
assert (bar(0xc000000c), bar(0xc0000018)) == (1, 0x00000007)
assert "addr=0x9" in " ".join(sys.argv)
""", "-d", "emu,personality=roce,vectors=4,mac=52:54:00:00:00:07,slot=9")
    assert (done.returncode, done.stderr) == (0, "")


def test_fault_shows_in_stderr_report_and_status(program, tmp_path):
    report = tmp_path / "the report.json"
    done = run_guest(program, "config(0x10, 0xc0000000); bar(0xc0001000, 1)",
                     "-d", "emu", "-d", "emu", "--report", report)
    assert done.returncode == 3
    assert "doorbell fault" in done.stderr
    first, second = json.loads(report.read_text())["adapters"]
    assert (first["slot"], first["faults"], first["faults_by_kind"]["doorbell"]) == (5, 1, 1)
    assert "0x1000" in first["first_fault"]
    assert (second["slot"], second["faults"]) == (6, 0)


def test_failure_of_qemu_is_status_1(program):
    assert run_guest(program, "sys.exit(7)", "-d", "emu").returncode == 1
    done = run(program, "-d", "emu", "--", "/no/such/qemu")
    assert done.returncode == 1
    assert "cannot run /no/such/qemu" in done.stderr


def test_termination_reaches_qemu(program):
    script = "import time; print(flush=True); time.sleep(60)"
    with subprocess.Popen([program("plv-emu"), "-d", "emu", "--", sys.executable, "-c", script],
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as emu:
        emu.stdout.readline()
        emu.send_signal(signal.SIGTERM)
        assert "Terminated" in emu.communicate(timeout=30)[1]


@pytest.mark.parametrize("arguments, text", [
    (["true"], "give an adapter"),
    (["-d", "emu"], "QEMU command"),
    (["-d", "shm", "true"], 'starts with "emu"'),
    (["-d", "emu,cpu=1", "true"], "its keys are"),
    (["-d", "emu,slot=6", "-d", "emu", "true"], "two adapters are in slot 6"),
    (["-d", "emu"] * 9 + ["true"], "at most 8"),
])
def test_bad_usage_is_status_2_and_names_the_cause(program, arguments, text):
    done = run(program, *arguments)
    assert done.returncode == 2
    assert text in done.stderr
