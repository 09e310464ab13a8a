"""The commands that take a finished build to another recording: simulate and recalibrate."""

from pathlib import Path
from typing import Annotated

import typer

from implantc.cli.exit_status import conclude, deliver
from implantc.cli.groups import given
from implantc.cli.options import (
    BuildFolder,
    Compiler,
    OutputFolder,
    ReportFolder,
    SplitText,
    argument,
    fractions,
    option,
)
from implantc.cli.reading import Read, reads_recordings
from implantc.errors import InputError
from implantc.files import check_output_folder


@reads_recordings
def simulate(
    folder: BuildFolder,
    recording: Annotated[Path, argument("RECORDING", "The data to run, whole, from reset.")],
    read: Read,
    outputs: Annotated[
        Path | None, option("--outputs", "FILE", "Write the firmware's integers as .npy or .csv.")
    ] = None,
    real_units: Annotated[
        bool, option("--real-units", None, "Write --outputs in the behaviour's units.")
    ] = False,
    report_folder: ReportFolder = None,
    as_json: Annotated[bool, option("--json", None, "Print the report as JSON.")] = False,
    target: Annotated[
        str | None, option("--target", "NAME", "Generate and run code for another target.")
    ] = None,
    budget: Annotated[str | None, option("--budget", "NAME", "Judge by another budget.")] = None,
) -> None:
    """Run a build's machine code on a recording, bit for bit, and report."""
    from implantc.builds import load_build
    from implantc.builds.outputs_file import OutputsFile

    build = load_build(folder)
    if report_folder:
        check_output_folder(report_folder, "report")
    destination = outputs and OutputsFile.checked(outputs, build, recording, real_units=real_units)
    data = build.load_recording(recording, **read.options)
    report = build.simulate(data, target=target, budget=budget)
    if destination and report.outputs is not None:
        destination.write(report.outputs)
    if report_folder:
        report.save(report_folder)
    if as_json:
        typer.echo(report.to_json(), nl=False)
    else:
        report.print()
    conclude(report)


@reads_recordings
def recalibrate(
    folder: BuildFolder,
    recording: Annotated[Path, argument("RECORDING", "The later day. It needs no labels.")],
    output: OutputFolder,
    read: Read,
    split: SplitText = None,
    cc: Compiler = None,
) -> None:
    """Make a new build whose input scaling suits a later day's recording."""
    from implantc import api
    from implantc.builds import load_build

    build = load_build(folder)
    if output.resolve() == folder.resolve():
        raise InputError(f"{output} is the build itself. Choose another folder.")
    check_output_folder(output)
    data = build.load_recording(recording, **read.options)
    shares = given(split=fractions(split))
    deliver(api.recalibrate(build, data, cc=cc, **shares), output)
