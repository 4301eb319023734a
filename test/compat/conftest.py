# SPDX-License-Identifier: BSD-3-Clause
"""Run programs under plv-run, each test in a network namespace of its own."""

import os
import shlex
import subprocess

import pytest

DEADLINE = 60
# The process namespace ends whatever a failed test leaves running.
UNSHARE = ["unshare", *(["--map-root-user"] if os.geteuid() else []), "--net", "--pid", "--fork",
           "--kill-child", "--mount-proc"]
PRELUDE = """
ip link set lo up
await() { until "$@"; do kill -0 $!; sleep 0.01; done; }
listening() { grep -qsE ' 0A |listening on RDMA-CM port' /proc/net/tcp{,6} server.log; }
"""


class Host:
    def __init__(self, plv_run, directory):
        self.plv_run = shlex.quote(plv_run)
        self.directory = directory

    def script(self, text):
        """Run bash commands, in which $RUN is plv-run. Returns stdout; a failure fails the test."""
        done = subprocess.run(
            ["timeout", "--signal=KILL", str(DEADLINE), *UNSHARE,
             "bash", "-ec", f"RUN={self.plv_run}{PRELUDE}{text}"],
            cwd=self.directory, capture_output=True, text=True, check=False)
        logs = "".join(path.read_text() for path in self.directory.glob("*.log"))
        assert done.returncode == 0, done.stdout + done.stderr + logs
        return done.stdout

    def pair(self, device, server, client, first=":"):
        """Run a server and its client to their ends. Returns what each printed."""
        # An earlier server's log would say that this one listens.
        (self.directory / "server.log").unlink(missing_ok=True)
        output = self.script(f"""
            {first}
            "$RUN" -v -d {device} {server} >server.log 2>&1 &
            await listening
            "$RUN" -v -d {device} {client} 2>&1
            wait $!""")
        return (self.directory / "server.log").read_text(), output


@pytest.fixture(scope="session", name="namespaces")
def fixture_namespaces():
    probe = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True, check=False)
    if probe.returncode:
        pytest.skip(f"cannot make namespaces: {probe.stderr.strip()}")


@pytest.fixture(name="host")
def fixture_host(namespaces, program, tmp_path):
    return Host(program("plv-run"), tmp_path)
