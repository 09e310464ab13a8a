"""Seeded random programs that use every instruction, for checking engines against each other."""

import contextlib

import numpy as np

from implantc.ir import program as ir
from implantc.ir.graph import MalformedGraph, Operator, Reduction
from implantc.ir.program_builder import ProgramBuilder

SIZES = (1, 2, 3, 5, 8, 13, 16, 19, 32, 37)


class Writer:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        low, high = self.pick([(0, 255), (0, 255), (0, 255), (0, 3), (-32768, 32767)])
        self.builder = ProgramBuilder(ir.Input("input", self.pick(SIZES[2:]), low, high))
        self.values = ["input"]
        self.vectors, self.matrices = [], []
        self.generator = self.builder.register(
            int(self.random.integers(1, 2**31)), ir.INT32_MIN, ir.INT32_MAX, "generator"
        )
        self.depth = 0

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def size(self, name):
        return self.builder.interval(name).size

    def value(self, size=None):
        if size is None:
            return self.pick(self.values[-4:] if self.random.random() < 0.7 else self.values)
        fitting = [name for name in self.values if self.size(name) == size]
        if fitting:
            return self.pick(fitting[-4:])
        source = self.value()
        indices = self.builder.constant(self.random.integers(self.size(source), size=size))
        return self.builder.emit(ir.Gather, "gathered", (source,), indices)

    def partner(self, source):
        size = self.size(source)
        return self.pick(
            [
                lambda: self.number(-300, 300),
                lambda: self.builder.constant(self.random.integers(-2000, 2000, size)),
                lambda: self.value(size),
                lambda: self.value(size),
                lambda: self.value(1),
            ]
        )()

    def narrow(self, source, low, high):
        """Fit a value to a range while keeping it lively: some saturation, not all."""
        excess = self.builder.interval(source).peak.bit_length() - max(-low, high).bit_length()
        shifted = self.builder.rescale(source, max(0, excess - self.number(0, 4)))
        return self.builder.clip(shifted, low, high, saturates=True)

    def binary(self):
        operator, left = self.pick(list(Operator)), self.value()
        right = self.partner(left)
        if operator is Operator.DIVIDE:
            right = abs(right) + 1 if isinstance(right, int) else self.narrow(right, 1, 3000)
        elif self.random.random() < 0.3:
            left, right = right, left
        return self.builder.binary(operator, left, right)

    def shift(self):
        return self.builder.shift(self.value(), self.number(1, 9), leak=self.random.random() < 0.5)

    def clip(self):
        ranges = [(-2048, 2047), (0, 4095), (-32768, 32767), (0, 255), (-77, 1234)]
        return self.narrow(self.value(), *self.pick(ranges))

    def spikes(self):
        source = self.value()
        return self.builder.binary(Operator.GREATER, source, self.partner(source))

    def select(self):
        condition = self.spikes()
        return self.builder.select(condition, self.partner(condition), self.partner(condition))

    def lookup(self):
        bits, segments = self.pick([0, 3, 8]), self.pick([16, 21, 128])
        first = self.pick([0, -(segments << bits) // 2, 5])
        source = self.narrow(self.value(), first, first + (segments << bits) - 1)
        table = self.random.integers(-32768, 32768, segments + (bits > 0))
        table = self.builder.constant(np.sort(table) if self.random.random() < 0.5 else table)
        return self.builder.emit(ir.Lookup, "curve", (source,), table, first, bits)

    def square_root(self):
        source = self.builder.clip(self.value(), 0, ir.INT32_MAX)
        return self.builder.emit(ir.SquareRoot, "root", (source,))

    def factor(self, size=None):
        if size is None and self.random.random() < 0.5:
            source = self.pick(
                ["input", self.spikes()] if "input" in self.values else [self.spikes()]
            )
            self.builder.densities[source] = self.pick([0.01, 0.05, 0.4])
            return source
        ranges = [(-2048, 2047), (0, 4095), (-32768, 32767)]
        return self.narrow(self.value(size), *self.pick(ranges))

    def product(self):
        sources = [self.factor() for _ in range(self.pick([1, 1, 1, 2]))]
        shape = self.pick(SIZES), sum(map(self.size, sources))
        limit = self.pick([7, 127, 127, 127, 3000])
        weights = self.random.integers(-limit - 1, limit + 1, shape)
        if self.random.random() < 0.2:
            weights = np.sign(weights[:, :1]) * np.full(shape, limit)
        if self.random.random() < 0.3:
            kept = np.kron(self.random.random(shape) < 0.2, np.ones(ir.PRUNED_BLOCK, int))
            weights *= kept[: shape[0], : shape[1]]
        bias = self.builder.constant(self.random.integers(-50_000, 50_000, shape[0]))
        return self.builder.matvec(self.builder.constant(weights), sources, self.pick([bias, None]))

    def matrix(self):
        if len(self.matrices) < 2:
            limit, shape = self.pick([100, 2000, 32767]), (self.pick(SIZES[:6]), self.pick(SIZES))
            initial = self.random.integers(-limit, limit, shape) * self.number(0, 1)
            self.matrices.append(self.builder.register(initial, -limit, limit, "matrix"))
        name = self.pick(self.matrices)
        register = self.builder.prover.registers[name]
        return name, register.initial.shape, register.high

    def index(self, rows):
        return self.builder.reduce(Reduction.ARGMAX, self.value(rows))

    def learned_product(self):
        name, shape, _ = self.matrix()
        transposed = self.random.random() < 0.4
        source = self.factor(shape[0] if transposed else shape[1])
        return self.builder.matvec(name, [source], transposed=transposed)

    def outer_update(self):
        name, shape, _ = self.matrix()
        self.builder.outer_update(name, *map(self.factor, shape), self.pick([0, 9, 15]))

    def row(self):
        name, (rows, columns), limit = self.matrix()
        if self.random.random() < 0.3:
            table = self.builder.constant(self.random.integers(-200, 200, (rows, columns)))
            return self.builder.row(table, self.index(rows))
        result = self.builder.row(name, self.pick([self.index(rows), rows - 1]))
        self.builder.store(name, self.narrow(self.value(columns), -limit, limit), self.index(rows))
        return result

    def state(self):
        if self.vectors and self.random.random() < 0.5:
            name = self.pick(self.vectors)
        else:
            low, high = self.pick([(-32768, 32767), (0, 255), (0, 1), (-(2**24), 2**24)])
            initial = self.random.integers(low, high + 1, self.size(self.value()))
            name = self.builder.register(initial, low, high)
            self.vectors.append(name)
        register = self.builder.prover.registers[name]
        mixed = self.builder.add(
            self.builder.shift(name, 1, leak=True), self.value(self.size(name))
        )
        self.builder.store(name, self.narrow(mixed, register.low, register.high))
        self.values.append(name)
        return mixed

    def reduce(self):
        return self.builder.reduce(self.pick(list(Reduction)), self.value())

    def slice(self):
        source = self.value()
        start = self.number(0, self.size(source) - 1)
        stop = self.number(start + 1, self.size(source))
        return self.builder.emit(ir.Slice, "part", (source,), start, stop)

    def join(self):
        return self.builder.emit(
            ir.Join, "joined", (self.value(), self.value(self.pick(SIZES[:5])))
        )

    def draw(self):
        return self.builder.emit(ir.Random, "draws", (), self.generator, self.pick(SIZES[:5]))

    def when(self):
        if self.depth < 2:
            draw = self.builder.emit(ir.Random, "draw", (), self.generator, 1)
            outside, self.depth = list(self.values), self.depth + 1
            with self.builder.when(self.builder.binary(Operator.GREATER, draw, 12_000)):
                self.write(self.number(1, 4), [self.state, self.outer_update])
            self.values, self.depth = outside + self.vectors, self.depth - 1

    def write(self, count, endings=()):
        moves = [self.binary] * 5 + [self.product] * 3 + [self.state] * 2
        moves += [self.shift, self.clip, self.select, self.lookup, self.square_root, self.row]
        moves += [self.learned_product, self.outer_update, self.reduce, self.slice, self.join]
        moves += [self.draw, self.when]
        for move in [*(self.pick(moves) for _ in range(count)), *endings]:
            self.builder.layer = f"layer{len(self.values) // 4}"
            with contextlib.suppress(MalformedGraph):  # the proof refuses what could overflow
                if name := move():
                    self.values.append(name)

    def digest(self):
        """The low and high bits of every value, so that no wrong element goes unseen."""
        parts = []
        for name in dict.fromkeys(self.values):
            if not self.builder.interval(name).within(-32768, 32767):
                high = self.builder.shift(name, 16)
                whole = self.builder.multiply(self.builder.shift(name, 15), 1 << 15)
                if self.builder.interval(name).peak < 2**30:
                    low = self.builder.subtract(name, whole)
                    parts.append(self.builder.clip(low, 0, 32767))
                name = high
            parts.append(name)
        return self.builder.emit(ir.Join, "digest", parts)


def random_program(seed, length=20):
    """Even seeds output every value. Odd ones output a few, which leaves chains to be fused."""
    writer = Writer(seed)
    writer.write(length, [writer.state])
    if seed % 2:
        writer.values = writer.values[-3:] + writer.vectors
    output = writer.digest()
    if seed % 3 == 0:
        writer.values = [writer.builder.start_entry(ir.FEEDBACK, ir.REWARD), *writer.vectors]
        writer.write(5, [writer.state, writer.outer_update])
    return writer.builder.finish(output)


def random_inputs(program, bins, seed):
    """Sparse bins, dense bins, and bins with every channel at an extreme."""
    random, port = np.random.default_rng(seed), program.input
    shape = (bins, port.size)
    kinds = [
        np.minimum(random.poisson(0.1, shape), port.high),
        np.minimum(random.poisson(2.0, shape), port.high),
        random.integers(port.low, port.high + 1, shape),
        random.choice([port.low, port.high], shape),
        np.full(shape, port.high),
        np.full(shape, port.low),
    ]
    kind = random.choice(len(kinds), bins, p=[0.3, 0.2, 0.2, 0.1, 0.1, 0.1])
    return np.choose(kind[:, None], kinds).astype(port.dtype)
