# SPDX-License-Identifier: BSD-3-Clause
"""The `verbs` device on Linux's soft-RoCE, soft-iWARP and erdma drivers, in one guest.

Soft-RoCE has UDP port 4791 on every address, so its peer `udp` is in a namespace of its own.
"""

import json

import pytest
from checked import DIAGNOSES, assert_verified, passed
from linux_rping import pings_of
from rig import Guest

RXE, FAR, SIW = "192.0.2.1", "192.0.2.2", "198.51.100.1"
UDP = f"udp,ip={FAR}"
IN_FAR = "ip netns exec far"
SETUP = f"""
modprobe -a veth dummy crc32c_generic siw
ip netns add far
ip link add near type veth peer name far netns far
ip link add siwnet type dummy
ip address add {RXE}/24 dev near
ip address add {SIW}/24 dev siwnet
ip link set near up
ip link set siwnet up
ip -n far address add {FAR}/24 dev far
ip -n far link set far up
ip -n far link set lo up
rdma link add siw0 type siw netdev siwnet
"""
ECHO = "/build/apps/examples/echo"
SUITE_SECONDS = 900

# The cases that a driver is not given, and why.
LONG = ["stream_stays_in_order_as_rings_and_16_bit_indices_wrap"]  # 67,000 messages
TIMING = ["send_completes_before_its_reply_arrives_if_acks_go_first"]  # the kernel's threads decide
RXE_DIFFERS = [
    # It checks a piece packet by packet, so the first ones have moved by then.
    "local_piece_one_byte_past_the_region_fails_and_writes_nothing",
    "receive_one_byte_past_the_region_fails_and_writes_nothing",
    # It delivers a datagram for a group's address to the one QP that it names.
    "only_attached_qps_with_the_qkey_get_a_copy",
]
# Both QPs of an iWARP connection fail together, so the peer's failure may fire the CQ.
IWARP_DIFFERS = ["solicited_arming_fires_only_for_a_solicited_message_or_an_error"]
SIW_DIFFERS = [
    # A SEND that finds no receive ends the connection.
    "qps_take_shared_receives_in_order_and_wait_when_there_is_none",
    # Requests complete before the peer has them.
    "eight_posted_before_the_failure_and_two_after_give_ten_flushes_on_each_queue",
    "requests_after_a_failed_one_are_flushed_and_never_run",
    "request_to_a_destroyed_qp_runs_out_of_retries",
    "request_to_a_failed_qp_runs_out_of_retries",
    "each_qp_that_goes_gives_back_the_places_of_its_own_unpolled_receives",
    "memory_never_changes_after_deregistration_under_a_stream_of_writes",
    # It is refused, as the driver would place the bytes wrongly.
    "region_answers_at_the_address_chosen_for_it",
]
LEFT_OUT = {
    "rxe": LONG + TIMING + DIAGNOSES + RXE_DIFFERS,
    "siw": LONG + TIMING + DIAGNOSES + IWARP_DIFFERS + SIW_DIFFERS,
    "erdma": LONG + TIMING + DIAGNOSES + IWARP_DIFFERS,
}
LEAST_PASSED = {"rxe": 150, "siw": 105, "erdma": 120}

each_driver = pytest.mark.parametrize("driver", LEFT_OUT)


@pytest.fixture(scope="module", name="guest")
def fixture_guest():
    with Guest(iommu=False, adapters=["personality=iwarp,timeout=16"]) as guest:
        guest.load_erdma()
        guest.run(SETUP)
        guest.load_soft_roce("near")
        yield guest


def device(driver):
    return "verbs,dev=" + {"rxe": "rxe0", "siw": "siw0", "erdma": "erdma_0"}[driver]


def address(guest, driver):
    return {"rxe": RXE, "siw": SIW, "erdma": guest.adapters[0].ip}[driver]


