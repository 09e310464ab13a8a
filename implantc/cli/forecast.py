"""The forecast command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from implantc.cli.groups import given, option_group
from implantc.cli.options import (
    TRAINING,
    BudgetName,
    Device,
    Effort,
    OutputFolder,
    Seed,
    SplitText,
    TargetName,
    argument,
    fractions,
    option,
)
from implantc.cli.reading import GENERAL, Read, reads_recordings
from implantc.errors import InputError
from implantc.files import check_output_folder

ADAPTING = "Adapting to a new recording"
# The reading options that --read can set for one recording, and their types.
OWN_OPTIONS = {
    **dict.fromkeys(("behavior", "spikes", "dataset", "animal", "session"), str),
    **dict.fromkeys(("bin-ms", "rebin-ms"), float),
    "behavior-file": Path,
}


@option_group("options")
def takes_forecast_options(
    history_ms: Annotated[
        float | None, option("--history-ms", "MS", "What it sees. Default: 500.", TRAINING)
    ] = None,
    size: Annotated[
        str | None, option("--size", "small|paper", "Default: small.", TRAINING)
    ] = None,
    diffusion: Annotated[
        bool | None,
        option("--diffusion/--no-diffusion", None, "Without it, a plain regression.", TRAINING),
    ] = None,
    shuffle: Annotated[
        bool | None,
        option("--shuffle", None, "Shuffle each window's neurons, hiding who is who.", TRAINING),
    ] = None,
    effort: Effort = None,
    start_from: Annotated[
        Path | None, option("--from", "FORECAST", "Fit only a new embedding for this.", ADAPTING)
    ] = None,
    trials: Annotated[
        int | None,
        option("--trials", "N", "Fit to the first N. With 0, use the nearest known one.", ADAPTING),
    ] = None,
    target: TargetName = None,
    budget: BudgetName = None,
) -> dict[str, Any]:
    return given(**locals())  # each parameter is named as in implantc.forecast


def _own_options(texts: list[str], count: int) -> list[dict[str, Any]]:
    options: list[dict[str, Any]] = [{} for _ in range(count)]
    by_number = {str(index + 1): each for index, each in enumerate(options)}
    for text in texts:
        number, _, setting = text.partition(":")
        try:
            name, value = setting.split("=", 1)
            name = name.strip(" -").lower().replace("_", "-")
            by_number[number.strip()][name.replace("-", "_")] = OWN_OPTIONS[name](value.strip())
        except (KeyError, ValueError):
            raise InputError(
                f"Cannot use --read {text!r}. Write it as in --read 1:behavior=vel, with a "
                f"recording from 1 to {count} and one of {', '.join(OWN_OPTIONS)}."
            ) from None
    return options


@reads_recordings
@takes_forecast_options
def forecast(
    recordings: Annotated[list[Path], argument("RECORDING...", "One model learns them all.")],
    output: OutputFolder,
    read: Read,
    options: dict[str, Any],
    own: Annotated[
        list[str] | None,
        option("--read", "N:OPTION=VALUE", "For the Nth recording alone: 2:bin-ms=50.", GENERAL),
    ] = None,
    split: SplitText = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Show how far ahead a recording can be predicted, with a diffusion model."""
    from implantc import api

    check_output_folder(output, "forecast")
    overrides = _own_options(own or [], len(recordings))
    shares = given(split=fractions(split))
    data = [read(path, **each) for path, each in zip(recordings, overrides, strict=True)]
    result = api.forecast(data, seed=seed, device=device, **shares, **options)
    result.save(output)
    typer.echo(result.summary())
    typer.echo(f"Wrote {output}. Open {output / 'report.html'}.")
