"""Products with, and updates of, a 16-bit matrix in the state, in Thumb-1.

LDRSH takes no immediate offset, so a row is read at its end plus an index that counts up to zero.
C compilers spill registers in these loops, and take nearly twice as long.
"""

from collections.abc import Callable
from contextlib import nullcontext

from implantc.firmware_gen.arch.thumb.frame import base_of
from implantc.firmware_gen.arch.thumb.functions import Thumb1
from implantc.firmware_gen.arch.thumb.instructions import (
    REGISTERS,
    SKIP,
    SKIPPED,
    STORES,
    advance,
    constant,
    load_of,
)
from implantc.firmware_gen.assembler.function import RETURN
from implantc.firmware_gen.c_file import CFile
from implantc.firmware_gen.kernels.base import BYTE, HALFWORD, row_groups
from implantc.firmware_gen.learned import is_sparse
from implantc.ir import program as ir

LOW, HIGH = -(2**15), 2**15 - 1


class _Function(Thumb1):
    """Its parameters wait on the stack, and so does ROW, the number of the first row in hand."""

    def __init__(self, file: CFile, parameters: list[str]) -> None:
        super().__init__()
        self.file, self.slots = file, {each: f"{each.upper()}_POINTER" for each in parameters}
        self.reserve("ROW", *self.slots.values())
        self(
            *(f"str {r}, [sp, #{s}]" for r, s in zip(REGISTERS, self.slots.values(), strict=False))
        )
        self.name(input="r0", index="r1", value="r2", term="r3")
        self("movs term, #0", "str term, [sp, #ROW]")

    def point(self, register: str, name: str, elements: int = 0) -> None:
        parameter, offset = base_of(self.file, self.file.place(name).moved(elements))
        self(f"ldr {register}, [sp, #{self.slots[parameter]}]", *advance(register, offset, "term"))

    def point_at_row(self, register: str, name: str, width: int = 1, elements: int = 0) -> None:
        """At so many `elements` into row ROW of an array. It changes `value` and `term`."""
        self.point(register, name, elements)
        self(*constant("term", width * self.file.place(name).dtype.itemsize))
        self("ldr value, [sp, #ROW]", "muls term, value", f"adds {register}, term")

    def fetch(self, register: str, name: str, row: int) -> None:
        dtype = self.file.place(name).dtype
        self.point_at_row("input", name, elements=row)
        self("movs term, #0", f"{load_of(dtype)} {register}, [input, term]")

    def over_columns(self, source: str, work: Callable[[], None]) -> None:
        """Do the work with each element of the source in `value`, unless that is a likely zero."""
        size, is_bytes = self.file.bounds[source].size, self.file.place(source).dtype == BYTE
        times = 1 if self.file.tuning.small else next(n for n in (4, 3, 2, 1) if size % n == 0)
        self.point("input", source, 0 if is_bytes else size)
        self(*constant("index", 2 * size), "rsbs index, index, #0")
        with self.loop("columns"):
            for k in range(times):
                self(f"ldrb value, [input, #{k}]" if is_bytes else "ldrsh value, [input, index]")
                with self.unless_zero("value") if is_sparse(self.file, source) else nullcontext():
                    work()
                self(*[f"adds input, #{times}"] * (is_bytes and k == times - 1), "adds index, #2")

    def next_rows(self, rows: int, stop: int) -> None:
        self("ldr value, [sp, #ROW]", f"adds value, #{rows}", "str value, [sp, #ROW]")
        self(*constant("term", stop), "cmp value, term")


def _product(code: _Function, product: ir.MatVec) -> None:
    file, done = code.file, 0
    height, width = file.bounds[product.matrix].shape
    for rows, count in row_groups(height, 2):
        code.note(f"{rows} rows at a time.")
        sums, ends = code.numbered("sum", REGISTERS[4:6]), code.numbered("end", REGISTERS[6:8])
        done, stop = done + rows * count, 0

        def work(sums: list[str] = sums[:rows], ends: list[str] = ends) -> None:
            for total, end in zip(sums, ends, strict=False):
                code(f"ldrsh term, [{end}, index]", "muls term, value", f"adds {total}, term")

        with code.loop("rows", repeats=count > 1):
            for k, each in enumerate(sums[:rows]):
                code.fetch(each, product.bias, k) if product.bias else code(f"movs {each}, #0")
            for source in map(str, product.sources):
                stop += file.bounds[source].size
                for k, each in enumerate(ends[:rows]):
                    code.point_at_row(each, product.matrix, width, stop + k * width)
                code.over_columns(source, work)
            code.point_at_row("input", product.output)
            size = file.place(product.output).dtype.itemsize
            code(*(f"{STORES[size]} sum{k}, [input, #{size * k}]" for k in range(rows)))
            code.next_rows(rows, done)


def _update(code: _Function, update: ir.OuterUpdate) -> None:
    (height, width), (left, right) = code.file.bounds[update.output].shape, update.sources
    code.name(factor="r4", half="r5", end="r6")

    def work() -> None:
        code("muls value, factor", *["adds value, half", f"asrs value, #{update.bits}"] * rounds)
        code("ldrsh term, [end, index]", "adds value, term", "sxth term, value", "cmp term, value")
        code("beq 2f", "asrs value, #31", *constant("term", HIGH), "eors value, term", "2:")
        code("strh value, [end, index]")

    if rounds := update.bits > 0:
        code(*constant("half", 1 << update.bits - 1))
    with code.loop("rows"):
        code.fetch("factor", str(left), 0)
        code(
            "cmp factor, #0", f"bne {SKIP}", f"b {(unchanged := code.label('unchanged'))}", SKIPPED
        )
        code.point_at_row("end", update.output, width, width)
        code.over_columns(str(right), work)
        code.place(unchanged)
        code.next_rows(1, height)


def learned_assembly(
    file: CFile, instruction: ir.MatVec | ir.OuterUpdate, parameters: list[str]
) -> list[str] | None:
    def are_vectors(operands: tuple[ir.Operand, ...], size: int) -> bool:
        return sum(file.interval(each).size for each in operands if isinstance(each, str)) == size

    is_product = isinstance(instruction, ir.MatVec)
    matrix = instruction.matrix if isinstance(instruction, ir.MatVec) else instruction.output
    bounds, sources = file.bounds[matrix], instruction.sources[not is_product :]
    height, width = bounds.shape
    if len(parameters) > 4 or width < 8 or height < 2 or file.place(matrix).dtype != HALFWORD:
        return None
    if not are_vectors(sources, width):
        return None
    if any(file.place(str(each)).dtype not in (BYTE, HALFWORD) for each in sources):
        return None
    code = _Function(file, parameters)
    if isinstance(instruction, ir.MatVec):
        if instruction.transposed or len(sources) > 4:  # more would be too long for a branch
            return None
        _product(code, instruction)
    elif are_vectors(instruction.sources[:1], height) and (bounds.low, bounds.high) == (LOW, HIGH):
        _update(code, instruction)
    else:
        return None
    code(RETURN)
    return code.finished()
