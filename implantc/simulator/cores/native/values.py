"""Integers that write LLVM assembly as they are computed with, so that the interpreter's own
arithmetic can be run on them.
"""

import itertools
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any

from implantc.simulator.cores.engine import integers
from implantc.simulator.cores.engine.operations import SATURATED


class Listing:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._numbers = itertools.count()

    def name(self) -> str:
        return f"v{next(self._numbers)}"

    def value(self, text: str) -> "Value":
        self.lines.append(f"%{(name := self.name())} = {text}")
        return Value(self, f"%{name}")

    def constant(self, number: int) -> "Value":
        return Value(self, str(number))

    def load(self, array: str, offset: Any, bits: int, extension: str = "sext") -> "Value":
        """From a byte offset of one of the function's arrays."""
        loaded = self.value(f"load i{bits}, ptr {self._pointer(array, offset)}, align 1")
        return self.value(f"{extension} i{bits} {loaded} to i64") if bits < 64 else loaded

    def store(self, array: str, offset: Any, bits: int, value: "Value") -> None:
        cut = self.value(f"trunc i64 {value} to i{bits}") if bits < 64 else value
        self.lines.append(f"store i{bits} {cut}, ptr {self._pointer(array, offset)}, align 1")

    def _pointer(self, array: str, offset: Any) -> "Value":
        return self.value(f"getelementptr i8, ptr %{array}, i64 {offset}")


def _operator(name: str, is_reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        other = other if isinstance(other, Value) else int(other)
        left, right = (other, self) if is_reflected else (self, other)
        result = self.listing.value(f"{name} i64 {left}, {right}")
        return self.listing.value(f"zext i1 {result} to i64") if "icmp" in name else result

    return apply


class Value:
    """64 bits, signed. A comparison gives 1 or 0."""

    def __init__(self, listing: Listing, text: str) -> None:
        self.listing, self.text = listing, text

    def __str__(self) -> str:
        return self.text

    def __bool__(self) -> bool:
        raise TypeError("Translated arithmetic cannot branch on a value.")

    def __invert__(self) -> "Value":
        return self ^ -1

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("ashr"), _operator("ashr", True)
    __lt__, __ge__ = _operator("icmp slt"), _operator("icmp sge")
    __eq__, __ne__ = _operator("icmp eq"), _operator("icmp ne")  # type: ignore[assignment]

    def test(self) -> "Value":
        return self.listing.value(f"icmp ne i64 {self}, 0")

    def choose(self, if_set: Any, if_clear: Any) -> "Value":
        return self.listing.value(f"select i1 {self.test()}, i64 {if_set}, i64 {if_clear}")


def note_overflow(registers: Any, value: Value) -> Value:
    """Without the interpreter's branch."""
    registers[SATURATED] |= value != arithmetic.signed(value, 32)
    return value


def _on_values() -> Any:
    """engine.integers, uncompiled, and with what it takes from elsewhere replaced."""
    names = dict(vars(integers))
    for name, helper in vars(integers).items():
        if hasattr(helper, "py_func"):
            names[name] = FunctionType(helper.py_func.__code__, names)
    names["np"] = SimpleNamespace(int64=lambda value: value)
    names["min"] = lambda value, other: (value < other).choose(value, other)
    names["max"] = lambda value, other: (value < other).choose(other, value)
    names["note_overflow"] = note_overflow
    return SimpleNamespace(**names)


arithmetic = _on_values()
