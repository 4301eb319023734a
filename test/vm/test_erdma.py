# SPDX-License-Identifier: BSD-3-Clause
"""Our PMD on vfio-pci and Linux's driver, each on the model and against each other.

Everything runs in two guests: with an IOMMU, where the PMD's user is an ordinary one, and
without, on hugepages of which no two are adjacent. conftest.py fails a test on any fault.
"""

import json
import re
import signal
import time

import pytest
from checked import exchange
from linux_rping import pings_of
from perftest_report import read_report
from rig import USER, Guest
from rig.guest import nic_address

PERSONALITIES = ["iwarp", "roce"]
PORT = 18515
SPARE_NIC = 4  # after those that are paired with adapters
HUGEPAGES = "/src/test/vm/guest/hugepages.py"
BENCH_FLAGS = "--pair --verify --json --timeout 100"

each_personality = pytest.mark.parametrize("personality", PERSONALITIES)
in_one_guest = pytest.mark.parametrize("guest", ["with_iommu"], indirect=True)


def ours(guest, personality):
    return guest.adapters[PERSONALITIES.index(personality)]


def linux(guest, personality):
    return guest.adapters[len(PERSONALITIES) + PERSONALITIES.index(personality)]


def bind(guest, *adapters):
    mode = f"--user {USER}" if guest.iommu else "--noiommu"
    guest.run(f"plv-setup bind {mode} {' '.join(adapter.address for adapter in adapters)}")


@pytest.fixture(scope="module", name="guest", params=["with_iommu", "noiommu"])
def fixture_guest(request):
    # Four conformance cases wait for the retries to run out, which takes 2 s with 16.
    adapters = [f"personality={personality},timeout={timeout},version={version}"
                for timeout in (16, 18) for version, personality in enumerate(PERSONALITIES, 1)]
    with Guest(iommu=request.param == "with_iommu", adapters=adapters,
               nics=SPARE_NIC + 1) as guest:
        guest.load_erdma()
        if guest.iommu:
            guest.run("plv-setup hugepages 256M")
        else:
            guest.load_noiommu_vfio()
            guest.run(f"plv-setup hugepages 512M; {HUGEPAGES} scatter")
        bind(guest, *(ours(guest, personality) for personality in PERSONALITIES))
        yield guest


def start_pmd(guest, command):
    """Only root may use VFIO without an IOMMU."""
    return guest.start(command, user=guest.iommu)


def bench(guest, adapter, arguments):
    job = start_pmd(guest, f"plv-bench {arguments} -d {adapter.device} {BENCH_FLAGS}").wait()
    row = json.loads(job.stdout)
    assert row["verified"] and row["errors"] == 0 and row["iterations"] > 0, row


def run_pair(guest, command, client_arguments):
    """Run one of rdma-core's or perftest's programs against itself; return both outputs."""
    server = guest.serve(command, PORT)
    client = guest.run(f"{command} {client_arguments}")
    server.wait()
    return client.stdout, server.stdout


def rping(guest, adapter):
    common = f"-a {adapter.ip} -p {PORT} -C 20 -S 3000 -V -v"
    server = guest.serve(f"rping -s {common}", PORT)
    assert pings_of(guest.start(f"rping -c {common}")) == 20
    assert pings_of(server) == 20


def ipv4_gid_index(guest, adapter):
    table = guest.run(f"ibv_devinfo -v -d {adapter.linux_name()}").stdout
    return re.search(rf"GID\[ *(\d+)\]:\s+::ffff:{adapter.ip}\b", table)[1]


def rc_pingpong(guest, adapter, flags=""):
    command = (f"ibv_rc_pingpong -d {adapter.linux_name()} -g {ipv4_gid_index(guest, adapter)} "
               f"-c -s 20000 -n 200 {flags}")
    client, server = run_pair(guest, command, "127.0.0.1")
    assert "200 iters" in client
    # It reports wrong data, but still exits with 0.
    assert "invalid data" not in client + server


