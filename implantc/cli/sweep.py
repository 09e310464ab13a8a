"""`implantc sweep`: the fronts of accuracy against cost for one recording."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from implantc.cli.building import read_for
from implantc.cli.groups import given, option_group
from implantc.cli.options import (
    HARDWARE,
    TRAINING,
    BudgetName,
    Device,
    OutputFolder,
    Seed,
    SplitText,
    Teacher,
    TestFile,
    argument,
    conclude,
    fractions,
    option,
)
from implantc.cli.reading import Read, reads_recordings
from implantc.errors import InputError

AXES, RUNNING = "What to try: one value, or several with commas", "Limits and workers"
Values = list[str] | None


@option_group("axes")
def takes_axes(
    decoder: Annotated[
        Values,
        option(
            "--decoder", "NAMES", "Default: lean, lean-max, conv-gru, gru, wiener, kalman.", AXES
        ),
    ] = None,
    units: Annotated[
        Values, option("--units", "N,N", "Default: a quarter to twice the decoder's own.", AXES)
    ] = None,
    settings: Annotated[
        Values, option("--set", "NAME=N,N", "Any setting, as in step_ms=20,40.", AXES)
    ] = None,
    channels: Annotated[
        Values, option("--channels", "N,N%", "Default: all, and four halvings.", AXES)
    ] = None,
    weight_bits: Annotated[Values, option("--weight-bits", "N,N", "Default: 8,4,16.", AXES)] = None,
    sparsity: Annotated[Values, option("--sparsity", "N,N", "Default: 0,0.5,0.75.", AXES)] = None,
    target: Annotated[
        Values, option("--target", "NAMES", "Presets or TOML files. Default: stm32l476.", AXES)
    ] = None,
) -> dict[str, Any]:
    """A list of values for each axis that the user named."""
    typed = given(units=units, channels=channels, weight_bits=weight_bits, sparsity=sparsity)
    for text in settings or ():
        name, _, values = text.partition("=")
        typed.setdefault(name.strip().lower().replace("-", "_"), []).append(values)
    axes: dict[str, Any] = {name: _numbers(name, texts) for name, texts in typed.items()}
    return axes | given(decoder=decoder and _words(decoder), target=target and _words(target))


def _words(texts: list[str]) -> list[str]:
    """A file's name may hold a comma."""
    parts = ([text] if Path(text).is_file() else text.split(",") for text in texts)
    return [word.strip() for words in parts for word in words if word.strip()]


def _numbers(name: str, texts: list[str]) -> list[float]:
    def number(word: str) -> float:
        if word.endswith("%"):
            return float(word[:-1]) / 100
        return int(word) if word.isdecimal() else float(word)

    text = ",".join(texts)
    try:
        return [number(word) for word in re.findall(r"[^,;\s]+", re.sub(r"\s+%", "%", text))]
    except ValueError:
        raise InputError(
            f"Cannot read {text!r} as values of {name}. Give numbers with commas between them."
        ) from None


@option_group("options")
def takes_sweep_options(
    minutes: Annotated[
        float | None,
        option("--minutes", "N", "Stop after this long. Default: 20, without --trials.", RUNNING),
    ] = None,
    trials: Annotated[
        int | None, option("--trials", "N", "Stop after this many builds.", RUNNING)
    ] = None,
    workers: Annotated[
        int | None, option("--workers", "N", "Trials at a time. Default: one a core.", RUNNING)
    ] = None,
    scheduler: Annotated[
        str | None, option("--scheduler", "ADDRESS", "Run on this Dask cluster.", RUNNING)
    ] = None,
    budget: BudgetName = None,
    name: Annotated[str | None, option("--name", "PREFIX", "As for build.", HARDWARE)] = None,
    optimize: Annotated[
        str | None, option("--optimize", "speed|size", "As for build.", HARDWARE)
    ] = None,
    cc: Annotated[str | None, option("--cc", "GCC", "As for build.", HARDWARE)] = None,
    max_count: Annotated[int | None, option("--max-count", "N", "As for build.", HARDWARE)] = None,
    effort: Annotated[
        float | None, option("--effort", "FACTOR", "Multiplies each training's length.", TRAINING)
    ] = None,
    lead_ms: Annotated[
        float | None, option("--lead-ms", "MS", "Every decoder predicts this far ahead.", TRAINING)
    ] = None,
    teacher: Teacher = None,
) -> dict[str, Any]:
    return given(**locals())  # each parameter is named as in implantc.sweep


@reads_recordings
@takes_sweep_options
@takes_axes
def sweep(
    recording: Annotated[Path, argument("RECORDING", "Neural data with behaviour.")],
    output: OutputFolder,
    read: Read,
    axes: dict[str, Any],
    options: dict[str, Any],
    split: SplitText = None,
    test: TestFile = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Search for the best trade of accuracy against power. Run it again to resume."""
    from rich.console import Console

    from implantc.files import check_output_folder
    from implantc.sweeps import outputs, sweeping

    check_output_folder(output, "sweep")
    for name in axes.keys() & sweeping.sweep.__annotations__.keys() - {"target"}:
        raise InputError(f"{name} is not a setting of a decoder. See --help for its option.")
    data = read(recording)
    common = given(split=fractions(split), test=test and read_for(data, read, test))
    frontier = sweeping.sweep(data, output, seed=seed, device=device, **common, **axes, **options)
    outputs.print_frontier(frontier, Console(highlight=False))
    typer.echo(f"That build is in {output / sweeping.BEST}. Open {output / outputs.PAGE}.")
    assert frontier.build is not None
    conclude(frontier.build.report)
