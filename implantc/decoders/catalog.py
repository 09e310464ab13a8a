"""The table of built-in decoders. To add one, subclass `base.Decoder` and give it a row."""

import importlib
import re
from typing import TYPE_CHECKING, NamedTuple

from implantc.support.errors import InputError

if TYPE_CHECKING:
    from implantc.decoders.base import Decoder


class Entry(NamedTuple):
    place: str  # module.Class in this package, imported on first use because it needs torch
    description: str

    def load(self) -> "type[Decoder]":
        module, name = self.place.rsplit(".", 1)
        return getattr(importlib.import_module(f"{__package__}.{module}"), name)


DECODERS = {
    "lean": Entry("lean.decoder.Lean", "a narrow projection and a small gated core; about 8 kB"),
    "lean-max": Entry("lean.decoder.LeanMax", "the mean of four wider cores"),
    "gru": Entry("gru.StreamingGru", "a projection and a GRU that steps every 40 ms"),
    "aegru": Entry("windowed.aegru.Aegru", "five GRU steps over the last 400 ms, half pruned"),
    "tiny-rsnn": Entry("spiking.rsnn.TinyRsnn", "64 recurrent LIF neurons, pruned"),
    "big-rsnn": Entry("spiking.rsnn.BigRsnn", "1,024 recurrent LIF neurons and five readouts"),
    "conv-gru": Entry("conv_gru.ConvGru", "convolutions, a GRU and interpolation; looks ahead"),
    "ann2d": Entry("windowed.baselines.Ann2d", "two dense layers on one sum of 200 ms"),
    "ann3d": Entry("windowed.baselines.Ann3d", "two dense layers on seven sums of 28 ms"),
    "snn2": Entry("spiking.snn2.Snn2", "50 feed-forward LIF neurons"),
    "snn3": Entry("windowed.baselines.Snn3", "two LIF layers run over seven sums of 28 ms"),
    "wiener": Entry("linear.Wiener", "ridge regression on ten sums of 50 ms"),
    "kalman": Entry("linear.Kalman", "the steady-state Kalman filter on sums of 50 ms"),
}
DEFAULT_DECODER = "lean"


def decoder_name(typed: str) -> str:
    """Return the table's name for a decoder, however it is cased and hyphenated."""

    def letters(text: str) -> str:
        return re.sub(r"[-_\s]", "", text.lower())

    for name in DECODERS:
        if letters(name) == letters(typed):
            return name
    raise InputError(f"There is no decoder named {typed!r}. Choose from {', '.join(DECODERS)}.")