def vector_counts(guest, adapter):
    """How many interrupts the guest's CPU has taken, by the adapter's MSI-X vector."""
    pattern = rf": +(\d+) .*MSIX.* vfio-msix\[(\d+)\]\({adapter.address}\)"
    return {int(vector): int(count) for count, vector
            in re.findall(pattern, guest.run("cat /proc/interrupts").stdout)}


def test_pmd_memory_is_translated_or_scattered(guest):
    adapter = ours(guest, "roce")
    walks = adapter.report()["iommu_walks"]
    # A message spans hugepages.
    bench(guest, adapter, "write_bw -s 5MiB -t 2 -n 3")
    assert (adapter.report()["iommu_walks"] > walks) == guest.iommu
    if not guest.iommu:
        free = set(map(int, guest.run(HUGEPAGES).stdout.split()))
        assert len(free) >= 100
        assert not any(number + 1 in free for number in free)


def test_pmd_takes_malloc_memory(guest):
    # Without an IOMMU its small pages need a table of two levels.
    bench(guest, ours(guest, "iwarp"), "read_bw -s 5MiB -t 2 -n 3 --malloc")


@in_one_guest
def test_pmd_runs_in_a_dpdk_application_that_drives_another_port(guest):
    nic, neighbour = nic_address(SPARE_NIC), linux(guest, "roce").ip
    eal = f"-l 0 -a {nic} --in-memory --no-telemetry --socket-mem 16 --socket-limit 96"
    job = guest.run(f"plv-setup bind {nic}; vm-dpdk-host {eal} --iova-mode=va -- "
                    f"{ours(guest, 'roce').device} {neighbour.rpartition('.')[0]}.200 {neighbour}")
    assert "Using IOMMU type" in job.stderr + job.stdout


def test_pmd_follows_remapped_memory_and_keeps_nothing_in_a_child(guest):
    start_pmd(guest, f"vm-manners {ours(guest, 'roce').device}").wait()


@each_personality
def test_pmd_passes_the_conformance_suite(guest, personality):
    command = f"conformance --shared --deadline 100 {ours(guest, personality).device}"
    output = start_pmd(guest, command).wait(timeout=600).stdout
    assert output.count("[       OK ]") >= 100, output


@each_personality
@pytest.mark.parametrize("arguments", ["send_bw -s 70001 -n 100 -t 16 -r 32 -q 2",
                                       "write_bw -s 8 -l 32 -n 70016",
                                       "read_bw -s 4097 -n 300", "atomic_lat -n 100"],
                         ids=lambda arguments: arguments.split()[0])
def test_pmd_bench_verifies_its_data(guest, personality, arguments):
    bench(guest, ours(guest, personality), arguments)


@in_one_guest
def test_info_lists_the_adapters_and_which_are_bound(guest):
    rows = map(json.loads, guest.run("plv-info --json").stdout.splitlines())
    bound = {row["device"].split(",")[0]: "bound" in row["description"]
             for row in rows if "ERDMA adapter" in row["description"]}
    assert bound == {adapter.address: adapter.index < len(PERSONALITIES)
                     for adapter in guest.adapters}


@each_personality
def test_pmd_passes_its_selftest(guest, personality):
    adapter = ours(guest, personality)
    # It finds the first adapter by itself.
    choice = f"-d {adapter.device}" if adapter.index else "" if guest.iommu else "--noiommu"
    assert adapter.ip in start_pmd(guest, f"plv-info {choice} --selftest").wait().stdout


@each_personality
def test_pmd_asleep_on_a_cq_is_woken_by_msix(guest, personality):
    adapter = ours(guest, personality)
    sleeper = start_pmd(guest, f"exec vm-sleeper {adapter.device}")
    sleeper.wait_for_output("asleep 0")

    def state():
        return guest.run(f"grep -E '^(State|voluntary)' /proc/{sleeper.pid}/status").stdout

    def stays_asleep():
        before = state()
        time.sleep(0.5)
        return "sleeping" in before and state() == before

    for count in 1, 2:
        # No timer wakes it, so only an interrupt can.
        sleeper.wait_for(stays_asleep, "an undisturbed sleep", timeout=30)
        before = vector_counts(guest, adapter)
        sleeper.kill(signal.SIGUSR1)
        sleeper.wait_for_output(f"asleep {count}", timeout=60)
        after = vector_counts(guest, adapter)
        # Vector 0 is for commands and asynchronous events.
        assert sum(after[vector] - before[vector] for vector in after if vector > 0) == 1


