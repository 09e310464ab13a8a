"""Seeded random float graphs with odd sizes, made of stable layers."""

import contextlib

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.cells import Gru, GruVariant, LayerNorm, Lif, LifReset, Lstm
from implantc.ir.graph import Curve, Operator
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.model import Model
from implantc.quantize import Quantization
from implantc.recordings import from_arrays
from implantc.simulator.executors import Executor, FloatExecutor
from implantc.stages import quantize

SIZES = (3, 5, 8, 11, 16, 23)


class Layers:
    """Each public method adds one layer to `source` and returns its output."""

    def __init__(self, seed, channels=None):
        self.random = np.random.default_rng(seed)
        self.builder = GraphBuilder(channels or self.pick((7, 19, 40)))

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def weights(self, rows, columns):
        return self.random.normal(0, columns**-0.5, (rows, columns))

    def near(self, centre, size):
        return centre + self.random.uniform(-0.4, 0.4, size)

    def state(self, source, size):
        initial = self.near(0, size) * self.pick((0, 0, 1))
        return self.builder.state(initial, period=self.builder.tensors[source].period)

    def linear(self, source, rows=None):
        rows = rows or self.pick(SIZES)
        bias = self.near(0, rows) * self.pick((0, 1, 1))
        return self.builder.linear(source, self.weights(rows, self.builder.size(source)), bias)

    def standardise(self, source):
        size = self.builder.size(source)
        centred = self.builder.subtract(source, self.near(0.3, size))
        return self.builder.binary(Operator.DIVIDE, centred, self.near(1, size))

    def activation(self, source):
        drive = self.linear(source)
        return self.pick(
            [
                lambda: self.builder.clip(drive, 0, np.inf),
                lambda: self.builder.clip(drive, -0.7, 1.3),
                lambda: self.builder.binary(
                    Operator.MAXIMUM, drive, self.builder.multiply(drive, 0.1)
                ),
                lambda: self.builder.function(self.pick([Curve.TANH, Curve.ERF]), drive),
                lambda: self.builder.function(Curve.SOFTPLUS, drive),
                lambda: self.builder.multiply(drive, self.builder.function(Curve.SIGMOID, drive)),
            ]
        )()

    def log_softplus(self, source):
        return self.builder.function(Curve.LOG, self.builder.function(Curve.SOFTPLUS, source))

    def gru(self, source):
        units, inputs = self.pick(SIZES), self.builder.size(source)
        hidden = self.state(source, units)
        fields = [self.weights(3 * units, inputs), self.near(0, 3 * units)]
        fields += [self.weights(3 * units, units), self.near(0, 3 * units)]
        output = self.builder.emit(Gru, "h", (source, hidden), self.pick(list(GruVariant)), *fields)
        self.builder.set_next(hidden, output)
        return output

    def lstm(self, source):
        units, inputs = self.pick(SIZES), self.builder.size(source)
        hidden, memory = self.state(source, units), self.state(source, units)
        next_memory = self.builder.fresh("c")
        fields = (
            self.weights(4 * units, inputs),
            self.weights(4 * units, units),
            self.near(0, 4 * units),
        )
        output = self.builder.emit(Lstm, "h", (source, hidden, memory), next_memory, *fields)
        self.builder.set_next(hidden, output)
        self.builder.set_next(memory, next_memory)
        return output

    def leaky(self, source):
        size = self.builder.size(source)
        level = self.state(source, size)
        kept = self.builder.multiply(level, self.random.uniform(0.3, 0.9, size))
        output = self.builder.add(kept, self.builder.multiply(source, 0.4))
        self.builder.set_next(level, output)
        return self.pick([output, level])

    def lif(self, source):
        units, period = self.pick(SIZES), self.builder.tensors[source].period
        membrane, previous = (
            self.state(source, units),
            self.builder.state(np.zeros(units), period=period),
        )
        drive = self.builder.add(self.linear(source, units), self.linear(previous, units))
        next_membrane = self.builder.fresh("membrane")
        fields = self.pick(list(LifReset)), self.random.uniform(0.5, 0.95, units), np.array([0.3])
        spikes = self.builder.emit(Lif, "spikes", (drive, membrane), next_membrane, None, *fields)
        self.builder.set_next(membrane, next_membrane)
        self.builder.set_next(previous, spikes)
        return spikes

    def layer_norm(self, source):
        size = self.pick(SIZES[2:])
        drive = self.builder.add(self.linear(source, size), self.near(0, size))
        return self.builder.emit(
            LayerNorm, "norm", (drive,), self.near(1, size), self.near(0, size), 1e-5
        )

    def convolution(self, source):
        stride, initial = self.pick((1, 1, 3)), self.pick((0, 0, 0.25))
        taps = [
            self.builder.delay(source, stride * age, initial) for age in range(self.pick((2, 3, 5)))
        ]
        return self.linear(self.builder.join(taps[self.pick((0, 0, 1)) :]), self.pick(SIZES[:3]))

    def window(self, source):
        length = self.pick((2, 7, 20))
        return self.builder.multiply(self.builder.window_sum(source, length), length**-0.7)

    def shared_over_ages(self, source):
        weight = self.weights(3, self.builder.size(source))
        ages = [self.builder.delay(source, age) for age in (4, 2, 0)]
        return self.builder.join([self.builder.linear(age, weight, [0.1, 0, -0.2]) for age in ages])

    def residual(self, source):
        branch = self.linear(self.activation(source), self.builder.size(source))
        return self.builder.add(source, branch)

    def skip(self, source):
        return self.builder.join([self.activation(source), source])

    def shuffle(self, source):
        size = self.builder.size(source)
        return self.builder.gather(source, self.random.permutation(size)[: self.pick((size, 3))])

    def half_read(self, source):
        weight = self.weights(8, self.builder.size(source))
        weight[:, 1::2] = 0
        return self.builder.linear(source, weight)

    def slow_down(self, source):
        factor = self.pick((2, 3))
        return self.builder.multiply(
            self.builder.pool(source, factor, self.pick(list(ir.Pooling))), 0.6
        )

    def speed_up(self, source):
        return self.builder.hold(source, self.pick((0, 0.3)))

    def round_trip(self, source):
        """Two stretches at one slow rate, with work at the full rate between them."""
        slow = self.activation(self.builder.pool(self.speed_up(source), 2))
        again = self.builder.pool(self.leaky(self.builder.hold(slow)), 2, ir.Pooling.LAST)
        return self.builder.add(self.builder.delay(slow, 1), self.builder.multiply(again, 0.5))

    def stepped(self, level, goal, rate):
        """level + rate (goal - level), in one of its spellings."""
        builder = self.builder
        if self.pick((True, False)):
            moved = builder.add(level, builder.multiply(builder.subtract(goal, level), rate))
        else:
            moved = builder.add(builder.multiply(level, 1 - rate), builder.multiply(goal, rate))
        builder.set_next(level, moved)
        return moved

    def slow_mean(self, source):
        size = self.builder.size(source)
        level, rate = (
            self.state(source, size),
            10 ** self.random.uniform(-4, -2, self.pick((1, size))),
        )
        self.stepped(level, source, rate)
        return self.pick([level, self.builder.subtract(source, level)])

    def running_score(self, source):
        builder, size, rate = self.builder, self.builder.size(source), self.pick((3e-3, 3e-4))
        mean = self.state(source, size)
        variance = builder.state(np.ones(size), period=builder.tensors[source].period)
        gap = builder.subtract(source, mean)
        self.stepped(mean, source, rate)
        self.stepped(variance, builder.multiply(gap, gap), rate)
        deviation = builder.function(Curve.SQRT, builder.add(variance, 0.1))
        return builder.binary(Operator.DIVIDE, gap, deviation)

    def slow_gate(self, source):
        size = self.pick(SIZES)
        bias = self.random.uniform(-9, -3, size)
        rate = self.builder.function(
            Curve.SIGMOID, self.builder.add(self.linear(source, size), bias)
        )
        level, goal = self.state(source, size), self.linear(source, size)
        change = self.builder.multiply(rate, self.builder.subtract(goal, level))
        self.builder.set_next(level, moved := self.builder.add(level, change))
        return moved

    def resting(self, source):
        builder, size = self.builder, self.pick(SIZES)
        rest = self.pick((-65, 1000)) * self.near(1, size)
        level = builder.state(rest, period=builder.tensors[source].period)
        goal = builder.add(self.linear(source, size), rest)
        return builder.subtract(self.stepped(level, goal, self.pick((0.3, 0.02))), rest)

    def uneven(self, source):
        size = self.pick(SIZES)
        sizes = 10 ** self.random.uniform(-3, 3, size)
        value = self.builder.multiply(self.linear(source, size), sizes)
        value = self.pick([self.leaky, self.window, lambda x: self.builder.clip(x, 0, np.inf)])(
            value
        )
        return self.builder.multiply(value, 1 / sizes)

    def inhibited(self, source):
        builder, units = self.builder, self.pick(SIZES[2:])
        membrane, following = self.state(source, units), builder.fresh("membrane")
        weight, bias = self.weights(units, builder.size(source)) * 0.2, self.near(0.5, units) * 0.3
        weight[0], bias[0] = -self.pick((1, 30)), -self.pick((3, 100))
        sources = builder.linear(source, weight, bias), membrane
        fields = LifReset.SUBTRACT, np.array([self.pick((0.95, 0.99, 1))]), np.ones(1)
        spikes = builder.emit(Lif, "spikes", sources, following, None, *fields)
        builder.set_next(membrane, following)
        return self.stepped(self.state(source, units), spikes, 0.01)


