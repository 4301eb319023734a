# SPDX-License-Identifier: BSD-3-Clause
"""Run `./run test` in a root of Debian 13, on the host's kernel.

Usage: debian13.py BUILD_DIR [options of `./run test`]
"""

import os
import sys
from pathlib import Path

from roots import SOURCE, cached_root, fail, packages_of

ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin", "HOME": "/root", "LANG": "C.UTF-8"}


def main() -> None:
    build = Path(sys.argv[1])
    if os.geteuid() != 0:
        fail("debian13 installs packages in a folder of its own, which needs root; use sudo")
    packages = [*packages_of("build", "test"), "dpdk"]  # dpdk-telemetry.py has moved there
    root = cached_root("debian13", "trixie", [
        "--variant=apt", f"--include={','.join(packages)}",
        "--dpkgopt=force-unsafe-io",
        "--skip=cleanup/apt/lists"])  # ./run downloads tgt
    build.mkdir(parents=True, exist_ok=True)

    # Not chroot, in which the tests could make no user namespace.
    command = ["bwrap", "--die-with-parent", "--cap-add", "ALL", "--bind", str(root), "/",
               "--tmpfs", "/run", "--perms", "1777", "--tmpfs", "/tmp"]
    for path in "/etc/hosts", "/etc/resolv.conf":
        command += ["--ro-bind-try", path, path]
    for path in "/dev", "/proc", "/sys", str(SOURCE), str(build):
        command += ["--dev-bind", path, path]
    os.execvpe("bwrap", [*command, str(SOURCE / "run"), "test", *sys.argv[2:]],
               ENVIRONMENT | {"PLV_BUILD_DIR": str(build)})


if __name__ == "__main__":
    main()
