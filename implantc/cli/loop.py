"""The commands for simulated neurons: the closed loop, and synthetic recordings."""

from pathlib import Path
from typing import Annotated, Any

import typer

from implantc.cli.exit_status import conclude
from implantc.cli.groups import given
from implantc.cli.learn import takes_faults
from implantc.cli.options import BuildFolder, ReportFolder, Seed, argument, option
from implantc.errors import InputError
from implantc.files import check_output_folder

CHANGES = "Changes to the neurons, after the first block"


@takes_faults
def loop(
    folder: BuildFolder,
    faults: dict[str, Any],
    trials: Annotated[int, option("--trials", "N", "Trials in each block. Default: 10.")] = 10,
    repeats: Annotated[
        int, option("--repeats", "N", "Runs from reset, each with its own change. Default: 10.")
    ] = 10,
    retune: Annotated[
        float, option("--retune", "SHARE", "Get new preferred directions.", CHANGES)
    ] = 0.0,
    lose: Annotated[float, option("--lose", "SHARE", "Fall silent.", CHANGES)] = 0.0,
    drift: Annotated[float, option("--drift", "SHARE", "Get lower peak rates.", CHANGES)] = 0.0,
    report_folder: ReportFolder = None,
    seed: Seed = 0,
) -> None:
    """Let a build's machine code steer a cursor, driven by simulated neurons."""
    from implantc.builds import load_build
    from implantc.learning.loop import close_loop

    build = load_build(folder)
    if report_folder:
        check_output_folder(report_folder, "report")
    changes = {"retune": retune, "lose": lose, "drift": drift}
    report = close_loop(build, trials=trials, repeats=repeats, seed=seed, **changes, **faults)
    if report_folder:
        report.save(report_folder)
    report.print()
    conclude(report)


def synthesize(
    kind: Annotated[
        str, argument("KIND", "cursor (the closed loop's calibration block) or izhikevich.")
    ],
    output: Annotated[Path, option("-o --output", "FILE", "The .npz file to write.")],
    seconds: Annotated[
        float | None, option("--seconds", "S", "Default: 120 for cursor, 300 for izhikevich.")
    ] = None,
    neurons: Annotated[int | None, option("--neurons", "N", "For cursor. Default: 46.")] = None,
    bin_ms: Annotated[float | None, option("--bin-ms", "MS", "For cursor. Default: 10.")] = None,
    directions: Annotated[
        int | None, option("--directions", "4|8", "For izhikevich. Default: 4.")
    ] = None,
    noise: Annotated[
        float | None, option("--noise", "SHARE", "Noisy neurons, for izhikevich. Default: 0.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Write a synthetic recording."""
    from implantc.learning import izhikevich, synthetic_files

    own = {
        "cursor": given(neurons=neurons, bin_ms=bin_ms),
        "izhikevich": given(directions=directions, noise=noise),
    }
    if (kind := kind.lower()) not in own:
        raise InputError(f"There is no synthetic recording {kind!r}. Choose {' or '.join(own)}.")
    options = own.pop(kind) | given(seconds=seconds, seed=seed)
    for other, foreign in own.items():
        for key in foreign:
            raise InputError(f"--{key.replace('_', '-')} is for {other}. Leave it out.")
    synthetic_files.check_destination(output)
    if kind == "cursor":
        from implantc.learning.loop import cursor_recording

        recording = cursor_recording(**options)
    else:
        recording = izhikevich(**options)
    synthetic_files.save_synthetic(recording, output)
    typer.echo(f"Wrote {output}: {recording.bins:,} bins of {recording.channels} channels.")