def random_graph(seed, *, spiking=False):
    layers = Layers(seed)
    fronts = [
        layers.standardise,
        layers.window,
        layers.slow_down,
        layers.log_softplus,
        layers.shuffle,
    ]
    middles = [layers.linear, layers.activation, layers.gru, layers.lstm, layers.leaky, layers.skip]
    middles += [layers.layer_norm, layers.convolution, layers.residual, layers.shared_over_ages]
    middles += [layers.half_read, layers.speed_up, layers.round_trip, *fronts[:3]]
    steps = [layers.pick(fronts) for _ in range(layers.pick((0, 1, 2)))]
    steps += [layers.pick(middles) for _ in range(layers.pick((1, 2, 3)))]
    if spiking:
        steps.insert(layers.pick(range(len(steps) + 1)), layers.lif)
    value = layers.builder.input
    for index, step in enumerate(steps):
        layers.builder.layer = f"{step.__name__}{index}"
        value = step(value)
    layers.builder.layer = "readout"
    return layers.builder.finish(layers.speed_up(layers.linear(value, layers.pick((1, 2, 3)))))


def awkward_graph(seed):
    """Has slow states, offsets, outlying neurons or elements of very different sizes."""
    layers = Layers(seed)
    awkward = [layers.slow_mean, layers.running_score, layers.slow_gate]
    awkward += [layers.resting, layers.uneven, layers.inhibited]
    plain = [layers.activation, layers.gru, layers.convolution, layers.slow_down, layers.residual]
    steps = [awkward[seed % len(awkward)]]
    steps += [layers.pick(awkward[:-1] + plain) for _ in range(layers.pick((0, 1, 2)))]
    value = layers.builder.input
    for index in layers.random.permutation(len(steps)):
        layers.builder.layer = f"{steps[index].__name__}{index}"
        value = steps[index](value)
    layers.builder.layer = "readout"
    return layers.builder.finish(layers.speed_up(layers.linear(value, 2)))


