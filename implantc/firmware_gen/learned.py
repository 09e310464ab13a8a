"""Products with, and updates of, a matrix that lives in the state. It is stored row by row."""

from collections.abc import Callable

import numpy as np

from implantc.firmware_gen import text
from implantc.firmware_gen.c_file import CFile
from implantc.firmware_gen.kernels.base import row_groups
from implantc.firmware_gen.loops.operands import saturation
from implantc.ir import program as ir
from implantc.ir.program import Operand

# Given the names of a function's parameters too, it returns the function's assembly, or None.
LearnedEmitter = Callable[[CFile, ir.MatVec | ir.OuterUpdate, list[str]], list[str] | None]


def is_sparse(file: CFile, source: Operand) -> bool:
    """Whether enough of its elements are zero to repay a test."""
    return file.program.densities.get(str(source), 1) < 0.7


def _is_paired(file: CFile, matrix: str, vector: Operand) -> bool:
    """Whether both can be read two elements a word."""
    halves = isinstance(vector, str) and {file.place(each).dtype for each in (matrix, vector)}
    return file.tuning.paired and halves == {np.dtype(np.int16)} and file.interval(vector).size > 1


def _add_source(
    file: CFile, product: ir.MatVec, source: Operand, start: int, sums: list[str]
) -> list[str]:
    """Add the terms of the source whose first column is `start`. `weights` is at the first row."""
    width, size = file.bounds[product.matrix].shape[1], file.interval(source).size

    def weight(row: int, column: str) -> str:
        if product.transposed:
            return f"weights[{text.plus(f'{column} * {width}', start * width + row)}]"
        return f"weights[{text.plus(column, start + row * width)}]"

    def singly(column: str) -> list[str]:
        terms = [f"{each} += {weight(row, column)} * factor;" for row, each in enumerate(sums)]
        sparse = is_sparse(file, source)
        load = f"const int32_t factor = {file.element(source, column)};"
        return [load, *(text.block("if (factor != 0)", terms) if sparse else terms)]

    if product.transposed or not _is_paired(file, product.matrix, source):
        return [
            *file.tuning.unrolling(4 // len(sums)),
            *text.counted("column", size, singly("column")),
        ]
    step = [f"const uint32_t factors = load_pair(&{file.element(source, 'column')});"]
    for row in range(len(sums)):
        step.append(f"const uint32_t pair{row} = load_pair(&{weight(row, 'column')});")
    step += [
        f"{e} = to_signed(dual_mac(pair{k}, factors, (uint32_t){e}));" for k, e in enumerate(sums)
    ]
    last = text.block("", singly(str(size - 1))) * (size % 2)
    return [*file.tuning.unrolling(4), *text.counted("column", size // 2 * 2, step, 2), *last]


def write_product(file: CFile, product: ir.MatVec, emit: LearnedEmitter) -> list[str]:
    """A few rows at a time, so that each element of the sources is loaded once for all of them."""
    matrix, (height, width) = file.place(product.matrix), file.bounds[product.matrix].shape
    rows, columns = (width, height) if product.transposed else (height, width)
    group = 2 if file.tuning.features.registers <= 8 else 8 if product.transposed else 4
    lines, first = [], 0
    for size, count in row_groups(rows, group):
        sums, start = [f"sum{k}" for k in range(size)], 0
        origin = "row" if product.transposed else f"row * {width}"
        body = [f"const {text.c_type(matrix.dtype)} *weights = &{matrix.at(origin)};"]
        for k, each in enumerate(sums):
            body.append(f"int32_t {each} = {file.element(product.bias or 0, text.plus('row', k))};")
        for source in product.sources:
            body += _add_source(file, product, source, start, sums)
            start += file.interval(source).size
        body += [
            file.assignment(product.output, text.plus("row", k), e) for k, e in enumerate(sums)
        ]
        lines += text.counted("row", first + size * count, body, size, first)
        first += size * count
    description = f"{file.describe(product.output)}: {rows} x {columns} learned weights."
    assembly = emit(file, product, file.parameters(lines) + file.tables_in(lines))
    return file.stage(product.layer, "product", description, lines, assembly)


def write_outer_update(file: CFile, update: ir.OuterUpdate, emit: LearnedEmitter) -> list[str]:
    matrix, bounds = file.place(update.output), file.bounds[update.output]
    (rows, columns), (left, right) = bounds.shape, update.sources
    half, kind = 1 << update.bits >> 1, text.c_type(matrix.dtype)

    def singly(column: str) -> list[str]:
        change = f"factor * {file.element(right, column)}"
        moved = (
            f"weights[{column}] + ({f'({change} + {half}) >> {update.bits}' if half else change})"
        )
        clipped = f"clip(moved, {text.literal(bounds.low)}, {text.literal(bounds.high)})"
        if (width := saturation(bounds.low, bounds.high)) and width[0] and width[1] < 32:
            clipped = f"SATURATE(moved, {width[1]})"
        return [f"const int32_t moved = {moved};", f"weights[{column}] = ({kind}){clipped};"]

    lines = [*file.tuning.unrolling(4), *text.counted("column", columns, singly("column"))]
    largest = (file.interval(left).peak * file.interval(right).peak + half) >> update.bits
    halves = file.interval(left).within(-(2**15), 2**15 - 1) and largest < 2**15
    if (
        halves
        and (bounds.low, bounds.high) == (-(2**15), 2**15 - 1)
        and _is_paired(file, update.output, right)
    ):
        inputs = file.element(right, "column")
        step = f"learn_pair(&weights[column], &{inputs}, factor, {update.bits});"
        paired = [*file.tuning.unrolling(4), *text.counted("column", columns // 2 * 2, [step], 2)]
        paired += text.block("", singly(str(columns - 1))) * (columns % 2)
        lines = [f"#if {file.tuning.features.guard}", *paired, "#else", *lines, "#endif"]
    row = [f"{kind} *weights = &{matrix.at(f'row * {columns}')};", *lines]
    body = [
        f"const int32_t factor = {file.element(left, 'row')};",
        *text.block("if (factor != 0)", row),
    ]
    description = f"Adds an outer product to {file.describe(update.output)}."
    assembly = emit(file, update, file.parameters(body) + file.tables_in(body))
    return file.stage(update.layer, "learn", description, text.counted("row", rows, body), assembly)
