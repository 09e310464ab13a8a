"""`implantc sweep`: the fronts of accuracy against cost for one recording."""

from pathlib import Path
from typing import Annotated

import typer

from implantc.api.options import SweepOptions
from implantc.cli.exit_status import conclude
from implantc.cli.options import OutputFolder, argument, with_options
from implantc.cli.reader import Reader
from implantc.files import check_output_folder


@with_options
def sweep(
    recording: Annotated[Path, argument("RECORDING", "Neural data with behaviour.")],
    output: OutputFolder,
    options: SweepOptions,
    read: Reader,
) -> None:
    """Search for the best trade of accuracy against power. Run it again to resume."""
    from implantc.sweeps.frontier import BEST, where_to_look
    from implantc.sweeps.sweep import sweep as run_sweep
    from implantc.sweeps.views import terminal

    check_output_folder(output, "sweep")
    data = read(recording)
    test = options.test and read(options.test, data)
    frontier = run_sweep(data, output, **options.keywords(test=test))
    terminal.print_findings(frontier)
    typer.echo(f"That build is in {output / BEST}. {where_to_look(output)}")
    assert frontier.build is not None
    conclude(frontier.build.report)
