"""What the assembly of one loop shares: its arguments, pointers, constants and instructions."""

from collections.abc import Iterator
from contextlib import contextmanager

from implantc.firmware_gen import text
from implantc.firmware_gen.assembly import ARGUMENTS, add
from implantc.firmware_gen.loops.machine import Op, is_immediate
from implantc.firmware_gen.memory import Place
from implantc.firmware_gen.schedule import Loop
from implantc.firmware_gen.unit import Unit
from implantc.ir.program import Operand

LOADS = {"uint8": "ldrb", "int8": "ldrsb", "int16": "ldrsh", "int32": "ldr", "uint32": "ldr"}
STORES = {1: "strb", 2: "strh", 4: "str"}
# Elements within this many bytes share a pointer, well inside a load's reach of 4,095.
POINTER_SPAN = 2048
# A constant with no register of its own is used again, if it was made within this many steps.
RECENT_OPS = 6


class Frame:
    """`setup` runs once, and defines the `lasting` registers. Other instructions go to `ops`."""

    def __init__(self, unit: Unit, loop: Loop, parameters: list[str], hoists: int) -> None:
        self.unit, self.loop = unit, loop
        self.hoists = hoists  # how many more constants may stay in registers
        self.setup: list[Op] = []
        self.ops: list[Op] = []
        self.lasting: dict[object, str] = {}
        self.strides: dict[str, int] = {}  # the bytes that each moving pointer takes an element
        self.fixed = {f"v{index}": f"r{index}" for index in range(min(len(parameters), 4))}
        self._parameters = parameters
        self._count = 4

    def take(self) -> list[Op]:
        ops, self.ops = self.ops, []
        return ops

    def fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def emit(self, *lines: str, element: object = None, once: bool = False) -> str:
        """Add instructions that leave their result in {}, and return its register."""
        result = self.fresh()
        op = Op([line.replace("{}", result) for line in lines], result, element)
        (self.setup if once else self.ops).append(op)
        return result

    def name(self, register: str, value: str) -> None:
        """Say, beside the instruction that fills a register, which value of the model it holds."""
        if maker := next((op for op in reversed(self.ops) if op.result == register), None):
            maker.remark = maker.remark or text.quoted(value.rpartition(".")[2])[:40]

    def store(self, line: str, element: object) -> None:
        self.ops.append(Op([line], element=element))

    def keep(self, key: object, *lines: str, remark: str = "") -> str:
        self.lasting[key] = self.emit(*lines, once=True)
        self.setup[-1].remark = remark
        return self.lasting[key]

    @contextmanager
    def rarely(self) -> Iterator[None]:
        """Code that seldom runs does not tie up registers with its constants."""
        hoists, self.hoists = self.hoists, 0
        yield
        self.hoists = hoists

    def constant_lines(self, value: int) -> list[str]:
        value &= 0xFFFFFFFF
        if is_immediate(value):
            return [f"mov {{}}, #{value:#x}" if value > 0xFFFF else f"mov {{}}, #{value}"]
        return [f"movw {{}}, #{value & 0xFFFF}", *[f"movt {{}}, #{value >> 16}"] * (value > 0xFFFF)]

    def offset_lines(self, register: str, offset: int) -> list[str]:
        return add("{}", register, offset)

    def fetch_lines(self, place: Place) -> list[str]:
        return [f"{LOADS[place.dtype.name]} {{}}, [{{}}]"]

    def constant(self, value: int) -> str:
        if value not in self.lasting and self.hoists:
            self.hoists -= 1
            self.keep(value, *self.constant_lines(value))
        if value in self.lasting:
            return self.lasting[value]
        lines = self.constant_lines(value)
        for op in self.ops[-RECENT_OPS:]:
            if op.result and op.lines == [line.replace("{}", op.result) for line in lines]:
                return op.result
        return self.emit(*lines)

    def base(self, place: Place) -> tuple[str, int]:
        """The parameter that an array lies in, and the bytes from it to the place."""
        parameter, start = self.unit.origins.get(place.array, (place.array, 0))
        return parameter, start + place.offset * place.dtype.itemsize

    def pointing(self, parameter: str, offset: int) -> list[str]:
        """Instructions that point {} this far into a parameter."""
        index = self._parameters.index(parameter)
        stacked = f"ldr {{}}, [sp, #{ARGUMENTS} + {4 * (index - 4)}]"
        return self.offset_lines(
            f"v{index}" if index < 4 else self.emit(stacked, once=True), offset
        )

    def describe(self, place: Place) -> str:
        return place.array.removeprefix(f"{self.unit.prefix}_")[-30:]

    def origin(self, place: Place) -> str:
        """A pointer to a place, which stays put."""
        key = "origin", self.base(place)
        return self.lasting.get(key) or self.keep(
            key, *self.pointing(*self.base(place)), remark=self.describe(place)
        )

    def fetching(self, name: str) -> list[str]:
        place = self.unit.place(name)
        return [*self.pointing(*self.base(place)), *self.fetch_lines(place)]

    def broadcast(self, operand: Operand, *, paired: bool = False) -> str:
        if isinstance(operand, int):
            return self.constant((operand & 0xFFFF) * 0x10001 if paired else operand)
        key, doubling = (operand, paired), ["pkhbt {}, {}, {}, lsl #16"] * paired
        return self.lasting.get(key) or self.keep(key, *self.fetching(operand), *doubling)

    def address(self, place: Place, offset: int, row: Operand = 0) -> tuple[str, object]:
        """The operand for element i + offset of an array or a matrix's row, and its identity."""
        size = place.dtype.itemsize
        parameter, start = self.base(place)
        start += row * self.loop.size * size if isinstance(row, int) else 0
        near = start // POINTER_SPAN * POINTER_SPAN
        key = parameter, size, near, isinstance(row, str) and row
        if key not in self.lasting:
            lines = self.pointing(parameter, near)
            if isinstance(row, str):
                number = self.emit(*self.fetching(row), once=True)
                length = self.emit(*self.constant_lines(self.loop.size * size), once=True)
                lines.append(f"mla {{}}, {number}, {length}, {{}}")
            self.strides[self.keep(key, *lines, remark=f"walks {self.describe(place)}")] = size
        # Stores may cover four elements, and two rows may be the same one.
        return f"[{self.lasting[key]}, #{start - near + offset * size}]", (place.array, offset // 4)
