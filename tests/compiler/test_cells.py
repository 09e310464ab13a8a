"""A new cell is one class: saving, the passes, lowering and the back ends need no word of it."""

from dataclasses import dataclass

import numpy as np

import implantc
from implantc.ir.cells import Cell
from implantc.ir.graph import Curve, Floats
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.model import Model
from tests.graphs import float_outputs, random_counts


@dataclass(frozen=True, eq=False)
class MinGru(Cell):
    """h' = h + sigmoid(G x) (C x - h), for sources (x, h)."""

    gate: Floats
    candidate: Floats

    def size(self, source_sizes):
        return source_sizes[1]

    def expand(self, builder):
        x, h = self.sources
        update = builder.function(Curve.SIGMOID, builder.linear(x, self.gate))
        gap = builder.subtract(builder.linear(x, self.candidate), h)
        return (builder.add(h, builder.multiply(update, gap)),)


def test_a_cell_defined_in_one_place_is_saved_compiled_and_exported(tmp_path):
    gate, candidate = np.random.default_rng(0).normal(0, 0.3, (2, 8, 12))
    builder = GraphBuilder(12)
    state = builder.state(np.zeros(8))
    output = builder.emit(MinGru, "output", (builder.input, state), gate, candidate)
    builder.set_next(state, output)
    Model(builder.finish(output), 20, "min-gru", imported=True).save(tmp_path / "model")

    counts, expected = random_counts(12, 400), [np.zeros(8)]
    for x in counts:
        expected.append(expected[-1] + (candidate @ x - expected[-1]) / (1 + np.exp(-gate @ x)))
    model = implantc.load_model(tmp_path / "model")
    np.testing.assert_allclose(float_outputs(model.graph, counts), expected[1:], atol=1e-12)
    build = implantc.compile(model, implantc.from_arrays(counts, bin_ms=20))
    assert build.report.accuracy.fixed > 0.999
    build.save(tmp_path / "build")
    assert repr(implantc.load_build(tmp_path / "build").model) == (
        "<Model min-gru: 12 channels, 20 ms, 8 outputs>"
    )
