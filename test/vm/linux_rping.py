# SPDX-License-Identifier: BSD-3-Clause
"""Stock rping on the kernel's RDMA stack."""

from rig import Job

# At its end, rping closes its event channel under the thread that reads it.
LOST_ITS_OWN_RACE = "rdma_get_cm_event: Bad file descriptor"


def pings_of(job: Job, text: str = "ping data: rdma-ping-") -> int:
    """Wait for an rping with -v to end, and count the pings that it has printed."""
    job.wait(check=False)
    job.wait(check=job.status != 255 or LOST_ITS_OWN_RACE not in job.stderr)
    assert "mismatch" not in job.stderr
    return job.stdout.count(text)
