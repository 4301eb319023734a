# SPDX-License-Identifier: BSD-3-Clause
"""The test network, and programs to run in it."""

import os
from contextlib import ExitStack

import pytest

from defaults.actors import Actor
from network import Network, Route, Unavailable


@pytest.fixture(name="network")
def fixture_network():
    """network(rtt_ms=10, ...) has a Route with those fields; network() is one veth pair."""
    with ExitStack() as stack:
        def make(**route):
            try:
                return stack.enter_context(Network(Route(**route) if route else None))
            except Unavailable as reason:
                pytest.skip(str(reason))

        yield make


@pytest.fixture(name="actor")
def fixture_actor(program, tmp_path):
    """actor(HOST) has opened udp there, or another `device`. Its log is the file `log`."""
    def start(host, options="", wrapper=(), device=None):
        path = tmp_path / f"log{len(os.listdir(tmp_path))}"
        with path.open("wb") as log:
            process = host.start(*wrapper, program("actor-native"), text=False, bufsize=0,
                                 stderr=log)
        made = Actor(process, device or f"udp,ip={host.ip}{options}").open()
        made.log = path
        return made
    return start


@pytest.fixture(name="default_buffers")
def fixture_default_buffers(build_dir):
    """A wrapper that gives a program the socket buffers of a host with no sysctl."""
    return ["env", f"LD_PRELOAD={build_dir / 'test/network/libdefault_buffers.so'}"]
