"""`implantc download`: fetch a public recording."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from implantc.console import note


def download(
    name: Annotated[
        str,
        typer.Argument(
            help="m1, s1, one of NeuroBench's six such as indy_20160622_01, or neurobench for "
            "all six (about 4 GB).",
            show_default=False,
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="Where to put it. By default, the cache."
        ),
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Fetch from this folder, not the publisher.")
    ] = None,
) -> None:
    """Fetch a public recording, verify its checksum, and print its path and credit."""
    from implantc.recordings import public

    for one in public.NEUROBENCH_RECORDINGS if name.casefold() == "neurobench" else [name]:
        path = public.download(one, output, mirror)
        typer.echo(path)
    options = public.public_recording(path.name).options
    note(f"Next: implantc inspect {shlex.quote(str(path))} {options}".rstrip())
