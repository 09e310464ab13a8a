"""Lowers what a graph remembers between bins (states, delays, sums and holds) to registers."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np

from implantc.ir import graph as ir
from implantc.ir import program
from implantc.ir.graph import Floats, Graph, Operator
from implantc.optimize.costs import whole_valued
from implantc.optimize.tidy import fingerprint
from implantc.quantize import formats
from implantc.quantize.calibration import Calibration
from implantc.quantize.formats import BYTE_COUNTS, HEADROOM, STATE_BITS, Format
from implantc.quantize.lowering.arithmetic import WIDE_LIMIT, Arithmetic, Fixed
from implantc.quantize.lowering.products import as_operand


@dataclass(frozen=True)
class Write:
    """At the end of its period, `register` takes the tensor's value in this format."""

    register: str
    format: Format
    tensor: str
    layer: str


@dataclass(frozen=True)
class History:
    """A tensor as it enters its history, and the names of its values at the ages that are read."""

    newest: Fixed
    ages: dict[int, str]


class Memory:
    """Registers are written last in their period, after everything has read the old values."""

    def __init__(
        self,
        graph: Graph,
        calibration: Calibration,
        arithmetic: Arithmetic,
        value_of: Callable[[str], Fixed],
    ) -> None:
        self.graph, self.calibration, self.value_of = graph, calibration, value_of
        self.arithmetic, self.builder = arithmetic, arithmetic.builder
        self._whole = whole_valued(graph)
        self._histories: dict[Hashable, History] = {}
        self._writes: dict[int, list[Write]] = defaultdict(list)  # by period
        self._pools: dict[int, list[tuple[str, str]]] = defaultdict(list)  # registers and layers
        # The registers that start from a node's or a state's `initial`: its tensor, their exponent.
        self.initialized: dict[str, tuple[str, int]] = {}

    def register(self, initial: Floats, target: Format, peak: float, name: str) -> Fixed:
        register = self.builder.register(target.hold(initial), target.low, target.high, name)
        self.builder.scales[register] = 2.0**target.exponent
        return Fixed(register, target.exponent, peak)

    def _write_later(self, register: Fixed, target: Format, tensor: str) -> None:
        period = max(1, self.graph.tensors[tensor].period)
        self._writes[period].append(Write(register.name, target, tensor, self.builder.layer))

    def write_back(self, period: int) -> None:
        """Take all the new values before storing any, since one register may feed another."""
        writes, values = self._writes.pop(period, []), []
        for write in writes:
            self.builder.layer = write.layer
            converted = self.arithmetic.convert(self.value_of(write.tensor), write.format)
            values.append(self.snapshot(converted).name)
        for write, value in zip(writes, values, strict=True):
            self.builder.layer = write.layer
            self.builder.store(write.register, value)
        for register, layer in self._pools.pop(period, []):
            self.builder.layer = layer
            self.builder.store(register, 0)

    def snapshot(self, value: Fixed) -> Fixed:
        """A copy of a register, which later writes leave alone. Any other value is one already."""
        if value.name not in self.builder.prover.registers:
            return value
        name = f"{self.arithmetic.stem(value)}_before"
        return replace(value, name=self.builder.emit(program.Join, name, [value.name]))

    def state(self, state: ir.State, target: Format, peak: float) -> Fixed:
        target = self._state_format(state, target)
        value = self.register(state.initial, target, peak, self.arithmetic.name)
        self.initialized[value.name] = state.name, target.exponent
        self._write_later(value, target, state.next)
        return value

    def _state_format(self, state: ir.State, target: Format) -> Format:
        if state.name not in self._whole:
            return target
        producer = self.graph.producers.get(state.next)
        while isinstance(producer, ir.Delay | ir.Gather):
            producer = self.graph.producers.get(producer.sources[0])
        if ir.applies(producer, Operator.GREATER) and set(state.initial) <= {0, 1}:
            return Format(0, 0, 1)
        if state.next == self.graph.input and state.initial.min() >= 0:
            port = self.builder.port
            return Format(0, port.low, max(port.high, int(state.initial.max())))
        return replace(target, exponent=max(0, target.exponent))

    def _format_holding(self, value: Fixed, initial: Floats, bits: int) -> Format:
        """A format for a value and for what stands in its place after reset."""
        value = replace(value, peak=max(value.peak, float(np.abs(initial).max())))
        target = self.arithmetic.format_for(value, bits)
        roomy = Format.spanning(HEADROOM * value.peak, bits)
        integers = formats.to_integers(initial, target.exponent)
        low, high = min(target.low, int(integers.min())), max(target.high, int(integers.max()))
        exact = formats.exact_exponent(initial, roomy.exponent) >= target.exponent
        fits = max(-low - 1, high) < 1 << (bits - (bits >= STATE_BITS))
        return Format(target.exponent, low, high) if exact and fits else roomy

    def hold(self, node: ir.Hold, source: Fixed, peak: float) -> Fixed:
        target = self._format_holding(source, node.initial, self.arithmetic.bits_for(peak))
        held = self.register(node.initial, target, peak, self.arithmetic.name)
        self.initialized[held.name] = node.output, target.exponent
        self.builder.store(held.name, self.arithmetic.convert(source, target).name)
        return held

    def pool(self, node: ir.Pool, source: Fixed, peak: float) -> Fixed:
        arithmetic, name = self.arithmetic, self.arithmetic.name
        zeros = np.zeros(arithmetic.interval(source).size)
        if node.pooling is ir.Pooling.LAST:
            if self.graph.tensors[node.sources[0]].period == 1:
                return self.snapshot(source)
            return self.hold(ir.Hold(node.output, node.sources, node.layer, zeros), source, peak)
        saturates = arithmetic.is_small_count(source, peak)
        if saturates:
            target = BYTE_COUNTS
        else:
            source = arithmetic.narrow(source, self._summand_bits(source, node.factor))
            target = self._sum_format(source, node.factor)
        total = self.register(zeros, target, peak, name)
        added = self.builder.add(total.name, source.name, f"{name}_added")
        bounded = self.builder.clip(
            added, target.low, target.high, f"{name}_next", saturates=saturates
        )
        self.builder.store(total.name, bounded)
        self._pools[self.graph.tensors[node.output].period].append((total.name, node.layer))
        return total

    def _summand_bits(self, value: Fixed, count: int) -> int:
        room = (WIDE_LIMIT // (count + 2)).bit_length() - 1
        return min(self.arithmetic.bits_for(value.peak), room)

    def _sum_format(self, summand: Fixed, count: int) -> Format:
        """Holds any sum of `count` values. The proof cannot see that, so a clip has to say it."""
        interval = self.arithmetic.interval(summand)
        low, high = count * min(interval.low, 0), count * max(interval.high, 0)
        # A clip to a whole number of bits is one instruction, where any other is six.
        reach = 1 << max(~low, high, 1).bit_length()
        if reach < WIDE_LIMIT:
            low, high = -reach if low else 0, reach - 1
        return Format(summand.exponent, low, high)

    def delay(self, node: ir.Delay, source: Fixed, peak: float) -> Fixed:
        history = self._history(node, source)
        return Fixed(history.ages[node.steps], history.newest.exponent, peak)

    def window_sum(self, node: ir.WindowSum, source: Fixed, peak: float) -> Fixed:
        """total += newest - oldest, which is exact because the history holds what was added."""
        name, history = self.arithmetic.name, self._history(node, source)
        newest, oldest = history.newest, history.ages[node.length]
        target = self._sum_format(newest, node.length)
        zeros = np.zeros(self.arithmetic.interval(source).size)
        total = self.register(zeros, target, peak, f"{name}_total")
        change = self.builder.subtract(newest.name, oldest, f"{name}_change")
        moved = self.builder.add(total.name, change, f"{name}_moved")
        result = replace(total, name=self.builder.clip(moved, target.low, target.high, name))
        self.builder.store(total.name, result.name)
        return result

    def _history(self, node: ir.Delay | ir.WindowSum, source: Fixed) -> History:
        """One ring serves all the delays and windows of a tensor that start from the same value."""
        tensor, initial = node.sources[0], self._before_reset(node)
        key = tensor, fingerprint(initial)
        if key in self._histories:
            return self._histories[key]
        users = [
            user
            for user in self.graph.readers[tensor]
            if isinstance(user, ir.Delay | ir.WindowSum)
            and np.array_equal(self._before_reset(user), initial)
        ]
        ages = sorted({u.steps if isinstance(u, ir.Delay) else u.length for u in users})
        depth, bits = ages[-1], self._summand_bits(source, ages[-1])
        source = as_operand(self.arithmetic, source, bits)
        target = self._format_holding(source, initial, bits)
        newest = self.arithmetic.convert(source, target)
        if depth == 1:
            previous = self.register(initial, target, source.peak, "previous")
            self._write_later(previous, target, tensor)
            recalled, ring = {1: previous.name}, previous.name
        else:
            ring = self.register(np.tile(initial, (depth, 1)), target, source.peak, "history").name
            oldest = self.builder.register(0, 0, depth - 1, "oldest_row")
            recalled = {}
            for age in ages:
                row = self.builder.add_modulo(oldest, depth - age, depth, f"row{age}")
                recalled[age] = self.builder.row(ring, row, f"age{age}")
            self.builder.store(ring, newest.name, oldest)
            self.builder.store(oldest, self.builder.add_modulo(oldest, 1, depth, "next_row"))
        self.initialized[ring] = node.output, target.exponent
        self._histories[key] = History(newest, recalled)
        return self._histories[key]

    def _before_reset(self, node: ir.Delay | ir.WindowSum) -> Floats:
        if isinstance(node, ir.Delay):
            return node.initial + 0.0  # minus zero would otherwise get a ring of its own
        return np.zeros(self.graph.tensors[node.output].size)

    def carry(self, value: Fixed) -> Fixed:
        """Pass a value out of a conditional block, through a register."""
        interval = self.arithmetic.interval(value)
        name = f"{self.arithmetic.stem(value)}_carried"
        register = self.builder.register(interval.lows, interval.low, interval.high, name)
        self.builder.store(register, value.name)
        return replace(value, name=register)
