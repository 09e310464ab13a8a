"""Puts a front end before a decoder, as the entry point that feeds its step."""

from dataclasses import replace

import numpy as np

from implantc.ir import program as ir
from implantc.ir.channels import unused_channels
from implantc.ir.front_end import FrontEnd
from implantc.ir.graph import Operator
from implantc.ir.intervals import prove
from implantc.ir.program import INT32_MAX, Program
from implantc.ir.program_passes import remove_dead_code
from implantc.ir.quantized import Quantized, Scaling
from implantc.signals.programs import WRITERS, Feature
from implantc.signals.writer import BlockWriter
from implantc.support.errors import InputError

LEAST_FACTOR = 512  # rounding a factor of this size changes an input's scale by 0.1 %
REACH_BITS = 16  # small integers, such as counts, are widened until their range has about so many


def _kept(front_end: FrontEnd, program: Program) -> list[int]:
    """The positions of the channels that the decoder uses. Blanking looks at them all."""
    used = np.ones(front_end.feature_count, np.bool_)
    used[[] if front_end.recipe.blank_share else unused_channels(program)] = False
    return np.flatnonzero(used.reshape(-1, len(front_end.channels)).any(axis=0)).tolist() or [0]


def filtered_channels(quantized: Quantized) -> list[int]:
    """The columns of a block that the firmware filters."""
    front_end = quantized.front_end
    return [front_end.channels[k] for k in _kept(front_end, quantized.program)] if front_end else []


def _converted(
    writer: BlockWriter, feature: Feature, wanted: Scaling, port: ir.Input
) -> tuple[str, Scaling]:
    """The decoder's input, round((feature - centre) * factor / 2^bits), and its true scaling."""
    value, unit = feature
    reaches = (port.high - port.low + 1) / 2 * np.abs(wanted.scale) / unit
    room = 29 - writer.interval(value).peak.bit_length()
    widening = int(np.clip(REACH_BITS - np.ceil(np.log2(reaches.max())), 0, max(room, 0)))
    value = writer.multiply(value, 1 << widening, "widened")
    unit, gains = unit / 2**widening, unit / 2**widening / wanted.scale
    centres = np.round(wanted.offset / unit).clip(-(2**29), 2**29)
    value = writer.subtract(value, writer.operand(centres, "input_centres"), "centred")
    # Past this reach an input saturates, so clipping there changes nothing, and bounds the product.
    reaches = np.ceil(1.25 * max(-port.low, port.high) / np.abs(gains)).clip(max=2**28)
    common = 2 ** int(reaches.max()).bit_length()
    if INT32_MAX / common / 2 * np.abs(gains).min() / np.abs(gains).max() >= LEAST_FACTOR:
        value = writer.clip(value, -common, common - 1, "within_reach")
    else:
        limits = writer.operand(reaches, "input_reaches")
        value = writer.binary(Operator.MINIMUM, value, limits, "under_reach")
        value = writer.binary(Operator.MAXIMUM, value, writer.subtract(0, limits), "within_reach")
    bounds = writer.interval(value)
    largest = (np.maximum(-bounds.lows, bounds.highs).clip(1) * np.abs(gains)).max()
    bits = int(np.clip(np.floor(np.log2(0.8 * INT32_MAX / largest)), 1, 24))
    factors = np.sign(gains) * np.round(np.abs(gains) * 2**bits).clip(1)
    scaled = writer.multiply(value, writer.operand(factors, "input_factors"), "scaled")
    value = writer.clip(writer.rescale(scaled, bits), port.low, port.high, "input")
    # The half keeps the same formula in floating point well away from a tie.
    offsets = (centres - 0.5 / factors) * unit
    return value, Scaling(2**bits * unit / factors, offsets)


def attach(front_end: FrontEnd, quantized: Quantized) -> Quantized:
    """The decoder with a push. Its `inputs` then encode features exactly as the firmware does."""
    quantized = detach(quantized)
    program, port, inputs = quantized.program, quantized.program.input, quantized.inputs
    if port.size != front_end.feature_count:
        raise InputError(
            f"The model takes {port.size:,} inputs, and the {front_end.recipe.kind} front end "
            f"gives {front_end.feature_count:,} from {len(front_end.channels):,} channels. Choose "
            "the front end and the channels that it was trained on."
        )
    if inputs.is_identity and not front_end.gives_counts:
        raise InputError("This decoder was calibrated on spike counts. Use --front-end crossings.")
    kept, channels = _kept(front_end, program), len(front_end.channels)
    writer = BlockWriter(front_end, kept, prove(program))
    fed = writer.register(np.zeros(port.size), min(port.low, 0), max(port.high, 0), "inputs")
    scale, offset, grid = inputs.scale.copy(), inputs.offset.copy(), np.ones(port.size)

    def deliver(features: list[Feature]) -> None:
        values = []
        for index, feature in enumerate(features):
            grid[index * channels : (index + 1) * channels] = feature.unit
            places = index * channels + np.array(kept)
            if inputs.is_identity:
                values.append(writer.clip(feature.value, port.low, port.high, "count"))
                continue
            value, true = _converted(writer, feature, Scaling(scale[places], offset[places]), port)
            scale[places], offset[places] = true.scale, true.offset
            values.append(value)
        joined = writer.emit(ir.Join, "features", values) if values[1:] else values[0]
        if len(kept) < channels:  # an input that the decoder ignores may hold anything
            nearest = np.searchsorted(kept, np.arange(channels)).clip(max=len(kept) - 1)
            order = (nearest + len(kept) * np.arange(len(values))[:, None]).ravel()
            joined = writer.emit(ir.Gather, "spread", (joined,), writer.constant(order, "order"))
        writer.store(fed, joined)

    WRITERS[front_end.recipe.kind](writer, deliver)
    front = writer.finish(fed)
    push = replace(front.step, name=ir.PUSH, ready=writer.bin_ends)
    program = replace(
        program,
        entries=(*program.entries, push),
        constants=program.constants | front.constants,
        registers=program.registers + front.registers,
        scales=program.scales | front.scales,
        means=program.means | front.means,
    )
    inputs = inputs if inputs.is_identity else Scaling(scale, offset, grid)
    return replace(quantized, program=program, inputs=inputs, front_end=front_end)


def detach(quantized: Quantized) -> Quantized:
    """The decoder alone, which takes any features."""
    if not (program := quantized.program).takes_samples:
        return quantized
    entries = tuple(entry for entry in program.entries if entry.name != ir.PUSH)
    rest = replace(program, entries=entries)
    written = [name for each in rest.bodies for name in ir.names_written(each)]
    inputs = replace(quantized.inputs, grid=None)
    return replace(
        quantized, program=remove_dead_code(rest, written), inputs=inputs, front_end=None
    )
