# SPDX-License-Identifier: BSD-3-Clause
"""Linux's mlx5 drivers and rdma-core's provider, unmodified, and our two routes, on three models.

Linux has the first two adapters, where the `verbs` device works too. vfio-pci has the third.
conftest.py fails a test on any fault of a model.
"""

import json
import re
import signal

import pytest
from checked import assert_verified, exchange, passed
from linux_rping import pings_of
from perftest_report import read_report
from rig import Guest
from rig.host import SOURCE

PORT = 18515
IPV4_GID = 1  # after the link-local one
RDMA_CORE_TESTS = "/usr/bin/python3 -B /src/test/compat/rdma_core.py"
# Linux keeps a dead region's key for the next region, and lets requests change such keys.
LINUX_DIFFERS = ["remote_access_with_a_stale_key_fails_and_writes_nothing",
                 "local_piece_with_a_stale_key_fails_and_writes_nothing",
                 "receive_with_a_stale_key_fails_and_writes_nothing",
                 "key_that_has_been_used_dies_with_its_region",
                 "ordinary_region_cannot_be_mapped_or_invalidated"]
REQUESTS = ["WRITE", "WRITE_IMM", "SEND", "SEND_IMM", "SEND_INV", "READ", "COMPARE_SWAP",
            "FETCH_ADD", "LOCAL_INV", "REG_MR", "BIND_MW"]

each_route = pytest.mark.parametrize("route", ["verbs", "vfio"])


@pytest.fixture(scope="module", name="guest")
def fixture_guest():
    with Guest(adapters=["model=mlx5"] * 3) as guest:
        guest.load_mlx5()
        guest.take_connectx(guest.adapters[2])
        yield guest


@pytest.fixture(autouse=True)
def drivers_do_not_warn(guest):
    yield
    assert not re.search(r"mlx5|infiniband", guest.console), guest.console


def run_pair(guest, command):
    """Run a program against itself, from one adapter to the other; return both outputs."""
    server = guest.serve(f"{command} -d mlx5_0", PORT)
    client = guest.run(f"{command} -d mlx5_1 127.0.0.1")
    return client.stdout, server.wait().stdout


def test_devinfo_shows_an_active_roce_port(guest):
    info = guest.run("ibv_devinfo -v -d mlx5_0").stdout
    assert "PORT_ACTIVE" in info and "ATOMIC_HCA" in info
    assert re.search(rf"GID\[ *{IPV4_GID}\]:\s+::ffff:{guest.adapters[0].ip}, RoCE v2", info), info


# With -e they sleep until an interrupt, rather than share the guest's one CPU by spinning.
@pytest.mark.parametrize("arguments", ["rc_pingpong -s 20000", "ud_pingpong", "srq_pingpong"],
                         ids=lambda arguments: arguments.split()[0])
def test_pingpong_carries_checked_data(guest, arguments):
    client, server = run_pair(guest, f"ibv_{arguments} -g {IPV4_GID} -c -e -n 100 -r 20")
    assert "100 iters" in client
    # They report wrong data, but still exit with 0.
    assert "invalid data" not in client + server


def test_rping_connects_through_qp1(guest):
    common = f"-a {guest.adapters[0].ip} -p {PORT} -C 10 -S 3000 -V -v"
    server = guest.start(f"rping -s {common}")
    server.wait_for(lambda: "LISTEN" in guest.run("rdma resource show cm_id").stdout, "a listener")
    assert pings_of(guest.start(f"rping -c {common}")) == 10
    assert pings_of(server) == 10


@pytest.mark.parametrize("command, size", [
    ("ib_write_bw -c RC -s 64 -I 64", 64), ("ib_send_bw -c UD -s 1024", 1024),
    ("ib_atomic_bw -c DC", 8)], ids=["RC", "UD", "DC"])
def test_perftest(guest, command, size):
    client, _ = run_pair(guest, f"{command} -x {IPV4_GID} -F -n 300")
    report = read_report(client)
    assert (report.size, report.iterations) == (size, 300)


def test_rdma_cores_dc_tests_pass(guest):
    # Its modules import each other, and can be loaded only from utils on.
    output = guest.run(f"{RDMA_CORE_TESTS} utils test_mlx5_dc --dev mlx5_0 --gid {IPV4_GID}").stdout
    outcomes = dict(re.findall(r"^outcome \S+\.test_(\w+) (\w+)", output, re.MULTILINE))
    assert outcomes == {
        "dc_send": "passed",
        "dc_rdma_write": "passed",
        "dc_rdma_write_stream": "passed",
        "dc_send_stream_bad_flow": "passed",
        "dc_send_stream_bad_flow_qp": "passed",
        # The model advertises neither congestion control nor on-demand paging.
        "dc_ah_to_qp_mapping": "skipped",
        "odp_dc_traffic": "skipped",
    }, output


def device(guest, route):
    """Ours, whose peer is mlx5_0."""
    return {"verbs": "verbs,dev=mlx5_1",
            "vfio": f"{guest.adapters[2].device},next_hop={guest.adapters[0].mac}"}[route]


