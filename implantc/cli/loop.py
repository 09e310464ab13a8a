"""The commands for simulated neurons: the closed loop, and synthetic recordings."""

from pathlib import Path
from typing import Annotated, Any

import typer

from implantc.cli.exit_status import conclude
from implantc.cli.options import BuildFolder, ReportFolder, argument, option, with_options
from implantc.errors import InputError
from implantc.files import check_output_folder
from implantc.options.loop import LoopOptions
from implantc.options.shared import Seeded


@with_options
def loop(folder: BuildFolder, options: LoopOptions, report_folder: ReportFolder = None) -> None:
    """Let a build's machine code steer a cursor, driven by simulated neurons."""
    from implantc.builds import load_build
    from implantc.learning.loop import close_loop

    build = load_build(folder)
    if report_folder:
        check_output_folder(report_folder, "report")
    report = close_loop(build, **options.keywords())
    if report_folder:
        report.save(report_folder)
    report.print()
    conclude(report)


@with_options
def synthesize(
    kind: Annotated[
        str, argument("KIND", "cursor (the closed loop's calibration block) or izhikevich.")
    ],
    output: Annotated[Path, option("-o --output", "FILE", "The .npz file to write.")],
    seeded: Seeded,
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
) -> None:
    """Write a synthetic recording."""
    from implantc.learning import izhikevich, synthetic_files

    own = {
        "cursor": _given(neurons=neurons, bin_ms=bin_ms),
        "izhikevich": _given(directions=directions, noise=noise),
    }
    if (kind := kind.lower()) not in own:
        raise InputError(f"There is no synthetic recording {kind!r}. Choose {' or '.join(own)}.")
    options = own.pop(kind) | _given(seconds=seconds, seed=seeded.seed)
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


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
