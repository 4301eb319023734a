# SPDX-License-Identifier: BSD-3-Clause
"""plv-setup on a made-up machine. It runs no real tool, and stays inside a temporary folder."""
# The last test runs the others on Python 3.6.

import ast
import errno
import gzip
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / "apps/setup/plv-setup"
SETUP = runpy.run_path(str(SCRIPT))
ERDMA, NIC, OTHER = "0000:00:0a.0", "0000:af:00.0", "0000:af:00.1"
POOL = "sys/kernel/mm/hugepages/hugepages-2048kB"


class Machine(SETUP["System"]):
    """A sysfs tree, with the kernel's and the tools' reactions."""

    def __init__(self, root, capsys):
        super().__init__(root)
        self.capsys = capsys
        self.root_user = True
        self.routes = {"-4": [], "-6": []}
        self.qps = []
        self.commands = []
        self.failing = {}  # (driver, address): what its probe raises
        self.spare_hugepages = 1000
        self.native = {}
        self.put("proc/sys/kernel/osrelease", "6.1.0")
        self.put("proc/meminfo", "MemAvailable: 4194304 kB")
        for name in "nr_hugepages", "free_hugepages", "nr_overcommit_hugepages":
            self.put(f"{POOL}/{name}", "0")
        for folder in "run", "sys/bus/pci/drivers/vfio-pci", "sys/class/iommu/dmar0":
            (root / folder).mkdir(parents=True)

    def put(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")

    def link(self, name, target):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)

    def add(self, address, driver, group, ids="8086:10d3", kind="0x020000", net=None):
        path = self.pci / "devices" / address
        for name, text in (("vendor", "0x" + ids[:4]), ("device", "0x" + ids[5:]),
                           ("class", kind), ("driver_override", "(null)")):
            self.put(path / name, text)
        (self.pci / "drivers" / driver).mkdir(exist_ok=True)
        self.link(path / "driver", self.pci / "drivers" / driver)
        self.native[address] = driver
        if group is not None:
            self.link(f"sys/kernel/iommu_groups/{group}/devices/{address}", path)
            self.link(path / "iommu_group", self.root / f"sys/kernel/iommu_groups/{group}")
        if net:
            (path / net).mkdir(parents=True)

    def driver(self, address):
        return SETUP["Device"](self, address).driver

    def is_root(self):
        return self.root_user

    def store(self, path, text):
        assert self.root in path.parents
        link = self.pci / "devices" / text / "driver"
        if path.name == "unbind":
            assert self.driver(text) == path.parent.name
            link.unlink()
        elif path.name in ("bind", "drivers_probe"):
            override = (link.parent / "driver_override").read_text().strip().replace("(null)", "")
            match = override or self.native[text]
            driver = path.parent.name if path.name == "bind" else match
            if driver != match:
                raise OSError(errno.ENODEV, "No such device")
            if (driver, text) in self.failing:
                raise self.failing[driver, text]
            link.symlink_to(self.pci / "drivers" / driver)
        else:
            super().store(path, text or "(null)" if path.name == "driver_override" else text)

    def output(self, *command):
        if command[0] == "ip":
            return json.dumps(self.routes[command[2]])
        if command[0] == "rdma":
            return json.dumps(self.qps)
        self.commands.append(command)
        if command[0] == "rm" and os.path.exists(command[-1]):
            os.unlink(command[-1])
        if command[0] == "hugeadm":
            count = min(int(command[2].split(":")[1]), self.spare_hugepages)
            self.put(f"{POOL}/nr_hugepages", str(count))
        return ""

    def snapshot(self):
        return {path: os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_text()
                for path in self.root.rglob("*")}

    def call(self, line, status=0):
        assert SETUP["main"](line.split(), self) == status
        return "".join(self.capsys.readouterr())

    def unchanged_by(self, line, status=1):
        before = self.snapshot()
        text = self.call(line, status)
        assert self.snapshot() == before
        return text


@pytest.fixture(name="machine")
def fixture_machine(tmp_path, capsys):
    machine = Machine(tmp_path, capsys)
    machine.add(ERDMA, "erdma", 3, ids="1ded:107f", kind="0x0c0600")
    machine.add(NIC, "e1000e", 7, net="net/eth1")
    return machine


@pytest.mark.parametrize("typed, address", [("00:0A.0", ERDMA), ("0:a.0", ERDMA),
                                            ("0000:AF:00.0", NIC)])
def test_bind_and_unbind_leave_things_as_they_were(machine, typed, address):
    before = machine.snapshot()
    for _ in range(2):
        assert f"{address} is bound to vfio-pci" in machine.call(f"bind {typed}")
    assert machine.driver(address) == "vfio-pci"
    for _ in range(2):
        machine.call(f"unbind {typed}")
    assert machine.snapshot() == before


