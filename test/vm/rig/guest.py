# SPDX-License-Identifier: BSD-3-Clause
"""A QEMU guest that runs the host's programs on Debian's kernel."""

import lzma
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from .adapter import Adapter, nic_mac, read_reports
from .host import BUILD, DEADLINE, SOURCE, HostJob, Job, RigError, programs, read_text, search_path
from .kernel import Kernel, cached_kernel, tool
from .network import Network

USER = "tester"
# The host's own number, if it is an ordinary one, so that private files stay readable.
USER_ID = os.getuid() or 1000
# norandmaps: QEMU translates a library anew for each address that it is loaded at.
KERNEL_ARGUMENTS = ("console=ttyS0 loglevel=5 panic=-1 oops=panic mitigations=off init_on_alloc=0"
                    " cryptomgr.notests no_timer_check tsc=reliable nosoftlockup norandmaps")
BOOT_ATTEMPTS = 10
BOOT_CRASH = re.compile(r"QEMU was ended by a signal: Segmentation fault|Oops: int3")
KERNEL_FAULT = re.compile(r"WARNING:|BUG:|DMAR:.*fault")
SETUP = f"""
printf '%s\\n' root:x:0:0::/tmp:/bin/bash {USER}:x:{USER_ID}:{USER_ID}::/tmp:/bin/bash >/etc/passwd
printf '%s\\n' root:x:0: {USER}:x:{USER_ID}: >/etc/group
# The adapter's interrupts bypass QEMU's remapping unit, so that is off.
echo options vfio_iommu_type1 allow_unsafe_interrupts=1 >/etc/modprobe.d/guest.conf
ip link set lo up
modprobe virtio_net
"""


def nic_address(index: int) -> str:
    """The PCI address of eth<index>. Each NIC is alone in its IOMMU group."""
    return f"0000:00:{0x10 + index:02x}.0"


def _option(path: Path) -> str:
    return str(path).replace(",", ",,")


def _make_initramfs(kernel: Kernel, directory: Path) -> Path:
    tree = directory / "initramfs"
    (tree / "modules").mkdir(parents=True)
    (tree / "bin").mkdir()
    shutil.copy("/bin/busybox", tree / "bin")
    for script in "init", "agent":
        shutil.copy(SOURCE / "test/vm/guest" / script, tree)
    steps = tool("modprobe", "-C", "/dev/null", "-d", kernel.root, "-S", kernel.release,
                 "--show-depends", "-a", "9pnet_virtio", "9p", "overlay").splitlines()
    for order, step in enumerate(dict.fromkeys(s for s in steps if s.startswith("insmod "))):
        module = Path(step.removeprefix("insmod ").strip())
        (tree / f"modules/{order:02}.ko").write_bytes(lzma.decompress(module.read_bytes()))
    names = "".join(f"{path.relative_to(tree)}\n" for path in sorted(tree.rglob("*")))
    archive = directory / "initramfs.cpio"
    subprocess.run(["cpio", "--quiet", "-o", "-H", "newc", "-O", archive], cwd=tree, input=names,
                   text=True, check=True, timeout=DEADLINE)
    return archive


class GuestJob(Job):
    def __init__(self, guest: "Guest", command: str, stem: Path) -> None:
        super().__init__(command, stem)
        self._guest = guest

    def _number(self, suffix: str) -> int | None:
        text = read_text(self.stem.with_suffix(suffix))
        return int(text) if text.endswith("\n") else None

    @property
    def status(self) -> int | None:
        status = self._number(".status")
        if status is None:
            self._guest.check_alive()
        return status

    @property
    def pid(self) -> int:
        """The shell's, or the program's if the command ends with `exec PROGRAM`."""
        self.wait_for(lambda: self._number(".pid"), "its start")
        return self._number(".pid") or 0

    def kill(self, number: int = signal.SIGKILL) -> None:
        # The kill is not awaited: a guest that hangs would never finish it.
        pid = self._number(".pid")
        if pid and self.status is None:
            self._guest.start(f"kill -{int(number)} -- -{pid}")


