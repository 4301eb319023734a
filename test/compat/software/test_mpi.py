# SPDX-License-Identifier: BSD-3-Clause
"""Open MPI, with its TCP and shared-memory transports off."""

import pytest

STACKS = {
    "ucx": "--mca pml ucx --mca osc ucx --mca btl self -x UCX_TLS=rc_v,ud_v,self "
           "--mca pml_ucx_tls any --mca pml_ucx_devices any",
    "libfabric": "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include 'verbs;ofi_rxm' "
                 "--mca btl self --mca osc pt2pt",
}
# In place of ssh: a shell of the user on the second host reads the command from a pipe.
AGENT = """
mkfifo -m 666 commands
printf '#!/bin/sh\\nshift; echo "$*" >commands\\n' >agent
chmod 755 agent
b sh commands >second.log 2>&1 &
"""


def check_ranks(output, ranks):
    lines = sorted(line for line in output.splitlines() if line.endswith("checked"))
    assert lines == [f"rank {rank} of {ranks} checked" for rank in range(ranks)], output


@pytest.fixture(name="mpirun", params=STACKS)
def fixture_mpirun(request, user, compiled):
    user.install(compiled("mpicc", "ranks.c"))
    return ("mpirun --allow-run-as-root --oversubscribe --bind-to none "
            f"--mca mpi_yield_when_idle 1 {STACKS[request.param]}")


@pytest.mark.parametrize("layout", ["udp", "shm", "one-host"])
def test_four_ranks(user, mpirun, layout):
    check_ranks(user.script(f"$A {mpirun} -n 4 ranks", layout), 4)


def test_four_ranks_on_each_of_two_hosts_with_one_address_each(user, mpirun):
    check_ranks(user.script(f"""{AGENT}
        a {mpirun} --mca plm_rsh_agent $PWD/agent --host localhost:4,192.0.2.2:4 plv-run ranks
        """, "two-hosts"), 8)
