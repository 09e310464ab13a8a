"""Refusals that list everything wrong with a model at once."""

from collections.abc import Iterable
from typing import NamedTuple

from implantc.support.errors import InputError

MOST_LISTED = 30
REPLACE = "Replace it with layers from the table in docs/importing.md."
OUR_FAULT = "This is a fault in implantc, not in the model. Please report it."


class Obstacle(NamedTuple):
    layer: str
    reason: str  # a clause that follows the layer's name
    remedy: str


class Unsupported(Exception):
    """One operation cannot be translated. Its catcher knows the layer, and carries on."""

    def __init__(self, reason: str, remedy: str = REPLACE) -> None:
        super().__init__(reason)
        self.reason, self.remedy = reason, remedy

    def of(self, layer: str) -> Obstacle:
        return Obstacle(layer, self.reason, self.remedy)


class Refusal(InputError):
    """A model that cannot be imported faithfully."""

    def __init__(self, problems: Iterable[Obstacle]) -> None:
        self.problems = list(dict.fromkeys(problems))
        lines = [f"  {layer}: {reason}. {remedy}" for layer, reason, remedy in self.problems]
        if len(lines) > MOST_LISTED:
            lines[MOST_LISTED:] = [f"  and {len(lines) - MOST_LISTED} more."]
        super().__init__("\n".join(["The model cannot be imported.", *lines]))


def bidirectional() -> Unsupported:
    return Unsupported(
        "it is bidirectional, so each output needs bins that have not arrived",
        "Train it with bidirectional=False.",
    )


def wrong_width(name: str, width: int, channels: int, may_be_window: bool = False) -> InputError:
    """A row of several times the channels may be a window or another array: the user must say."""
    window = f" If that is a window of bins, give --window-bins {width // channels}."
    return InputError(
        f"{name} takes {width} inputs, but the recording has {channels} channels. Use a recording "
        "from the same array, or pick its columns with --spikes."
        + window
        * (may_be_window and width % channels == 0)
    )


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote."""
    text = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {text[:300]}".rstrip(": .")
