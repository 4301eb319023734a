# SPDX-License-Identifier: BSD-3-Clause
"""Build for arm64 against Debian 12's libraries, and run the tests under qemu-user.

Usage: arm64.py BUILD_DIR [--short] [--build] [options of `./run test`]
"""

import functools
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import limits
from roots import SOURCE, cached_root, fail, output, packages_of

MESON = "/usr/bin/meson"
TRIPLET = "aarch64-linux-gnu"
SLOWDOWN = 20
UNPACK = ["--mode=" + ("root" if os.geteuid() == 0 else "chrootless"), "--variant=extract"]

# The short form's tests, by the target that each runs. None of them starts another program.
SHORT_OPTIONS = ["-Ddrivers=shm,udp", "-Doptimization=1"]
SHORT_TESTS: dict[str, list[str]] = {
    "test/systems/lacks": [],
    "test/systems/test_icrc": ["icrc"],
    "test/conformance/conformance": ["conformance-shm", "conformance-udp"]}

# For binfmt_misc: the start of a little-endian ELF64 program for arm64, and what counts of it.
ELF_START = b"\x7fELF\x02\x01\x01" + bytes(9) + b"\x02\x00\xb7\x00"
ELF_MASK = b"\xff" * 7 + b"\x00" + b"\xff" * 8 + b"\xfe\xff\xff\xff"


def keep_libraries(root: Path) -> None:
    """QEMU looks for every path here first, so a /dev or a /tmp would hide the host's."""
    for path in [*root.iterdir(), *root.glob("usr/*")]:
        if path.name not in ("usr", "lib", "include"):
            output("rm", "-rf", "--one-file-system", path)
    for link in [path for path in root.rglob("*") if path.is_symlink()]:
        target = link.readlink()
        if target.is_absolute():
            link.unlink()
            link.symlink_to(os.path.relpath(root / target.relative_to("/"), link.parent))


def make_sysroot() -> Path:
    libraries = [name for name in packages_of("build") if name.startswith(("lib", "systemtap-sdt"))]
    return cached_root("arm64", "bookworm", [*UNPACK, "--architectures=arm64",
                                             f"--include={','.join(libraries)}"], keep_libraries)


def keep_one_emulator(root: Path) -> None:
    for path in root.glob("usr/bin/qemu-*"):
        if path.name != "qemu-aarch64":
            path.unlink()


@functools.cache
def qemu() -> Path:
    """Debian 13's, which is static. In Debian 12's, a child of fork() cannot start a thread."""
    root = cached_root("qemu", "trixie", [*UNPACK, "--include=qemu-user"], keep_one_emulator)
    return root / "usr/bin/qemu-aarch64"


def link_flags(sysroot: Path) -> list[str]:
    return [f"--sysroot={sysroot}",
            *(f"-Wl,-rpath-link,{sysroot}/{folder}/{TRIPLET}" for folder in ("lib", "usr/lib"))]


def provide_cc(folder: Path, sysroot: Path) -> None:
    """For the tests that compile a program as a user would."""
    folder.mkdir(exist_ok=True)
    command = shlex.join([f"{TRIPLET}-gcc", *link_flags(sysroot)])
    (folder / "cc").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / "cc").chmod(0o755)
    os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"


def cross_file(sysroot: Path) -> str:
    return f"""\
[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'armv8-a'
endian = 'little'

[binaries]
c = {[*filter(None, [shutil.which("ccache")]), f"{TRIPLET}-gcc"]}
ar = '{TRIPLET}-ar'
objcopy = '{TRIPLET}-objcopy'
strip = '{TRIPLET}-strip'
pkgconfig = 'pkg-config'
exe_wrapper = {str(qemu())!r}

[properties]
sys_root = {str(sysroot)!r}
pkg_config_libdir = {[f"{sysroot}/usr/lib/{TRIPLET}/pkgconfig", f"{sysroot}/usr/lib/pkgconfig"]}

[built-in options]
c_args = {[f"--sysroot={sysroot}"]}
c_link_args = {link_flags(sysroot)}
"""


def configure(build: Path, sysroot: Path, options: list[str]) -> None:
    """Meson reads a cross file only once, so a build with another is set up again."""
    path, text = build / "arm64.ini", cross_file(sysroot)
    if (build / "build.ninja").exists() and path.exists() and path.read_text() == text:
        return
    shutil.rmtree(build / "meson-private", ignore_errors=True)
    (build / "build.ninja").unlink(missing_ok=True)
    build.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    output(MESON, "setup", build, SOURCE, "--cross-file", path, "-Ddebug=false", *options,
           seconds=1200)


def with_binfmt() -> list[str]:
    """A prefix that runs a command as an ordinary user who can start arm64 programs.

    Each user namespace has its own binfmt_misc, so the host's is not touched.
    """
    start, mask = ("".join(f"\\x{byte:02x}" for byte in each) for each in (ELF_START, ELF_MASK))
    script = ('mount -t binfmt_misc none "$1" && printf %s "$2" >"$1/register" && shift 2 && '
              'exec unshare --map-user=1000 --map-group=1000 "$@"')
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh",
              "/proc/sys/fs/binfmt_misc", f":arm64:M::{start}:{mask}:{qemu()}:P"]
    probe = subprocess.run([*prefix, "true"], capture_output=True, text=True, timeout=60)
    if probe.returncode:
        fail("the tests start arm64 programs, which needs binfmt_misc in a user namespace "
             f"(Linux 6.7); --short does not\n{probe.stderr}")
    return prefix


def main() -> int:
    options = [word for word in sys.argv[2:] if word != "--short"]
    is_short = "--short" in sys.argv[2:]
    build = Path(sys.argv[1] + ("-short" if is_short else ""))
    prefix = [] if is_short else with_binfmt()
    sysroot = make_sysroot()
    # On a CPU with FEAT_LSE2, QEMU 10.0 faults on some valid stores of unaligned pairs.
    os.environ |= {"QEMU_CPU": "neoverse-n1", "QEMU_LD_PREFIX": str(sysroot),
                   "PLV_BUILD_DIR": str(build)}

    configure(build, sysroot, SHORT_OPTIONS if is_short else [])
    if subprocess.call(["ninja", "-C", build, *(SHORT_TESTS if is_short else [])],
                       stdout=sys.stderr):
        return 1
    if "--build" in options:
        return 0
    provide_cc(build / "bin", sysroot)
    os.environ |= {"PLV_SKIP": limits.rules(output(qemu(), build / "test/systems/lacks")),
                   "PYTEST_PLUGINS": "limits", "PYTHONPATH": str(Path(__file__).parent)}
    names = [name for names in SHORT_TESTS.values() for name in names] if is_short else []
    return subprocess.call([*prefix, sys.executable, SOURCE / "test/support/run_tests.py", build,
                            "--timeout-multiplier", str(SLOWDOWN), *options, *names])


if __name__ == "__main__":
    sys.exit(main())