class Guest:
    """A context manager that boots a guest, and leaves nothing of it behind.

    Its root is the host's under a throwaway overlay. The checkout is /src, the
    build is /build with its programs on PATH, and /share is `self.share`.
    """

    def __init__(self, *, iommu: bool = True, nics: int = 0, network: Network | None = None,
                 adapters: Sequence[str] = (), qemu_args: Sequence[str] = (),
                 kernel_args: str = "") -> None:
        """Each of `adapters` is one's options, such as "personality=roce".

        The virtio NICs eth0... share one hub, which `network`'s tap joins.
        """
        self.iommu = iommu
        self.adapters = [Adapter(self, index, options) for index, options in enumerate(adapters)]
        self._nics = max(nics, sum(adapter.needs_nic for adapter in self.adapters),
                         1 if network else 0)
        self._network = network
        self._qemu_args = qemu_args
        self._kernel_args = kernel_args + (" intel_iommu=on,sm_off" if iommu else "")
        self._jobs: list[GuestJob] = []
        self._faults_seen = [0] * len(adapters)
        self._console_seen = 0

    def __enter__(self) -> "Guest":
        kernel = cached_kernel()
        # With a proxy device, QEMU 7.2 can free the IOMMU's register page in the middle of the
        # write that turns translation on. That happens once a boot, before any driver of ours.
        # With two CPUs, one can hit a breakpoint that the kernel's code patching has removed.
        for _ in range(BOOT_ATTEMPTS - 1):
            try:
                return self._boot(kernel)
            except RigError as error:
                if not BOOT_CRASH.search(str(error)):
                    raise
                warnings.warn("the guest crashed while booting, and was started again")
        return self._boot(kernel)

    def _boot(self, kernel: Kernel) -> "Guest":
        self._jobs.clear()
        with ExitStack() as stack:
            self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory("-plv-vm")))
            self.share = self.directory / "share"
            (self.share / "jobs").mkdir(parents=True)
            self.share.chmod(0o777)
            self._control, port = socket.socketpair()
            stack.enter_context(self._control)
            with port:
                self.machine = HostJob([*self._launcher(), *self._qemu(kernel, port),
                                        *self._nic_args(), *self._qemu_args],
                                       self.directory / "machine", [port.fileno()])
            stack.callback(self.machine.close)
            try:
                self.run(SETUP, timeout=3 * DEADLINE)
            except RigError as error:
                raise RigError(f"the guest did not boot: {error}\n{self.console}") from None
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _launcher(self) -> list[str]:
        argv = list(self._network.enter) if self._network else []
        if self.adapters:
            argv += [str(programs()["plv-emu"]), "--report", str(self.directory / "machine.json")]
            argv += [word for adapter in self.adapters for word in ("-d", adapter.model)] + ["--"]
        return argv

    def _qemu(self, kernel: Kernel, port: socket.socket) -> list[str]:
        # QEMU's proxy device lets other CPUs run while it awaits the model. It then drops
        # their accesses to the same adapter as re-entrant.
        cpus = "1" if self.adapters else "2"
        # With 3 GiB a third of the memory lies above 4 GiB, and Linux uses that first.
        argv = ["qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot",
                "-display", "none", "-accel", "tcg", "-smp", cpus, "-m", "3G",
                "-cpu", "max,la57=off,erms=off",  # both are slow to emulate
                "-machine", "q35,memory-backend=ram,sata=off,smbus=off,i8042=off",
                "-object", "memory-backend-memfd,id=ram,size=3G,share=on",
                "-kernel", str(kernel.image),
                "-initrd", str(_make_initramfs(kernel, self.directory)),
                "-append", f"{KERNEL_ARGUMENTS} {self._kernel_args}",
                "-serial", "stdio"]
        if self.iommu:
            argv += ["-device", "intel-iommu,intremap=off,aw-bits=48"]
        argv += ["-chardev", f"socket,id=control,fd={port.fileno()}",
                 "-device", "virtio-serial-pci,addr=18,max_ports=2",
                 "-device", "virtserialport,chardev=control,nr=1"]
        shares = {"host": Path("/"), "source": SOURCE, "build": BUILD, "modules": kernel.modules,
                  "share": self.share}
        for slot, (tag, path) in enumerate(shares.items(), 0x19):
            argv += ["-fsdev", f"local,id={tag},path={_option(path)},security_model=none,"
                     f"multidevs=remap,readonly={'off' if tag == 'share' else 'on'}",
                     "-device", f"virtio-9p-pci,fsdev={tag},mount_tag={tag},addr={slot:x}"]
        return argv

    def _nic_args(self) -> list[str]:
        argv = []
        for index in range(self._nics):
            argv += ["-netdev", f"hubport,id=nic{index},hubid=0",
                     "-device", f"virtio-net-pci,netdev=nic{index},mac={nic_mac(index)},romfile=,"
                     f"addr={0x10 + index:x},disable-legacy=on,"
                     f"iommu_platform={'on' if self.iommu else 'off'}"]
        if self._network:
            argv += ["-netdev", f"tap,id=tap,ifname={Network.TAP},script=no,downscript=no",
                     "-netdev", "hubport,id=uplink,hubid=0,netdev=tap"]
        elif self._nics:
            # A NIC that is alone on its hub could never finish sending.
            argv += ["-netdev", "hubport,id=sink,hubid=0"]
        return argv

    @property
    def console(self) -> str:
        """The kernel's warnings and errors so far."""
        return self.machine.stdout

    def check_alive(self) -> None:
        if self.machine.status is not None:
            raise RigError(f"the machine exited with {self.machine.status}:\n"
                           f"{self.console[-6000:]}{self.machine.stderr[-4000:]}")

    def new_faults(self) -> list[str]:
        """What the kernel and the model have complained of since the last call."""
        console = self.console
        recent, self._console_seen = console[self._console_seen:], len(console)
        faults = [recent] if KERNEL_FAULT.search(recent) else []
        for index, report in enumerate(read_reports(self.machine) if self.adapters else []):
            if count := report["faults"] - self._faults_seen[index]:
                faults.append(f"{count} faults of adapter {index}:\n{self.machine.stderr[-2000:]}")
            self._faults_seen[index] = report["faults"]
        return faults

    def start(self, command: str, *, user: bool = False) -> GuestJob:
        """Start a bash command (-e, pipefail) in /tmp, as root or as the ordinary user."""
        self.check_alive()
        job = GuestJob(self, command, self.share / "jobs" / str(len(self._jobs)))
        self._jobs.append(job)
        job.stem.with_suffix(".sh").write_text(
            f"export HOME=/tmp PATH={shlex.quote(search_path(Path('/build')))}\n{command}\n")
        self._control.sendall(f"{job.stem.name} {USER_ID if user else 0}\n".encode())
        return job

    def run(self, command: str, *, user: bool = False, timeout: float = DEADLINE,
            check: bool = True) -> Job:
        """Run a command to its end. With `check`, a failure raises RigError with its output."""
        return self.start(command, user=user).wait(timeout, check)

    def serve(self, command: str, port: int) -> GuestJob:
        """Start a server as root, and return once it listens on a TCP port."""
        server = self.start(command)
        probe = self.start(f"until grep -qE ':{port:04X} 0+:0000 0A' /proc/net/tcp{{,6}}; do"
                           " sleep 0.2; done")
        server.wait_for(lambda: probe.status == 0, f"a listener on port {port}")
        return server

    def stop_jobs(self) -> None:
        """Kill whatever still runs, so that the next test finds the guest idle."""
        for job in [job for job in self._jobs if job.status is None]:
            job.kill()
            job.wait(check=False)

    def load_noiommu_vfio(self) -> None:
        """Load a vfio.ko that has no-IOMMU mode, switched off. Debian's lacks the mode."""
        self.run('insmod "/lib/modules/$(uname -r)/vfio-noiommu"')

    def address_adapters(self) -> None:
        """Give each adapter's NIC its address. Either driver finds its peers through that."""
        steps = []
        for adapter in self.adapters:
            nic = f"eth{adapter.index}"
            steps += [f"link set {nic} up", f"address replace {adapter.ip}/24 dev {nic}"]
            # Linux ignores an ARP request that comes from one of its own addresses.
            steps += [f"neighbour replace {other.ip} lladdr {other.mac} dev {nic}"
                      for other in self.adapters if other is not adapter]
        script = shlex.quote("\n".join(steps))
        self.run(f"ip -batch - <<<{script}")

    def load_erdma(self) -> None:
        """Load Linux's driver, which takes each free adapter."""
        self.address_adapters()
        self.run("modprobe -a ib_uverbs rdma_ucm erdma")

    def load_mlx5(self) -> None:
        """Load Linux's drivers, and bring up the interface that they make for each adapter."""
        self.run("modprobe -a mlx5_core mlx5_ib rdma_ucm")
        self.address_adapters()
        self.run("for port in /sys/class/infiniband/mlx5_*/ports/1; do\n"
                 "    until grep -q ffff: $port/gids/1; do sleep 0.1; done\n"
                 "done")

    def take_connectx(self, adapter: Adapter) -> None:
        """Move one from Linux's drivers to vfio-pci, for the ordinary user."""
        self.run(f"ip link set eth{adapter.index} down; ip address flush dev eth{adapter.index}\n"
                 f"plv-setup bind --user {USER} {adapter.address}")

    def load_soft_roce(self, interface: str = "eth0") -> None:
        """Put the RDMA device rxe0 on an interface."""
        self.run("modprobe -a crc32_generic rdma_rxe rdma_ucm\n"
                 f"rdma link add rxe0 type rxe netdev {interface}")