@each_personality
def test_pmd_killed_under_load_reopens_cleanly(guest, personality):
    adapter = ours(guest, personality)
    doorbells = adapter.report()["doorbells"]
    load = start_pmd(guest, f"exec plv-bench write_bw -d {adapter.device} --pair -b -q 4 -D 600")
    load.wait_for(lambda: adapter.report()["doorbells"] > doorbells + 2000, "traffic")
    load.kill(signal.SIGKILL)
    assert load.wait(check=False).status == 128 + signal.SIGKILL
    bench(guest, adapter, "send_bw -s 4096 -n 300")


@each_personality
@in_one_guest
def test_linux_finds_the_adapter_and_reads_its_statistics(guest, personality):
    name = linux(guest, personality).linux_name()
    info = guest.run(f"ibv_devinfo -v -d {name}").stdout
    assert "PORT_ACTIVE" in info
    assert re.search(r"transport:\s+" + {"iwarp": "iWARP", "roce": "InfiniBand"}[personality], info)

    def sent_bytes():
        output = guest.run(f"rdma -j statistic show link {name}/1").stdout
        return json.loads(output)[0]["tx_bytes_cnt"]

    before = sent_bytes()
    (rping if personality == "iwarp" else rc_pingpong)(guest, linux(guest, personality))
    assert sent_bytes() - before >= 20 * 3000


@in_one_guest
def test_linux_pingpong_sleeps_on_interrupts(guest):
    rc_pingpong(guest, linux(guest, "roce"), "-e")


@pytest.mark.parametrize("operation", ["write", "read", "send", "atomic"])
@in_one_guest
def test_linux_runs_perftest(guest, operation):
    adapter = linux(guest, "roce")
    command = (f"ib_{operation}_bw -d {adapter.linux_name()} -x {ipv4_gid_index(guest, adapter)} "
               "-F -n 1000")
    client, _ = run_pair(guest, command, "127.0.0.1")
    report = read_report(client)
    assert (report.size, report.iterations) == (8 if operation == "atomic" else 65536, 1000)


def test_linux_large_region_carries_checked_data(guest):
    adapter = linux(guest, "roce")
    # An IOMMU maps the leaf tables as one run, which Linux passes as a long table of one level.
    level = 1 if guest.iommu else 2
    before = adapter.report()["regions_by_level"][level]
    end = f"vm-exchange-verbs {adapter.linux_name()}", False
    exchange(guest, end, end)
    assert adapter.report()["regions_by_level"][level] - before == 2


def test_pmd_and_linux_exchange_checked_data(guest):
    pmd, kernel = ours(guest, "roce"), linux(guest, "roce")
    exchange(guest, (f"vm-exchange-plv {pmd.device}", guest.iommu),
             (f"vm-exchange-verbs {kernel.linux_name()}", False))


def refuse_to_take_from_a_user(guest, adapter):
    verbs = f"grep -lx {adapter.linux_name()} /sys/class/infiniband_verbs/*/ibdev | cut -d/ -f5"
    job = guest.run(f"exec 3</dev/infiniband/$({verbs})\n"
                    f"plv-setup bind --noiommu {adapter.address}", check=False)
    assert job.status == 1 and "in use by" in job.stderr
    assert adapter.driver() == "erdma"


@each_personality
def test_unbind_gives_linux_a_working_adapter(guest, personality):
    adapter = ours(guest, personality)
    bench(guest, adapter, "send_lat -n 10")
    guest.run(f"plv-setup unbind {adapter.address}")
    try:
        assert adapter.driver() == "erdma"
        (rping if personality == "iwarp" else rc_pingpong)(guest, adapter)
        refuse_to_take_from_a_user(guest, adapter)
    finally:
        bind(guest, adapter)
