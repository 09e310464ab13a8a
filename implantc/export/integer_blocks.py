"""The instructions over blocks of samples, as ONNX. A Scan becomes ONNX's own, in 64 bits."""

import numpy as np
from onnx import helper

from implantc.export.onnx_writer import OnnxWriter
from implantc.ir import program as ir
from implantc.ir.filters import COEFFICIENT_BITS, MOST_POWER, Measure, Statistic
from implantc.ir.program import Integers


def floor_shift(writer: OnnxWriter, value: str, bits: int) -> str:
    """Div truncates, so take off the remainder first. Mod has the divisor's sign."""
    if bits > 30:
        return floor_shift(writer, floor_shift(writer, value, 30), bits - 30)
    if not bits:
        return value
    whole = writer.op("Sub", value, writer.op("Mod", value, 1 << bits))
    return writer.op("Div", whole, 1 << bits)


def _wide(writer: OnnxWriter, *, shares_nodes: bool) -> OnnxWriter:
    """A writer of 64-bit values, for the same graph or for one inside it."""
    wide = OnnxWriter(np.int64)
    wide.stem, wide.names = writer.stem, writer.names
    if shares_nodes:
        wide.nodes, wide.initializers = writer.nodes, writer.initializers
    return wide


def chosen_channels(writer: OnnxWriter, block: str, width: int, columns: Integers) -> str:
    """[rows, channels]"""
    return writer.gather(writer.op("Reshape", block, writer.indices(-1, width)), columns)


def block_sums(writer: OnnxWriter, instruction: ir.OverBlock, rows: str, channels: int) -> str:
    if isinstance(instruction, ir.Decimate):
        rows = writer.op("Reshape", rows, writer.indices(-1, instruction.factor, channels))
    sums = writer.op("ReduceSum", rows, writer.indices(1))
    return writer.op("Reshape", sums, writer.indices(1, -1))


def settled(writer: OnnxWriter, settle: ir.Settle, sources: list[str], old: str, words: int) -> str:
    wide, gains = _wide(writer, shares_nodes=True), np.repeat(settle.filter.steady_gains, 2)
    inputs, chosen = (wide.op("Transpose", source) for source in sources)
    products = wide.op("Mul", wide.cast(inputs), np.pad(gains, (0, words - len(gains))))
    steady = writer.cast(floor_shift(wide, products, COEFFICIENT_BITS))
    return writer.op("Where", writer.cast(chosen, np.bool_), steady, old)


def scanned(
    writer: OnnxWriter, scan: ir.Scan, sources: list[str], state: str | None, channels: int
) -> tuple[str, str | None]:
    """Return the measures and the new state. The first source is the block's chosen channels."""
    wide, words = _wide(writer, shares_nodes=True), len(scan.memory)
    rows, reference, levels = map(wide.cast, sources)
    rows = wide.op("Mul", rows, 1 << scan.fraction_bits)
    rows = wide.op("Sub", rows, wide.op("Transpose", reference))
    columns = wide.op("Transpose", wide.cast(state)) if state else ""
    before = [wide.slice(columns, word, word + 1, axis=0) for word in range(words)]
    before += [wide.constant(np.zeros((1, channels))) for _ in scan.measures]

    body = _wide(writer, shares_nodes=False)
    carried = [body.input("carried", (1, channels), np.int64) for _ in before]
    sample = body.input("sample", (1, channels), np.int64)
    for value in _one_sample(body, scan, carried, sample, levels):
        body.output("carried", value, (1, channels), np.int64)
    graph = helper.make_graph(body.nodes, "sample", body.inputs, body.outputs, body.initializers)
    after = [writer.names.claim(f"{writer.stem}/Scan") for _ in before]
    inputs = [*before, wide.op("Unsqueeze", rows, wide.indices(1))]
    writer.nodes.append(
        helper.make_node("Scan", inputs, after, after[0], body=graph, num_scan_inputs=1)
    )

    results = []
    for measure, total in zip(scan.measures, after[words:], strict=True):
        if measure.statistic is Statistic.POWER:
            total = floor_shift(wide, total, measure.bits)
            total = wide.op("Where", wide.op("Less", total, MOST_POWER), total, MOST_POWER)
        results.append(total)
    new = writer.cast(wide.op("Transpose", wide.join(after[:words], axis=0))) if state else None
    return writer.cast(wide.join(results)), new


def _one_sample(
    body: OnnxWriter, scan: ir.Scan, carried: list[str], y: str, levels: str
) -> list[str]:
    """The next values of the scan's memory, and then of its measures' totals."""
    op, kept = body.op, dict(zip(scan.memory, carried, strict=False))
    for k, section in enumerate(scan.filter.sections):
        past = kept[f"w{k}_1"], kept[f"w{k}_2"]
        y = floor_shift(body, op("Mul", y, 1 << max(section.shift, 0)), max(-section.shift, 0))
        w = _plus_products(body, y, (section.a1, section.a2), past)
        y = _plus_products(body, w, (section.b1, section.b2), past)
        kept[f"w{k}_1"], kept[f"w{k}_2"] = w, past[0]
    totals = [
        y
        if each.statistic is Statistic.LAST
        else op("Add", total, _term(body, each, y, levels, kept))
        for each, total in zip(scan.measures, carried[len(kept) :], strict=True)
    ]
    if "y_1" in kept:
        kept["y_1"], kept["y_2"] = y, kept["y_1"]
    return [*kept.values(), *totals]


def _plus_products(
    body: OnnxWriter, total: str, coefficients: tuple[int, int], values: tuple[str, str]
) -> str:
    for coefficient, value in zip(coefficients, values, strict=True):
        product = body.op("Mul", value, coefficient)
        total = body.op("Add", total, floor_shift(body, product, COEFFICIENT_BITS))
    return total


def _term(body: OnnxWriter, measure: Measure, y: str, levels: str, kept: dict[str, str]) -> str:
    """What one output adds to a measure's total. Crossings also move the wait in `kept`."""
    op = body.op

    def differ_in_sign(first: str, second: str) -> str:
        return body.cast(op("Xor", op("Less", first, 0), op("Less", second, 0)))

    match measure.statistic:
        case Statistic.SUM:
            return floor_shift(body, y, measure.bits)
        case Statistic.MAGNITUDE | Statistic.LENGTH:
            gap = op("Sub", y, kept["y_1"] if measure.statistic is Statistic.LENGTH else levels)
            magnitude = op("Where", op("Less", gap, 0), op("Sub", -bool(measure.bits), gap), gap)
            return op("Div", magnitude, 1 << measure.bits)
        case Statistic.POWER:
            return op("Mul", y, y)
        case Statistic.ZERO_CROSSINGS:
            return differ_in_sign(y, kept["y_1"])
        case Statistic.TURNS:
            return differ_in_sign(op("Sub", y, kept["y_1"]), op("Sub", kept["y_1"], kept["y_2"]))
    is_below, is_free = op("Less", y, levels), op("Equal", kept["wait"], 0)
    shorter = op("Where", is_free, 0, op("Sub", kept["wait"], 1))
    kept["wait"] = op("Where", is_below, measure.dead, shorter)
    return body.cast(op("And", is_below, is_free))
