"""The options for reading a recording, declared once for every command that takes one.

@reads_recordings
def train(path: Path, read: Read, seed: int = 0) -> None:
    recording = read(path)
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from implantc.recordings import Recording

GENERAL, TRIALS = "Reading a recording", "Choosing a session and its trials"

# Keyword of load_recording: (type, placeholder, help panel, help).
OPTIONS: dict[str, tuple[type, str | None, str, str]] = {
    "bin_ms": (float, "MS", GENERAL, "Bin width, where the file gives none or holds spike times."),
    "spikes": (str, "VAR", GENERAL, "Variable or columns that hold the neural inputs."),
    "behavior": (
        str,
        "VAR",
        GENERAL,
        "Variable or columns to decode: vel, 'kin[2:4]', vel_x,vel_y, 'vel_*' or none.",
    ),
    "behavior_file": (Path, "FILE", GENERAL, "A second file, which holds the behaviour."),
    "classes": (bool, None, GENERAL, "The behaviour is a column of class labels."),
    "features": (bool, None, GENERAL, "The inputs are continuous features, even if whole numbers."),
    "ignore_channel_names": (bool, None, GENERAL, "Match channels to a model's by position."),
    "rebin_ms": (float, "MS", GENERAL, "Join bins into wider ones, causally."),
    "time_unit": (str, "s|ms|us", GENERAL, "Unit of the file's times, where it names none."),
    "protocol": (
        str,
        "neurobench|counts",
        GENERAL,
        "For O'Doherty/Sabes files: NeuroBench's binary bins (the default) or true counts.",
    ),
    "dataset": (str, "ID", TRIALS, "The dataset to read from a file that holds several."),
    "animal": (str, "ID", TRIALS, "The animal to read."),
    "session": (str, "ID", TRIALS, "The session to read."),
    "keep_results": (str, "R,F", TRIALS, "Keep only the trials with these results."),
    "align_event": (str, "NAME", TRIALS, "Keep only the bins around this event in each trial."),
    "before_ms": (float, "MS", TRIALS, "Time to keep before the event. By default, none."),
    "after_ms": (float, "MS", TRIALS, "Time to keep after it. By default, the rest of the trial."),
}


@dataclass(frozen=True)
class Read:
    """`load_recording` with the options from the command line filled in."""

    options: dict[str, Any]  # only those that the user gave

    def __call__(self, path: Path, **overrides: Any) -> "Recording":
        from implantc.recordings import load_recording

        return load_recording(path, **(self.options | overrides))


def _parameter(keyword: str) -> inspect.Parameter:
    kind, placeholder, panel, text = OPTIONS[keyword]
    flag = "--" + keyword.replace("_", "-")
    option = typer.Option(
        flag, help=text, metavar=placeholder, rich_help_panel=panel, show_default=False
    )
    return inspect.Parameter(
        f"reading_{keyword}",
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def reads_recordings(command: Callable[..., Any]) -> Callable[..., Any]:
    """Replace a command's `read` parameter with the reading options, and pass it a `Read`."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> Any:
        values = {keyword: arguments.pop(f"reading_{keyword}", None) for keyword in OPTIONS}
        given = {keyword: value for keyword, value in values.items() if value is not None}
        return command(**arguments, read=Read(given))

    signature = inspect.signature(command, eval_str=True)
    own = [parameter for name, parameter in signature.parameters.items() if name != "read"]
    parameters = [*own, *map(_parameter, OPTIONS)]
    with_options.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_options
