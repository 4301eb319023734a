# SPDX-License-Identifier: BSD-3-Clause
"""Private network namespaces. They, and all that runs in them, end with the test."""

from contextlib import ExitStack

import pytest

from network import Namespace, Unavailable


@pytest.fixture(name="spaces")
def fixture_spaces():
    """Two namespaces: `left` has the interface l0, whose far end r0 is in `right`."""
    with ExitStack() as stack:
        try:
            left = Namespace(stack)
        except Unavailable as reason:
            pytest.skip(str(reason))
        right = left.another()
        left.join("l0", right, "r0")
        yield left, right
