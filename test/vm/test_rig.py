# SPDX-License-Identifier: BSD-3-Clause
"""The rig itself: the other tests prove nothing if it hides a failure."""

import pytest
from rig import USER, Guest, Network, RigError


@pytest.fixture(scope="module", name="network")
def fixture_network():
    with Network("10.0.0.100/24") as network:
        yield network


@pytest.fixture(scope="module", name="guest")
def fixture_guest(network):
    with Guest(network=network) as guest:
        yield guest


def test_failed_step_raises_with_its_output(guest):
    with pytest.raises(RigError, match="exited with 3\nbefore\n$"):
        guest.run("echo before; (exit 3) | cat; echo after")


def test_overrun_raises_and_kills_the_whole_job(guest):
    job = guest.start("sleep 1000 & echo started; wait")
    job.wait_for_output("started")
    with pytest.raises(RigError, match="did not finish"):
        job.wait(timeout=0.1)
    assert job.wait(check=False).status == 137
    guest.run("while pgrep -fx 'sleep 1000'; do sleep 0.1; done")


def test_ordinary_user_has_no_capabilities(guest):
    found = guest.run("id -un; grep CapEff /proc/self/status", user=True).stdout.split()
    assert found == [USER, "CapEff:", "0" * 16]


def test_a_socket_keeps_the_kernels_timestamps_on(guest):
    guest.run("until pgrep -f '^/bin/ping -q -i'; do sleep 0.1; done")


def test_guest_cannot_change_the_checkout(guest):
    assert "Read-only" in guest.run("touch /src/new", check=False).stderr


def test_tap_joins_the_guest_to_the_private_namespace(guest, network):
    guest.run("ip address add 10.0.0.1/24 dev eth0; ip link set eth0 up")
    network.run("busybox ping -c 1 -w 60 10.0.0.1")


def test_soft_roce_comes_up(guest):
    guest.load_soft_roce()
    assert "rxe0" in guest.run("ibv_devices").stdout
