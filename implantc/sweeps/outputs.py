"""Writes a frontier as a page, a CSV and a figure, and shows it in a terminal."""

import csv
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from implantc.files import atomic_file
from implantc.report.summary import STYLES, safe_text
from implantc.sweeps import page, wording
from implantc.sweeps.figure import save_figure
from implantc.sweeps.fronts import Entry, Frontier, grouped

PAGE, CSV, FIGURES = "frontier.html", "frontier.csv", ("frontier.pdf", "frontier.png")
# A spreadsheet runs a cell that starts with one of these, even after blanks.
FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def write_frontier(frontier: Frontier, folder: Path) -> None:
    with atomic_file(folder / PAGE) as temporary:
        temporary.write_text(page.frontier_page(frontier), encoding="utf-8", errors="replace")
    with atomic_file(folder / CSV) as temporary:
        _write_csv(frontier.rows(), temporary)
    save_figure(frontier, [folder / name for name in FIGURES])


def _write_csv(rows: list[dict[str, Any]], path: Path) -> None:
    """Quoting all text keeps it in one cell, whichever separator the spreadsheet expects."""
    columns: list[str] = []
    for row in rows:  # a column that only some rows have goes beside its neighbour there
        for before, key in zip([None, *row], row, strict=False):
            if key not in columns:
                columns.insert(columns.index(before) + 1 if before else 0, key)
    with path.open("w", encoding="utf-8", errors="replace", newline="") as stream:
        writer = csv.DictWriter(stream, columns, quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)


def _inert(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def print_frontier(frontier: Frontier, console: Console) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(safe_text(text, style), soft_wrap=True)

    say(frontier.title, "bold")
    say(frontier.subtitle, "dim")
    tasks = {entry.task for entry in frontier.entries}
    for group in grouped(frontier.shortlist, lambda e: (e.target, e.task, e.figures.metric)):
        scores = wording.capitalised(wording.metric_name(frontier, group))
        console.print()
        say(f"{scores} on {group[0].target}" + f", for {group[0].task}" * (len(tasks) > 1))
        console.print(_table(frontier, group))
    console.print()
    for notice in wording.notices(frontier):
        say(notice.text, STYLES[notice.tone])
    if frontier.best:
        say(wording.best_sentence(frontier), "bold")


def _table(frontier: Frontier, entries: list[Entry]) -> Table:
    columns = [column for column in wording.columns(frontier) if column.in_terminal]
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
    for column in columns:
        justify: Any = "right" if column.numeric else "left"
        table.add_column(column.heading, justify=justify, no_wrap=column.numeric, overflow="fold")
    marked = any(entry.figures.over_budget for entry in entries)
    if marked:
        table.add_column("Budget", no_wrap=True)
    for entry in entries:
        style = "bold" if entry is frontier.best else ""
        verdict = safe_text("over", STYLES["bad"]) if entry.figures.over_budget else ""
        table.add_row(*(safe_text(c.cell(entry), style) for c in columns), *[verdict] * marked)
    return table
