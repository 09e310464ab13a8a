"""The overflow proof: bounds on every element of every value, for any input and any history.

Registers are assumed to lie in their declared ranges, and every write is checked against those,
so the bounds hold by induction over calls. The same walk checks shapes and indices, which is
what lets the engines run without checks of their own.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from implantc.ir import program as ir
from implantc.ir.filters import Filter, Statistic, measure_range, peaks
from implantc.ir.graph import MalformedGraph, Operator, Reduction, broadcast_size, require
from implantc.ir.program import INT32_MAX, INT32_MIN, Integers, Operand, Program
from implantc.support.blocks import row_blocks
from implantc.support.limits import MAX_TENSOR_SIZE, MAX_WEIGHTS, check_limit

STORAGE_TYPES = (np.uint8, np.int8, np.int16, np.int32)
CHUNK_WEIGHTS = 1 << 16  # a product's bounds are summed this many terms at a time
MAX_NESTING = 16
# What a whole program may hold. A matrix or a table counts as weights at each use.
LIMITS = {
    "instructions": ir.MAX_INSTRUCTIONS,
    "constants and state values": 2 * MAX_WEIGHTS,
    "weights": MAX_WEIGHTS,
    "intermediate values": MAX_WEIGHTS,
}


@dataclass(frozen=True, eq=False)
class Interval:
    """Element-wise bounds, both included, in the shape of the value."""

    lows: Integers
    highs: Integers

    @classmethod
    def of(cls, low: ArrayLike, high: ArrayLike, shape: int | tuple[int, ...] = 1) -> "Interval":
        lows, highs, _ = np.broadcast_arrays(low, high, np.empty(shape, np.bool_))
        return cls(lows.astype(np.int64, copy=False), highs.astype(np.int64, copy=False))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lows.shape

    @property
    def size(self) -> int:
        return self.lows.size

    @cached_property
    def low(self) -> int:
        return int(self.lows.min())

    @cached_property
    def high(self) -> int:
        return int(self.highs.max())

    @property
    def peak(self) -> int:
        return max(-self.low, self.high)

    @property
    def dtype(self) -> np.dtype:
        """The narrowest type that holds the value."""
        limits = (np.iinfo(kind) for kind in STORAGE_TYPES)
        return next(np.dtype(each.dtype) for each in limits if self.within(each.min, each.max))

    def within(self, low: int, high: int) -> bool:
        return low <= self.low and self.high <= high


def binary_interval(operator: Operator, left: Interval, right: Interval) -> Interval:
    size = broadcast_size([left.size, right.size])
    corners = [(a, b) for a in (left.lows, left.highs) for b in (right.lows, right.highs)]
    match operator:
        case Operator.ADD:
            results = [left.lows + right.lows, left.highs + right.highs]
        case Operator.SUBTRACT:
            results = [left.lows - right.highs, left.highs - right.lows]
        case Operator.MULTIPLY:
            results = [a * b for a, b in corners]
        case Operator.DIVIDE:
            require(right.low > 0, "a divisor may not be positive")
            results = [np.sign(a) * (np.abs(a) // b) for a, b in corners]
        case Operator.MINIMUM:
            results = [np.minimum(a, b) for a, b in corners]
        case Operator.MAXIMUM:
            results = [np.maximum(a, b) for a, b in corners]
        case Operator.GREATER | Operator.EQUAL:
            return Interval.of(0, 1, size)
    return Interval(np.min(results, axis=0), np.max(results, axis=0))


def product_interval(matrix: Interval, vector: Interval, bias: Interval | None = None) -> Interval:
    """Bounds on matrix @ vector + bias that also hold for a sum of any subset of its terms."""
    below, above = np.minimum(vector.lows, 0), np.maximum(vector.highs, 0)
    lows, highs = np.empty((2, matrix.shape[0]), np.int64)
    for rows in row_blocks(len(lows), vector.size, CHUNK_WEIGHTS):
        negative, positive = np.minimum(matrix.lows[rows], 0), np.maximum(matrix.highs[rows], 0)
        lows[rows] = np.minimum(positive * below, negative * above).sum(axis=1)
        highs[rows] = np.maximum(positive * above, negative * below).sum(axis=1)
    if bias is None:
        return Interval(lows, highs)
    return Interval(lows + np.minimum(bias.lows, 0), highs + np.maximum(bias.highs, 0))


def join_intervals(parts: Sequence[Interval]) -> Interval:
    require(sum(part.size for part in parts) <= MAX_TENSOR_SIZE, "a vector is too long")
    return Interval(np.hstack([p.lows for p in parts]), np.hstack([p.highs for p in parts]))


class Prover:
    """Takes declarations and instructions in order, and refuses any that could misbehave."""

    def __init__(self) -> None:
        self.intervals: dict[str, Interval] = {}
        self.constants: dict[str, Integers] = {}
        self.registers: dict[str, ir.Register] = {}
        self.parameters: dict[str, ir.Parameter] = {}
        self.visible: set[str] = set()
        self._totals: Counter[str] = Counter()
        # For each register that is written, the filter whose state it is, if any.
        self._owners: dict[str, Filter | None] = {}
        self._scanned: set[str] = set()

    def _count(self, what: str, amount: int) -> None:
        self._totals[what] += amount
        check_limit(
            f"{what} in a program", self._totals[what], LIMITS[what], "Use a smaller model."
        )

    def define(self, name: str, interval: Interval) -> None:
        require(name not in self.intervals, f"{name} is defined twice")
        require(interval.shape[-1] <= MAX_TENSOR_SIZE, f"{name} is too long")
        require(interval.size and (interval.lows <= interval.highs).all(), f"{name} is empty")
        require(interval.within(INT32_MIN, INT32_MAX), f"{name} could overflow 32 bits")
        self.intervals[name] = interval
        self.visible.add(name)

    def start_entry(self, port: ir.Input) -> None:
        """Begin an entry point, which cannot see the results of those before it."""
        self.visible = {*self.constants, *self.registers}
        require(0 < port.size <= MAX_TENSOR_SIZE, "the input's size is out of range")
        require(not port.is_flag or port == ir.Input.flag(port.name), "a flag is 0 or 1")
        self.define(port.name, Interval.of(port.low, port.high, port.size))
        require(self.intervals[port.name].dtype.itemsize <= 2, "the input exceeds 16 bits")

    def add_constant(
        self, name: str, values: Integers, parameter: ir.Parameter | None = None
    ) -> None:
        require(values.ndim in (1, 2), f"{name} is neither a vector nor a matrix")
        self._count("constants and state values", values.size)
        self.define(name, self._declared(name, values, parameter))
        self.constants[name] = values

    def _declared(self, name: str, values: Integers, parameter: ir.Parameter | None) -> Interval:
        """Of a parameter, nothing is known but its range."""
        if parameter is None:
            return Interval(values, values)
        kept = parameter.kept
        fits = values.size and Interval(values, values).within(parameter.low, parameter.high)
        fits = fits and (kept is None or (kept.shape == values.shape and not values[~kept].any()))
        require(fits and (values % 2 >= parameter.odd).all(), f"{name} is outside its range")
        self.parameters[name] = parameter
        return Interval.of(parameter.low, parameter.high, values.shape)

    def add_register(self, register: ir.Register, parameter: ir.Parameter | None = None) -> None:
        initial = register.initial
        require(initial.ndim in (1, 2), f"{register.name} is neither a vector nor a matrix")
        self._count("constants and state values", initial.size)
        self.define(register.name, Interval.of(register.low, register.high, initial.shape))
        self.registers[register.name] = register
        self._check_write(register.name, self._declared(register.name, initial, parameter))
        repeats = (initial == np.atleast_2d(initial)[0]).all()
        require(repeats or not parameter, f"the rows of {register.name} differ")

    def vector(self, operand: Operand) -> Interval:
        if isinstance(operand, int):
            require(INT32_MIN <= operand <= INT32_MAX, f"{operand} exceeds 32 bits")
            return Interval.of(operand, operand)
        return self._read(operand, dimensions=1)

    def _read(self, name: str, dimensions: int) -> Interval:
        require(name in self.visible, f"{name} is not defined here")
        require(len(self.intervals[name].shape) == dimensions, f"{name} has the wrong shape")
        return self.intervals[name]

    def _constant(self, name: str) -> Integers:
        require(name in self.constants, f"{name} is not a constant")
        require(name not in self.parameters, f"{name} cannot be a parameter")
        return self._read(name, dimensions=1).lows

    def _check_write(self, name: str, value: Interval) -> None:
        register = self.registers[name]
        require(value.within(register.low, register.high), f"{name} could leave its range")

    def _check_row(self, matrix: str, index: Interval) -> Interval:
        rows = self._read(matrix, dimensions=2)
        require(index.size == 1 and index.within(0, rows.shape[0] - 1), "a row may not exist")
        return rows

    def add(self, instruction: ir.Instruction) -> None:
        self._count("instructions", 1)
        try:
            sources = [self.vector(operand) for operand in instruction.sources]
            if isinstance(instruction, ir.Store | ir.OuterUpdate | ir.Settle):
                self._check_update(instruction, sources)
                size = self.intervals[instruction.output].shape[-1]
            else:
                is_elementwise = isinstance(instruction, ir.Elementwise)
                bounds = self._elementwise if is_elementwise else self._structured
                self.define(instruction.output, bounds(instruction, sources))
                size = self.intervals[instruction.output].size
            self._count("intermediate values", size)
        except MalformedGraph as error:
            raise MalformedGraph(f"Layer {instruction.layer} is not safe: {error}.") from None

    def add_body(self, body: Sequence[ir.Statement], depth: int = 0) -> None:
        require(depth <= MAX_NESTING, "conditions are nested too deeply")
        for statement in body:
            if isinstance(statement, ir.When):
                require(self.vector(statement.condition).size == 1, "a condition is a vector")
                self._count("instructions", 1)
                self.add_body(statement.body, depth + 1)
                self.hide(statement.body)
            else:
                self.add(statement)

    def hide(self, body: Sequence[ir.Statement]) -> None:
        """End a conditional body, whose results cannot be read after it."""
        self.visible -= {e.output for e in ir.instructions(body) if e.output not in self.registers}

    def _claim(self, name: str, owner: Filter | None) -> None:
        """A filter's bounds hold for the states that it reaches, so nothing else may set one."""
        require(name in self.registers, f"{name} is not a register")
        require(self._owners.setdefault(name, owner) == owner, f"{name} belongs to a filter")
        if owner:
            register = self.registers[name]
            whole = (register.low, register.high) == (INT32_MIN, INT32_MAX)
            zeros = not register.initial.any() and name not in self.parameters
            require(whole and zeros, f"{name} is no filter's state")
            require(peaks(owner).inner <= INT32_MAX, "a filter could overflow 32 bits")

    def _check_update(self, instruction: ir.Instruction, sources: list[Interval]) -> None:
        name = instruction.output
        self._claim(name, instruction.filter if isinstance(instruction, ir.Settle) else None)
        match instruction, sources:
            case ir.Settle(filter=filter_), [inputs, chosen] if filter_.blocks_constants:
                channels, words = self._read(name, dimensions=2).shape
                fits = {inputs.size, chosen.size} <= {1, channels} and words >= 2 * len(
                    filter_.sections
                )
                require(fits and inputs.peak <= filter_.limit, "its inputs do not fit its filter")
                return
            case ir.OuterUpdate(bits=bits), [left, right] if 0 <= bits <= 30:
                matrix = self._read(name, dimensions=2)
                require(matrix.shape == (left.size, right.size), "its sizes do not match")
                self._count("weights", matrix.size)
                product = left.peak * right.peak + (1 << bits >> 1)
                largest = max(product, matrix.peak + (product >> bits) + 1)
                require(largest <= INT32_MAX, "an update could overflow 32 bits")
                return
            case ir.Store(), [value]:
                width = self._read(name, dimensions=1).size
            case ir.Store(), [value, index]:
                width = self._check_row(name, index).shape[1]
            case _:
                raise MalformedGraph("its operands are malformed")
        require(value.size in (1, width), "its sizes do not match")
        self._check_write(name, value)

    def _elementwise(self, instruction: ir.Instruction, sources: list[Interval]) -> Interval:
        match instruction, sources:
            case ir.Binary(operator=operator), [left, right]:
                return binary_interval(operator, left, right)
            case ir.Shift(bits=bits, toward_zero=toward_zero), [source] if 0 < bits < 32:
                ends = np.array([source.lows, source.highs])
                return Interval(*(ends + (ends < 0) * toward_zero * (2**bits - 1)) >> bits)
            case ir.Clip(low=low, high=high), [source] if INT32_MIN <= low <= high <= INT32_MAX:
                return Interval(source.lows.clip(low, high), source.highs.clip(low, high))
            case ir.Select(), [_, chosen, other]:
                size = broadcast_size([source.size for source in sources])
                lows = np.minimum(chosen.lows, other.lows)
                return Interval.of(lows, np.maximum(chosen.highs, other.highs), size)
            case ir.SquareRoot(), [source] if source.low >= 0:
                return Interval.of(np.floor(source.lows**0.5), np.floor(source.highs**0.5))
            case ir.Lookup(first=first, fraction_bits=bits), [source] if 0 <= bits < 16:
                table = self._constant(instruction.table)
                self._count("weights", len(table))
                last = first + ((len(table) - (bits > 0)) << bits) - 1
                inside = first >= INT32_MIN and last - first <= INT32_MAX
                require(inside and source.within(first, last), "a look-up could miss its table")
                require(self.intervals[instruction.table].dtype.itemsize <= 2, "a table is wide")
                return Interval.of(table.min(), table.max(), source.size)
        raise MalformedGraph("its operands are malformed")

    def _structured(self, instruction: ir.Instruction, sources: list[Interval]) -> Interval:
        named = all(isinstance(operand, str) for operand in instruction.sources)
        match instruction, sources:
            case ir.MatVec(), [_, *_] if named:
                return self._product(instruction, join_intervals(sources))
            case ir.Reduce(reduction=Reduction.SUM), [source] if named:
                return product_interval(Interval.of(1, 1, (1, source.size)), source)
            case ir.Reduce(reduction=Reduction.MAXIMUM), [source] if named:
                return Interval.of(source.lows.max(), source.high)
            case ir.Reduce(reduction=Reduction.ARGMAX), [source] if named:
                return Interval.of(0, source.size - 1)
            case ir.Slice(start=start, stop=stop), [source] if named:
                require(0 <= start < stop <= source.size, "a slice is out of range")
                return Interval(source.lows[start:stop], source.highs[start:stop])
            case ir.Gather(), [source] if named:
                indices = self._constant(instruction.indices)
                require(0 <= indices.min() <= indices.max() < source.size, "an index is outside")
                return Interval(source.lows[indices], source.highs[indices])
            case ir.Join(), [_, *_] if named:
                return join_intervals(sources)
            case ir.Row(matrix=matrix), [index]:
                rows = self._check_row(matrix, index)
                if matrix in self.registers:
                    return Interval(rows.lows[0], rows.highs[0])
                self._count("weights", rows.size)
                return Interval(rows.lows.min(axis=0), rows.highs.max(axis=0))
            case ir.Random(generator=generator, size=size), [] if 0 < size <= MAX_TENSOR_SIZE:
                self._claim(generator, None)
                require(self.vector(generator).size == 1, "a generator has one element")
                self._check_write(generator, Interval.of(INT32_MIN, INT32_MAX))
                return Interval.of(0, 2**15 - 1, size)
            case ir.OverBlock(), [_, *_] if isinstance(instruction.sources[0], str):
                return self._over_block(instruction, sources)
        raise MalformedGraph("its operands are malformed")

    def _over_block(self, instruction: ir.OverBlock, sources: list[Interval]) -> Interval:
        block, width, columns = sources[0], instruction.width, self._constant(instruction.indices)
        require(0 <= columns.min() <= columns.max() < width, "a channel is outside its block")
        require(block.size % width == 0 and len(columns) <= width, "a block has a part row")
        rows, channels = block.size // width, len(columns)
        low, high = min(block.low, 0), max(block.high, 0)
        match instruction, sources:
            case ir.Decimate(factor=factor), [_] if factor > 0 and rows % factor == 0:
                return Interval.of(factor * low, factor * high, rows // factor * channels)
            case ir.RowSums(), [_]:
                return Interval.of(channels * low, channels * high, rows)
            case ir.Scan(fraction_bits=bits), [_, reference, levels] if 0 <= bits <= 16:
                given = zip(instruction.sources[1:], sources[1:], (rows, channels), strict=True)
                fits = all(s == 0 or (isinstance(s, str) and v.size == n) for s, v, n in given)
                require(fits, "its sizes do not match")
                limit = (block.peak << bits) + reference.peak
                require(limit <= instruction.filter.limit <= 2**30, "a filter is overdriven")
                return self._scan(instruction, rows, channels, levels.peak)
        raise MalformedGraph("its operands are malformed")

    def _scan(self, scan: ir.Scan, rows: int, channels: int, level: int) -> Interval:
        require(bool(scan.state) == bool(scan.memory), "it lacks its state")
        if scan.state:
            self._claim(scan.state, scan.filter)
            fits = self.intervals[scan.state].shape == (channels, len(scan.memory))
            require(fits and scan.state not in self._scanned, f"{scan.state} is not its state")
            self._scanned.add(scan.state)
        once = [each.statistic for each in scan.measures if each.statistic is not Statistic.POWER]
        require(scan.measures and len(set(once)) == len(once), "a measure is repeated")
        peak = peaks(scan.filter).output
        ranges = [measure_range(measure, peak, level, rows) for measure in scan.measures]
        return join_intervals([Interval.of(low, high, channels) for low, high in ranges])

    def _product(self, instruction: ir.MatVec, vector: Interval) -> Interval:
        matrix = self._read(instruction.matrix, dimensions=2)
        self._count("weights", matrix.size)
        if instruction.transposed:
            require(instruction.matrix in self.registers, "only a register is transposed")
            matrix = Interval(matrix.lows.T, matrix.highs.T)
        rows, columns = matrix.shape
        require(not instruction.bias or instruction.bias in self.constants, "its bias is computed")
        bias = self._read(instruction.bias, 1) if instruction.bias else Interval.of(0, 0, rows)
        is_free = [name in self.parameters for name in (instruction.matrix, instruction.bias)]
        require(not instruction.bias or len(set(is_free)) == 1, "only a part of it is a parameter")
        require((bias.size, vector.size) == (rows, columns), "its sizes do not match")
        require(max(matrix.dtype.itemsize, vector.dtype.itemsize) <= 2, "a factor exceeds 16 bits")
        return product_interval(matrix, vector, bias)


@lru_cache(maxsize=2)  # successive passes that find nothing to do ask about the same program
def prove(program: Program) -> Mapping[str, Interval]:
    """Return the bounds of every named value, or raise MalformedGraph if the program is unsafe."""
    prover = Prover()
    names = [entry.name for entry in program.entries]
    require(names[:1] == [ir.STEP] and program.step.output, "It has no step with an output.")
    require(len(set(names)) == len(names), "Two entry points have one name.")
    for name, values in program.constants.items():
        prover.add_constant(name, values, program.parameters.get(name))
    for register in program.registers:
        prover.add_register(register, program.parameters.get(register.name))
    require(prover.parameters.keys() == program.parameters.keys(), "A parameter has no values.")
    for entry in program.entries:
        require(entry.name.isascii() and entry.name.isidentifier(), "An entry point is misnamed.")
        prover.start_entry(entry.input)
        prover.add_body(entry.body)
        if entry.output:
            require(prover.vector(entry.output).dtype.itemsize <= 2, "An output exceeds 16 bits.")
        if entry.ready:
            port, flag = program.input, prover.vector(entry.ready)
            fed = prover.vector(str(entry.output))
            fits = fed.size == port.size and fed.within(port.low, port.high)
            feeds = entry is not program.step and entry.output in prover.registers
            require(feeds and fits and flag.size == 1 and flag.within(0, 1), "A step is misfed.")
    return prover.intervals
