"""What the assembly of one loop shares: its arguments, pointers, constants and instructions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from implantc.firmware_gen import text
from implantc.firmware_gen.arch.thumb.instructions import (
    GENERAL,
    STORES,
    add,
    load_of,
    moving,
)
from implantc.firmware_gen.assembler.instructions import (
    Compound,
    Instruction,
    Operand,
    StackArgument,
    Virtual,
    asm,
    at,
    lsl,
)
from implantc.firmware_gen.assembler.scheduling import Bundle
from implantc.firmware_gen.c_file import CFile
from implantc.firmware_gen.places import Place
from implantc.firmware_gen.schedule import Loop
from implantc.ir import program as ir
from implantc.ir.names import Names

RESULT = Virtual(())  # stands for the register that a bundle fills
# Elements within this many bytes share a pointer, well inside a load's reach of 4,095.
POINTER_SPAN = 2048
# A constant with no register of its own is used again, if it was made within this many bundles.
RECENT = 6
ELEMENTS = {1: "bytes", 2: "halves", 4: "words"}


class Access(NamedTuple):
    address: Compound
    element: object  # equal for any two accesses that may overlap


def base_of(file: CFile, place: Place) -> tuple[str, int]:
    """The parameter that an array lies in, and the bytes from it to the place."""
    parameter, start = file.origins.get(place.array, (place.array, 0))
    return parameter, start + place.offset * place.dtype.itemsize


class Frame:
    """`setup` runs once, and defines the `lasting` registers. Other work goes to `bundles`.

    It writes Thumb-2, and Thumb-1 overrides what it lacks.
    """

    registers = GENERAL

    def __init__(self, file: CFile, loop: Loop, parameters: list[str], hoists: int) -> None:
        self.file, self.loop = file, loop
        self.hoists = hoists  # how many more constants may stay in registers
        self.setup: list[Bundle] = []
        self.bundles: list[Bundle] = []
        self.lasting: dict[object, Virtual] = {}
        self.strides: dict[Virtual, int] = {}  # the bytes that each moving pointer takes an element
        self._names, self._parameters = Names(), parameters
        self._passed = {each: self.fresh(f"{self.stem(each)}_start") for each in parameters[:4]}
        self.fixed = {each: f"r{index}" for index, each in enumerate(self._passed.values())}

    def take(self) -> list[Bundle]:
        bundles, self.bundles = self.bundles, []
        return bundles

    def fresh(self, name: str = "") -> Virtual:
        """A name must have two words or more, so that it is no register's and no mnemonic."""
        return Virtual(self.registers, name and self._names.claim(name))

    def stem(self, array: str) -> str:
        """Its last two words, which keep a listing's lines short."""
        words = text.identifier(array.removeprefix(f"{self.file.prefix}_")).split("_")
        return text.identifier("_".join(words[-2:])[-14:])

    def bundle(
        self, *lines: Instruction, element: object = None, once: bool = False, name: str = ""
    ) -> Virtual:
        """Add instructions that fill RESULT, and return its register."""
        result = self.fresh(name)
        bundle = Bundle([line.replaced({RESULT: result}) for line in lines], result, element)
        (self.setup if once else self.bundles).append(bundle)
        return result

    def emit(self, mnemonic: str, *sources: Operand) -> Virtual:
        return self.bundle(asm(mnemonic, RESULT, *sources))

    def keep(self, key: object, name: str, *lines: Instruction) -> Virtual:
        self.lasting[key] = self.bundle(*lines, once=True, name=name)
        return self.lasting[key]

    def remark(self, register: Virtual, value: str) -> None:
        """Say, beside the instruction that fills a register, which value of the model it holds."""
        if maker := next(
            (each for each in reversed(self.bundles) if each.result is register), None
        ):
            maker.remark = maker.remark or text.quoted(value.rpartition(".")[2])[:40]

    def load(self, mnemonic: str, access: Access) -> Virtual:
        return self.bundle(asm(mnemonic, RESULT, access.address), element=access.element)

    def store(self, size: int, register: Virtual, access: Access) -> None:
        line = asm(STORES[size], register, access.address)
        self.bundles.append(Bundle([line], element=access.element))

    @contextmanager
    def rarely(self) -> Iterator[None]:
        """Code that seldom runs does not tie up registers with its constants."""
        hoists, self.hoists = self.hoists, 0
        yield
        self.hoists = hoists

    def constant_lines(self, value: int) -> list[Instruction]:
        return moving(RESULT, value)

    def offset_lines(self, register: Virtual, offset: int) -> list[Instruction]:
        return add(RESULT, register, offset)

    def fetch_lines(self, place: Place) -> list[Instruction]:
        return [asm(load_of(place.dtype), RESULT, at(RESULT))]

    def constant(self, value: int) -> Virtual:
        if value in self.lasting:
            return self.lasting[value]
        lines = self.constant_lines(value)
        if self.hoists:
            self.hoists -= 1
            number = f"{value:#x}" if value >= 0x8000 else str(value).replace("-", "minus_")
            return self.keep(value, f"const_{number}", *lines)
        for each in self.bundles[-RECENT:]:
            if each.result and each.lines == [e.replaced({RESULT: each.result}) for e in lines]:
                return each.result
        return self.bundle(*lines)

    def base(self, place: Place) -> tuple[str, int]:
        return base_of(self.file, place)

    def pointing(self, parameter: str, offset: int) -> list[Instruction]:
        """Instructions that point RESULT this far into a parameter."""
        if parameter in self._passed:
            return self.offset_lines(self._passed[parameter], offset)
        stacked = at("sp", StackArgument(self._parameters.index(parameter) - 4))
        return self.offset_lines(self.bundle(asm("ldr", RESULT, stacked), once=True), offset)

    def origin(self, place: Place) -> Virtual:
        """A pointer to a place, which stays put."""
        key, name = ("origin", self.base(place)), f"{self.stem(place.array)}_origin"
        return self.lasting.get(key) or self.keep(key, name, *self.pointing(*self.base(place)))

    def fetching(self, name: str) -> list[Instruction]:
        place = self.file.place(name)
        return [*self.pointing(*self.base(place)), *self.fetch_lines(place)]

    def broadcast(self, operand: ir.Operand, *, paired: bool = False) -> Virtual:
        if isinstance(operand, int):
            return self.constant((operand & 0xFFFF) * 0x10001 if paired else operand)
        key, name = (operand, paired), f"{self.stem(operand)}_for_all"
        doubling = [asm("pkhbt", RESULT, RESULT, RESULT, lsl(16))] * paired
        return self.lasting.get(key) or self.keep(key, name, *self.fetching(operand), *doubling)

    def access(self, place: Place, offset: int, row: ir.Operand = 0) -> Access:
        """To element i + offset of an array, or of a matrix's row."""
        size = place.dtype.itemsize
        parameter, start = self.base(place)
        start += row * self.loop.size * size if isinstance(row, int) else 0
        near = start // POINTER_SPAN * POINTER_SPAN
        key = parameter, size, near, isinstance(row, str) and row
        if key not in self.lasting:
            lines = self.pointing(parameter, near)
            if isinstance(row, str):
                number = self.bundle(*self.fetching(row), once=True)
                length = self.bundle(*self.constant_lines(self.loop.size * size), once=True)
                lines.append(asm("mla", RESULT, number, length, RESULT))
            self.strides[self.keep(key, f"{self.stem(parameter)}_{ELEMENTS[size]}", *lines)] = size
        # Stores may cover four elements, and two rows may be the same one.
        return Access(
            at(self.lasting[key], start - near + offset * size), (place.array, offset // 4)
        )
