"""A build's figures, and the Pareto fronts of accuracy against each cost."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, PositiveFloat, PositiveInt

from implantc.builds import Build
from implantc.report import Report, units
from implantc.report.page import Notice, Section

# Scores this close differ by luck, so the build that draws less power is the better.
TIE = 0.001


class Cost(NamedTuple):
    key: str  # of Figures
    name: str
    letter: str  # for its front, in a table
    unit: str  # on a chart's axis
    per_unit: float
    show: Callable[[float], str]

    def of(self, figures: "Figures") -> float:
        return getattr(figures, self.key)


COSTS = (
    Cost("average_uw", "decoder power", "P", "µW", 1, units.power),
    Cost("implant_uw", "implant power", "I", "µW", 1, units.power),
    Cost("flash_bytes", "flash", "F", "kB", 1024, units.size),
    Cost("latency_ms", "latency", "L", "ms", 1, units.duration),
)


class Figures(BaseModel, frozen=True):
    """What is kept of a report."""

    metric: Literal["r2", "accuracy", "agreement"]
    score: float | None  # the firmware's
    float_score: float | None
    average_uw: PositiveFloat
    implant_uw: PositiveFloat
    flash_bytes: PositiveInt
    latency_ms: PositiveFloat
    ram_bytes: int
    cycles: float
    cycle_bound: int | None
    inputs_in_use: int
    scope: Literal["chip", "core"]
    budget_used: float  # the share that its fullest line takes
    over_budget: tuple[str, ...]  # the lines that fail

    @classmethod
    def of(cls, report: Report) -> "Figures":
        lines = report.budget.lines
        return cls(
            metric=report.accuracy.metric,
            score=report.accuracy.fixed,
            float_score=report.accuracy.float,
            average_uw=report.power.average_uw,
            implant_uw=report.power.implant_uw,
            flash_bytes=report.memory.flash_bytes,
            latency_ms=report.latency.total_ms,
            ram_bytes=report.memory.ram_bytes,
            cycles=report.cycles.mean,
            cycle_bound=report.cycles.bound,
            inputs_in_use=report.io.inputs - len(report.io.unused_inputs),
            scope=report.target.scope,
            budget_used=max(line.used for line in lines),
            over_budget=tuple(line.name for line in lines if not line.passed),
        )


@dataclass(frozen=True, eq=False)
class Entry:
    """One build among others."""

    name: str
    decoder: str
    description: str  # what else sets it apart
    target: str
    figures: Figures
    task: str = ""  # what it was scored on, where that is not the same for all
    columns: Mapping[str, Any] = field(default_factory=dict)  # more for the CSV

    @property
    def score(self) -> float:
        """Lowest of all if it is undefined."""
        return -float("inf") if self.figures.score is None else self.figures.score


def grouped(entries: Iterable[Entry], key: Callable[[Entry], Any]) -> list[list[Entry]]:
    groups: dict[Any, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(key(entry), []).append(entry)
    return list(groups.values())


def rivals(entries: Iterable[Entry]) -> list[list[Entry]]:
    """The groups within which builds can be ranked. A bare core is no rival of a whole chip."""
    scored = (entry for entry in entries if entry.figures.score is not None)
    return grouped(scored, lambda entry: (entry.figures.scope, entry.figures.metric, entry.task))


def pareto(entries: Iterable[Entry], cost: Cost) -> list[Entry]:
    """Those that no other beats in score or cost without losing in the other, cheapest first."""

    def place(entry: Entry) -> tuple[float, float]:
        return cost.of(entry.figures), -entry.score

    front: list[Entry] = []
    for entry in sorted(entries, key=place):
        if not front or entry.score > front[-1].score or place(entry) == place(front[-1]):
            front.append(entry)
    return front


def fronts_of(entries: Sequence[Entry]) -> dict[Entry, list[Cost]]:
    """Each build that is on a front, with the costs whose fronts it is on."""
    found: dict[Entry, list[Cost]] = {}
    for group in rivals(entries):
        for cost in COSTS:
            for entry in pareto(group, cost):
                found.setdefault(entry, []).append(cost)
    return found


def best_of(entries: Sequence[Entry]) -> Entry:
    """The most accurate of these rivals within the budget or, if none is, the nearest to it."""
    nearest = max(min(entry.figures.budget_used for entry in entries), 1)
    allowed = [entry for entry in entries if entry.figures.budget_used <= nearest]
    top = max(entry.score for entry in allowed)
    tied = (entry for entry in allowed if entry.score >= top - TIE)
    return min(tied, key=lambda entry: (entry.figures.implant_uw, -entry.score))


@dataclass(frozen=True, eq=False, repr=False)
class Frontier:
    """What a sweep or a comparison found."""

    title: str
    subtitle: str
    entries: Sequence[Entry]
    part: str  # the data behind the entries' figures: "validation", or "" where it varies
    credit: str
    best: Entry | None = None
    build: Build | None = None  # of the best
    # A sweep scores only its front and its best build on the test part.
    test_scores: Mapping[Entry, float | None] = field(default_factory=dict)
    notices: Sequence[Notice] = ()
    sections: Sequence[Section] = ()  # more for the page
    failures: Sequence[Mapping[str, Any]] = ()  # more rows for the CSV

    def __repr__(self) -> str:
        return f"<{self.title}: {len(self.entries)} builds, {len(self.front)} on the front>"

    @cached_property
    def front(self) -> dict[Entry, list[Cost]]:
        return fronts_of(self.entries)

    @property
    def shortlist(self) -> list[Entry]:
        """A sweep's front and best build, or all of a comparison, with the most accurate first."""
        shown = [each for each in self.entries if each in self.test_scores or not self.best]
        ranked = [*rivals(shown), [each for each in shown if each.figures.score is None]]
        return [entry for group in ranked for entry in sorted(group, key=lambda e: -e.score)]

    @property
    def panels(self) -> list[list[Entry]]:
        """The groups of builds that may share a chart."""
        scored = (entry for group in rivals(self.entries) for entry in group)
        return grouped(scored, lambda entry: (entry.figures.scope, entry.figures.metric))

    def rows(self) -> list[dict[str, Any]]:
        """The CSV's rows."""
        return [*map(self._row, self.entries), *map(dict, self.failures)]

    def _row(self, entry: Entry) -> dict[str, Any]:
        figures, prefix = entry.figures, f"{self.part}_" if self.part else ""
        chosen = {"test_score": self.test_scores.get(entry), "best": entry is self.best}
        return {
            "name": entry.name,
            "decoder": entry.decoder,
            **entry.columns,
            "target": entry.target,
            "metric": figures.metric,
            f"{prefix}score": figures.score,
            f"{prefix}float_score": figures.float_score,
            **(chosen if self.best else {}),
            **figures.model_dump(exclude={"metric", "score", "float_score", "over_budget"}),
            "within_budget": not figures.over_budget,
            **{f"front_{cost.key}": cost in self.front.get(entry, ()) for cost in COSTS},
            **({"error": None} if self.failures else {}),
        }
