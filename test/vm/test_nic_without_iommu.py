# SPDX-License-Identifier: BSD-3-Clause
"""eth on QEMU's vmxnet3 in VFIO's no-IOMMU mode, as on a small virtual machine.

With an IOMMU that NIC faults: DPDK gives it commands before the address of their arguments.
"""

import pytest
from rig import Guest
from test_roce import (FULL_FRAMES, JUMBO, LINUX_JUMBO, NIC, exchange_in_guest, nic_on_hub,
                       start_linux)

DEVICE = f"eth,ip=10.0.0.3/24,port={NIC}"
GIANT_PAGES = "/sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages"
SMALL_PAGES = "/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"


@pytest.fixture(scope="module", name="guest")
def fixture_guest():
    """Its default hugepage is of 1 GiB. There is room above 4 GiB, unless the kernel is there."""
    with Guest(iommu=False, nics=1, kernel_args="nokaslr default_hugepagesz=1G hugepages=1",
               qemu_args=["-machine", "max-ram-below-4g=1G", *nic_on_hub("vmxnet3")]) as guest:
        start_linux(guest)
        guest.load_noiommu_vfio()
        guest.run(f"plv-setup bind --noiommu {NIC}")
        yield guest


def test_only_hugepage_of_1_gib_carries_checked_data(guest):
    assert guest.run(f"cat {GIANT_PAGES} {SMALL_PAGES}").stdout.split() == ["1", "0"]
    exchange_in_guest(guest, DEVICE)


def test_lack_of_hugepages_is_named(guest):
    job = guest.run(f"echo 0 >{GIANT_PAGES}; eth-host {DEVICE}", check=False)
    assert job.status == 1 and "32 MiB of free hugepages, before any virtual port" in job.stderr


def test_full_frames_carry_checked_data_in_hugepages_that_are_not_the_default(guest):
    guest.run(f"echo 0 >{GIANT_PAGES}; echo 32 >{SMALL_PAGES}; {LINUX_JUMBO}")
    exchange_in_guest(guest, f"eth,ip=2001:db8:1::3/64,mtu={JUMBO},port={NIC}", FULL_FRAMES)
