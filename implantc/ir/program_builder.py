"""Writes an integer program instruction by instruction, proving each as it is added."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from implantc.ir import program as ir
from implantc.ir.graph import Operator, Reduction
from implantc.ir.intervals import Interval, Prover, prove
from implantc.ir.names import Names
from implantc.ir.program import Operand, Program


class ProgramBuilder:
    """Methods add to the current `layer` and name results `layer.name`.

    Those that would change nothing, such as a clip that can never act, return their source.
    """

    def __init__(self, port: ir.Input, taken: Iterable[str] = ()) -> None:
        """Begin the step. `taken` are the names of a program that this one is to be joined to."""
        self.port = port
        self.layer = port.name
        self.names = Names(taken)
        self.scales: dict[str, float] = {}
        self.densities: dict[str, float] = {}
        self.means: dict[str, float] = {}
        self.prover = Prover()
        self._entries: list[tuple[str, ir.Input, list[ir.Statement]]] = []
        self._constant_names: dict[tuple[tuple[int, ...], bytes], str] = {}
        self.start_entry(ir.STEP, port)

    @classmethod
    def within(cls, program: Program, port: ir.Input | None = None) -> "ProgramBuilder":
        """Begin a new step that has a program's constants and registers, to `include` its code."""
        builder = cls(port or program.input, prove(program))
        builder.scales, builder.densities = dict(program.scales), dict(program.densities)
        for name, values in program.constants.items():
            builder.prover.add_constant(name, values)
        for register in program.registers:
            builder.prover.add_register(register)
        return builder

    def start_entry(self, name: str, port: ir.Input) -> str:
        """Later instructions go to this entry point, whose input is returned."""
        self.names.claim(port.name)
        self.prover.start_entry(port)
        self._body: list[ir.Statement] = []
        self._entries.append((name, port, self._body))
        return port.name

    def interval(self, operand: Operand) -> Interval:
        return self.prover.vector(operand)

    def fresh(self, name: str) -> str:
        return self.names.claim(f"{self.layer}.{name}")

    def constant(self, values: ArrayLike, name: str = "constant") -> str:
        """Equal constants are stored once, which is how layers share weights and tables."""
        array = np.array(values, dtype=np.int64, ndmin=1, order="C")
        key = (array.shape, array.tobytes())
        if key not in self._constant_names:
            self._constant_names[key] = self.fresh(name)
            self.prover.add_constant(self._constant_names[key], array)
        return self._constant_names[key]

    def operand(self, values: ArrayLike, name: str = "constant") -> Operand:
        """A literal if all the values are equal, else a constant vector."""
        array = np.array(values, dtype=np.int64, ndmin=1)
        return int(array[0]) if (array == array[0]).all() else self.constant(array, name)

    def register(
        self, initial: ArrayLike, low: int, high: int, name: str = "state", *, lasting: bool = False
    ) -> str:
        values = np.array(initial, np.int64, ndmin=1)
        register = ir.Register(self.fresh(name), values, low, high, lasting)
        self.prover.add_register(register)
        return register.name

    def append(self, instruction: ir.Instruction) -> str:
        self.prover.add(instruction)
        self._body.append(instruction)
        return instruction.output

    def include(self, body: Sequence[ir.Statement]) -> None:
        self.prover.add_body(body)
        self._body += body

    def emit(
        self, kind: type[ir.Instruction], name: str, sources: Sequence[Operand], *fields: Any
    ) -> str:
        """Add an instruction of any kind, given the fields that follow `layer` in its class."""
        return self.append(kind(self.fresh(name), tuple(sources), self.layer, *fields))

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        outer_body, self._body = self._body, []
        yield
        outer_body.append(ir.When(condition, tuple(self._body)))
        self.prover.hide(self._body)
        self._body = outer_body

    def finish(self, output: str, **other_outputs: str) -> Program:
        """`output` is the step's. Other entry points that have one are named in `other_outputs`."""
        outputs = {ir.STEP: output, **other_outputs}
        entries = [
            ir.Entry(name, port, tuple(body), outputs.get(name))
            for name, port, body in self._entries
        ]
        constants, registers = dict(self.prover.constants), tuple(self.prover.registers.values())
        hints = self.scales, self.densities, self.means
        return Program(tuple(entries), constants, registers, *hints, dict(self.prover.parameters))

    def binary(self, operator: Operator, left: Operand, right: Operand, name: str = "") -> str:
        return self.emit(ir.Binary, name or operator, (left, right), operator)

    def add(self, left: str, right: Operand, name: str = "sum") -> str:
        return left if right == 0 else self.binary(Operator.ADD, left, right, name)

    def subtract(self, left: Operand, right: Operand, name: str = "difference") -> str:
        return self.binary(Operator.SUBTRACT, left, right, name)

    def multiply(self, left: str, right: Operand, name: str = "product") -> str:
        return left if right == 1 else self.binary(Operator.MULTIPLY, left, right, name)

    def shift(self, source: str, bits: int, name: str = "shifted", *, leak: bool = False) -> str:
        return self.emit(ir.Shift, name, (source,), bits, leak) if bits else source

    def rescale(self, source: str, bits: int, name: str = "rescaled") -> str:
        """source / 2**bits by the rounding rule: to the nearest integer, with ties going up."""
        if self.interval(source).peak == 0:
            return source
        if bits <= 0:
            return self.multiply(source, 1 << -bits, name)
        if bits > 1 and max(self.interval(source).high, 0) + (1 << bits - 1) > ir.INT32_MAX:
            # The half would overflow, so add it after most of the shift: the result is the same.
            source, bits = self.shift(source, min(bits - 1, 31), f"{name}_halves"), 1
        return self.shift(self.add(source, 1 << bits - 1, f"{name}_rounding"), bits, name)

    def clip(
        self, source: str, low: int, high: int, name: str = "clipped", *, saturates: bool = False
    ) -> str:
        if self.interval(source).within(low, high):
            return source
        return self.emit(ir.Clip, name, (source,), low, high, saturates)

    def select(self, condition: str, chosen: Operand, other: Operand, name: str = "chosen") -> str:
        return self.emit(ir.Select, name, (condition, chosen, other))

    def matvec(
        self,
        matrix: str,
        sources: Sequence[str],
        bias: str | None = None,
        name: str = "sums",
        *,
        transposed: bool = False,
    ) -> str:
        return self.emit(ir.MatVec, name, sources, matrix, bias, transposed)

    def reduce(self, reduction: Reduction, source: str, name: str = "") -> str:
        return self.emit(ir.Reduce, name or reduction, (source,), reduction)

    def row(self, matrix: str, index: Operand, name: str = "row") -> str:
        return self.emit(ir.Row, name, (index,), matrix)

    def store(self, register: str, value: Operand, row: Operand | None = None) -> None:
        self.append(ir.Store(register, (value,) if row is None else (value, row), self.layer))

    def outer_update(self, register: str, left: str, right: str, bits: int) -> None:
        self.append(ir.OuterUpdate(register, (left, right), self.layer, bits))

    def add_modulo(self, counter: str, amount: int, modulus: int, name: str = "next") -> str:
        """(counter + amount) mod modulus, for a counter and an amount from 0 to modulus - 1."""
        if amount == 0:
            return counter
        wraps = self.binary(Operator.GREATER, counter, modulus - amount - 1, "wraps")
        moved = self.add(counter, self.select(wraps, amount - modulus, amount, "move"), "moved")
        return self.clip(moved, 0, modulus - 1, name)
