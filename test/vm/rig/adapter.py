# SPDX-License-Identifier: BSD-3-Clause
"""An adapter that plv-emu gives to a guest, and the drivers that can own it."""

import json
import os
import signal
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

from .host import HostJob, RigError

if TYPE_CHECKING:
    from .guest import Guest

FIRST_SLOT = 5


class Report(TypedDict):
    """The model's own account of an adapter, since the guest booted."""

    faults: int
    first_fault: str
    interrupts: int
    doorbells: int
    commands: int
    regions_by_level: list[int]
    iommu_walks: int


def nic_mac(index: int) -> str:
    return f"52:54:00:00:00:{index + 1:02x}"


def read_reports(model: HostJob) -> list[Report]:
    """Have plv-emu write its report afresh, and read it."""
    path = model.stem.with_suffix(".json")
    path.unlink(missing_ok=True)
    model.process.send_signal(signal.SIGUSR1)
    model.wait_for(path.exists, "its report")
    reports: list[Report] = json.loads(path.read_text())["adapters"]
    return reports


@dataclass(frozen=True)
class Adapter:
    """The guest's adapter number `index`. Its interface is eth<index>.

    For ERDMA that is a virtio NIC. A ConnectX brings its own, so a guest has only one kind.
    """

    guest: "Guest"
    index: int
    options: str

    @property
    def needs_nic(self) -> bool:
        return "model=mlx5" not in self.options

    @property
    def address(self) -> str:
        return f"0000:00:{FIRST_SLOT + self.index:02x}.0"

    @property
    def ip(self) -> str:
        # Models find each other by address throughout the host, so each rig has its own subnet.
        network = 127 if "via=udp" in self.options else 10
        return f"{network}.{os.getpid() >> 8 & 255}.{os.getpid() & 255}.{self.index + 1}"

    @property
    def mac(self) -> str:
        return nic_mac(self.index)

    @property
    def device(self) -> str:
        """The device string for the PMD."""
        return f"{self.address},ip={self.ip}{'' if self.guest.iommu else ',noiommu=1'}"

    @property
    def model(self) -> str:
        """The device string for plv-emu."""
        return f"emu,ip={self.ip},mac={self.mac},slot={FIRST_SLOT + self.index},{self.options}"

    def report(self) -> Report:
        return read_reports(self.guest.machine)[self.index]

    def driver(self) -> str:
        """The name of the kernel driver that is bound, or ''."""
        link = self.guest.run(f"readlink /sys/bus/pci/devices/{self.address}/driver", check=False)
        return os.path.basename(link.stdout.strip())

    def linux_name(self) -> str:
        """The RDMA device's name, while Linux's driver has the adapter."""
        for link in json.loads(self.guest.run("rdma -j link").stdout):
            if link.get("netdev") == f"eth{self.index}":
                return str(link["ifname"])
        raise RigError(f"Linux has no RDMA device for {self.address}:\n{self.guest.console}")