def conformance(guest, driver, arguments, prefix=""):
    return passed(guest.run(f"{prefix} conformance --except {','.join(LEFT_OUT[driver])} "
                            f"{arguments}", timeout=SUITE_SECONDS))


def test_each_card_is_listed(guest):
    rows = [json.loads(line) for line in guest.run("plv-info --json").stdout.splitlines()]
    assert {f"{device(driver)},port=1" for driver in LEFT_OUT} <= {row["device"] for row in rows}


def test_it_is_refused_under_plv_run(guest):
    job = guest.run(f"plv-run plv-info -d {device('rxe')}", check=False)
    assert job.status == 1 and "start the program without plv-run" in job.stderr


@each_driver
def test_conformance(guest, driver):
    assert conformance(guest, driver, device(driver)) >= LEAST_PASSED[driver]


def test_conformance_between_soft_roce_and_udp(guest):
    """The cases that put packets on the wire. The first device is the requester's."""
    for cases in "test_transfer", "test_atomics", "test_order", "remote_access", "datagram_":
        assert conformance(guest, "rxe",
                           f"--filter {cases} --peer-netns /run/netns/far {device('rxe')} {UDP}")
    for cases in "send_with_immediate_of", "test_atomics":
        assert conformance(guest, "rxe",
                           f"--filter {cases} --peer-netns /proc/1/ns/net {UDP} {device('rxe')}",
                           IN_FAR)


@each_driver
def test_bench_verifies_its_data(guest, driver):
    tests = ["write_bw", "read_bw", "send_bw -R"]
    assert_verified(guest.start("\n".join(
        f"plv-bench {test} -d {device(driver)} --pair --verify --json -s 5000 -n 50 --timeout 100"
        for test in tests)), len(tests))


def test_bench_between_two_processes_on_one_card(guest):
    command = f"plv-bench write_bw --verify --json -n 5 --timeout 100 -p 18515 -d {device('rxe')}"
    server = guest.serve(command, 18515)
    assert_verified(guest.start(f"{command} 127.0.0.1"), 1)
    server.wait()


@pytest.mark.parametrize("test", ["write_bw", "read_bw", "send_bw -R"])
def test_bench_between_soft_roce_and_udp(guest, test):
    command = f"plv-bench {test} --verify --json -s 5000 -n 50 --timeout 100 -p 18515"
    server = guest.serve(f"{command} -d {device('rxe')}", 18515)
    assert_verified(guest.start(f"{IN_FAR} {command} -d {UDP} {RXE}"), 1)
    server.wait()


def test_cm_suite_on_soft_roce(guest):
    """Both CMs have one address here, and Linux's chooses the MTU and connects no UC QPs."""
    job = guest.run(f"test_cm_connect {device('rxe')} '*_uc_qps_*' '*_mtus_*' '*_reach_both_qps'"
                    " '*_bad_binds_*' '*_burst_*' '*_partition' '*_ipv6_*' '*_starts_late'")
    assert passed(job) >= 10


@each_driver
def test_linuxs_rping_pings_our_server(guest, driver):
    server = guest.start(f"rping_peer {device(driver)} server :7174 5 5000")
    server.wait_for_output("listening")
    assert pings_of(guest.start(f"rping -c -V -v -C 5 -S 5000 -a {address(guest, driver)}")) == 5
    assert server.wait().stdout == "5 pings, then disconnected\n"


@pytest.mark.parametrize("driver, client", [("rxe", "verbs"), ("rxe", "udp"), ("erdma", "verbs")])
def test_channel_echoes(guest, driver, client):
    guest.start(f"{ECHO} {device(driver)}")
    guest.run("until rdma resource show cm_id | grep 'LISTEN.*:7471'; do sleep 0.2; done")
    prefix, name = (IN_FAR, UDP) if client == "udp" else ("", device(driver))
    text = "0123456789" * 3000
    job = guest.run(f"{prefix} {ECHO} {name} {address(guest, driver)}:7471 {text}")
    assert job.stdout == text + "\n"
