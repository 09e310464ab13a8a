"""`implantc sweep`: the fronts of accuracy against cost for one recording."""

from pathlib import Path
from typing import Annotated, Any

import typer

from implantc.api.options import FrontEndAxes, SweepOptions
from implantc.cli.exit_status import conclude
from implantc.cli.options import OutputFolder, argument, with_options
from implantc.cli.reader import Reader
from implantc.support.files import check_output_folder


class LadderReader(FrontEndAxes, Reader):
    """Reads with the first of each front-end option's values."""

    def keywords(self, **instead: Any) -> dict[str, Any]:
        firsts = {
            name: values[0] for name in FrontEndAxes.declared if (values := getattr(self, name))
        }
        return super().keywords(**(firsts | instead))


@with_options
def sweep(
    recording: Annotated[Path, argument("RECORDING", "Neural data with behaviour.")],
    output: OutputFolder,
    options: SweepOptions,
    read: LadderReader,
) -> None:
    """Search for the best trade of accuracy against power. Run it again to resume."""
    from implantc.sweeps.frontier import BEST, where_to_look
    from implantc.sweeps.sweep import sweep as run_sweep
    from implantc.sweeps.views import terminal

    check_output_folder(output, "sweep")
    data = read(recording)
    test = options.test and read(options.test, data)
    # These three may only have said how to read bins, as --front-end none does.
    unused = {} if data.front_end else dict.fromkeys(FrontEndAxes.declared)
    frontier = run_sweep(data, output, **options.keywords(test=test, **unused))
    terminal.print_findings(frontier)
    typer.echo(f"That build is in {output / BEST}. {where_to_look(output)}")
    assert frontier.build is not None
    conclude(frontier.build.report)
