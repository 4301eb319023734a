# SPDX-License-Identifier: BSD-3-Clause
"""The arithmetic and the verdicts of ./run bench, on made-up runs."""

import re

import pytest

import probes
import sharing
import table
from probes import Failure, Probe, Skip
from targets import COUNTS, DOCUMENTED, GROUPS, LATENCY, RATE, Row

US, PEER = Probe("us", dict), Probe("peer", dict)


def measure(row, ours, theirs):
    series = {US: iter(ours), PEER: iter(theirs)}
    return table.measure([row], len(ours), lambda probe: {row.key: next(series[probe])})[0]


def test_ratio_is_the_median_of_the_pairs_not_the_ratio_of_the_medians():
    outcome = measure(Row("r", US, RATE, PEER, 2), [2, 8, 3], [1, 4, 4])
    assert "2.00 (0.75-2.00)" in table.render(outcome)
    assert outcome.verdict() == "met"


@pytest.mark.parametrize("key, must, aim, verdict", [
    (RATE, 1.5, 3, "met"), (RATE, 1.5, 2, "met, aim too"), (RATE, 2.1, 3, "MISSED"),
    (LATENCY, 1.1, None, "MISSED"), (LATENCY, 2.5, 1, "met"), (LATENCY, None, 1, "short of aim"),
])
def test_verdict_on_twice_the_peer_follows_the_direction(key, must, aim, verdict):
    assert measure(Row("r", US, key, PEER, must, aim), [2], [1]).verdict() == verdict


def measure_beside(floors, ours):
    """Against a peer of 1, with a floor before the first run and after each."""
    floors, ours = iter(floors), iter(ours)
    return table.measure([Row("r", US, LATENCY, PEER, 1)], 5,
                         lambda probe: {LATENCY: next(ours) if probe == US else 1},
                         lambda: next(floors))[0]


def test_each_placement_has_its_own_line_and_a_miss_in_one_is_a_miss():
    # The CPUs move during the fourth pair, which so belongs to neither placement.
    outcome = measure_beside([0.27, 0.26, 0.28] + [0.27] * 5 + [0.06] * 3,
                             [0.9, 0.8, 0.7, 9, 1.4])
    near, far = table.render(outcome).splitlines()
    assert re.search(r"0.06 us \(1\).* 1.40 \(1.40-1.40\).* MISSED", near)
    assert re.search(r"0.27 us \(3\).* 0.80 \(0.70-0.90\).* met", far)
    assert table.summary([outcome])[-1].startswith("Targets: 0 met, 1 missed")


@pytest.mark.parametrize("floors, placement", [([0.05, 0.07, 0.09] * 4, "0.07 us (5)"),
                                               ([0.06, 0.27] * 6, "changing (5)")])
def test_noise_or_constant_moving_gives_one_line(floors, placement):
    (only,) = table.render(measure_beside(floors, [1] * 5)).splitlines()
    assert placement in only


def test_bursts_are_named_and_never_set_against_ucx():
    rows = [row for group in GROUPS for row in group if row.bursts]
    assert rows
    for row in rows:
        assert "in bursts" in table.render(table.Outcome(row, [1], [1]))
        assert row.base.function is not probes.ucx


def test_sides_take_turns_and_rows_share_runs():
    order = []
    rows = [Row("a", US, RATE, PEER, 1), Row("b", US, RATE, must=1)]
    table.measure(rows, 2, lambda probe: order.append(probe.label) or {RATE: 1})
    assert order.count("us") == order.count("peer") == 2
    order.clear()
    table.measure(rows[:1], 2, lambda probe: order.append(probe.label) or {RATE: 1})
    assert order == ["us", "peer", "peer", "us"]


@pytest.mark.parametrize("problem, counts", [(Skip, "1 skipped, 0 failed"),
                                             (Failure, "0 skipped, 1 failed")])
def test_run_without_a_result_is_never_met(problem, counts):
    def run(_):
        raise problem("the reason")

    lines = table.summary(table.measure([Row("r", US, RATE, PEER, 1)], 9, run))
    assert lines[0].endswith(": the reason")
    assert lines[-1] == f"Targets: 0 met, 0 missed, {counts}."


def test_rewriting_the_page_replaces_only_the_results(source_dir):
    page = (source_dir / "docs/reference/performance.md").read_text()
    rewritten = table.with_results(table.with_results(page, ["@first"]), ["@second"])
    assert "@first" not in rewritten and "@second" in rewritten
    assert rewritten.startswith(page[:page.index(table.BEGIN)])
    assert rewritten.endswith(page[page.index(table.END):])


def test_manual_has_the_documented_rows_and_shows_a_miss(source_dir):
    rows = [row for group in (COUNTS, *GROUPS) for row in group]
    lines = table.for_manual([table.Outcome(row, [1], [100]) for row in rows])
    page = (source_dir / "docs/reference/performance.md").read_text()
    for text in ("\n".join(lines), page[page.index(table.BEGIN):page.index(table.END)]):
        assert re.findall(r"(?m)^\| `(\S+)` \| (.*?) \|", text) == list(DOCUMENTED.items())
    by_name = {line.split("`")[1]: line for line in lines[2:]}
    assert by_name["shm-send_lat-8"].endswith("| <= 1: met |")
    assert by_name["shm-send_bw-8-singly"].endswith("| >= 1.5: MISSED |")


@pytest.mark.parametrize("first, second, shared", [
    (" S 00001000,8", " L 00001038,8", 1), (" L 00001000,8", " M 00001000,4", 1),
    (" S 00001000,8", " S 00001040,8", 0), (" L 00001000,8", " L 00001000,8", 0),
    (" S 0000103c,8", " S 00001040,8", 1),  # across two lines
    (" S 00003000,8", " L 00005000,8", 1), (" S 00002000,8", " L 00005000,8", 0),
])
def test_line_is_shared_if_one_writes_it_and_the_other_uses_it(first, second, shared):
    maps = ("1000-2000 rw-p 0 00:00 0\n"
            "2000-4000 rw-s 0 00:01 7 /memfd:lane\n"
            "5000-6000 rw-s 1000 00:01 7 /memfd:lane\n")
    mark = " S 00001fc0,4"
    trace = [event for access in (first, second)
             for event in (first, mark, *["I  00400000,3", access] * sharing.MESSAGES, mark)]
    phases = sharing.read_phases(trace, 0x1fc0, sharing.locator(maps))
    assert [phase.instructions for phase in phases] == [sharing.MESSAGES] * 2
    assert len(sharing.shared_lines(*phases)) == shared


def test_newest_ucx_is_chosen_by_number(tmp_path):
    for version in ("1.9.0", "1.22.0"):
        folder = tmp_path / version / "bin"
        folder.mkdir(parents=True)
        (folder / "ucx_perftest").touch()
        (folder / "ucx_info").write_text(f"#!/bin/sh\necho '# Library version: {version}'\n")
        (folder / "ucx_info").chmod(0o755)
    assert probes.newest_ucx([str(each) for each in tmp_path.iterdir()]).version == (1, 22, 0)
    with pytest.raises(Failure, match="no ucx_perftest"):
        probes.newest_ucx([str(tmp_path)])
