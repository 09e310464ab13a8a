"""How a command that made a build or a report ends."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from implantc.builds import Build
    from implantc.report import Report

OVER_BUDGET, SHORT_OF_FLOAT = 3, 4


def conclude(report: "Report") -> None:
    """End with the exit status that the report's verdict calls for."""
    from implantc.report.shortfall import falls_short

    if falls_short(report):
        raise typer.Exit(SHORT_OF_FLOAT)
    if not report["budget"]["passed"]:
        raise typer.Exit(OVER_BUDGET)


def deliver(build: "Build", folder: Path) -> None:
    build.save(folder)
    build.report.print()
    typer.echo(f"Wrote {folder}. Open {folder / 'report.html'}; the C is in {folder / 'firmware'}.")
    if build.updatable:
        typer.echo(f"Its weights are {folder / 'parameters.bin'}: {len(build.parameters):,} bytes.")
    conclude(build.report)
