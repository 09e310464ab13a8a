"""One self-contained HTML page, built from sections of text, tables and charts.

All text is escaped here, for HTML and for Plotly's own markup, so callers pass it as it is.
"""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, Literal, NamedTuple

import numpy as np

Tone = Literal["good", "bad", "warn", "plain"]

CHART_DIGITS = 5


class Headline(NamedTuple):
    """A figure for the top of the page."""

    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Badge:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Meter:
    """A bar that is full at a share of 1."""

    share: float
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Notice:
    text: str
    tone: Tone = "warn"


@dataclass(frozen=True)
class Table:
    """`align` has l or r for each column, or n for a note that a narrow screen leaves out.

    A table that is `folded` opens on a click.
    """

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Badge | Meter]]
    align: str = ""
    caption: str = ""
    half: bool = False  # shares a row of the page with its neighbour
    folded: bool = False


@dataclass(frozen=True)
class Chart:
    """Plotly's traces and layout, as plain dicts that may hold numpy arrays."""

    title: str
    traces: Sequence[dict[str, Any]]
    layout: dict[str, Any] = field(default_factory=dict)
    caption: str = ""
    half: bool = False
    height: int = 280


Block = str | Notice | Table | Chart


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]  # a str is a paragraph


def render_page(
    title: str,
    subtitle: str,
    sections: Sequence[Section],
    *,
    verdict: Badge | None = None,
    premise: str = "",
    headlines: Sequence[Headline] = (),
    notices: Sequence[Notice] = (),
    footer: str = "",
) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("implantc.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda value: type(value).__name__
    environment.filters["figure"] = lambda c: _for_plotly({"data": c.traces, "layout": c.layout})
    return environment.get_template("page.html").render(
        title=title,
        subtitle=subtitle,
        sections=sections,
        verdict=verdict,
        premise=premise,
        headlines=headlines,
        notices=notices,
        footer=footer,
        plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8"),
    )


def _for_plotly(value: Any) -> Any:
    """Escape text, but not a hover template, which is markup and must hold no user's text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {k: item if k == "hovertemplate" else _for_plotly(item) for k, item in value.items()}
    if isinstance(value, list | tuple):
        return [_for_plotly(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.{CHART_DIGITS}g}") if np.isfinite(value) else None
    if isinstance(value, str):  # Plotly takes whatever lies between dollar signs for TeX
        return html.escape(value, quote=False).replace("$", "&#36;")
    return value
