"""The command that shows a build after a stage of the compiler."""

from typing import Annotated

import typer

from implantc.cli.options import BuildFolder, option


def explain(
    folder: BuildFolder,
    stage: Annotated[
        str | None, option("--stage", "NAME", "Such as model, program or c. Default: list them.")
    ] = None,
) -> None:
    """Show a build as text after any stage of the compiler, from its graph to its C."""
    from implantc.builds import load_build

    typer.echo(load_build(folder).explain(stage), nl=False)
