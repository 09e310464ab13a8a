"""The table of built-in decoders. To add one, subclass `base.Decoder` and give it a row."""

import importlib
import re
from typing import TYPE_CHECKING, NamedTuple

from implantc.errors import InputError

if TYPE_CHECKING:
    from implantc.decoders.base import Decoder


class Entry(NamedTuple):
    place: str  # module.Class in this package, imported on first use because it needs torch
    description: str

    def load(self) -> "type[Decoder]":
        module, name = self.place.split(".")
        return getattr(importlib.import_module(f"{__package__}.{module}"), name)


DECODERS = {
    "gru": Entry("gru.StreamingGru", "a projection and a GRU that steps every 40 ms"),
}
DEFAULT_DECODER = "gru"


def decoder_name(typed: str) -> str:
    """Return the table's name for a decoder, however it is cased and hyphenated."""

    def letters(text: str) -> str:
        return re.sub(r"[-_\s]", "", text.lower())

    for name in DECODERS:
        if letters(name) == letters(typed):
            return name
    raise InputError(f"There is no decoder named {typed!r}. Choose from {', '.join(DECODERS)}.")
