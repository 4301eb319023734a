# SPDX-License-Identifier: BSD-3-Clause
"""Linux takes a card away from under the `verbs` device.

The guest is no fixture, so the model's faults fail nothing: Linux destroys a program's queues
before it tells the program, which may ring their doorbells meanwhile.
"""

from rig import Guest

# Only the one that polls has to wait for its timeout.
PROGRAMS = [("on", "--timeout 15"), ("on", "--events --timeout 600"),
            ("off", "--events --timeout 600")]


def test_programs_that_poll_or_sleep_learn_that_their_card_has_gone():
    with Guest(adapters=["model=mlx5"] * len(PROGRAMS)) as guest:
        guest.load_mlx5()
        for adapter, (direct, options) in zip(guest.adapters, PROGRAMS):
            job = guest.start(f"plv-bench send_lat -d verbs,dev=mlx5_{adapter.index},"
                              f"direct={direct} --pair -D 600 {options}")
            job.wait_for_output("% done")
            guest.run(f"echo {adapter.address} >/sys/bus/pci/drivers/mlx5_core/unbind")
            job.wait(check=False)
            assert job.status == 1 and "has had a fatal error" in job.stderr, job.stderr
