# SPDX-License-Identifier: BSD-3-Clause
"""From runs to verdicts, and from verdicts to a Markdown table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median

from probes import Failure, Figures, Probe, Skip
from targets import DOCUMENTED, Row

COLUMNS = (("Row", 26), ("Cache line (pairs)", 18), ("pollverbs", 19), ("Against", 19),
           ("Its figure", 13), ("Ratio (range)", 19), ("Target", 7), ("Aim", 7), ("Result", 14))
BEGIN, END = "<!-- results -->", "<!-- end of results -->"
# A cache line's trips differ by at least this factor between two placements of the CPUs.
PLACEMENT_STEP = 2


@dataclass
class Outcome:
    row: Row
    ours: list[float] = field(default_factory=list)
    base: list[float] = field(default_factory=list)
    problem: Skip | Failure | None = None
    # For each pair, a cache line's trip in us, before and after each of its runs.
    floors: list[list[float]] = field(default_factory=list)

    def by_placement(self) -> list["Outcome"]:
        """The pairs of each placement, nearest first. Those during which the CPUs moved belong
        to none, and are left out unless there are no others."""
        steady = sorted((median(floors), index) for index, floors in enumerate(self.floors)
                        if max(floors) < PLACEMENT_STEP * min(floors))
        if self.problem or not steady:
            return [self]
        parts: list[Outcome] = []
        for floor, index in steady:
            if not parts or floor >= PLACEMENT_STEP * median(parts[-1].floors[0]):
                parts.append(Outcome(self.row))
            parts[-1].ours.append(self.ours[index])
            parts[-1].base += self.base[index:index + 1]
            parts[-1].floors.append(self.floors[index])
        return parts

    def placement(self) -> str:
        if self.problem or not self.floors:
            return ""
        if any(max(floors) >= PLACEMENT_STEP * min(floors) for floors in self.floors):
            return f"changing ({len(self.floors)})"
        return f"{median(median(each) for each in self.floors):.2f} us ({len(self.floors)})"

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


def measure(rows: Sequence[Row], pairs: int, run: Callable[[Probe], Figures],
            floor: Callable[[], float] | None = None) -> list[Outcome]:
    """Each pass makes each run once. Odd passes go backwards, so that nobody is always first.
    `floor` times a cache line, between every two runs."""
    outcomes = [Outcome(row) for row in rows]
    floors = [floor()] if floor and rows else []
    for index in range(pairs):
        made: dict[Probe, Figures] = {}
        beside: dict[Probe | None, list[float]] = {None: []}
        step = -1 if index % 2 else 1
        for outcome in [each for each in outcomes if not each.problem][::step]:
            row = outcome.row
            try:
                for probe in (row.ours, row.base)[::step]:
                    if probe and probe not in made:
                        made[probe] = run(probe)
                        floors += [floor()] if floor else []
                        beside[probe] = floors[-2:]
                outcome.ours.append(figure(made[row.ours], row.key))
                if row.base:
                    outcome.base.append(figure(made[row.base], row.base_key or row.key))
                if floor:
                    outcome.floors.append(beside[row.ours] + beside[row.base])
            except (Skip, Failure) as problem:
                outcome.problem = problem
    return outcomes


def quantity(value: float, key: str) -> str:
    if key == "msg_per_s":
        return f"{value / 1e6:.3g} M/s"
    units = {"p50_us": " us", "p999_us": " us", "gbit_per_s": " Gbit/s", "kib_per_qp": " KiB",
             "p99_us": " us", "cpu_percent": "%", "megabytes": " MB"}
    return f"{value:.3g}{units.get(key, '')}"


def line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(c.ljust(width) for c, (_, width) in zip(cells, COLUMNS)) + " |"


def heading() -> list[str]:
    return [line([name for name, _ in COLUMNS]), line(["-" * width for _, width in COLUMNS])]


def cells_of(outcome: Outcome) -> list[str]:
    row = outcome.row
    ours = base = ratio = ""
    if not outcome.problem:
        ours = quantity(median(outcome.ours), row.key) + " in bursts" * row.bursts
    if not outcome.problem and row.base:
        base, ratios = quantity(median(outcome.base), row.key), outcome.values()
        ratio = f"{median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
    sign = ">=" if row.higher_is_better else "<="
    bounds = ["" if bound is None else f"{sign} {bound:g}" for bound in (row.must, row.aim)]
    return [row.name, outcome.placement(), ours, row.base.label if row.base else "", base, ratio,
            *bounds, outcome.verdict()]


def render(outcome: Outcome) -> str:
    return "\n".join(line(cells_of(part)) for part in outcome.by_placement())


def for_manual(outcomes: Sequence[Outcome]) -> list[str]:
    """The DOCUMENTED rows, each with what it measures."""
    by_name = {outcome.row.name: outcome for outcome in outcomes}
    lines = ["| Row | What | Cache line (pairs) | pollverbs | Against | Ratio (range) | Target |",
             "|---" * 7 + "|"]
    for name, what in DOCUMENTED.items():
        title = f"`{name}` | {what}"
        for part in by_name[name].by_placement():
            _, placement, ours, peer, theirs, ratio, target, _, verdict = cells_of(part)
            against = f"{peer}: {theirs}" if part.row.base else ""
            lines.append(f"| {title} | {placement} | {ours} | {against} | {ratio} | "
                         f"{target}: {verdict.split(',')[0]} |")
            title = "|"
    return lines


def summary(outcomes: Sequence[Outcome]) -> list[str]:
    """A target is met only if it is met in every placement."""
    verdicts = ["MISSED" if any(part.verdict() == "MISSED" for part in each.by_placement())
                else each.by_placement()[0].verdict().split(",")[0]
                for each in outcomes if each.row.must is not None or each.problem]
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