def test_unbind_lets_the_kernel_choose_when_another_tool_bound_it(machine):
    machine.call(f"bind {NIC}")
    next(machine.root.glob("run/*")).unlink()
    assert "bound to e1000e" in machine.call(f"unbind {NIC}")


def test_unbind_can_be_repeated_after_the_former_driver_refused(machine):
    machine.call(f"bind {NIC}")
    machine.failing["e1000e", NIC] = OSError(errno.EIO, "Input/output error")
    assert "see dmesg" in machine.call(f"unbind {NIC}", 1)
    machine.failing.clear()
    assert "bound to e1000e" in machine.call(f"unbind {NIC}")


def test_unbind_names_the_process_that_uses_the_device(machine):
    machine.call(f"bind {NIC}")
    machine.put("proc/42/comm", "plv-bench")
    machine.link("proc/42/fd/5", machine.root / "dev/vfio/7")
    assert "in use by plv-bench (pid 42)" in machine.unchanged_by(f"unbind {NIC}")
    assert "in use by plv-bench (pid 42)" in machine.call("status")


def test_unbind_sees_a_user_of_the_device_file_of_iommufd(machine):
    machine.call(f"bind {NIC}")
    machine.put(machine.pci / "devices" / NIC / "vfio-dev/vfio2/dev", "511:2")
    machine.put("proc/42/comm", "qemu")
    machine.link("proc/42/fd/5", machine.root / "dev/vfio/devices/vfio2")
    assert "in use by qemu (pid 42)" in machine.unchanged_by(f"unbind {NIC}")


@pytest.mark.parametrize("nest", [lambda qps: qps, lambda qps: [qps]])
def test_bind_names_the_users_of_the_rdma_device(machine, nest):
    machine.put(machine.pci / "devices" / ERDMA / "infiniband/erdma_0/node_type", "")
    machine.put("sys/class/infiniband_verbs/uverbs1/ibdev", "erdma_0")
    machine.put("sys/class/infiniband_verbs/uverbs10/ibdev", "mlx5_0")
    for pid, node in (42, "uverbs1"), (43, "uverbs10"):
        machine.put(f"proc/{pid}/comm", "rping")
        machine.link(f"proc/{pid}/fd/3", machine.root / "dev/infiniband" / node)
    harmless = [{"ifname": "erdma_0", "type": "GSI", "comm": "ib_core"},
                {"ifname": "mlx5_0", "type": "RC", "comm": "nvme_rdma"}]
    machine.qps = nest(harmless + [{"ifname": "erdma_0", "type": "RC", "comm": "smc"},
                                   {"ifname": "erdma_0", "type": "RC", "comm": "rping", "pid": 42}])
    users = "in use by rping (pid 42), the kernel's smc"
    assert f"{ERDMA} is {users}; stop" in machine.unchanged_by(f"bind {NIC} {ERDMA}")
    assert users in machine.call("status")
    machine.qps = nest(harmless)
    shutil.rmtree(machine.root / "proc/42")
    machine.call(f"bind {ERDMA}")


def test_devices_of_linuxs_erdma_count_although_they_have_no_parent(machine):
    machine.put("sys/class/infiniband/rxe0/node_desc", "rxe")
    machine.put("sys/class/infiniband/erdma_0/node_desc", "Elastic RDMA Adapter stack")
    machine.qps = [{"ifname": "erdma_0", "type": "RC", "comm": "smc"},
                   {"ifname": "rxe0", "type": "RC", "comm": "rpcrdma"}]
    assert f"{ERDMA} is in use by the kernel's smc;" in machine.unchanged_by(f"bind {ERDMA}")
    machine.put("sys/class/infiniband/erdma_1/node_desc", "Elastic RDMA Adapter stack")
    assert "one of erdma_0 and erdma_1, may be in use" in machine.unchanged_by(f"bind {ERDMA}")
    machine.call(f"bind {NIC}")


@pytest.mark.parametrize("family, route, name", [
    ("-4", {"dst": "default", "dev": "eth1"}, "eth1"),
    ("-6", {"dst": "2001:db8::/64", "dev": "eth1", "table": "100"}, "eth1"),
    ("-4", {"dst": "default", "nexthops": [{"dev": "eth0"}, {"dev": "eth1"}]}, "eth1"),
    ("-4", {"dst": "10.0.0.0/8", "dev": "bond0.5"}, "bond0.5")])
def test_interface_that_carries_a_route_is_refused(machine, family, route, name):
    machine.put("sys/class/net/eth1/upper_bond0", "")
    machine.put("sys/class/net/bond0/upper_bond0.5", "")
    machine.routes[family] = [{"type": "blackhole", "dst": "10.9.0.0/16"}, route]
    assert f"routes through {name};" in machine.unchanged_by(f"bind {ERDMA} {NIC}")


