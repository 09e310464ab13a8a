"""The commands of the main job: demo, train, compile and build."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from implantc.cli.exit_status import deliver
from implantc.cli.importing import takes_import_options
from implantc.cli.options import (
    Device,
    OutputFolder,
    Seed,
    SplitText,
    TestFile,
    argument,
    fractions,
    option,
    takes_hardware,
    takes_quantizing,
    takes_training,
)
from implantc.cli.reading import Read, reads_recordings
from implantc.console import note
from implantc.files import check_output_folder

if TYPE_CHECKING:
    from implantc.ir.model import Model
    from implantc.recordings import Recording

Keywords = dict[str, Any]
Recordings = Annotated[
    list[Path],
    argument(
        "RECORDING...", "With several, the decoder is pretrained on all and fitted to the last."
    ),
]


def read_for(model: "Model | Recording | None", read: Read, path: Path) -> "Recording":
    """Read a recording, letting what the model expects settle whatever the file leaves open."""
    from implantc.builds import Interface

    return read(path, **(Interface.of(model).reading_defaults if model else {}))


def _training_data(paths: list[Path], read: Read, training: Keywords) -> list["Recording"]:
    from implantc.api import saved_model

    start = saved_model(training["start_from"]) if "start_from" in training else None
    return [read_for(start, read, path) for path in paths]


@takes_hardware
def demo(
    hardware: Keywords,
    output: Annotated[Path, option("-o --output", "DIR", "Default: demo.")] = Path("demo"),
    seed: Seed = 0,
) -> None:
    """Run the main job on a synthetic reaching recording."""
    from implantc import api
    from implantc.recordings import synthetic_reaching

    check_output_folder(output)
    recording = synthetic_reaching(seed)
    note(f"Training on a synthetic recording of {recording.channels} channels.")
    model = api.train(recording, seed=seed)
    deliver(api.compile(model, recording, seed=seed, **hardware), output)


@reads_recordings
@takes_training
def train(
    recordings: Recordings,
    output: Annotated[Path, option("-o --output", "MODEL", "The model file to write.")],
    read: Read,
    training: Keywords,
    split: SplitText = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Train a built-in decoder, and save it as a model."""
    from implantc import api
    from implantc.ir.storage import check_destination

    check_destination(output)
    shares = fractions(split) or api.default_split(separate_test=False)
    data = _training_data(recordings, read, training)
    model = api.train(data, seed=seed, split=shares, device=device, **training)
    model.save(output)
    metric = "accuracy" if model.classes else "R2"
    score = api.float_score(model, data[-1].split(shares).validation)
    typer.echo(f"Wrote {output}: {model.name}, with validation {metric} {score:.3f}.")


@reads_recordings
@takes_import_options
@takes_quantizing
@takes_hardware
def compile(
    model: Annotated[
        Path, argument("MODEL", "A saved model or build, an ONNX or NIR file, or a state dict.")
    ],
    calibrate: Annotated[
        Path, option("--calibrate", "RECORDING", "Typical data. Labels are optional.")
    ],
    output: OutputFolder,
    read: Read,
    hardware: Keywords,
    quantizing: Keywords,
    import_options: Keywords,
    as_decoder: Annotated[
        str | None, option("--as", "NAME", "Read a bare state dict as this built-in decoder.")
    ] = None,
    allow_low_score: Annotated[
        bool,
        option("--allow-low-score", None, "Go on even if the float model is at or below chance."),
    ] = False,
    split: SplitText = None,
    test: TestFile = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Prune, quantize, export, generate, simulate and report on a trained model."""
    from implantc import api

    check_output_folder(output)
    saved = api.saved_model(model)
    recording = read_for(saved, read, calibrate)
    build = api.compile(
        saved or model,
        recording,
        test=read_for(saved or recording, read, test) if test else None,
        split=fractions(split),
        seed=seed,
        device=device,
        as_decoder=as_decoder,
        allow_low_score=allow_low_score,
        **hardware,
        **quantizing,
        **import_options,
    )
    deliver(build, output)


@reads_recordings
@takes_quantizing
@takes_hardware
@takes_training
def build(
    recordings: Recordings,
    output: OutputFolder,
    read: Read,
    training: Keywords,
    hardware: Keywords,
    quantizing: Keywords,
    split: SplitText = None,
    test: TestFile = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Train a built-in decoder, then compile it."""
    from implantc import api
    from implantc.builds import Interface

    check_output_folder(output)
    data = _training_data(recordings, read, training)
    held_out = read_for(data[-1], read, test) if test else None
    if held_out and "start_from" not in training:  # else the model says which channels count
        held_out = Interface.of(data[-1]).matched(held_out)
    shares = fractions(split) or api.default_split(separate_test=test is not None)
    api.check_testable(data[-1], shares, held_out)
    common: Keywords = {"seed": seed, "split": shares, "device": device}
    model = api.train(data, **common, **training)
    deliver(api.compile(model, data[-1], test=held_out, **common, **hardware, **quantizing), output)
