"""`implantc compare`: existing builds side by side."""

from pathlib import Path
from typing import Annotated

import typer

from implantc.cli.options import argument, option


def compare(
    folders: Annotated[
        list[Path], argument("DIR...", "Builds, reports that simulate wrote, or sweeps.")
    ],
    output: Annotated[
        Path, option("-o --output", "DIR", "The folder to write. Default: comparison.")
    ] = Path("comparison"),
) -> None:
    """Set builds side by side, and draw their fronts of accuracy against cost."""
    from rich.console import Console

    from implantc.sweeps import comparing, outputs

    outputs.print_frontier(comparing.compare(folders, output), Console(highlight=False))
    typer.echo(f"Wrote {output}. Open {output / outputs.PAGE}.")