def test_routes_of_a_virtio_nic_are_seen(machine):
    machine.add(OTHER, "virtio-pci", 8, net="virtio0/net/eth0")
    machine.routes["-4"] = [{"dst": "default", "dev": "eth0"}]
    assert "eth0" in machine.unchanged_by(f"bind {OTHER}")


def test_link_local_routes_do_not_count(machine):
    machine.routes["-6"] = [{"dst": dst, "dev": "eth1"} for dst in ("fe80::/64", "ff00::/8")]
    assert f"eth,ip=ADDR/LEN,port={NIC}" in machine.call(f"bind {NIC}")


def test_group_with_another_bound_device_is_refused_unless_both_go(machine):
    machine.add(OTHER, "igb", 7)
    machine.add("0000:ae:00.0", "pcieport", 7, kind="0x060400")
    assert f"group 7 with {OTHER} (igb);" in machine.unchanged_by(f"bind {NIC}")
    machine.call(f"bind {NIC} {OTHER}")
    machine.call(f"unbind {OTHER}")
    assert f"not viable: bind or unbind {OTHER} (igb)" in machine.call("status")


def test_disks_absent_devices_and_ordinary_users_are_refused(machine):
    machine.add(OTHER, "nvme", 8, kind="0x010802")
    assert "neither an RDMA nor a network" in machine.unchanged_by(f"bind {OTHER}")
    assert "no PCI device at 0000:01:02.3" in machine.unchanged_by("bind 1:2.3")
    machine.root_user = False
    for line in f"bind {NIC}", f"unbind {NIC}", "hugepages 2M":
        assert "needs root" in machine.unchanged_by(line)


@pytest.mark.parametrize("error", [OSError(errno.EINVAL, "Invalid argument"), KeyboardInterrupt()])
def test_failed_or_interrupted_bind_puts_every_device_back(machine, error):
    machine.failing["vfio-pci", NIC] = error
    text = machine.unchanged_by(f"bind {ERDMA} {NIC}")
    assert f"{ERDMA} is back with erdma" in text and f"{NIC} is back with e1000e" in text


def test_no_iommu_is_opt_in_and_switched_off_again_on_failure(machine):
    switch = SETUP["NOIOMMU_SWITCH"]
    machine.add(OTHER, "erdma", None, ids="1ded:107f")
    machine.put("sys/module/vfio/refcnt", "0")
    assert "--noiommu" in machine.unchanged_by(f"bind {OTHER}")
    assert "CONFIG_VFIO_NOIOMMU" in machine.unchanged_by(f"bind {OTHER} --noiommu")
    machine.put(switch, "N")
    assert "only root" in machine.unchanged_by(f"bind {OTHER} --noiommu --user 1000")
    machine.failing["vfio-pci", OTHER] = OSError(errno.EINVAL, "Invalid argument")
    machine.unchanged_by(f"bind {OTHER} --noiommu")
    machine.failing.clear()
    assert f"open it as {OTHER},noiommu=1" in machine.call(f"bind {OTHER} --noiommu")
    assert (machine.root / switch).read_text() == "Y\n"


def test_group_is_handed_over_after_udev_has_finished(machine):
    machine.put("run/udev/control", "")
    machine.call(f"bind {ERDMA} --user root")
    assert machine.commands == [("udevadm", "settle"),
                                ("chown", "+0", str(machine.root / "dev/vfio/3"))]


@pytest.mark.parametrize("line, shown", [
    (f"--dry-run bind {NIC} --user 5", "drivers/vfio-pci/bind\nchown +5"),
    (f"unbind {ERDMA} --dry-run", "drivers/erdma/bind\n"),
    ("hugepages -n 1G", "hugeadm --pool-pages-min 2097152:512")])
def test_dry_run_prints_commands_and_needs_no_root(machine, line, shown):
    machine.call(f"bind {ERDMA}")
    machine.root_user = False
    assert shown in machine.unchanged_by(line, 0)
    assert not machine.commands


@pytest.mark.parametrize("size, count", [("1G", 512), ("512MiB", 256), ("1.5gb", 768),
                                         ("64k", 1), ("0", 0)])
def test_hugepage_sizes_as_people_type_them(machine, size, count):
    assert machine.call(f"hugepages {size}").startswith(f"{count} hugepages of 2 MiB")


def test_hugepages_that_cannot_be_had_leave_the_pool_alone(machine):
    assert "only 1000 of 1536" in machine.unchanged_by("hugepages 3G")
    assert "only 4 GiB more" in machine.unchanged_by("hugepages 1T")
    assert "it offers 2 MiB" in machine.unchanged_by("hugepages 1G --page-size 1G")


@pytest.mark.parametrize("ids, kind, device", [
    ("15b3:1014", "ConnectX", f"{OTHER},ip=ADDR"), ("15b3:101e", "ConnectX", f"{OTHER},ip=ADDR"),
    ("15b3:101d", "NIC", f"eth,ip=ADDR/LEN,port={OTHER}")])
