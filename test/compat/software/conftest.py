# SPDX-License-Identifier: BSD-3-Clause
"""An ordinary user on one or two hosts, which are network namespaces joined by a veth pair."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups" if os.geteuid() == 0 else ""
# `a` and `b` run a command as the user on that host. The build is mounted where it can be read.
PRELUDE = """
mount --bind {build} {home}/build
mount -t tmpfs none /dev/shm
cd {home}/work
export HOME=$PWD TMPDIR=$PWD PATH=$PWD:{home}/build/apps/run:/usr/bin:/usr/sbin
unset LD_LIBRARY_PATH
a() {{ {nobody} "$@"; }}
b() {{ a "$@"; }}
"""
SECOND_HOST = """
unshare --net --uts --mount sh -ec 'hostname second; mount -t tmpfs none /dev/shm
    ip link set lo up; touch made; exec sleep 1000' &
await test -e made
second="nsenter --target $! --net --uts --mount --wd=$PWD"
ip link add v0 up mtu 4200 type veth peer name v1 mtu 4200 netns $!
ip address add 192.0.2.1/24 dev v0
$second sh -ec 'ip address add 192.0.2.2/24 dev v1; ip link set v1 up'
await sh -c 'ip link show v0 | grep -q "state UP"'
await $second sh -c 'ip link show v1 | grep -q "state UP"'
b() {{ $second {nobody} "$@"; }}
"""
# Each end's options for plv-run, and the first end's address.
LAYOUTS = {
    "udp": ("-d udp", "-d udp", "127.0.0.1"),
    "shm": ("-d shm", "-d shm", "127.0.0.1"),
    "one-host": ("", "", "127.0.0.1"),
    "two-hosts": ("", "", "192.0.2.1"),
    "two-hosts-ip": ("-d udp,ip=192.0.2.1", "-d udp,ip=192.0.2.2", "192.0.2.1"),
}


class User:
    def __init__(self, host, build, home):
        self.host, self.build, self.home = host, build, home
        self.work = host.directory = home / "work"

    def script(self, text, layout="udp"):
        """As Host.script(). $A and $B run a program under plv-run, and $ADDRESS is A's."""
        first, second, address = LAYOUTS[layout]
        setup = PRELUDE + (SECOND_HOST if layout.startswith("two-hosts") else "")
        return self.host.script(
            setup.format(build=f"'{self.build}'", home=self.home, nobody=NOBODY) +
            f'A="a plv-run -v {first}" B="b plv-run -v {second}" ADDRESS={address}\n{text}')

    def pair(self, server, client, layout, first=":"):
        """Run a server and its client to their ends. Returns what the client printed."""
        return self.script(f"""
            {first}
            $A {server} >server.log 2>&1 &
            await listening
            $B {client} 2>&1
            wait $!""", layout)

    def install(self, path):
        """Put a file where the user can run it, by its name."""
        shutil.copy(path, self.work)
        (self.work / Path(path).name).chmod(0o755)


@pytest.fixture(name="user")
def fixture_user(host, build_dir):
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        home = Path(folder)
        for path, mode in ((home, 0o755), (home / "build", 0o755), (home / "work", 0o777)):
            path.mkdir(exist_ok=True)
            path.chmod(mode)
        yield User(host, build_dir.resolve(), home)


@pytest.fixture(scope="session", name="compiled")
def fixture_compiled(tmp_path_factory):
    """compiled(COMPILER, SOURCE, FLAGS...) is the output's path. meson may predate the packages."""
    made = {}

    def compile_once(compiler, source, *flags):
        if (source, flags) not in made:
            output = tmp_path_factory.mktemp("compiled") / Path(source).stem
            subprocess.run([compiler, "-O1", "-Wall", "-Wextra", "-Werror", "-o", output,
                            HERE / source, *flags], check=True, timeout=120)
            made[source, flags] = output
        return made[source, flags]

    return compile_once


@pytest.fixture(name="newer_ucx")
def fixture_newer_ucx(build_dir, user):
    """Where the user finds conda-forge's UCX, with its own rdma-core."""
    if not (build_dir / "ucx/bin/ucx_perftest").exists():
        pytest.skip("UCX 1.22 is missing: ./run test installs it if micromamba is on PATH")
    return user.home / "build/ucx"
