"""What a Program means: the specification, to be read beside docs/arithmetic.md.

It is written to be checked by eye, and is slow. Values are 64-bit vectors, and the proof keeps
every result within 32 bits, so all arithmetic here is exact. The executor is tested against it.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from implantc.ir import program as ir
from implantc.ir.graph import Operator, Reduction
from implantc.ir.program import Integers, Program

OPERATORS: dict[Operator, Callable[[Integers, Integers], ArrayLike]] = {
    Operator.ADD: lambda left, right: left + right,
    Operator.SUBTRACT: lambda left, right: left - right,
    Operator.MULTIPLY: lambda left, right: left * right,
    Operator.DIVIDE: lambda left, right: np.sign(left) * (abs(left) // right),
    Operator.MINIMUM: np.minimum,
    Operator.MAXIMUM: np.maximum,
    Operator.GREATER: lambda left, right: left > right,
    Operator.EQUAL: lambda left, right: left == right,
}
REDUCTIONS: dict[Reduction, Callable[[Integers], ArrayLike]] = {
    Reduction.SUM: np.sum,
    Reduction.MAXIMUM: np.max,
    Reduction.ARGMAX: np.argmax,
}


class Reference:
    """One instance of a program, from reset. `values` holds all that it has named so far."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.registers = {register.name: register for register in program.registers}
        self.values = program.constants | {each.name: each.initial for each in program.registers}

    def call(self, name: str, inputs: ArrayLike) -> Integers | None:
        """Run an entry point once, and return its output if it has one."""
        entry = self.program.entry(name)
        given = np.not_equal(inputs, 0) if entry.input.is_flag else inputs
        self.values[entry.input.name] = np.array(given, np.int64).ravel()
        self._run(entry.body)
        return self.values[entry.output] if entry.output else None

    def _run(self, body: ir.Body) -> None:
        for statement in body:
            if not isinstance(statement, ir.When):
                sources = [self._read(operand) for operand in statement.sources]
                result = self._result(statement, sources)
                self.values[statement.output] = np.array(result, np.int64, ndmin=1)
            elif self.values[statement.condition][0] != 0:
                self._run(statement.body)

    def _read(self, operand: ir.Operand) -> Integers:
        return np.array([operand]) if isinstance(operand, int) else self.values[operand]

    def _result(self, instruction: ir.Instruction, sources: list[Integers]) -> ArrayLike:
        """The instruction's output. For one that writes a register, that is all of the register."""
        values = self.values
        match instruction, sources:
            case ir.Binary(operator=operator), [left, right]:
                return OPERATORS[operator](left, right)
            case ir.Shift(bits=bits, toward_zero=True), [x]:
                return np.sign(x) * (abs(x) // 2**bits)
            case ir.Shift(bits=bits), [x]:
                return x // 2**bits
            case ir.Clip(low=low, high=high), [x]:
                return np.minimum(np.maximum(x, low), high)
            case ir.Select(), [condition, chosen, other]:
                return np.where(condition != 0, chosen, other)
            case ir.Lookup(table=table, first=first, fraction_bits=bits), [x]:
                return _interpolated(values[table], x - first, bits)
            case ir.SquareRoot(), [x]:
                return [math.isqrt(each) for each in x]
            case ir.MatVec(matrix=matrix, bias=bias, transposed=transposed), _:
                weights = values[matrix].T if transposed else values[matrix]
                return weights @ np.concatenate(sources) + (values[bias] if bias else 0)
            case ir.Reduce(reduction=reduction), [x]:
                return REDUCTIONS[reduction](x)
            case ir.Slice(start=start, stop=stop), [x]:
                return x[start:stop]
            case ir.Gather(indices=indices), [x]:
                return x[values[indices]]
            case ir.Join(), _:
                return np.concatenate(sources)
            case ir.Row(matrix=matrix), [row]:
                return values[matrix][row[0]]
            case ir.Store(output=register), [x]:
                return np.broadcast_to(x, values[register].shape)
            case ir.Store(output=register), [x, row]:
                rows = values[register].copy()
                rows[row[0]] = x
                return rows
            case ir.OuterUpdate(output=register, bits=bits), [left, right]:
                moved = values[register] + (np.outer(left, right) + 2**bits // 2) // 2**bits
                return moved.clip(self.registers[register].low, self.registers[register].high)
            case ir.Random(generator=generator, size=size), []:
                return [self._draw(generator) for _ in range(size)]
        raise NotImplementedError(type(instruction).__name__)

    def _draw(self, generator: str) -> int:
        """Step xorshift32, whose register holds its bits as a signed word, and give the top 15."""
        x = int(self.values[generator][0]) % 2**32
        x ^= (x << 13) % 2**32
        x ^= x >> 17
        x ^= (x << 5) % 2**32
        self.values[generator] = np.array([x if x < 2**31 else x - 2**32])
        return x >> 17


def _interpolated(table: Integers, position: Integers, fraction_bits: int) -> Integers:
    index, fraction = np.divmod(position, 2**fraction_bits)
    if not fraction_bits:
        return table[index]
    return table[index] + (table[index + 1] - table[index]) * fraction // 2**fraction_bits
