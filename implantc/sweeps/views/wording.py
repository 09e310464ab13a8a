"""What the page, the figure, the tables and the terminal all say of some findings."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from implantc.report import scores, units
from implantc.report.page import Notice
from implantc.report.wording import METRICS
from implantc.support.phrases import capitalised
from implantc.sweeps.findings import Findings
from implantc.sweeps.fronts import COSTS, ENERGY, Cost, Entry, Span

SCOPES = {"chip": "whole chips", "core": "bare cores"}
BARE_CORES = (
    "A bare core's power leaves out the rest of a chip, so cores have fronts of their own and are "
    "never ranked against whole chips."
)


class Column(NamedTuple):
    heading: str
    cell: Callable[[Entry], str]
    numeric: bool = True
    essential: bool = False  # shown even in a narrow terminal


def metric_name(entries: Sequence[Entry]) -> str:
    metrics = {entry.figures.metric for entry in entries}
    name = METRICS[metrics.pop()] if len(metrics) == 1 else "Score"
    return name if name == METRICS["r2"] else name.lower()


def score_title(findings: Findings, entries: Sequence[Entry], *, on_test: bool) -> str:
    """A comparison's scores are test scores only if every report says so."""
    if findings.best:
        part = "test " if on_test else "validation "
    else:
        part = "test " * all((basis.part or "").startswith("test") for basis in findings.bases)
    return capitalised(part + metric_name(entries))


def _is_estimated(cost: Cost) -> bool:
    """Whether it rests on a target's and a budget's electrical figures."""
    return cost.key.endswith("_uw")


def cost_title(cost: Cost) -> str:
    return f"{capitalised(cost.name)} ({cost.unit}{', estimated' * _is_estimated(cost)})"


def _rounded(entry: Entry, value: float | None, interval: Span | None) -> tuple[str, str]:
    return scores.parts({"of": value, "of_interval": interval}, "of", entry.figures.metric)


def score(entry: Entry) -> str:
    return _rounded(entry, entry.figures.score, entry.figures.interval)[0]


def quoted(findings: Findings, entry: Entry) -> tuple[str, str]:
    """A sweep's test score or a comparison's score, and its interval. Either may be empty."""
    if not findings.best:
        return _rounded(entry, entry.figures.score, entry.figures.interval)
    tested = entry in findings.test_scores
    return _rounded(entry, entry.test_score, entry.test_interval) if tested else ("", "")


def with_interval(findings: Findings, entry: Entry) -> str:
    value, interval = quoted(findings, entry)
    return f"{value} ({interval})" if interval else value


def test_score(findings: Findings, entry: Entry) -> str:
    return quoted(findings, entry)[0] if findings.best else ""


def _choices(entry: Entry) -> str:
    return entry.description + f" ({', '.join(entry.roles)})" * bool(entry.roles)


def naming_columns(findings: Findings) -> list[Column]:
    """Those that say which build a row is. One that would be the same in every row is left out."""
    swept = findings.best is not None
    optional = [
        Column("Target", lambda entry: entry.target, numeric=False),
        Column("Scored on", lambda entry: entry.task, numeric=False),
        Column("Metric", lambda entry: METRICS[entry.figures.metric], numeric=False),
    ]
    return [
        Column("Trial" if swept else "Build", lambda e: e.name, numeric=swept, essential=True),
        Column("Decoder", lambda entry: entry.decoder, numeric=False, essential=True),
        Column("Choices", _choices, numeric=False),
        *(column for column in optional if len(set(map(column.cell, findings.entries))) > 1),
    ]


def columns(findings: Findings) -> list[Column]:
    """For a screen, where each cell has its own unit."""

    def cost_column(cost: Cost) -> Column:
        return Column(capitalised(cost.word), lambda e: cost.show(cost.of(e.figures)), True, True)

    scored = [Column(capitalised(metric_name(findings.entries)), score, essential=True)]
    if findings.best:
        test = Column("Test", lambda entry: test_score(findings, entry), essential=True)
        scored = [Column("Valid.", score, essential=True), test]
    scored.append(Column("95 % interval", lambda entry: quoted(findings, entry)[1]))
    return [
        *naming_columns(findings),
        *scored,
        Column("Energy", lambda entry: units.energy(entry.cost(ENERGY))),
        *map(cost_column, COSTS),
        Column("RAM", lambda entry: units.size(entry.figures.ram_bytes)),
        Column("Cycles", lambda entry: f"{entry.figures.cycles:,.0f}"),
    ]


def best_sentence(findings: Findings, best: Entry) -> str:
    role = "Nearest to the budget" if best.figures.over_budget else "Best within the budget"
    return (
        f"{role}: trial {best.name}, {best.decoder} ({best.description}) on {best.target}, with "
        f"test {metric_name([best])} {with_interval(findings, best)}."
    )


def notices(findings: Findings) -> list[Notice]:
    has_cores = any(entry.figures.scope == "core" for entry in findings.entries)
    return [*findings.notices, *[Notice(BARE_CORES, "plain")] * has_cores]


def panel_name(findings: Findings, panel: Sequence[Entry]) -> str:
    """Empty if there is nothing to tell it from."""
    figures = panel[0].figures
    if len({entry.figures.metric for entry in findings.entries}) > 1:
        return f"{SCOPES[figures.scope]}, by {metric_name(panel)}"
    return SCOPES[figures.scope] if len(findings.panels) > 1 or figures.scope == "core" else ""


def _data(findings: Findings) -> str:
    tasks = "; ".join(dict.fromkeys(basis.task for basis in findings.bases))
    widths = " or ".join(dict.fromkeys(f"{entry.bin_ms:g}" for entry in findings.entries))
    return f"Scored on {tasks}, in {widths} ms bins."


def _hardware(findings: Findings) -> str:
    return f"Simulated on {', '.join(dict.fromkeys(e.target for e in findings.entries))}."


def footnote(findings: Findings) -> str:
    """For a figure that must stand without a caption."""
    data = f"{findings.title}." if findings.best else _data(findings)
    return f"{data} {_hardware(findings)} {credit(findings)}"


def credit(findings: Findings) -> str:
    return findings.credit and f"Data: {findings.credit}"


def _context(findings: Findings, costs: Sequence[Cost]) -> str:
    """What the captions of a paper's figure and table both need."""
    fronts = " or ".join(cost.name for cost in costs)
    chosen = (
        f"Of {units.counted(len(findings.entries), 'build')}, these are the front against {fronts} "
        "and the best of each decoder, with any marked best or default, all chosen on the "
        "validation part, where costs were taken."
    )
    cautions = [notice.text for notice in findings.notices]
    estimates = "Energy, power and latency are estimated from simulated cycles."
    sentences = [
        _data(findings),
        _hardware(findings),
        *([chosen] if findings.best else cautions),
        estimates,
    ]
    return " ".join(filter(None, [*sentences, credit(findings)]))


def figure_caption(findings: Findings, costs: Sequence[Cost]) -> str:
    title = score_title(findings, findings.entries, on_test=True)
    against = f"{title} against {', '.join(cost.name for cost in costs)}."
    numbers = " Numbers name trials." * bool(findings.best)
    return f"{against} The line joins the front.{numbers} {_context(findings, costs)}"


def table_caption(findings: Findings, cost: Cost) -> str:
    title = score_title(findings, findings.entries, on_test=True)
    return (
        f"{title} and costs of fixed-point decoders. Intervals are from a block "
        "bootstrap. Energy is for one bin. It and power are the "
        "decoder's whole chip's, and the implant's power adds the amplifiers and radio. "
        + _context(findings, [cost])
    )
