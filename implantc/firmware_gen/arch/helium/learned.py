"""Products with, and updates of, a matrix in the state, a vector of each row at a time."""

from implantc.firmware_gen.arch.helium.function import Helium, vector_load, vector_store
from implantc.firmware_gen.arch.thumb.frame import base_of
from implantc.firmware_gen.arch.thumb.instructions import REGISTERS, STORES, add, load_of
from implantc.firmware_gen.assembler.function import RETURN
from implantc.firmware_gen.c_file import CFile
from implantc.firmware_gen.kernels.base import rounded_up, row_groups
from implantc.ir import program as ir

HEIGHT = 3  # the rows of a product that share each load of its inputs
LOW, HIGH = -(2**15), 2**15 - 1


class _Function(Helium):
    """Its parameters stay in r0 to r3."""

    def __init__(self, file: CFile, parameters: list[str]) -> None:
        super().__init__()
        self.file, self.homes = file, dict(zip(parameters, REGISTERS, strict=False))

    def point(self, register: str, name: str) -> None:
        parameter, offset = base_of(self.file, self.file.place(name))
        self(*add(register, self.homes[parameter], offset))


def _suits(file: CFile, parameters: list[str], *operands: ir.Operand) -> bool:
    """Whether all are arrays of signed halfwords or less."""
    return len(parameters) <= 4 and all(
        isinstance(each, str)
        and file.place(each).dtype.itemsize <= 2
        and file.bounds[each].within(LOW, HIGH)
        for each in operands
    )


def _add_source(code: _Function, product: ir.MatVec, source: str, rows: list[str]) -> None:
    """Each of the `rows` pointers moves past the source's columns."""
    size, weights = code.file.bounds[source].size, code.file.place(product.matrix).dtype
    inputs = code.file.place(source).dtype
    code.point("input", source)
    with code.over_elements("columns", size, 16):
        code(f"{vector_load(inputs, 16)} inputs, [input], #{8 * inputs.itemsize}")
        for k, row in enumerate(rows):
            code(f"{vector_load(weights, 16)} loaded, [{row}], #{8 * weights.itemsize}")
            code(f"vmladava.s16 sum{k}, loaded, inputs")
    for row in rows:
        code.advance(row, (size - rounded_up(size, 8)) * weights.itemsize)


def _at_row(code: _Function, name: str, mnemonic: str, sums: list[str]) -> None:
    """Load or store a vector's elements from `row` on."""
    size = code.file.place(name).dtype.itemsize
    code.point("input", name)
    code(f"add input, input, row, lsl #{size.bit_length() - 1}")
    code(*(f"{mnemonic} {each}, [input, #{size * k}]" for k, each in enumerate(sums)))


def _product(file: CFile, product: ir.MatVec, parameters: list[str]) -> list[str] | None:
    (height, width), size = (
        file.bounds[product.matrix].shape,
        file.place(product.matrix).dtype.itemsize,
    )
    if product.transposed or width < 8:
        return None
    if not _suits(file, parameters, product.matrix, *product.sources):
        return None
    code, done = _Function(file, parameters), 0
    code.name(row0="r4", input="r7", row="r9", end="r11", inputs="q0", loaded="q1")
    code.point("row0", product.matrix)
    code("mov row, #0")
    for rows, count in row_groups(height, HEIGHT):
        code.note(f"{rows} rows at a time.")
        pointers = code.numbered("row", REGISTERS[4 : 4 + rows])
        sums, done = code.numbered("sum", ("r8", "r10", "r12")[:rows]), done + rows * count
        code.set("end", done)
        with code.loop("rows", repeats=count > 1):
            for k, each in enumerate(pointers[1:], 1):
                code(*add(each, "row0", k * width * size))
            if product.bias:
                _at_row(code, product.bias, load_of(file.place(product.bias).dtype), sums)
            else:
                code(*(f"mov {each}, #0" for each in sums))
            for source in product.sources:
                _add_source(code, product, str(source), pointers)
            _at_row(code, product.output, STORES[file.place(product.output).dtype.itemsize], sums)
            code(f"mov row0, {pointers[-1]}", f"add row, #{rows}", "cmp row, end")
    code(RETURN)
    return code.finished()


def _change_in_halfwords(file: CFile, update: ir.OuterUpdate) -> tuple[int, list[str]] | None:
    """The bits by which the factor first moves up, and what turns the inputs into the changes.

    VQRDMULH rounds away 15 bits of a product, so its operands make room for the rest.
    """
    left, right = (file.interval(each).peak for each in update.sources)
    if not update.bits:
        return (0, ["vmul.i16 changes, changes, factor"]) if left * right <= HIGH else None
    factor_bits = min(15 - left.bit_length(), 15 - update.bits)
    input_bits = 15 - update.bits - factor_bits
    if factor_bits < 0 or right << input_bits > HIGH:
        return None
    raising = [f"vshl.i16 changes, changes, #{input_bits}"] * (input_bits > 0)
    return factor_bits, [*raising, "vqrdmulh.s16 changes, changes, factor"]


def _update(file: CFile, update: ir.OuterUpdate, parameters: list[str]) -> list[str] | None:
    bounds, (left, right) = file.bounds[update.output], map(str, update.sources)
    (rows, columns), is_full = bounds.shape, (bounds.low, bounds.high) == (LOW, HIGH)
    if columns < 4 or not _suits(file, parameters, update.output, *update.sources):
        return None
    weights, factors, inputs = (file.place(each).dtype for each in (update.output, left, right))
    if narrow := _change_in_halfwords(file, update):
        bits, (raised, changing), adding = 16, narrow, ["vqadd.s16 moved, moved, changes"]
    else:
        bits, raised, changing = 32, 0, ["vmul.i32 changes, changes, factor"]
        adding = [f"vrshr.s32 changes, changes, #{update.bits}"] * (update.bits > 0)
        adding += ["vadd.i32 moved, moved, changes", *["vqmovnb.s32 moved, moved"] * is_full]
    code, lanes = _Function(file, parameters), 128 // bits
    code.name(weight="r4", input="r5", factor="r6", factors="r7", row="r8", rows="r12")
    code.name(changes="q0", moved="q1", least="q2", most="q3")
    for name, limit in (("least", bounds.low), ("most", bounds.high)) * (not is_full):
        code.set("factor", limit)
        code(f"vdup.{bits} {name}, factor")
        adding.append(f"{'vmax' if name == 'least' else 'vmin'}.s{bits} moved, moved, {name}")
    code.point("row", update.output)
    code.point("factors", left)
    with code.repeated("rows", rows, "rows"):
        code(f"{load_of(factors)} factor, [factors], #{factors.itemsize}", "mov weight, row")
        code.advance("row", columns * weights.itemsize)
        with code.unless_zero("factor"):
            code(*[f"lsl factor, factor, #{raised}"] * (raised > 0))
            code.point("input", right)
            with code.over_elements("columns", columns, bits):
                code(f"{vector_load(inputs, bits)} changes, [input], #{lanes * inputs.itemsize}")
                code(*changing, f"{vector_load(weights, bits)} moved, [weight]", *adding)
                code(f"{vector_store(weights, bits)} moved, [weight], #{lanes * weights.itemsize}")
    code(RETURN)
    return code.finished()


def learned_assembly(
    file: CFile, instruction: ir.MatVec | ir.OuterUpdate, parameters: list[str]
) -> list[str] | None:
    if isinstance(instruction, ir.MatVec):
        return _product(file, instruction, parameters)
    return _update(file, instruction, parameters)
