"""The command for decoders that learn on the device."""

from pathlib import Path
from typing import Annotated, Any

from implantc.cli.exit_status import deliver
from implantc.cli.groups import given, option_group
from implantc.cli.options import (
    OutputFolder,
    Seed,
    SplitText,
    argument,
    fractions,
    option,
    takes_hardware,
    takes_quantizing,
)
from implantc.cli.reading import Read, reads_recordings
from implantc.errors import InputError
from implantc.files import check_output_folder

FEEDBACK = "Feedback"
RULES = (
    "adaptive (the default), banditron, banditron-rp, agrel, agrel-batch, agrel-transfer, hrl or "
    "q-learning."
)


@option_group("faults")
def takes_faults(
    feedback_error: Annotated[
        float | None, option("--feedback-error", "SHARE", "Feedback that is false.", FEEDBACK)
    ] = None,
    feedback_missing: Annotated[
        float | None, option("--feedback-missing", "SHARE", "Feedback that is withheld.", FEEDBACK)
    ] = None,
) -> dict[str, Any]:
    return given(feedback_error=feedback_error, feedback_missing=feedback_missing)


@reads_recordings
@takes_quantizing
@takes_hardware
@takes_faults
def learn(
    recordings: Annotated[
        list[Path], argument("RECORDING...", "Each is learned afresh. The build is the last one's.")
    ],
    output: OutputFolder,
    read: Read,
    hardware: dict[str, Any],
    quantizing: dict[str, Any],
    faults: dict[str, Any],
    decoder: Annotated[str, option("--decoder", "NAME", RULES)] = "adaptive",
    actions: Annotated[
        int | None,
        option("--actions", "N", "Default: the classes, or 8 directions of a 2-D behaviour."),
    ] = None,
    shuffle: Annotated[bool, option("--shuffle", None, "Learn the bins in random order.")] = False,
    repeats: Annotated[
        int | None, option("--repeats", "N", "Runs to average. Default: 20, or fewer if long.")
    ] = None,
    units: Annotated[int | None, option("--units", "N", "The rule's hidden units.")] = None,
    smooth_ms: Annotated[
        float | None,
        option("--smooth-ms", "MS", "Smooth the inputs, or 0. Default: up to 100, for short bins."),
    ] = None,
    on: Annotated[
        Path | None, option("--on", "DIR", "Learn on this build's last hidden layer, frozen.")
    ] = None,
    replay: Annotated[
        Path | None,
        option(
            "--replay",
            "RECORDING",
            "What agrel-batch and agrel-transfer replay. Default: the first half.",
        ),
    ] = None,
    untrained: Annotated[
        bool, option("--untrained", None, "Export the learner as it began, with nothing learned.")
    ] = False,
    freeze: Annotated[
        bool, option("--freeze", None, "Drop the learning, and compile an ordinary classifier.")
    ] = False,
    split: SplitText = None,
    seed: Seed = 0,
) -> None:
    """Build a decoder that learns on the device from right-or-wrong feedback."""
    from implantc import api
    from implantc.builds import load_build

    check_output_folder(output)
    if on and on.resolve() == output.resolve():
        raise InputError(f"{output} is the build to learn on. Choose another folder.")
    base = on and load_build(on)
    known = base.interface.reading_defaults if base else {}
    defaults = {key: value for key, value in known.items() if key.startswith("default_")}
    build = api.learn(
        [read(path, **defaults) for path in recordings],
        decoder,
        actions=actions,
        shuffle=shuffle,
        repeats=repeats,
        seed=seed,
        units=units,
        smooth_ms=smooth_ms,
        on=base,
        replay=read(replay, **defaults) if replay else None,
        untrained=untrained,
        freeze=freeze,
        split=fractions(split),
        **faults,
        **quantizing,
        **hardware,
    )
    deliver(build, output)
