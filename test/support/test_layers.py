# SPDX-License-Identifier: BSD-3-Clause
"""The check of the layout refuses what would make a cycle."""

from pathlib import Path

from layers import check_includes


def test_an_include_that_points_up_is_named_and_one_that_points_down_is_not(tmp_path):
    sources = {"lib/mem/low.h": '#include "verbs/high.h"\n',
               "lib/verbs/high.h": '#include "mem/low.h"\n'}
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert check_includes(tmp_path, [Path(name) for name in sources]) == [
        "lib/mem/low.h: lib/mem may not include verbs/high.h, of lib/verbs"]
