"""What a Program means: the specification, to be read beside docs/arithmetic.md.

It is written to be checked by eye, and is slow. Values are 64-bit vectors, and the proof keeps
every result within 32 bits, so all arithmetic here is exact. The executor is tested against it.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from implantc.ir import program as ir
from implantc.ir.filters import MOST_POWER, ONE, Measure, Statistic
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
        if entry.ready:
            is_ready = self.values[entry.ready][0] != 0
            return self.call(ir.STEP, self.values[str(entry.output)]) if is_ready else None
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
            case ir.Decimate(factor=factor), [block]:
                rows = self._channels(instruction, block)
                return rows.reshape(-1, factor, rows.shape[1]).sum(axis=1).ravel()
            case ir.RowSums(), [block]:
                return self._channels(instruction, block).sum(axis=1)
            case ir.Scan(fraction_bits=bits), [block, reference, levels]:
                rows = self._channels(instruction, block) * 2**bits - reference[:, None]
                return self._scan(instruction, rows, levels)
            case ir.Settle(output=register), [inputs, chosen]:
                gains = np.repeat(instruction.filter.steady_gains, 2)
                steady = np.zeros_like(values[register])
                steady[:, : len(gains)] = np.outer(inputs, gains) // ONE
                return np.where(chosen[:, None] != 0, steady, values[register])
        raise NotImplementedError(type(instruction).__name__)

    def _channels(self, instruction: ir.OverBlock, block: Integers) -> Integers:
        return block.reshape(-1, instruction.width)[:, self.values[instruction.indices]]

    def _scan(self, scan: ir.Scan, rows: Integers, levels: Integers) -> Integers:
        """Every channel at once, a sample at a time."""
        zeros = np.zeros(rows.shape[1], np.int64)
        kept = dict(zip(scan.memory, self.values[scan.state].T, strict=True)) if scan.state else {}
        outputs, events = [kept.get("y_2", zeros), kept.get("y_1", zeros)], zeros
        for x in rows:
            for k, section in enumerate(scan.filter.sections):
                w1, w2 = kept[f"w{k}_1"], kept[f"w{k}_2"]
                scaled = x * 2**section.shift if section.shift >= 0 else x // 2**-section.shift
                w = scaled + section.a1 * w1 // ONE + section.a2 * w2 // ONE
                x = w + section.b1 * w1 // ONE + section.b2 * w2 // ONE
                kept[f"w{k}_1"], kept[f"w{k}_2"] = w, w1
            outputs.append(x)
            for measure in scan.measures:
                if measure.statistic is Statistic.CROSSINGS:
                    events = events + ((x < levels) & (kept["wait"] == 0))
                    kept["wait"] = np.where(x < levels, measure.dead, (kept["wait"] - 1).clip(0))
        kept["y_2"], kept["y_1"] = outputs[-2:]
        if scan.state:
            self.values[scan.state] = np.stack([kept[name] for name in scan.memory], axis=1)
        history = np.array(outputs)
        return np.concatenate([_measured(each, history, levels, events) for each in scan.measures])

    def _draw(self, generator: str) -> int:
        """Step xorshift32, whose register holds its bits as a signed word, and give the top 15."""
        x = int(self.values[generator][0]) % 2**32
        x ^= (x << 13) % 2**32
        x ^= x >> 17
        x ^= (x << 5) % 2**32
        self.values[generator] = np.array([x if x < 2**31 else x - 2**32])
        return x >> 17


def _measured(measure: Measure, history: Integers, levels: Integers, events: Integers) -> Integers:
    """`history` is the two outputs before a block, and then the block's."""
    y, slopes, unit = history[2:], np.diff(history, axis=0), 2**measure.bits
    match measure.statistic:
        case Statistic.SUM:
            return (y // unit).sum(axis=0)
        case Statistic.MAGNITUDE | Statistic.LENGTH:
            v = slopes[1:] if measure.statistic is Statistic.LENGTH else y - levels
            return (np.maximum(v, -1 - v) // unit if measure.bits else abs(v)).sum(axis=0)
        case Statistic.POWER:
            return np.minimum((y * y).sum(axis=0) >> measure.bits, MOST_POWER)
        case Statistic.ZERO_CROSSINGS | Statistic.TURNS:
            negative = (slopes if measure.statistic is Statistic.TURNS else history[1:]) < 0
            return (negative[1:] != negative[:-1]).sum(axis=0)
        case Statistic.CROSSINGS:
            return events
        case Statistic.LAST:
            return y[-1]


def _interpolated(table: Integers, position: Integers, fraction_bits: int) -> Integers:
    index, fraction = np.divmod(position, 2**fraction_bits)
    if not fraction_bits:
        return table[index]
    return table[index] + (table[index + 1] - table[index]) * fraction // 2**fraction_bits
