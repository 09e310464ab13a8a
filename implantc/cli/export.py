"""The command that writes a model for other tools."""

from pathlib import Path
from typing import Annotated

from implantc.cli.options import argument, option
from implantc.errors import InputError


def export(
    source: Annotated[Path, argument("MODEL_OR_BUILD", "A saved model, or a build's folder.")],
    nir: Annotated[Path, option("--nir", "FILE", "The NIR file to write.")],
    dt_ms: Annotated[
        float | None, option("--dt-ms", "MS", "The time step. Default: the model's bin width.")
    ] = None,
) -> None:
    """Write a spiking or linear model as a NIR graph."""
    from implantc.console import note
    from implantc.export.nir import write_nir
    from implantc.pipeline import saved_model

    model = saved_model(source)
    if model is None:
        raise InputError(f"{source} is not a saved model or a build. Compile it first.")
    write_nir(model, nir, dt_ms)
    note(f"Wrote {nir}, with a time step of {dt_ms or model.bin_ms:g} ms.")
