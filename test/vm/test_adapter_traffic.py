# SPDX-License-Identifier: BSD-3-Clause
"""An adapter's traffic leaves plv-emu through a soft device, for another guest or for the host."""

import socket
import subprocess

import pytest
from rig import Guest, nic_mac
from rig.host import programs

OVER_UDP = "personality=roce,via=udp,timeout=18"
# The two ends swap their addresses and keys over a serial port.
PORT = "$(ls /dev/vport*p2)"


def guest_with_port(adapters, chardev):
    return Guest(iommu=False, adapters=adapters, qemu_args=[
        "-chardev", f"socket,id=peer,{chardev}", "-device", "virtio-serial-pci,id=peers,addr=8",
        "-device", "virtserialport,bus=peers.0,chardev=peer,nr=2"])


@pytest.fixture(scope="module", name="path")
def fixture_path(tmp_path_factory):
    return str(tmp_path_factory.mktemp("port") / "socket")


@pytest.fixture(scope="module", name="guest")
def fixture_guest(path):
    with guest_with_port([OVER_UDP], f"path={path},server=on,wait=off") as guest:
        bind_last_adapter(guest)
        yield guest


def bind_last_adapter(guest):
    guest.load_noiommu_vfio()
    guest.run(f"plv-setup hugepages 64M; plv-setup bind --noiommu {guest.adapters[-1].address}")


def start_exchange(guest, side):
    # The model routes by IP address alone, so any next hop will do.
    device = f"{guest.adapters[-1].device},next_hop={nic_mac(9)}"
    return guest.start(f"vm-exchange-plv {device} {side} <>{PORT} >&0")


def test_pmd_in_a_guest_exchanges_checked_data_with_udp_on_the_host(guest, path):
    with socket.socket(socket.AF_UNIX) as port:
        port.connect(path)
        inside = start_exchange(guest, 0)
        host = subprocess.run([programs()["vm-exchange-plv"], "udp", "1"], stdin=port, stdout=port,
                              stderr=subprocess.PIPE, text=True, timeout=200)
        assert host.returncode == 0 and "checked" in host.stderr, host.stderr + inside.stderr
        assert "checked" in inside.wait().stderr


def test_two_guests_exchange_checked_data(guest, path):
    # An adapter's address follows from its index, so this guest uses its second.
    with guest_with_port(["personality=roce", OVER_UDP], f"path={path}") as other:
        bind_last_adapter(other)
        jobs = [start_exchange(guest, 0), start_exchange(other, 1)]
        assert all("checked" in job.wait().stderr for job in jobs)
        assert not other.new_faults()
