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
    from implantc.sweeps.comparison import compare
    from implantc.sweeps.frontier import where_to_look
    from implantc.sweeps.views import terminal

    terminal.print_findings(compare(folders, output))
    typer.echo(f"Wrote {output}. {where_to_look(output)}")
