# SPDX-License-Identifier: BSD-3-Clause
"""plv-setup's refusals and the VFIO back end's errors, against a real kernel and ordinary NICs."""

import re

import pytest
from rig import USER, Guest, nic_address

ALONE, TWIN_A, TWIN_B = "0000:00:08.0", "0000:01:01.0", "0000:01:02.0"
VIRTIO = nic_address(0)
DEVICES = ["-device", "e1000e,romfile=,addr=8,mac=52:54:00:aa:00:01",
           # The IOMMU cannot tell apart what is behind a conventional bridge: one group.
           "-device", "i82801b11-bridge,id=bridge,addr=9",
           "-device", "e1000e,romfile=,bus=bridge,addr=1",
           "-device", "e1000e,romfile=,bus=bridge,addr=2"]


@pytest.fixture(scope="class", name="guest")
def fixture_guest(request):
    with Guest(iommu=request.cls.iommu, nics=1, qemu_args=DEVICES) as guest:
        guest.run("modprobe e1000e")
        yield guest


def error_of(guest, command, user=False):
    job = guest.run(command, user=user, check=False)
    assert job.status == 1, job.stdout + job.stderr
    return job.stderr


def driver(guest, address):
    return guest.run(f"basename $(readlink /sys/bus/pci/devices/{address}/driver)").stdout.strip()


class TestWithIommu:
    iommu = True

    @pytest.fixture(name="bound")
    def fixture_bound(self, guest):
        guest.run(f"[ -e /sys/bus/pci/drivers/vfio-pci/{ALONE} ] || plv-setup bind 0:8.0")

    def test_unbound_or_wrong_device_names_the_remedy(self, guest):
        error = error_of(guest, "pci_probe open 1:1.0")
        assert f"to e1000e; run `plv-setup bind {TWIN_A}`" in error
        assert "is a 1af4:1041 device" in error_of(guest, f"plv-info -d {VIRTIO},ip=10.0.0.1")

    def test_nic_binds_only_without_routes_and_comes_back(self, guest):
        guest.run("ip address add 10.0.0.1/24 dev eth0; ip link set eth0 up")
        assert "routes through eth0" in error_of(guest, f"plv-setup bind {VIRTIO}")
        guest.run("ip netns add away; ip link set eth0 netns away")
        assert "another network namespace" in error_of(guest, f"plv-setup bind {VIRTIO}")
        guest.run(f"ip -n away link set eth0 netns 1 up; plv-setup bind {VIRTIO}")
        assert driver(guest, VIRTIO) == "vfio-pci"
        guest.run(f"plv-setup unbind {VIRTIO}; ip link show eth0")

    def test_shared_group_needs_every_member(self, guest):
        assert f"{TWIN_B} (e1000e)" in error_of(guest, f"plv-setup bind {TWIN_A}")
        assert driver(guest, TWIN_A) == "e1000e"
        guest.run(f"plv-setup bind {TWIN_A} {TWIN_B}; pci_probe open {TWIN_A}\n"
                  f"plv-setup unbind {TWIN_B}")
        error = error_of(guest, f"pci_probe open {TWIN_A}")
        assert f"not viable: other drivers hold {TWIN_B} (e1000e)" in error
        guest.run(f"plv-setup unbind {TWIN_A}")

    def test_user_can_open_and_map_only_once_given_the_group(self, guest, bound):
        guest.run("chown 0 /dev/vfio/[0-9]*")
        assert f"plv-setup bind {ALONE} --user" in error_of(guest, "pci_probe open 0:8.0", True)
        guest.run(f"plv-setup bind {ALONE} --user {USER}")
        found = guest.run("pci_probe open 0:8.0 alloc 4096 malloc 64 read-only 64", user=True)
        assert found.stdout == f"{ALONE} of 3: 5 vectors, MAC aa005452\n" + 2 * "IOVA = VA\n"

    def test_locked_memory_limit_names_the_amount_needed(self, guest, bound):
        guest.run("chmod 666 /dev/vfio/[0-9]*")
        error = error_of(guest, "ulimit -l 100; pci_probe open 0:8.0 malloc 64 malloc 64", True)
        guest.run("chmod 600 /dev/vfio/[0-9]*")
        assert "limit is 100 KiB and at least 128 KiB is needed" in error

    def test_mapping_limit_names_the_parameter(self, guest, bound):
        limit = "/sys/module/vfio_iommu_type1/parameters/dma_entry_limit"
        error = error_of(guest, f"trap 'echo 65535 >{limit}' EXIT; echo 2 >{limit}\n"
                         "pci_probe open 0:8.0 malloc 4 malloc 4 malloc 4")
        assert re.search("all 2 DMA mappings.*dma_entry_limit", error)

    def test_device_in_use_is_neither_opened_nor_unbound(self, guest, bound):
        holder = guest.start("exec pci_probe open 0:8.0 hold 600")
        holder.wait_for_output("vectors")
        assert "is in use" in error_of(guest, "pci_probe open 0:8.0")
        assert f"pci_probe (pid {holder.pid})" in error_of(guest, f"plv-setup unbind {ALONE}")
        assert f"pci_probe (pid {holder.pid})" in guest.run("plv-setup status").stdout

    def test_pool_grows_and_shrinks_and_its_end_is_not_sigbus(self, guest):
        probe = "pci_probe region 4096 region 4096 region 4096"
        assert guest.run(f"plv-setup hugepages 8M >&2; {probe}").stdout.split()[2::4] == [
            "2048", "2048", "4"]
        guest.run("mount -t cgroup2 none /sys/fs/cgroup; cd /sys/fs/cgroup; mkdir small\n"
                  "echo +hugetlb >cgroup.subtree_control; echo 6M >small/hugetlb.2MB.max")
        limited = guest.run(f"echo $$ >/sys/fs/cgroup/small/cgroup.procs; {probe}")
        assert limited.stdout.split()[2::4] == ["2048", "4", "4"]
        assert guest.run(f"plv-setup hugepages 0 >&2; {probe}").stdout.split()[2::4] == 3 * ["4"]


