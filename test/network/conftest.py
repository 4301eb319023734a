# SPDX-License-Identifier: BSD-3-Clause
"""The test network as a fixture."""

from contextlib import ExitStack

import pytest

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
