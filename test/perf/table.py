# SPDX-License-Identifier: BSD-3-Clause
"""From runs to verdicts, and from verdicts to a Markdown table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median

from probes import Failure, Figures, Probe, Skip
from targets import DOCUMENTED, Row

COLUMNS = (("Row", 26), ("pollverbs", 13), ("Against", 19), ("Its figure", 13),
           ("Ratio (range)", 19), ("Target", 7), ("Aim", 7), ("Result", 14))
BEGIN, END = "<!-- results -->", "<!-- end of results -->"


@dataclass
class Outcome:
    row: Row
    ours: list[float] = field(default_factory=list)
    base: list[float] = field(default_factory=list)
    problem: Skip | Failure | None = None

    def values(self) -> list[float]:
        """What the bounds apply to: each pair's ratio, or our own figures."""
        return [a / b for a, b in zip(self.ours, self.base)] if self.row.base else self.ours

    def reaches(self, bound: float) -> bool:
        value = median(self.values())
        return value >= bound if self.row.higher_is_better else value <= bound

    def verdict(self) -> str:
        if self.problem:
            return "skipped" if isinstance(self.problem, Skip) else "FAILED"
        aim_met = self.row.aim is not None and self.reaches(self.row.aim)
        if self.row.must is None and self.row.aim is None:
            return "no target"
        if self.row.must is None:
            return "aim met" if aim_met else "short of aim"
        if not self.reaches(self.row.must):
            return "MISSED"
        return "met, aim too" if aim_met else "met"


def figure(figures: Figures, key: str) -> float:
    if key not in figures:
        raise Skip(f"{key} was not measured")
    return figures[key]


def measure(rows: Sequence[Row], pairs: int, run: Callable[[Probe], Figures]) -> list[Outcome]:
    """Each pass makes each run once. Odd passes go backwards, so that nobody is always first."""
    outcomes = [Outcome(row) for row in rows]
    for index in range(pairs):
        made: dict[Probe, Figures] = {}
        step = -1 if index % 2 else 1
        for outcome in [each for each in outcomes if not each.problem][::step]:
            row = outcome.row
            try:
                for probe in (row.ours, row.base)[::step]:
                    if probe and probe not in made:
                        made[probe] = run(probe)
                outcome.ours.append(figure(made[row.ours], row.key))
                if row.base:
                    outcome.base.append(figure(made[row.base], row.base_key or row.key))
            except (Skip, Failure) as problem:
                outcome.problem = problem
    return outcomes


def quantity(value: float, key: str) -> str:
    if key == "msg_per_s":
        return f"{value / 1e6:.3g} M/s"
    units = {"p50_us": " us", "p999_us": " us", "gbit_per_s": " Gbit/s", "kib_per_qp": " KiB",
             "p99_us": " us", "cpu_percent": "%"}
    return f"{value:.3g}{units.get(key, '')}"


def line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(c.ljust(width) for c, (_, width) in zip(cells, COLUMNS)) + " |"


def heading() -> list[str]:
    return [line([name for name, _ in COLUMNS]), line(["-" * width for _, width in COLUMNS])]


def cells_of(outcome: Outcome) -> list[str]:
    row = outcome.row
    ours = base = ratio = ""
    if not outcome.problem:
        ours = quantity(median(outcome.ours), row.key)
    if not outcome.problem and row.base:
        base, ratios = quantity(median(outcome.base), row.key), outcome.values()
        ratio = f"{median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
    sign = ">=" if row.higher_is_better else "<="
    bounds = ["" if bound is None else f"{sign} {bound:g}" for bound in (row.must, row.aim)]
    return [row.name, ours, row.base.label if row.base else "", base, ratio, *bounds,
            outcome.verdict()]


def render(outcome: Outcome) -> str:
    return line(cells_of(outcome))


def for_manual(outcomes: Sequence[Outcome]) -> list[str]:
    """The DOCUMENTED rows, each with what it measures."""
    by_name = {outcome.row.name: outcome for outcome in outcomes}
    lines = ["| Row | What | pollverbs | Against | Ratio (range) | Target |", "|---" * 6 + "|"]
    for name, what in DOCUMENTED.items():
        _, ours, peer, theirs, ratio, target, _, verdict = cells_of(by_name[name])
        against = f"{peer}: {theirs}" if by_name[name].row.base else ""
        lines.append(f"| `{name}` | {what} | {ours} | {against} | {ratio} | "
                     f"{target}: {verdict.split(',')[0]} |")
    return lines


def summary(outcomes: Sequence[Outcome]) -> list[str]:
    verdicts = [each.verdict().split(",")[0] for each in outcomes
                if each.row.must is not None or each.problem]
    counts = ", ".join(f"{verdicts.count(verdict)} {verdict.lower()}"
                       for verdict in ("met", "MISSED", "skipped", "FAILED"))
    return [f"- {each.row.name} {each.verdict()}: {each.problem}"
            for each in outcomes if each.problem] + ["", f"Targets: {counts}."]


def with_results(page: str, lines: Sequence[str]) -> str:
    """`page`, with `lines` in place of what stands between its two markers."""
    before, _, rest = page.partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        raise Failure(f"the page needs the markers {BEGIN} and {END}")
    return "\n".join([before + BEGIN, "", *lines, "", END + after])
