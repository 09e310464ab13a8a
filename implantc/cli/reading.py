"""The options for reading a recording, declared once for every command that takes one.

A command decorated with `@reads_recordings` has a parameter `read: Read`, and calls `read(path)`.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from implantc.cli.groups import given, option_group
from implantc.cli.options import option

if TYPE_CHECKING:
    from implantc.recordings import Recording

GENERAL, TRIALS = "Reading a recording", "Choosing a session and its trials"


@dataclass(frozen=True)
class Read:
    """`load_recording` with the options from the command line filled in."""

    options: dict[str, Any]  # only those that the user gave

    def __call__(self, path: Path, **overrides: Any) -> "Recording":
        from implantc.recordings import load_recording

        return load_recording(path, **(self.options | overrides))


@option_group("read")
def reads_recordings(
    bin_ms: Annotated[
        float | None,
        option(
            "--bin-ms", "MS", "Bin width, where the file gives none or holds spike times.", GENERAL
        ),
    ] = None,
    spikes: Annotated[
        str | None,
        option("--spikes", "VAR", "Variable or columns that hold the neural inputs.", GENERAL),
    ] = None,
    behavior: Annotated[
        str | None,
        option(
            "--behavior", "VAR", "What to decode: vel, 'kin[2:4]', vel_x,vel_y or none.", GENERAL
        ),
    ] = None,
    behavior_file: Annotated[
        Path | None,
        option("--behavior-file", "FILE", "A second file, which holds the behaviour.", GENERAL),
    ] = None,
    classes: Annotated[
        bool | None,
        option("--classes", None, "The behaviour is a column of class labels.", GENERAL),
    ] = None,
    features: Annotated[
        bool | None,
        option("--features", None, "The inputs are continuous features, even if whole.", GENERAL),
    ] = None,
    ignore_channel_names: Annotated[
        bool | None,
        option("--ignore-channel-names", None, "Match channels to a model's by position.", GENERAL),
    ] = None,
    ignore_behavior_names: Annotated[
        bool | None,
        option("--ignore-behavior-names", None, "Match behaviour columns by position.", GENERAL),
    ] = None,
    rebin_ms: Annotated[
        float | None, option("--rebin-ms", "MS", "Join bins into wider ones, causally.", GENERAL)
    ] = None,
    time_unit: Annotated[
        str | None,
        option("--time-unit", "UNIT", "Of the file's times: s, ms, us, or as in 30kHz.", GENERAL),
    ] = None,
    axes: Annotated[
        str | None,
        option("--axes", "ORDER", "Of an array of trials, as in trials,channels,bins.", GENERAL),
    ] = None,
    protocol: Annotated[
        str | None,
        option("--protocol", "NAME", "For Sabes files: neurobench (default) or counts.", GENERAL),
    ] = None,
    dataset: Annotated[
        str | None, option("--dataset", "ID", "The dataset, in a file that holds several.", TRIALS)
    ] = None,
    animal: Annotated[str | None, option("--animal", "ID", "The animal.", TRIALS)] = None,
    session: Annotated[str | None, option("--session", "ID", "The session.", TRIALS)] = None,
    keep_results: Annotated[
        str | None, option("--keep-results", "R,F", "Keep only trials with these results.", TRIALS)
    ] = None,
    align_event: Annotated[
        str | None, option("--align-event", "NAME", "Keep only the bins around this event.", TRIALS)
    ] = None,
    before_ms: Annotated[
        float | None, option("--before-ms", "MS", "Time to keep before it. Default: 0.", TRIALS)
    ] = None,
    after_ms: Annotated[
        float | None,
        option(
            "--after-ms", "MS", "Time to keep after it. Default: the rest of the trial.", TRIALS
        ),
    ] = None,
) -> Read:
    return Read(given(**locals()))  # each parameter is named as in load_recording