def test_descriptors_and_completions_equal_rdma_cores(guest):
    report = json.loads(guest.run("vm-connectx-compare mlx5_0 1 3000").stdout)
    counts = report["compared"]
    assert counts.pop("BIND_MW of type 1") >= 100
    assert set(counts) == {*REQUESTS, "receive", "shared receive", "completion", "error completion"}
    assert min(counts.values()) >= 1000, counts
    manual = (SOURCE / "docs/internals/mlx5.md").read_text().lower()
    for reason, count in report["differences"].items():
        assert count and f"- {reason.lower()}.\n" in manual, reason


@pytest.mark.parametrize("options, is_direct", [("", True), (",direct=off", False)])
def test_verbs_device_has_our_data_path_unless_told_otherwise(guest, options, is_direct):
    command = f"plv-info --json --selftest -d verbs,dev=mlx5_1{options}"
    info, *checks = map(json.loads, guest.run(command, user=True).stdout.splitlines())
    assert info["firmware"].endswith(" direct") == is_direct
    assert {check["check"] for check in checks if check["result"] != "passed"} == (
        {"tables"} if is_direct else {"tables", "fast-reg", "dc"})


def test_tools_find_the_adapter_on_vfio_pci(guest):
    address = guest.adapters[2].address
    assert re.search(f"{address} +ConnectX adapter, bound", guest.run("plv-info").stdout)
    assert "of one host" in guest.run(f"plv-info -d {address},ip=224.0.0.1", check=False).stderr
    report = guest.run("plv-info --selftest", user=True).stdout
    assert address in report and report.endswith(" 0 failed, 0 skipped\n")


@pytest.mark.parametrize("route, least", [("verbs", 190), ("vfio", 200)])
def test_conformance(guest, route, least):
    left_out = f"--except {','.join(LINUX_DIFFERS)}" if route == "verbs" else ""
    command = f"conformance --shared --deadline 100 {left_out} {device(guest, route)}"
    assert passed(guest.run(command, user=True, timeout=600)) >= least


@each_route
def test_we_and_linux_exchange_checked_data(guest, route):
    exchange(guest, (f"vm-exchange-plv {device(guest, route)}", True),
             ("vm-exchange-verbs mlx5_0", False))
    job = guest.run(f"vm-connectx-dc {device(guest, route)} mlx5_0", user=True)
    assert "checked" in job.stdout


@each_route
def test_linuxs_rping_pings_our_server(guest, route):
    server = guest.start(f"rping_peer {device(guest, route)} server :7174 5 5000", user=True)
    server.wait_for_output("listening")
    near, far = guest.adapters[0].ip, guest.adapters[1 if route == "verbs" else 2].ip
    source = f"-I {near}" if route == "vfio" else ""
    assert pings_of(guest.start(f"rping -c -V -v -C 5 -S 5000 {source} -a {far}")) == 5
    assert server.wait().stdout == "5 pings, then disconnected\n"


@each_route
def test_adapter_works_after_our_program_is_killed_under_load(guest, route):
    adapter = guest.adapters[1 if route == "verbs" else 2]
    doorbells = adapter.report()["doorbells"]
    common = f"-d {device(guest, route)} --pair"
    load = guest.start(f"exec plv-bench write_bw {common} -b -q 4 -s 4096 -D 600", user=True)
    load.wait_for(lambda: adapter.report()["doorbells"] > doorbells + 200, "traffic")
    load.kill(signal.SIGKILL)
    load.wait(check=False)
    tests = ["send_bw", "read_bw -c DC"]
    assert_verified(guest.start("\n".join(
        f"plv-bench {test} {common} --verify --json -s 5000 -n 50 --timeout 100" for test in tests),
        user=True), len(tests))


def test_linux_takes_the_adapter_back_from_vfio_pci(guest):
    adapter = guest.adapters[2]
    guest.run(f"plv-info -d {adapter.device}; plv-setup unbind {adapter.address}")
    try:
        guest.run("until ibv_devinfo -d mlx5_2; do sleep 0.1; done")
    finally:
        guest.take_connectx(adapter)


def test_linux_cleans_up_after_a_killed_program_and_then_the_function(guest):
    adapter = guest.adapters[1]
    doorbells = adapter.report()["doorbells"]
    command = f"ib_write_bw -c DC -x {IPV4_GID} -F -b -s 4096 -D 600"
    jobs = [guest.serve(f"exec {command} -d mlx5_0", PORT),
            guest.start(f"exec {command} -d mlx5_1 127.0.0.1")]
    jobs[1].wait_for(lambda: adapter.report()["doorbells"] > doorbells + 50, "traffic")
    for job in jobs:
        job.kill(signal.SIGKILL)
    for job in jobs:
        job.wait(check=False)
    # It takes its pages back, which the model permits only once the function has stopped.
    guest.run(f"echo {adapter.address} >/sys/bus/pci/drivers/mlx5_core/unbind")
    assert adapter.driver() == ""
    guest.run(f"echo {adapter.address} >/sys/bus/pci/drivers/mlx5_core/bind")
    guest.run("until ibv_devinfo -d mlx5_1; do sleep 0.1; done")
