"""Matrices that live in the state, and quotients, in the Cortex-M0+'s assembly."""

import numpy as np
import pytest

from implantc.ir import program as ir
from implantc.ir.graph import Operator
from implantc.ir.program_builder import ProgramBuilder
from implantc.targets.cores import CORTEX_M0PLUS
from tests.firmware.running import image_of, run_exactly
from tests.host import sources_of
from tests.programs import random_inputs


@pytest.mark.parametrize(
    ("rows", "columns", "factor", "bits", "density"),
    [(2, 8, 1, 0, 0.1), (3, 60, -3, 4, 1), (5, 23, 1, 1, 1), (4, 150, 2, 9, 0.1)],
)
def test_products_and_updates_are_exact_and_saturate(rows, columns, factor, bits, density):
    builder = ProgramBuilder(ir.Input("input", columns, 0, 255))
    initial = np.random.default_rng(0).integers(-32768, 32768, (rows, columns))
    matrix = builder.register(initial, -32768, 32767)
    first, second = (
        builder.emit(ir.Slice, "part", ["input"], *at) for at in ((0, 3), (3, columns))
    )
    right = builder.multiply("input", factor) if factor != 1 else "input"
    builder.densities |= dict.fromkeys([second, right], density)
    bias = builder.constant(np.arange(rows) * -3001)
    sums = builder.matvec(matrix, [builder.multiply(first, -2), second], bias)
    scores = builder.clip(builder.shift(sums, 18), -100, 100)
    builder.outer_update(matrix, scores, right, bits)
    weights = [builder.row(matrix, row) for row in range(rows)]
    program = builder.finish(builder.emit(ir.Join, "all", [scores, *weights]))
    inputs = random_inputs(program, 40, 0)
    run = run_exactly(program, image_of(program, CORTEX_M0PLUS), inputs, misalignment=1)
    (cycles,) = (n for name, n in run.cycles_by_symbol.items() if name.endswith("learn"))
    assert cycles / len(inputs) < 21 * rows * columns + 80


@pytest.mark.parametrize(
    ("offset", "low", "high"), [(0, 0, 1), (-9000, -128, 127), (-999, -9, 30000)]
)
def test_long_division_rounds_toward_zero_up_to_its_clip(offset, low, high):
    builder = ProgramBuilder(ir.Input("input", 40, 0, 255))
    a, b = (builder.emit(ir.Slice, "part", ["input"], at, at + 20) for at in (0, 20))
    dividend = builder.add(builder.multiply(a, 211 if offset else 1), offset)
    quotient = builder.binary(Operator.DIVIDE, dividend, builder.add(b, 1))
    program = builder.finish(builder.clip(quotient, low, high))
    assert "adcs" in sources_of(program, CORTEX_M0PLUS).files["decoder_kernels.h"]
    run_exactly(program, image_of(program, CORTEX_M0PLUS), random_inputs(program, 200, 0))
