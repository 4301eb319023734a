# SPDX-License-Identifier: BSD-3-Clause
"""The tests that need what a probe of lacks.c may find missing. This is also a plugin of pytest."""

import os
from fnmatch import fnmatchcase

import pytest

# By probe: patterns for cmocka's "PROGRAM ARGUMENTS: CASE", or pytest's "FILE::CASE[PARAMETERS]".
# The conformance suite asks for itself, as its answer depends on the device.
NEEDS = {
    "process_vm": ["test_shm_private: test_send_and_write_are_copied_once",
                   "test_shm_private: test_send_is_scattered_over_a_receive",
                   "test_shm_private: test_deregistered_source_is_not_read",
                   "test_behaviour.py::test_behaviour?shm?"],
    "robust_futexes": ["test_deaths.py::test_no_request_to_a_reaped_shm_peer_succeeds*"],
    "madvise": ["test_emu_embedded: test_memory_that_the_model_cannot_use_is_refused",
                "test_pci: *hugepage*", "test_behaviour.py::test_answers*",
                "test_host_manners *: test_registering_forbidden_hugepages_is_refused"],
    "steering": ["test_cm_connect udp*: test_cm_on_a_further_poller_*",
                 "test_behaviour.py::test_behaviour?udp?",
                 "test_shell.py::test_every_mode_moves_messages?udp?",
                 "test_shell.py::test_loss_and_mtu_reach_the_device_*",
                 "test_limits udp*: pollers_stop_at_max_pollers"],
    "udp_groups": ["test_limits udp*: groups_stop_at_*"],
    "shared_addresses": ["test_channel udp*", "test_host_* udp: *", "test_roce_udp: *",
                         "test_docs.py::*udp*", "test_channel_examples.py::*udp*",
                         "test_deaths.py::*udp*", "test_sharing.py::*", "test_resources.py::*udp*",
                         "test_unmapping.py::*udp*", "test_reach.py::*", "*.py::*udp*ip=*",
                         "*.py::*wired*", "*.py::test_a_host_can_be_dialled_by_name",
                         "test_processes.py::*udp*", "test_processes.py::*_shared_address_*",
                         "test_programs.py::*udp*"],
    "packet_rings": ["test_eth_network.py::*", "test_deaths.py::*[[-]eth*",
                     "test_resources.py::*[[-]eth*", "test_unmapping.py::*[[-]eth*"],
    "a_real_processor": [
        "test_shm_round_trips: test_round_trips_take_no_page_fault",
        "test_unmapping.py::test_target_survives_when_glibc_trims_the_heap*",
        # These load our library into the host's programs, or ask the host's loader about it.
        "test_library.py::*", "test_discovery.py::*", "test_imports.py::*",
        "test_programs.py::test_a_program_under_plv_run_is_shown"],
}


def rules(lacks: str) -> str:
    """$PLV_SKIP, from the output of lacks.c."""
    reasons = dict(line.split(" ", 1) for line in lacks.splitlines())
    return "".join(f"{pattern}\t{reasons[probe]}\n"
                   for probe, patterns in NEEDS.items() if probe in reasons for pattern in patterns)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for line in os.environ["PLV_SKIP"].splitlines():
        pattern, reason = line.split("\t")
        for item in items:
            if fnmatchcase(f"{item.path.name}::{item.name}", pattern):
                item.add_marker(pytest.mark.skip(reason=reason))
