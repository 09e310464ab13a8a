"""The forecast command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from implantc import api
from implantc.api.options import ForecastOptions
from implantc.cli.options import OutputFolder, argument, option, with_options
from implantc.cli.reader import Reader
from implantc.options.recordings import READING
from implantc.support.errors import InputError
from implantc.support.files import check_output_folder


def _own_options(texts: list[str], count: int) -> list[dict[str, Any]]:
    """For each recording, the reading options that --read sets for it alone."""
    settable = {each.flag[2:]: each for each in Reader.declared.values() if each.metavar}
    options: list[dict[str, Any]] = [{} for _ in range(count)]
    by_number = {str(index + 1): each for index, each in enumerate(options)}
    for text in texts:
        number, _, setting = text.partition(":")
        try:
            name, value = setting.split("=", 1)
            declared = settable[name.strip(" -").lower().replace("_", "-")]
            by_number[number.strip()][declared.name] = declared.typed_as(value.strip())
        except (KeyError, ValueError):
            raise InputError(
                f"Cannot use --read {text!r}. Write it as in --read 1:behavior=vel, with a "
                f"recording from 1 to {count} and one of {', '.join(settable)}."
            ) from None
    return options


@with_options
def forecast(
    recordings: Annotated[list[Path], argument("RECORDING...", "One model learns them all.")],
    output: OutputFolder,
    options: ForecastOptions,
    read: Reader,
    own: Annotated[
        list[str] | None,
        option("--read", "N:OPTION=VALUE", "For the Nth recording alone: 2:bin-ms=50.", READING),
    ] = None,
) -> None:
    """Show how far ahead a recording can be predicted, with a diffusion model."""
    check_output_folder(output, "forecast")
    overrides = _own_options(own or [], len(recordings))
    data = [read(path, **each) for path, each in zip(recordings, overrides, strict=True)]
    result = api.forecast(data, **options.keywords())
    result.save(output)
    typer.echo(result.summary())
    typer.echo(f"Wrote {output}. Open {output / 'report.html'}.")
