# SPDX-License-Identifier: BSD-3-Clause
"""Multicast, and streams of UC and UD that are faster than their receiver."""

import re
import shlex

import pytest
from perftest_report import read_report

GROUP = "239.1.2.3"
# perftest's own group is IPv6.
PERFTEST_GROUP = "-g -x 0 -M 0:0:0:0:0:0:0:0:0:0:255:255:239:1:2:3"
both_devices = pytest.mark.parametrize("device", ["udp", "shm"])


@pytest.mark.parametrize("device, address, group", [
    ("udp", "127.0.0.1", GROUP), ("shm", "127.0.0.1", GROUP),
    ("shm,ip=fd00::1", "fd00::1", "ff05::7")])
def test_calls_and_events(host, program, device, address, group):
    command = f"{shlex.quote(program('compat-multicast'))} {address} {group}"
    assert "[  PASSED  ] 6 " in host.script(f'"$RUN" -d {device} {command} 2>&1')


@both_devices
def test_three_processes_get_what_a_fourth_sends(host, program, device):
    """On shm, a sender that exits waits only briefly for a receiver that has yet to look."""
    command = f'"$RUN" -d {device} {shlex.quote(program("compat-multicast"))} 127.0.0.1 {GROUP}'
    host.script(f"""
        for n in 1 2 3; do
            {command} receive >$n.log 2>&1 &
            receivers+=($!)
            await grep -qs joined $n.log
        done
        {command} send stay >sender.log 2>&1 &
        for receiver in "${{receivers[@]}}"; do wait $receiver; done
        await grep -qF '[  PASSED  ] 1 ' sender.log""")


def test_mckey(host):
    """It sleeps for 3 s between joining and sending, so the devices run at once."""
    output = host.script(f"""
        for device in udp shm; do
            "$RUN" -d $device stdbuf -oL mckey -m {GROUP} >$device.log &
            jobs+=($!)
            await grep -qs joined $device.log
            "$RUN" -d $device mckey -m {GROUP} -s &
            jobs+=($!)
        done
        for job in "${{jobs[@]}}"; do wait $job; done
        cat udp.log shm.log""")
    assert output.count("data transfers complete") == 4


@both_devices
@pytest.mark.parametrize("measure", ["lat", "bw"])
def test_perftest_to_a_group(host, device, measure):
    """Nothing slows a group's sender on udp, so all of it must fit the receiver's socket."""
    command = f"ib_send_{measure} -F -c UD -s 64 -n 200 {PERFTEST_GROUP}"
    _, client = host.pair(device, command, f"{command} 127.0.0.1")
    assert read_report(client).iterations == 200


STREAMS = pytest.mark.parametrize("flags", ["-c UC", "-c UC -q 4 -s 5000", "-c UD -n 20000",
                                            "-c UD -s 8 -n 50000"])


@pytest.fixture(name="default_rmem")
def fixture_default_rmem(build_dir):
    library = build_dir / "test/network/libdefault_buffers.so"
    return f"export LD_PRELOAD={shlex.quote(str(library))}"


@STREAMS
def test_stream_between_loopback_addresses_loses_nothing(host, default_rmem, flags):
    """The server ends only when it has had every message."""
    command = f"ib_send_bw -F --noPeak {flags}"
    for output in host.pair("udp", command, f"{command} 127.0.0.1", default_rmem):
        assert read_report(output).iterations >= 1000


@STREAMS
def test_stream_between_namespaces_loses_nothing(host, default_rmem, flags):
    command = f"ib_send_bw -F --noPeak -x 0 {flags}"
    output = host.script(f"""
        unshare --net sleep 100 &
        other=$!
        await test ! /proc/$other/ns/net -ef /proc/$$/ns/net
        there="nsenter --target $other --net"
        ip link add l0 type veth peer name r0 netns $other
        ip address add 192.0.2.1/24 dev l0; ip link set l0 up
        $there ip address add 192.0.2.2/24 dev r0; $there ip link set r0 up
        {default_rmem}
        "$RUN" -d udp,ip=192.0.2.1 {command} >server.log 2>&1 &
        await listening
        $there "$RUN" -d udp,ip=192.0.2.2 {command} 192.0.2.1
        wait $!""")
    assert read_report(output).iterations >= 1000


def test_ipv6_loopback_address_claims_no_multicast(host):
    assert re.search(r"max_mcast_grp:\s+0\n", host.script('"$RUN" -d udp,ip=::1 ibv_devinfo -v'))
