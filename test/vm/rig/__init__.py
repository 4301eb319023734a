# SPDX-License-Identifier: BSD-3-Clause
"""Boot a guest with real VFIO and RDMA, and run commands there. See docs/internals/testing.md."""

from .adapter import Adapter, nic_mac
from .guest import USER, Guest, GuestJob, nic_address
from .host import Job, RigError, wait_until
from .network import Network

__all__ = ["USER", "Adapter", "Guest", "GuestJob", "Job", "Network", "RigError", "nic_address",
           "nic_mac", "wait_until"]
