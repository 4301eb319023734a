# SPDX-License-Identifier: BSD-3-Clause
"""Debian's own verbs and RDMA-CM programs, unchanged."""

import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest
from perftest_report import read_report

both_devices = pytest.mark.parametrize("device", ["udp", "shm"])
with_the_model = pytest.mark.parametrize("device", ["udp", "shm", "emu,personality=roce",
                                                    "emu,model=mlx5"])
ITERATIONS = 200
PINGS = 20


@pytest.mark.parametrize("device", ["udp", "shm", "emu", "emu,personality=roce"])
def test_devinfo_shows_one_active_device(host, device):
    output = host.script(f'"$RUN" -d {device} ibv_devinfo -v')
    assert re.findall(r"hca_id:\s+(\S+)", output) == ["plv0"]
    assert "PORT_ACTIVE" in output
    assert re.search(r"GID\[  0\]:\s+::ffff:127\.0\.0\.1, RoCE v2", output)
    assert bool(re.search(r"max_mw:\s+0\n", output)) == device.startswith("emu")
    assert bool(re.search(r"max_mcast_grp:\s+0\n", output)) == device.startswith("emu")
    assert "XRC" not in output
    for feature in ("MEM_WINDOW_TYPE_2B", "ODP_SUPPORT_IMPLICIT", "SRQ_RESIZE", "1000000kHZ"):
        assert (feature in output) == (not device.startswith("emu"))


def pingpong(host, device, command):
    command += f" -n {ITERATIONS}"
    for output in host.pair(device, command, f"{command} localhost"):
        assert f"{ITERATIONS} iters in" in output
        assert "invalid data" not in output


