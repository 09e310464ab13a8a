"""What `sweep` and `compare` return, and the files that they write."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from implantc.builds import Build, load_build
from implantc.support.arguments import verb
from implantc.support.console import progress
from implantc.support.files import atomic_file
from implantc.sweeps.findings import JSON_NAME, Findings, read_findings, to_json
from implantc.sweeps.fronts import COSTS, ENERGY, Cost, cost_named
from implantc.sweeps.views import tables, wording
from implantc.sweeps.views.figure import draw_figure
from implantc.sweeps.views.page import frontier_page

BEST, PAGE = "best", "frontier.html"
OVERVIEW, PAPER_FIGURE = "frontier", "frontier-energy"  # each as a PDF and a PNG
CSV, LATEX, MARKDOWN = "frontier.csv", "frontier.tex", "frontier.md"


@dataclass(frozen=True, eq=False, repr=False)
class Frontier(Findings):
    """Costs are named "energy", "power", "implant", "flash" and "latency"."""

    build: Build | None = None  # a sweep's best

    def rows(self) -> list[dict[str, Any]]:
        """The CSV's rows."""
        return tables.rows(self)

    def table(self, markup: str = "markdown", cost: str = "energy") -> str:
        """The builds of that cost's figure, as "markdown" or "latex"."""
        return tables.paper_table(self, markup, cost_named(cost))

    def figure(
        self,
        *costs: str,
        every_trial: bool = False,
        size: tuple[float, float] | None = None,
        colours: Mapping[str, Any] | None = None,
        style: Mapping[str, Any] | None = None,
    ) -> Figure:
        """A matplotlib figure of test scores against each cost, by default energy alone.

        `every_trial` shows all of a sweep's builds, at their validation scores. `size` is in
        inches, `colours` go by the legend's labels, and `style` holds matplotlib's rcParams.
        """
        return draw_figure(self, _costs(costs), every_trial, size, colours or {}, style or {})

    def caption(self, *costs: str) -> str:
        """What `figure` shows for these costs."""
        return wording.figure_caption(self, _costs(costs))

    def _repr_markdown_(self) -> str:
        return self.table()


def _costs(words: tuple[str, ...]) -> list[Cost]:
    return [cost_named(word) for word in words] or [ENERGY]


@verb
def load_frontier(folder: str | Path) -> Frontier:
    """Read what a sweep or a comparison wrote. It needs neither the recording nor torch."""
    found, best = read_findings(Path(folder)), Path(folder, BEST)
    values = {field.name: getattr(found, field.name) for field in fields(found)}
    return Frontier(**values, build=load_build(best) if found.best and best.is_dir() else None)


def where_to_look(folder: Path) -> str:
    return f"Open {folder / PAGE}; {folder / MARKDOWN} has a paper's figure, table and method."


@contextmanager
def writing(frontier: Frontier, folder: Path) -> Iterator[None]:
    """Write every file before the block, and replace none until the block has succeeded."""
    with ExitStack() as stack:

        def staged(name: str) -> Path:
            return stack.enter_context(atomic_file(folder / name))

        with progress("Writing the results"):
            for name, text in _texts(frontier).items():
                staged(name).write_text(text, encoding="utf-8", errors="replace", newline="")
            for stem, figure in _figures(frontier).items():
                for suffix in (".pdf", ".png"):
                    figure.savefig(staged(stem + suffix))
        yield


def _texts(frontier: Frontier) -> dict[str, str]:
    return {
        JSON_NAME: to_json(frontier),
        PAGE: frontier_page(frontier),
        CSV: tables.to_csv(frontier.rows()),
        LATEX: frontier.table("latex"),
        MARKDOWN: tables.write_up(frontier, ENERGY, f"{PAPER_FIGURE}.png"),
    }


def _figures(frontier: Frontier) -> dict[str, Figure]:
    overview = frontier.figure(*(cost.word for cost in COSTS), every_trial=True)
    return {OVERVIEW: overview, PAPER_FIGURE: frontier.figure()}
