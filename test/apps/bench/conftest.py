# SPDX-License-Identifier: BSD-3-Clause
"""Fixtures for plv-bench's tests."""

import socket

import pytest


@pytest.fixture
def port():
    """A TCP port for plv-bench to listen on. While it is held, the kernel gives it to no other."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
