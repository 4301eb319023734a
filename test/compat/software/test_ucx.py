# SPDX-License-Identifier: BSD-3-Clause
"""UCX, as Debian has it and as conda-forge has it, with no transport but ours."""

import re

import pytest

ITERATIONS = 200


@pytest.fixture(name="tools", params=["debian", "1.22"])
def fixture_tools(request):
    return "/usr/bin" if request.param == "debian" else request.getfixturevalue("newer_ucx") / "bin"


def perftest(user, tools, layout, batch, flags=""):
    """Each line of `batch` is one test's options."""
    (user.work / "batch").write_text("".join(f"test{i} {line}\n" for i, line in enumerate(batch)))
    command = f"{tools}/ucx_perftest -b batch -n {ITERATIONS} -w 10 -f -v {flags}"
    output = user.pair(command, f"{command} $ADDRESS", layout, first="export UCX_TLS=rc_v,ud_v")
    assert re.findall(r"(?m)^test\d+, *(\d+),", output) == [str(ITERATIONS)] * len(batch), output
    assert "ERROR" not in output


@pytest.mark.parametrize("layout", ["one-host", "two-hosts"])
@pytest.mark.parametrize("transport, batch", [
    ("rc_verbs", ["-t am_lat", "-t am_bw -D bcopy -s 4000", "-t put_bw -D zcopy -s 100000",
                  "-t get -D zcopy -s 100000", "-t fadd", "-t cswap"]),
    ("ud_verbs", ["-t am_lat", "-t am_bw -D bcopy -s 900"]),
], ids=["rc", "ud"])
def test_transport(user, tools, layout, transport, batch):
    perftest(user, tools, layout, batch, f"-d plv0:1 -x {transport}")


@pytest.mark.parametrize("layout", ["shm", "one-host", "two-hosts"])
def test_protocols(user, tools, layout, monkeypatch):
    if tools != "/usr/bin":
        monkeypatch.setenv("UCX_FENCE_MODE", "ep_based")  # as the manual says
    perftest(user, tools, layout, ["-t tag_lat", "-t tag_bw -s 300000", "-t ucp_put_bw -s 5000",
                                   "-t ucp_get -s 5000", "-t ucp_fadd", "-t stream_bw"])


@pytest.mark.parametrize("layout", ["udp", "one-host", "two-hosts"])
@pytest.mark.parametrize("api", ["", "-A"], ids=["tags", "active-messages"])
def test_checked_data_over_rdma_cm(user, tools, layout, api):
    """ucx_perftest neither looks at its data nor connects by address. UCX's io_demo does both."""
    command = f"{tools}/io_demo -q -d 8:300000 {api}"
    output = user.script(f"""
        export UCX_TLS=rc_v UCX_SOCKADDR_TLS_PRIORITY=rdmacm
        $A {command} >server.log 2>&1 &
        await listening
        $B {command} -o read,write -w 8 -i {ITERATIONS} -c 1 $ADDRESS 2>&1
        cat server.log""", layout)
    assert "listening on RDMA-CM port" in output and "Client exit with status 'OK'" in output
    assert "ERROR" not in output


def test_free_leaves_the_heap_of_other_threads_alone(user, tools, compiled):
    user.install(compiled("cc", "heap.c", "-libverbs"))
    folder = "" if tools == "/usr/bin" else f"{tools.parent}/lib/"
    # UCX's handler would hang on a fault inside malloc().
    assert user.script(f"UCX_HANDLE_ERRORS=none $A heap {folder}libucs.so.0") == "intact\n"
