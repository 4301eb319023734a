# SPDX-License-Identifier: BSD-3-Clause
"""The check of the ABI sees changes inside the structs that may grow."""

from abi import BASELINE, moved_members


def test_swapped_fields_are_named():
    before = BASELINE.read_text()
    after = before.replace("'rq_psn'", "'?'").replace("'sq_psn'", "'rq_psn'")
    assert moved_members(before, before) == []
    assert moved_members(before, after.replace("'?'", "'sq_psn'")) == [
        f"struct plv_qp_attr: {name} has gone, moved or changed its type"
        for name in ("rq_psn", "sq_psn")]
