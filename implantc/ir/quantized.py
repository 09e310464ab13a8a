"""A decoder in fixed point: its program, and how the program's integers relate to real values."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

import numpy as np

from implantc.ir.front_end import FrontEnd
from implantc.ir.graph import Floats, Graph, finite, require
from implantc.ir.intervals import Interval, prove
from implantc.ir.mould import Mould
from implantc.ir.program import FEEDBACK, PUSH, REWARD, STEP, Input, Program
from implantc.support.blocks import row_blocks
from implantc.support.errors import InputError

CHUNK_VALUES = 1 << 18  # features are converted to double this many at a time


@dataclass(frozen=True, eq=False)
class Scaling:
    """value = integer * scale + offset, for each element."""

    scale: Floats
    offset: Floats
    # Values from a front end are whole multiples of these, though float32 cannot hold them exactly.
    grid: Floats | None = None

    @classmethod
    def identity(cls, size: int) -> "Scaling":
        return cls(np.ones(size), np.zeros(size))

    @property
    def is_identity(self) -> bool:
        return bool((self.scale == 1).all() and (self.offset == 0).all())

    def fits(self, size: int) -> bool:
        shaped = self.scale.shape == self.offset.shape == (size,)
        gridded = self.grid is None or (self.grid.shape == (size,) and (self.grid > 0).all())
        return shaped and bool(gridded) and finite(self.scale) and finite(self.offset)

    def to_real(self, integers: np.ndarray) -> np.ndarray:
        return integers * self.scale + self.offset

    def to_integers(self, values: np.ndarray, port: Input) -> np.ndarray:
        """Convert [bins, channels] values to the firmware's input type.

        Features saturate, as an analogue front end would. Counts have to fit.
        """
        if values.shape[1] != port.size:
            raise InputError(f"This build takes {port.size} channels, not {values.shape[1]}.")
        if not self.is_identity:
            return self._rounded(values, port)
        fractional = values.dtype.kind == "f" and (values != np.floor(values)).any()
        if fractional or values.min(initial=0) < 0:
            raise InputError(
                "This build takes spike counts, and the recording holds continuous features. "
                "Compile the model with a recording of this kind."
            )
        if values.max(initial=0) > port.high:
            raise InputError(
                f"The recording has a count of {values.max():g}, and this build takes at most "
                f"{port.high}. Compile again with this recording, or with a higher --max-count."
            )
        return np.ascontiguousarray(values, dtype=port.dtype)

    def _rounded(self, values: np.ndarray, port: Input) -> np.ndarray:
        integers = np.empty(values.shape, port.dtype)
        for rows in row_blocks(len(values), port.size, CHUNK_VALUES):
            real = values[rows]
            if self.grid is not None:
                real = np.rint(real / self.grid) * self.grid
            rounded = np.floor((real - self.offset) / self.scale + 0.5)
            integers[rows] = rounded.clip(port.low, port.high)
        return integers


@dataclass(frozen=True, eq=False)
class Quantized:
    program: Program
    inputs: Scaling
    outputs: Scaling
    # The source model after any pruning, in simple nodes. Operations are counted on it.
    pruned: Graph | None = None
    # The float graph that `program` approximates: optimised, with weights not yet rounded. It
    # takes the program's integer inputs.
    reference: Graph | None = None
    # For tensors of `reference`, the program's value for each, whose scale is in `program.scales`.
    taps: dict[str, str] = field(default_factory=dict)
    # The weight width of each matrix, by the name of its output in `reference`.
    weight_bits: dict[str, int] = field(default_factory=dict)
    # Each channel's mean and standard deviation in the calibration data, in the recording's units.
    input_statistics: Scaling | None = None
    front_end: FrontEnd | None = None  # what the program's push computes, if it has one
    mould: Mould | None = None  # of an updatable decoder: how a model becomes its parameters

    FORMAT_VERSION: ClassVar = 2

    @staticmethod
    def migrated(fields: dict[str, Any], version: int) -> dict[str, Any]:
        """Version 1 had a step and a feedback, as fields of the program."""
        program = dict(fields["program"])
        step = {"name": STEP, "body": program.pop("step")}
        step |= {key: program.pop(key) for key in ("input", "output")}
        entries = [step]
        if feedback := program.pop("feedback"):
            reward = {"type": "Input", **asdict(REWARD)}
            entries.append({"name": FEEDBACK, "input": reward, "body": feedback})
        program["entries"] = [{"type": "Entry", **entry} for entry in entries]
        return fields | {"program": program}

    def verify(self) -> None:
        """Raise InputError unless the program is safe and the rest fits it."""
        program, values = self.program, prove(self.program)
        channels, outputs = program.input.size, values[program.output].size
        for scaling, size in ((self.inputs, channels), (self.outputs, outputs)):
            require(scaling.fits(size) and scaling.scale.all(), "Its scales are malformed.")
        statistics = self.input_statistics
        require(statistics is None or statistics.fits(channels), "Its statistics are malformed.")
        for graph in filter(None, (self.pruned, self.reference)):
            graph.verify()
            require(graph.channels == channels, "Its float graph takes another input.")
        require(bool(self.front_end) == program.takes_samples, "Its front end is missing.")
        if front_end := self.front_end:
            front_end.verify()
            fits = program.entry(PUSH).input.size == front_end.block_samples * front_end.width
            require(fits and front_end.feature_count == channels, "Its front end does not fit.")
        if self.mould:
            self.mould.verify(program, self.reference)
        self._check_hints(values)

    def _check_hints(self, values: Mapping[str, Interval]) -> None:
        program, tensors = self.program, self.reference.tensors if self.reference else {}
        scaled = all(name in values and 0 < s < np.inf for name, s in program.scales.items())
        shares = all(0 <= share <= 1 for share in program.densities.values())
        means = all(0 <= mean < np.inf for mean in program.means.values())
        require(scaled and shares and means, "Its measurements are out of range.")
        for tensor, value in self.taps.items():
            alike = tensor in tensors and value in values
            require(
                alike and tensors[tensor].size == values[value].size, f"{tensor} is mismatched."
            )
