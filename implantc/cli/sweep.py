"""`implantc sweep`: the fronts of accuracy against cost for one recording."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from implantc.cli.exit_status import conclude
from implantc.cli.groups import given, option_group
from implantc.cli.main_job import read_for
from implantc.cli.options import (
    BudgetName,
    Compiler,
    Device,
    Effort,
    LeadMs,
    MaxCount,
    Optimize,
    OutputFolder,
    Prefix,
    Seed,
    SplitText,
    Teacher,
    TestFile,
    argument,
    fractions,
    number,
    option,
    setting,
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
        name, values = setting(text)
        typed.setdefault(name, []).append(values)
    axes: dict[str, Any] = {name: _numbers(name, texts) for name, texts in typed.items()}
    return axes | given(decoder=decoder and _words(decoder), target=target and _words(target))


def _words(texts: list[str]) -> list[str]:
    """A file's name may hold a comma."""
    parts = ([text] if Path(text).is_file() else text.split(",") for text in texts)
    return [word.strip() for words in parts for word in words if word.strip()]


def _numbers(name: str, texts: list[str]) -> list[float]:
    words = re.findall(r"[^,;\s]+", re.sub(r"\s+%", "%", ",".join(texts)))
    return [number(name, word) for word in words]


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
    name: Prefix = None,
    optimize: Optimize = None,
    cc: Compiler = None,
    max_count: MaxCount = None,
    effort: Effort = None,
    lead_ms: LeadMs = None,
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
    from implantc.files import check_output_folder
    from implantc.sweeps.frontier import BEST, where_to_look
    from implantc.sweeps.sweep import sweep as run_sweep
    from implantc.sweeps.views import terminal

    check_output_folder(output, "sweep")
    for name in axes.keys() & run_sweep.__annotations__.keys() - {"target"}:
        raise InputError(f"{name} is not a setting of a decoder. See --help for its option.")
    data = read(recording)
    common = given(split=fractions(split), test=test and read_for(data, read, test))
    frontier = run_sweep(data, output, seed=seed, device=device, **common, **axes, **options)
    terminal.print_findings(frontier)
    typer.echo(f"That build is in {output / BEST}. {where_to_look(output)}")
    assert frontier.build is not None
    conclude(frontier.build.report)
