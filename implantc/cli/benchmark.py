"""`implantc benchmark neurobench`: one decoder on all six primate-reaching recordings."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from implantc.api.options import BenchmarkOptions, DecoderChoice
from implantc.cli.exit_status import OVER_BUDGET, SHORT_OF_FLOAT
from implantc.cli.options import argument, option, with_options
from implantc.support.console import results


class Suite(StrEnum):
    NEUROBENCH = "neurobench"


@with_options
def benchmark(
    suite: Annotated[Suite, argument("neurobench", "NeuroBench's primate-reaching task.")],
    training: DecoderChoice,
    options: BenchmarkOptions,
    output: Annotated[
        Path | None, option("-o --output", "DIR", "The folder to write. Default: neurobench-NAME.")
    ] = None,
) -> None:
    """Train, compile and score a decoder on a public benchmark. Run it again to resume."""
    from implantc.decoders import DEFAULT_DECODER, decoder_name
    from implantc.neurobench.leaderboard import print_results
    from implantc.neurobench.primate_reaching import RESULTS_NAME, run_benchmark

    output = output or Path(f"{suite}-{decoder_name(training.decoder or DEFAULT_DECODER)}")
    scores = run_benchmark(output, **options.keywords(training=training.keywords()))
    print_results(scores, results)
    typer.echo(f"Wrote {output / RESULTS_NAME}, beside a build for each recording.")
    if any(row.short_of_float for row in scores.recordings):
        raise typer.Exit(SHORT_OF_FLOAT)
    if not all(row.within_budget for row in scores.recordings):
        raise typer.Exit(OVER_BUDGET)