def test_only_virtual_functions_of_a_connectx_have_a_driver(machine, ids, kind, device):
    machine.add(OTHER, "mlx5_core", 9, ids=ids)
    listing, missing = machine.unchanged_by("status", 0).split("Missing:")
    assert [OTHER, kind, ids, "mlx5_core", "9"] in [line.split() for line in listing.splitlines()]
    assert OTHER not in missing
    assert machine.call(f"bind {OTHER}").endswith(f"open it as {device}\n")


def test_status_lists_devices_and_what_is_missing(machine):
    listing, missing = machine.unchanged_by("status", 0).split("Missing:")
    rows = [line.split() for line in listing.splitlines()]
    assert [ERDMA, "ERDMA", "1ded:107f", "erdma", "3"] in rows
    assert [NIC, "NIC", "8086:10d3", "e1000e", "7", "eth1"] in rows
    assert "IOMMU: yes" in listing and "0 free of 0" in listing and "Locked-memory" in listing
    assert f"plv-setup bind {ERDMA}\n" in missing and "plv-setup hugepages" in missing
    machine.call(f"bind {ERDMA}")
    machine.put("dev/vfio/3", "")
    machine.put(f"{POOL}/free_hugepages", "8")
    assert machine.call("status").endswith("Missing:\n  nothing\n")


@pytest.mark.parametrize("modules, config, summary, named", [
    ("", "", "vfio-pci unknown, no-IOMMU mode unknown, erdma unknown", []),
    ("kernel/fs/xfs.ko:", "CONFIG_X86=y", "vfio-pci no, no-IOMMU mode no, erdma no",
     ["CONFIG_VFIO_PCI", "CONFIG_VFIO_NOIOMMU", "CONFIG_INFINIBAND_ERDMA"]),
    ("a/vfio-pci.ko.xz:", "# CONFIG_VFIO_NOIOMMU is not set",
     "vfio-pci yes, no-IOMMU mode no, erdma no",
     ["CONFIG_VFIO_NOIOMMU", "CONFIG_INFINIBAND_ERDMA"]),
    ("a/vfio-pci.ko:\nb/erdma.ko.zst:", "CONFIG_VFIO_NOIOMMU=y",
     "vfio-pci yes, no-IOMMU mode yes, erdma yes", [])])
@pytest.mark.parametrize("is_built_in", [False, True])
def test_status_says_what_the_kernel_lacks(machine, is_built_in, modules, config, summary, named):
    machine.add(OTHER, "igb", None)
    for driver in "erdma", "vfio-pci":
        (machine.pci / "drivers" / driver).rmdir()
    machine.put("lib/modules/6.1.0/modules." + ("builtin" if is_built_in else "dep"), modules)
    if is_built_in:
        (machine.root / "proc/config.gz").write_bytes(gzip.compress(config.encode()))
    else:
        machine.put("boot/config-6.1.0", config)
    listing, missing = machine.call("status").split("Missing:")
    assert f"Kernel 6.1.0: {summary}\n" in listing
    assert [word.strip("();") for word in missing.split() if "CONFIG_" in word] == named
    if named:
        assert named[0] in machine.call(f"bind {OTHER} --noiommu", 1)
        assert machine.driver(OTHER) == "igb"


@pytest.mark.parametrize("line, named", [
    ("", "COMMAND"), ("bind eth0", "not a PCI address"), ("bind 00:20.0", "not a PCI address"),
    ("hugepages 1024", "with a unit"), ("bind 0:5.0 --user no-such-user", "no user")])
def test_bad_usage_exits_with_2(machine, capsys, line, named):
    with pytest.raises(SystemExit, match="2"):
        machine.call(line)
    assert named in capsys.readouterr().err


def test_built_program_runs(build_dir):
    assert b"hugepages" in subprocess.check_output([build_dir / "apps/setup/plv-setup", "--help"])


def test_commands_are_run_and_their_failures_quoted():
    system = SETUP["System"]()
    assert system.output("echo", "a b") == "a b\n"
    with pytest.raises(SETUP["Failure"], match="`sh -c 'echo why >&2; false'` failed: why"):
        system.output("sh", "-c", "echo why >&2; false")


@pytest.mark.skipif(sys.version_info < (3, 7), reason="this is that run")
def test_all_of_these_pass_on_python_3_6(build_dir):
    ast.parse(SCRIPT.read_text(), feature_version=(3, 6))
    python = build_dir / "python36/bin/python3.6"
    if not python.exists():
        pytest.skip("needs Python 3.6, which ./run test installs if micromamba is on PATH")
    done = subprocess.run([python, "-m", "pytest", __file__], capture_output=True, text=True,
                          timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
