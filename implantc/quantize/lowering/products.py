"""Lowers a linear map whose weights lie on a grid to integer matrix-vector products."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from implantc.ir.graph import Floats, Linear, Operator, split_by
from implantc.ir.intervals import Interval, join_intervals, product_interval
from implantc.ir.program import Integers
from implantc.quantize.calibration import Calibration
from implantc.quantize.formats import (
    ALLOWED_ERROR,
    BYTE_COUNTS,
    COUNT_HEADROOM,
    STATE_BITS,
    Format,
    exponent_above,
    to_integers,
)
from implantc.quantize.lowering.arithmetic import WIDE_LIMIT, Arithmetic, Fixed
from implantc.quantize.lowering.wide import WideArithmetic

# A bias joins the accumulator if rounding it to that scale costs less than this share of the
# output's peak, and less than it needs. Otherwise it is added afterwards, more finely.
BIAS_TOLERANCE = 2.0**-10


def as_operand(arithmetic: Arithmetic, value: Fixed, bits: int) -> Fixed:
    if bits >= 8 and arithmetic.is_small_count(value, value.peak):
        return arithmetic.convert(value, BYTE_COUNTS)
    return arithmetic.narrow(value, bits)


def _operands(arithmetic: Arithmetic, matrix: Integers, sources: Sequence[Fixed]) -> list[Fixed]:
    """Operands give up bits only if wide weights would otherwise overflow the accumulator."""
    for bits in range(STATE_BITS, 1, -1):
        operands = [as_operand(arithmetic, source, bits) for source in sources]
        vector = join_intervals([arithmetic.interval(operand) for operand in operands])
        if product_interval(Interval(matrix, matrix), vector).peak <= WIDE_LIMIT // 2:
            break
    return operands


def _by_exponent(
    arithmetic: Arithmetic, node: Linear, step: Floats, sources: Sequence[Fixed], seen: Calibration
) -> dict[int, list[tuple[str, Integers]]]:
    """Each operand with its integer columns. Operands of one scale can share a product."""
    integers = np.rint(node.weight / step[:, None]).astype(np.int64)
    operands = _operands(arithmetic, integers, sources)
    blocks = split_by(integers, (arithmetic.interval(source).size for source in sources))
    groups = defaultdict(list)
    for tensor, operand, columns in zip(node.sources, operands, blocks, strict=True):
        arithmetic.builder.densities[operand.name] = seen.density(tensor)
        arithmetic.builder.means[operand.name] = seen.magnitude(tensor) / 2.0**operand.exponent
        groups[operand.exponent].append((operand.name, columns))
    return groups


def lower_linear(
    wide: WideArithmetic, node: Linear, sources: Sequence[Fixed], calibration: Calibration
) -> Fixed:
    assert node.grid is not None, "weights are rounded before lowering"
    arithmetic = wide.arithmetic
    builder, name, step = arithmetic.builder, arithmetic.name, node.grid.step
    peak = calibration.peak(node.output)
    by_scale = _by_exponent(arithmetic, node, step, sources, calibration)
    # When every row has the same power-of-two step, the sums need no multiplier.
    shift_only = bool((step == 2.0 ** exponent_above(step[0])).all())
    step_exponent = exponent_above(step[0]) if shift_only else 0
    sums_peak = float(((calibration.peaks(node.output) + np.abs(node.bias)) / step).max())
    sums_peak *= 2.0**step_exponent
    bias: Floats | None = node.bias if node.bias.any() else None
    tolerance = min(BIAS_TOLERANCE * peak, ALLOWED_ERROR * arithmetic.need)
    total = None
    for operand_exponent, parts in by_scale.items():
        exponent, inside = operand_exponent + step_exponent, None
        if bias is not None and shift_only and _fits_accumulator(bias, exponent, tolerance):
            inside, bias = builder.constant(to_integers(bias, exponent), f"{name}_bias"), None
        matrix = builder.constant(np.hstack([columns for _, columns in parts]), f"{name}_weights")
        is_result = shift_only and bias is None and len(by_scale) == 1
        label = name if is_result else f"{name}_sums"
        sums = Fixed(
            builder.matvec(matrix, [n for n, _ in parts], inside, label), exponent, sums_peak
        )
        if operand_exponent == 0:
            sums = _saturate_to_lanes(arithmetic, sums)
        total = sums if total is None else arithmetic.combine(Operator.ADD, total, sums, sums_peak)
    assert total is not None
    if not shift_only:
        reach = peak + float(np.abs(node.bias).max())
        is_wide = arithmetic.bits_for(reach) > STATE_BITS or step.max() > 2**10 * step.min()
        total = (wide.multiply if is_wide else arithmetic.scale)(total, step, reach)
    if bias is not None:
        total = arithmetic.combine(Operator.ADD, total, bias, peak)
    return replace(total, peak=peak)


def _saturate_to_lanes(arithmetic: Arithmetic, sums: Fixed) -> Fixed:
    """Event kernels add counts in 16-bit lanes. Say that 16 bits will do, where they amply will."""
    # Giving up a bit that is far from needed leaves room to align the sums with finer ones.
    bits = STATE_BITS - (COUNT_HEADROOM**2 * sums.peak <= 2.0 ** (sums.exponent + STATE_BITS - 2))
    lanes = Format.spanning(2.0 ** (sums.exponent + bits - 1), bits)
    ample = 0 < COUNT_HEADROOM * sums.peak <= lanes.high * 2.0**sums.exponent
    return arithmetic.convert(sums, lanes) if ample else sums


def _fits_accumulator(bias: Floats, exponent: int, tolerance: float) -> bool:
    integers = to_integers(bias, exponent)
    error = np.abs(np.ldexp(integers, exponent) - bias).max()
    return bool(error <= tolerance and np.abs(integers).max() <= WIDE_LIMIT // 2)
