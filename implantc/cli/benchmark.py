"""`implantc benchmark neurobench`: one decoder on all six primate-reaching recordings."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from implantc.cli.exit_status import OVER_BUDGET, SHORT_OF_FLOAT
from implantc.cli.options import (
    Device,
    Seed,
    argument,
    option,
    takes_hardware,
    takes_quantizing,
    takes_training,
)
from implantc.console import results


class Suite(StrEnum):
    NEUROBENCH = "neurobench"


@takes_hardware
@takes_quantizing
@takes_training
def benchmark(
    suite: Annotated[Suite, argument("neurobench", "NeuroBench's primate-reaching task.")],
    training: dict[str, Any],
    quantizing: dict[str, Any],
    hardware: dict[str, Any],
    data: Annotated[
        Path | None, option("--data", "DIR", "The six files' folder. Default: the download cache.")
    ] = None,
    download: Annotated[
        bool, option("--download", None, "Fetch the files that are missing (about 4 GB in all).")
    ] = False,
    mirror: Annotated[
        str | None, option("--mirror", "URL", "Fetch from this folder, not the publisher.")
    ] = None,
    output: Annotated[
        Path | None, option("-o --output", "DIR", "The folder to write. Default: neurobench-NAME.")
    ] = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Train, compile and score a decoder on a public benchmark. Run it again to resume."""
    from implantc.decoders import DEFAULT_DECODER, decoder_name
    from implantc.neurobench.leaderboard import print_results
    from implantc.neurobench.primate_reaching import RESULTS_NAME, run_benchmark

    output = output or Path(f"{suite}-{decoder_name(training.get('decoder', DEFAULT_DECODER))}")
    scores = run_benchmark(
        output,
        data=data,
        download=download,
        mirror=mirror,
        seed=seed,
        device=device,
        training=training,
        **quantizing,
        **hardware,
    )
    print_results(scores, results)
    typer.echo(f"Wrote {output / RESULTS_NAME}, beside a build for each recording.")
    if any(row.short_of_float for row in scores.recordings):
        raise typer.Exit(SHORT_OF_FLOAT)
    if not all(row.within_budget for row in scores.recordings):
        raise typer.Exit(OVER_BUDGET)
