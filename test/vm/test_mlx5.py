# SPDX-License-Identifier: BSD-3-Clause
"""Linux's mlx5 drivers and rdma-core's provider, unmodified, on two models of a ConnectX.

conftest.py fails a test on any fault of a model.
"""

import re
import signal

import pytest
from linux_rping import pings_of
from perftest_report import read_report
from rig import Guest

PORT = 18515
IPV4_GID = 1  # after the link-local one
RDMA_CORE_TESTS = "/usr/bin/python3 -B /src/test/compat/rdma_core.py"


@pytest.fixture(scope="module", name="guest")
def fixture_guest():
    with Guest(adapters=["model=mlx5"] * 2) as guest:
        guest.load_mlx5()
        guest.run("until grep -q ffff: /sys/class/infiniband/mlx5_1/ports/1/gids/"
                  f"{IPV4_GID}; do sleep 0.1; done")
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
