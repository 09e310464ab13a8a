"""The command that writes a model for other tools."""

from pathlib import Path
from typing import Annotated

from implantc import api
from implantc.cli.options import argument, option
from implantc.support.console import note


def export(
    source: Annotated[Path, argument("MODEL_OR_BUILD", "A saved model, or a build's folder.")],
    nir: Annotated[Path, option("--nir", "FILE", "The NIR file to write.")],
    dt_ms: Annotated[
        float | None, option("--dt-ms", "MS", "The time step. Default: 0.1, as snntorch assumes.")
    ] = None,
) -> None:
    """Write a spiking or linear model as a NIR graph."""

    note(f"Wrote {nir}, with a time step of {api.export_nir(source, nir, dt_ms):g} ms.")
