"""Composite nodes. Each is spelt out in simple nodes by its `expand`, and nowhere else."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from implantc.ir.graph import Curve, Floats, Node, require
from implantc.ir.graph_builder import GraphBuilder


@dataclass(frozen=True, eq=False)
class Cell(Node):
    """A cell's state is passed in through `sources`; one with several results extends `outputs`."""

    def expand(self, builder: GraphBuilder) -> tuple[str, ...]:
        """Add the simple nodes that compute this cell, and return a name for each of `outputs`."""
        raise NotImplementedError


class GruVariant(StrEnum):
    RESET_AFTER = "reset-after"  # torch; ONNX with linear_before_reset=1
    RESET_BEFORE = "reset-before"  # ONNX with linear_before_reset=0


@dataclass(frozen=True, eq=False)
class Gru(Cell):
    """One GRU update of sources (x, h). Rows are in the order r, z, n.

    r = sigmoid(Wr x + br + Ur h + cr)
    z = sigmoid(Wz x + bz + Uz h + cz)
    n = tanh(Wn x + bn + r (Un h + cn))      reset-after
    n = tanh(Wn x + bn + Un (r h) + cn)      reset-before
    h' = n + z (h - n)
    """

    variant: GruVariant
    input_weight: Floats
    input_bias: Floats
    hidden_weight: Floats
    hidden_bias: Floats

    def size(self, source_sizes: Sequence[int]) -> int:
        require(len(source_sizes) == 2, "it takes an input and a hidden state")
        inputs, units = source_sizes
        shapes = (self.input_weight.shape, self.hidden_weight.shape)
        require(shapes == ((3 * units, inputs), (3 * units, units)), "its weights do not fit")
        return units

    def expand(self, builder: GraphBuilder) -> tuple[str, ...]:
        source, hidden = self.sources
        gate_rows = 2 * builder.size(hidden)
        from_input = builder.linear(source, self.input_weight, self.input_bias, "from_input")
        input_parts = builder.split(from_input, ("input_reset", "input_update", "input_candidate"))

        after = self.variant is GruVariant.RESET_AFTER
        rows = slice(None if after else gate_rows)
        weight, bias = self.hidden_weight, self.hidden_bias
        from_hidden = builder.linear(hidden, weight[rows], bias[rows], "from_hidden")
        names = ("hidden_reset", "hidden_update", "hidden_candidate")
        hidden_parts = builder.split(from_hidden, names if after else names[:2])

        def gate(index: int, name: str) -> str:
            drive = builder.add(input_parts[index], hidden_parts[index], f"{name}_drive")
            return builder.function(Curve.SIGMOID, drive, name)

        reset = gate(0, "reset")
        if after:
            recalled = builder.multiply(reset, hidden_parts[2], "recalled")
        else:
            gated = builder.multiply(reset, hidden, "gated")
            recalled = builder.linear(gated, weight[gate_rows:], bias[gate_rows:], "recalled")
        drive = builder.add(input_parts[2], recalled, "candidate_drive")
        candidate = builder.function(Curve.TANH, drive, "candidate")
        gap = builder.subtract(hidden, candidate, "gap")
        return (builder.add(candidate, builder.multiply(gate(1, "update"), gap, "kept"), "next"),)
