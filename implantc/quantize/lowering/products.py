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
from implantc.quantize.lowering.parameters import Parameters, weight_interval
from implantc.quantize.lowering.tracking import Tracker
from implantc.quantize.lowering.wide import WideArithmetic

# A bias joins the accumulator if rounding it to that scale costs less than this share of the
# output's peak, and less than it needs. Otherwise it is added afterwards, more finely.
BIAS_TOLERANCE = 2.0**-10


def as_operand(arithmetic: Arithmetic, value: Fixed, bits: int) -> Fixed:
    if bits >= 8 and arithmetic.is_small_count(value, value.peak):
        return arithmetic.convert(value, BYTE_COUNTS)
    return arithmetic.narrow(value, bits)


def _operands(arithmetic: Arithmetic, matrix: Interval, sources: Sequence[Fixed]) -> list[Fixed]:
    """Operands give up bits only if wide weights would otherwise overflow the accumulator."""
    for bits in range(STATE_BITS, 1, -1):
        operands = [as_operand(arithmetic, source, bits) for source in sources]
        vector = join_intervals([arithmetic.interval(operand) for operand in operands])
        if product_interval(matrix, vector).peak <= WIDE_LIMIT // 2:
            break
    return operands


def _by_exponent(
    arithmetic: Arithmetic,
    node: Linear,
    matrix: Interval,
    sources: Sequence[Fixed],
    seen: Calibration,
) -> dict[int, list[tuple[str, Integers]]]:
    """Each operand with the numbers of its columns. Operands of one scale can share a product."""
    operands = _operands(arithmetic, matrix, sources)
    blocks = split_by(np.arange(matrix.shape[1]), (arithmetic.interval(s).size for s in sources))
    groups = defaultdict(list)
    for tensor, operand, columns in zip(node.sources, operands, blocks, strict=True):
        arithmetic.builder.densities[operand.name] = seen.density(tensor)
        arithmetic.builder.means[operand.name] = seen.magnitude(tensor) / 2.0**operand.exponent
        groups[operand.exponent].append((operand.name, columns))
    return groups


def lower_linear(
    wide: WideArithmetic,
    node: Linear,
    sources: Sequence[Fixed],
    calibration: Calibration,
    parameters: Parameters | None = None,
    tracker: Tracker | None = None,
) -> Fixed:
    """`tracker` is one that has left its offsets for this product to add."""
    assert node.grid is not None, "weights are rounded before lowering"
    arithmetic = wide.arithmetic
    builder, name, step = arithmetic.builder, arithmetic.name, node.grid.step
    peak = calibration.peak(node.output)
    weights = weight_interval(node, free=bool(parameters))
    by_scale = _by_exponent(arithmetic, node, weights, sources, calibration)
    # When every row has the same power-of-two step, the sums need no multiplier.
    shift_only = bool((step == 2.0 ** exponent_above(step[0])).all())
    step_exponent = exponent_above(step[0]) if shift_only else 0
    sums_peak = float(((calibration.peaks(node.output) + np.abs(node.bias)) / step).max())
    sums_peak *= 2.0**step_exponent
    has_bias = node.bias.any() or (parameters and node.output in parameters.fed)
    bias: Floats | None = node.bias if has_bias else None
    tolerance = min(BIAS_TOLERANCE * peak, ALLOWED_ERROR * arithmetic.need)
    tolerance *= 2 if parameters else 1  # their weights' steps are twice as large too
    total = None
    for operand_exponent, parts in by_scale.items():
        exponent, inside = operand_exponent + step_exponent, None
        columns = np.concatenate([numbers for _, numbers in parts])
        takes_bias = shift_only and not tracker  # whose two products share one table
        if bias is not None and takes_bias and _fits_accumulator(bias, exponent, tolerance):
            if parameters:
                inside = parameters.bias(node, exponent, peak, f"{name}_bias")
            else:
                inside = builder.constant(to_integers(bias, exponent), f"{name}_bias")
            bias = None
        if parameters:
            matrix = parameters.weights(node, columns, f"{name}_weights")
        else:
            matrix = builder.constant(weights.lows[:, columns], f"{name}_weights")
        is_result = shift_only and bias is None and len(by_scale) == 1
        label = name if is_result else f"{name}_sums"
        sums = Fixed(
            builder.matvec(matrix, [n for n, _ in parts], inside, label), exponent, sums_peak
        )
        if tracker:
            builder.densities[parts[0][0]] = calibration.density(tracker.node.sources[0])
            sums = replace(sums, name=tracker.complete(matrix, sums.name))
        if operand_exponent == 0:
            sums = _saturate_to_lanes(arithmetic, sums)
        total = sums if total is None else arithmetic.combine(Operator.ADD, total, sums, sums_peak)
    assert total is not None
    if not shift_only:
        reach = peak + float(np.abs(node.bias).max())
        is_wide = arithmetic.bits_for(reach) > STATE_BITS or step.max() > 2**10 * step.min()
        if parameters:
            total = parameters.scale(total, node.output, "grid.step", reach, wide=bool(is_wide))
        else:
            total = (wide.multiply if is_wide else arithmetic.scale)(total, step, reach)
    if bias is not None:
        addend = parameters.addend(node.output, "bias", total, peak) if parameters else bias
        total = arithmetic.combine(Operator.ADD, total, addend, peak)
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
