"""`implantc download`: fetch a public recording."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from implantc.cli.options import argument, option
from implantc.support.console import note

NAMES = "m1, s1, one of NeuroBench's six such as indy_20160622_01, or neurobench for all six."


def download(
    name: Annotated[str, argument("NAME", NAMES)],
    output: Annotated[
        Path | None, option("-o --output", "DIR", "Where to put it. Default: the cache.")
    ] = None,
    mirror: Annotated[
        str | None, option("--mirror", "URL", "Fetch from this folder, not the publisher.")
    ] = None,
) -> None:
    """Fetch and verify a public recording, and print its path. Run it again to resume."""
    from implantc.recordings import public

    for one in public.NEUROBENCH_RECORDINGS if name.casefold() == "neurobench" else [name]:
        path = public.download(one, output, mirror)
        typer.echo(path)
    options = public.public_recording(path.name).options
    note(f"Next: implantc inspect {shlex.quote(str(path))} {options}".rstrip())