def wild_graph(seed):
    """Any nodes wired in any way that verifies. It need be neither stable nor useful."""
    layers = Layers(seed, 3)
    builder, pick = layers.builder, layers.pick

    def numbers(size):
        return pick([layers.near(0, size), np.full(size, pick([0.0, 1.0, -2.0, 0.5]))])

    for _ in range(pick((0, 1, 2))):
        builder.state(numbers(pick((1, 3))), period=pick((1, 1, 2)))

    def source():
        names = list(builder.tensors)
        return pick(pick([names, names[-2:]]))

    moves = [lambda x: builder.binary(pick(list(Operator)), x, source())] * 3
    moves += [lambda x: builder.add(x, source()), lambda x: builder.multiply(x, numbers(3))]
    moves += [
        lambda x: builder.binary(pick(list(Operator)), builder.constant(numbers(pick((1, 3)))), x),
        lambda x: builder.linear(
            [x, y := source()], layers.weights(3, sum(map(builder.size, (x, y))))
        ),
        lambda x: layers.linear(x, pick((1, 3))),
        lambda x: builder.clip(x, *pick([(0, np.inf), (-1, 1), (2, 2), (-np.inf, -0.5)])),
        lambda x: builder.function(pick(list(Curve)), x),
        lambda x: builder.reduce(pick(list(ir.Reduction)), x),
        lambda x: builder.gather(x, layers.random.integers(builder.size(x), size=pick((1, 3)))),
        lambda x: builder.join([x, source()]),
        lambda x: builder.delay(x, pick((1, 2)), numbers(builder.size(x))),
        lambda x: builder.window_sum(x, 3),
        lambda x: builder.pool(x, 2, pick(list(ir.Pooling))),
        lambda x: builder.hold(x, numbers(builder.size(x))),
    ]
    for _ in range(10):
        with contextlib.suppress(ir.MalformedGraph):
            pick(moves)(source())
    for name in builder.states:
        alike = [each for each, kind in builder.tensors.items() if kind == builder.tensors[name]]
        builder.set_next(name, pick(alike))
    return builder.finish(builder.join([builder.hold(name) for name in list(builder.tensors)[-2:]]))


def random_counts(channels, bins=1200, seed=0):
    random = np.random.default_rng(seed)
    rates = random.choice([0.05, 0.4]) * random.uniform(0.2, 2, channels)
    return random.poisson(rates, (bins, channels)).astype(np.uint8)


def shifted_counts(earlier, bins, seed=0):
    """Counts of a later day, when each channel's rate has moved."""
    random = np.random.default_rng(seed)
    rates = earlier.mean(axis=0) * random.uniform(0.4, 1.6, earlier.shape[1])
    return random.poisson(rates, (bins, len(rates))).astype(earlier.dtype)


def quantized(graph, inputs, **options):
    """Quantize a bare graph on unlabelled inputs."""
    train, validation, _ = from_arrays(inputs, bin_ms=4).split((0.7, 0.3, 0))
    return quantize(
        Model(graph, 4, "test", imported=True), train, validation, Quantization(**options)
    )


def fixed_outputs(result, inputs):
    integers = result.inputs.to_integers(inputs, result.program.input)
    return result.outputs.to_real(Executor(result.program).decode(integers).outputs)


def float_outputs(graph, inputs):
    return FloatExecutor(graph).decode(inputs).outputs


def relative_error(actual, expected):
    return np.sqrt(np.mean(np.square(actual - expected)) / np.mean(np.square(expected)))
