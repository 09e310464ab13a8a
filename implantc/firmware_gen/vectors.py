"""The instructions that take a whole vector at once: reductions, draws and learned matrices."""

from implantc.firmware_gen import text
from implantc.firmware_gen.unit import Unit
from implantc.ir import program as ir
from implantc.ir.graph import Reduction
from implantc.ir.program import Operand


def _element(unit: Unit, operand: Operand, index: str) -> str:
    return text.literal(operand) if isinstance(operand, int) else unit.place(operand).at(index)


def _assign(unit: Unit, name: str, index: str, value: str) -> str:
    place = unit.place(name)
    return f"{place.at(index)} = ({text.c_type(place.dtype)}){value};"


def write_reduction(unit: Unit, reduce: ir.Reduce) -> list[str]:
    (source,) = reduce.sources
    size, element = unit.interval(source).size, _element(unit, source, "i")
    if reduce.reduction is Reduction.SUM:
        lines = ["int32_t result = 0;", *text.counted("i", size, [f"result += {element};"])]
    elif reduce.reduction is Reduction.MAXIMUM:
        step = f"result = larger(result, {element});"
        lines = ["int32_t result = INT32_MIN;", *text.counted("i", size, [step])]
    else:
        better = text.block(f"if ({element} > best)", [f"best = {element};", "result = i;"])
        first = _element(unit, source, "0")
        lines = [f"int32_t result = 0, best = {first};", *text.counted("i", size, better)]
    lines.append(_assign(unit, reduce.output, "0", "result"))
    description = f"{unit.describe(reduce.output)}: the {reduce.reduction} of {size} elements."
    return unit.stage(reduce.layer, reduce.reduction, description, lines)


def write_draws(unit: Unit, draw: ir.Random) -> list[str]:
    generator = unit.place(draw.generator).at("0")
    body = ["bits = next_random(bits);", _assign(unit, draw.output, "i", "(bits >> 17)")]
    lines = [
        f"uint32_t bits = (uint32_t){generator};",
        *text.counted("i", draw.size, body),
        f"{generator} = to_signed(bits);",
    ]
    description = f"{unit.describe(draw.output)}: random numbers from 0 to 32767."
    return [*text.comment(description), *text.block("", lines)]


def write_outer_update(unit: Unit, update: ir.OuterUpdate) -> list[str]:
    matrix, bounds = unit.place(update.output), unit.bounds[update.output]
    (rows, columns), (left, right) = bounds.shape, update.sources
    change = f"factor * {_element(unit, right, 'column')}"
    if update.bits:
        change = f"({change} + {1 << update.bits >> 1}) >> {update.bits}"
    limits = f"{text.literal(bounds.low)}, {text.literal(bounds.high)}"
    kind = text.c_type(matrix.dtype)
    step = [
        f"const int32_t change = {change};",
        f"weights[column] = ({kind})clip(weights[column] + change, {limits});",
    ]
    changed = [
        f"{kind} *weights = &{matrix.at(f'row * {columns}')};",
        *text.counted("column", columns, step),
    ]
    body = [
        f"const int32_t factor = {_element(unit, left, 'row')};",
        *text.block("if (factor != 0)", changed),
    ]
    description = f"Adds an outer product to {unit.describe(update.output)}."
    return unit.stage(update.layer, "learn", description, text.counted("row", rows, body))


def write_plain_product(unit: Unit, product: ir.MatVec) -> list[str]:
    matrix = unit.place(product.matrix)
    height, width = unit.bounds[product.matrix].shape
    rows = width if product.transposed else height
    body = [f"int32_t sum = {_element(unit, product.bias or 0, 'row')};"]
    start = 0
    for source in product.sources:
        size, column = unit.interval(source).size, text.plus("column", start)
        index = f"({column}) * {width} + row" if product.transposed else f"row * {width} + {column}"
        term = f"sum += {matrix.at(index)} * {_element(unit, source, 'column')};"
        body += text.counted("column", size, [term])
        start += size
    body.append(_assign(unit, product.output, "row", "sum"))
    description = f"{unit.describe(product.output)}: {rows} x {start} weights."
    return unit.stage(product.layer, "product", description, text.counted("row", rows, body))
