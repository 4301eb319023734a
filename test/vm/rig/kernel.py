# SPDX-License-Identifier: BSD-3-Clause
"""The guest's kernel: Debian's, unpacked into a cache, with three modules that Debian omits."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

SERIES = "6.12"
STEP_SECONDS = 1800
ERDMA = "drivers/infiniband/hw/erdma"
SIW = "drivers/infiniband/sw/siw"
VFIO = "drivers/vfio"


class KernelError(Exception):
    """The kernel could not be fetched or built."""


@dataclass(frozen=True)
class Kernel:
    """A finished cache entry."""

    root: Path
    release: str

    @property
    def image(self) -> Path:
        return self.root / "boot" / f"vmlinuz-{self.release}"

    @property
    def modules(self) -> Path:
        return self.root / "lib/modules" / self.release


def tool(*argv: str | Path, cwd: Path | None = None) -> str:
    """Run a host program to its end, and return its output."""
    env = dict(os.environ, LC_ALL="C", PATH="/usr/sbin:/usr/bin:/sbin:/bin")
    done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True,
                          timeout=STEP_SECONDS, check=False)
    if done.returncode:
        remedy = "\nRun `apt-get update`, with Debian 12's security archive among the sources."
        raise KernelError(f"{' '.join(map(str, argv))} failed:\n{done.stdout}{done.stderr}"
                          + (remedy if str(argv[0]).startswith("apt-") else ""))
    return done.stdout


def _current_packages() -> tuple[str, list[str]]:
    """The release that Debian's meta-package names today, and its packages at one version."""
    record = tool("apt-cache", "show", "--no-all-versions", f"linux-image-{SERIES}-amd64")
    found = re.search(r"^Depends: linux-image-(\S+)-amd64 \(= (\S+)\)", record, re.MULTILINE)
    if not found:
        raise KernelError(f"linux-image-{SERIES}-amd64 depends on no kernel:\n{record}")
    abi, version = found.groups()
    names = [f"linux-image-{abi}-amd64", f"linux-headers-{abi}-amd64",
             f"linux-headers-{abi}-common", f"linux-kbuild-{abi}", f"linux-source-{SERIES}"]
    return f"{abi}-amd64", [f"{name}={version}" for name in names]


def _build_modules(work: Path, kernel: Kernel) -> None:
    sources = work / "usr/src"
    tool("tar", "-I", "xz -T0", "-xf", sources / f"linux-source-{SERIES}.tar.xz",
         "--strip-components=1", *(f"linux-source-{SERIES}/{d}" for d in (ERDMA, SIW, VFIO)),
         cwd=work)

    headers = sources / f"linux-headers-{kernel.release}"
    makefile = headers / "Makefile"
    makefile.write_text(makefile.read_text().replace("/usr/src", str(sources)))
    # Without this file the build skips BTF, which would need pahole.
    (headers / "vmlinux").unlink(missing_ok=True)

    make = ("make", f"-j{os.cpu_count()}", "-C", str(headers))
    tool(*make, f"M={work / ERDMA}", "CONFIG_INFINIBAND_ERDMA=m", "modules")
    tool(*make, f"M={work / SIW}", "CONFIG_RDMA_SIW=m", "modules")
    tool(*make, f"M={work / VFIO}", "KCFLAGS=-DCONFIG_VFIO_NOIOMMU=1", "CONFIG_VFIO_PCI=",
         "CONFIG_VFIO_PCI_CORE=", "CONFIG_VFIO_MDEV=", "CONFIG_VFIO_IOMMU_TYPE1=", "modules")

    (kernel.modules / "extra").mkdir()
    tool("strip", "-g", "-o", kernel.modules / "extra/erdma.ko", work / ERDMA / "erdma.ko")
    tool("strip", "-g", "-o", kernel.modules / "extra/siw.ko", work / SIW / "siw.ko")
    # Not named *.ko, so that modprobe still finds Debian's.
    tool("strip", "-g", "-o", kernel.modules / "vfio-noiommu", work / VFIO / "vfio.ko")


def _build(work: Path, packages: list[str], release: str) -> Path:
    kernel = Kernel(work / "kernel", release)
    tool("apt-get", "-o", "Acquire::Retries=3", "download", *packages, cwd=work)
    for package in work.glob("*.deb"):
        is_image = package.name.startswith("linux-image")
        tool("dpkg-deb", "-x", package, kernel.root if is_image else work)
    _build_modules(work, kernel)
    tool("depmod", "-b", kernel.root, release)
    tool("chmod", "-R", "a+rX", kernel.root)
    return kernel.root


def cached_kernel() -> Kernel:
    """The entry for today's packages and this recipe, built first if it is missing."""
    release, packages = _current_packages()
    key = hashlib.sha256(" ".join(packages).encode() + Path(__file__).read_bytes()).hexdigest()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pollverbs/vm"
    entry = cache / f"{release}-{key[:12]}"
    cache.mkdir(parents=True, exist_ok=True)

    with open(cache / "lock", "w", encoding="ascii") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not entry.exists():
            print(f"Building the guest's kernel in {entry} (a 280 MB download)", file=sys.stderr)
            work = cache / "work"
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir()
            try:
                # An entry appears whole or not at all.
                _build(work, packages, release).rename(entry)
            finally:
                shutil.rmtree(work, ignore_errors=True)
    return Kernel(entry, release)