class TestWithoutIommu:
    iommu = False

    @pytest.fixture(autouse=True)
    def unload_vfio(self, guest):
        yield
        guest.run("for module in vfio_pci vfio_pci_core vfio_iommu_type1 vfio; do\n"
                  "[ ! -e /sys/module/$module ] || rmmod $module; done")

    def test_bind_is_opt_in_and_needs_a_kernel_with_the_mode(self, guest):
        assert "--noiommu" in error_of(guest, f"plv-setup bind {TWIN_A}")
        assert "CONFIG_VFIO_NOIOMMU" in error_of(guest, f"plv-setup bind {TWIN_A} --noiommu")
        assert driver(guest, TWIN_A) == "e1000e"

    def test_bind_that_the_kernel_refuses_rolls_back(self, guest):
        # A switch that reads as on while the mode is off: vfio-pci's probe then fails.
        switch = "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode"
        guest.load_noiommu_vfio()
        error = error_of(guest, f"echo Y >switch; mount --bind switch {switch}\n"
                         f"trap 'umount {switch}' EXIT; plv-setup bind {TWIN_A}")
        assert "is back with e1000e" in error and "vfio-pci/bind: Invalid argument" in error
        guest.run(f"cd /sys/bus/pci/devices/{TWIN_A}; ls net; grep -x '(null)' driver_override")

    def test_open_is_opt_in_and_needs_root_and_writable_memory(self, guest):
        guest.load_noiommu_vfio()
        guest.run(f"plv-setup bind {ALONE} --noiommu")
        probe = f"pci_probe open-noiommu {ALONE}"
        assert "noiommu=1" in error_of(guest, f"pci_probe open {ALONE}")
        assert "run as root" in error_of(guest, probe, True)
        guest.run(f"plv-setup hugepages 16M; {probe} alloc 4 alloc 8192 malloc 4096")
        assert "read-only" in error_of(guest, f"{probe} read-only 4096")
        assert "bound to e1000e" in guest.run(f"plv-setup unbind {ALONE}").stdout