@both_devices
@pytest.mark.parametrize("flags", ["", "-e", "-c"])
@pytest.mark.parametrize("kind", ["rc", "uc", "ud", "srq"])
def test_pingpong(host, device, kind, flags):
    pingpong(host, device, f"ibv_{kind}_pingpong -g 0 {flags}")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_programs_need_no_root(host, build_dir):
    # That user may be unable to read the build, or pytest's folders.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        for file in ("apps/run/plv-run", "lib/compat/libplv-compat.so", "libpollverbs.so.0"):
            Path(folder, file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(build_dir / file, Path(folder, file))
        Path(folder, "run").write_text(
            "#!/bin/sh\nexec setpriv --reuid 65534 --regid 65534 --clear-groups "
            f'{folder}/apps/run/plv-run "$@"\n')
        for path in (Path(folder), *Path(folder).rglob("*")):
            path.chmod(0o755)
        host.plv_run = f"{folder}/run"
        assert host.script('"$RUN" id -u') == "65534\n"
        for device in ("udp", "shm"):
            pingpong(host, device, "ibv_rc_pingpong -g 0 -c")
        assert "PORT_ACTIVE" in host.script('"$RUN" -d emu ibv_devinfo')


@both_devices
def test_pingpong_that_knows_only_lids(host, device):
    pingpong(host, device, "ibv_rc_pingpong")


@pytest.mark.parametrize("server, client, binds", [
    ("ibv_rc_pingpong -c", "ibv_rc_pingpong -c localhost", False),
    ("ibv_rc_pingpong -g 0 -e -c", "ibv_rc_pingpong -g 0 -e -c localhost", False),
    ("ib_write_bw -n 1000", "ib_write_bw -n 1000 localhost", False),
    ("rping -s -V -C 9 -a 127.0.0.1", "rping -c -V -C 9 -a 127.0.0.1", False),
    ("rping -s -V -C 9", "rping -c -V -C 9 -a localhost", True),
    ("rping -s -V -C 9 -a 192.0.2.9", "rping -c -V -C 9 -a 192.0.2.9", True),
])
def test_without_a_device_local_peers_share_the_hosts_address(host, server, client, binds):
    output = host.script(f"""
        ip link add name wire up type veth peer name other
        ip address add 192.0.2.9/24 dev wire
        "$RUN" ibv_devinfo -v
        "$RUN" -v {server} >server.log 2>&1 &
        await listening
        cat /proc/net/udp
        "$RUN" -v {client} 2>&1
        wait $!
        grep ^Udp: /proc/net/snmp""")
    assert "::ffff:192.0.2.9" in output and "invalid data" not in output
    assert (":12B7 " in output) == binds
    assert re.search(r"^Udp: 0 0 0 0 ", output, re.M)


def test_on_a_host_with_two_networks_the_chosen_address_is_named(host):
    output = host.script("""
        ip link add name wire up type veth peer name other
        ip link set other up
        ip address add 192.0.2.9/24 dev wire
        ip address add 198.51.100.9/24 dev other
        ip route add default via 198.51.100.1
        "$RUN" -v rping -s -V -C 9 >server.log 2>&1 &
        await listening
        "$RUN" rping -c -V -C 9 -a 192.0.2.9
        wait $!
        cat server.log
        "$RUN" rping -c -a 192.0.2.2 2>client.log &
        await grep -q route client.log
        cat client.log""")
    assert "other hosts must call 198.51.100.9" in output
    assert "use plv-run -d udp,ip=192.0.2.9" in output


@both_devices
def test_pingpong_through_the_wr_calls(host, device):
    pingpong(host, device, "ibv_rc_pingpong -g 0 -N -c")


@both_devices
def test_pingpong_with_on_demand_paging_prefetching_and_timestamps(host, device):
    pingpong(host, device, "ibv_rc_pingpong -g 0 -c -o -P -t")


@pytest.mark.parametrize("flags", ["-c", "-e"])
def test_pingpong_on_the_model(host, flags):
    pingpong(host, "emu,personality=roce", f"ibv_rc_pingpong -g 0 {flags}")


@with_the_model
@pytest.mark.parametrize("flags", ["", "-R"])
@pytest.mark.parametrize("measure", ["lat", "bw"])
@pytest.mark.parametrize("verb", ["write", "read", "send", "atomic"])
def test_perftest(host, device, verb, measure, flags):
    command = f"ib_{verb}_{measure} -F -n {ITERATIONS} {flags}"
    _, client = host.pair(device, command, f"{command} 127.0.0.1")
    assert read_report(client).iterations == ITERATIONS


@with_the_model
@pytest.mark.parametrize("test", ["read_lat", "read_bw", "send_lat"])
def test_perftest_asleep_on_events(host, device, test):
    command = f"ib_{test} -F -e -n {ITERATIONS}"
    _, client = host.pair(device, command, f"{command} 127.0.0.1")
    assert read_report(client).iterations == ITERATIONS


@both_devices
@pytest.mark.parametrize("flags", ["-q 4", "-c UD"])
def test_perftest_with_several_qps_or_datagrams_through_the_cm(host, device, flags):
    command = f"ib_send_bw -F -R -s 64 -n {ITERATIONS} {flags}"
    _, client = host.pair(device, command, f"{command} 127.0.0.1")
    assert read_report(client).size == 64


def rping(host, device, bind, address, first=":"):
    command = f"rping -V -v -C {PINGS} -S 1500"
    server, client = host.pair(device, f"{command} -s {bind}", f"{command} -c -a {address}", first)
    assert server.count("server ping data: rdma-ping-") == PINGS
    assert client.count("ping data: rdma-ping-") == PINGS
    assert "mismatch" not in client


@with_the_model
@pytest.mark.parametrize("bind, address", [
    ("", "127.0.0.1"), ("-a localhost", "localhost"), ("-a ::", "::1"), ("-q", "127.0.0.1 -q")])
def test_rping(host, device, bind, address):
    rping(host, device, bind, address)


def test_rping_and_perftest_connect_on_iwarp(host):
    rping(host, "emu,personality=iwarp", "", "127.0.0.1")
    test_perftest(host, "emu,personality=iwarp", "read", "bw", "-R")


@both_devices
def test_localhost_works_while_another_process_has_that_address(host, device):
    rping(host, device, "-a 127.0.0.1", "127.0.0.1", first=f"""
        "$RUN" -d {device} stdbuf -oL ibv_asyncwatch >watch.log &
        await grep -qs 'async event FD' watch.log
        "$RUN" -d {device} ibv_devinfo -v | grep ffff:127.0.0.2""")


@pytest.mark.parametrize("device, answers", [
    ("udp,capture=pipe", True), ("udp, Ip = 127.0.0.9", False)])
def test_only_the_ip_key_takes_a_server_off_localhost(host, device, answers):
    output = host.script(f"""
        "$RUN" -v -d '{device}' rping -s >server.log 2>&1 &
        await listening
        "$RUN" -v -d udp rping -s >second.log 2>&1 &
        until grep -qsE 'in use|listening on' second.log; do sleep 0.01; done
        cat second.log""")
    assert ("Address already in use" in output) == answers


@both_devices
def test_second_listener_on_a_port_of_localhost_is_refused(host, device):
    output = host.script(f"""
        "$RUN" -v -d {device} rping -s >server.log 2>&1 &
        await listening
        ! "$RUN" -d {device} rping -s 2>&1""")
    assert "Address already in use" in output


@both_devices
def test_call_to_a_port_without_a_listener_is_rejected(host, device):
    output = host.script(f'! "$RUN" -d {device} rping -c -a localhost 2>&1')
    assert "RDMA_CM_EVENT_REJECTED, error 8" in output


@both_devices
@pytest.mark.parametrize("command", ["ucmatose -c 8", "ucmatose -m", "udaddy -c 4"])
def test_cm_example(host, device, command):
    for output in host.pair(device, command, f"{command} -s 127.0.0.1"):
        assert "data transfers complete" in output and "return status 0" in output


def test_ucmatose_on_the_model(host):
    for output in host.pair("emu,personality=roce", "ucmatose", "ucmatose -s 127.0.0.1"):
        assert "data transfers complete" in output and "return status 0" in output


@with_the_model
def test_synchronous_endpoints(host, device):
    for output in host.pair(device, "rdma_server", "rdma_client"):
        assert "end 0" in output


@pytest.mark.parametrize("provider", ["verbs -e msg", "'verbs;ofi_rxm' -e rdm"])
def test_libfabric(host, provider):
    command = f"fi_pingpong -p {provider} -I 20 -c -S 4096"
    output = host.script(f"""
        ip link add v0 up type veth peer name v1
        ip link set v1 up
        ip address add 192.0.2.1/24 dev v0
        ip address add 192.0.2.2/24 dev v1
        "$RUN" -d udp,ip=192.0.2.1 {command} >server.log 2>&1 &
        await listening
        "$RUN" -d udp,ip=192.0.2.2 {command} 192.0.2.1
        wait $!""")
    assert re.search(r"^4k +20 +=20 ", output, re.MULTILINE), output


def test_device_with_an_address_does_not_listen_in_place_of_localhost(host):
    output = host.script('! "$RUN" -v -d shm,ip=192.0.2.1 rping -s -a 127.0.0.1 2>&1')
    assert "does not answer to localhost" in output


def test_destructor_of_a_library_can_still_use_the_device(host, build_dir):
    library = shlex.quote(str(build_dir / "test/compat/liblate_destructor.so"))
    assert host.script(f'"$RUN" sh -c \'LD_PRELOAD="$LD_PRELOAD:$0" exec true\' {library}') == \
        "RDMA_CM_EVENT_REJECTED\n"


@pytest.mark.parametrize("device", ["udp", "shm", "emu", "eth,ip=10.9.0.1/24,port=net_ring0"])
def test_process_ends_with_its_own_last_thread_whatever_threads_are_called(host, program, device):
    behaviour = shlex.quote(program("compat-behaviour"))
    output = host.script(f'"$RUN" -d {device} {behaviour} pthread_exit; echo $?')
    assert output == "last thread\n0\n"


def test_address_without_a_route_fails_to_resolve(host):
    output = host.script("""
        ip address add 192.0.2.1/24 dev lo
        ! "$RUN" -d udp,ip=192.0.2.1 rping -c -a 198.51.100.1 2>&1""")
    assert "rdma_resolve_addr: Network is unreachable" in output
