"""Q-learning with two hidden ReLU layers on standardised inputs, as Ghosh et al. use it.

    the action a is epsilon-greedy on Q(x);  error = reward (+-1) + 0.1 max Q(x) - Q(x)[a]

One plain gradient step on the squared error stands in for their Adam step, whose two moments
would triple the RAM. Each matrix has a last column of biases, which multiplies a constant 1.
"""

import math
from itertools import pairwise

import numpy as np

from implantc.ir.graph import Reduction
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.program import FEEDBACK, REWARD
from implantc.learning.rules import floats
from implantc.learning.rules.base import Arrays, Rule
from implantc.learning.rules.writer import RuleWriter
from implantc.support.cache import jit

DISCOUNT, EXPLORATION = 0.1, 0.01
LAYERS = ("first", "second", "readout")
# Fraction bits of the weights, the activations, Q and the errors sent back to each hidden layer.
W_BITS, H_BITS, Q_BITS, SECOND_BITS, FIRST_BITS = 14, 6, 12, 9, 12
LARGEST_ERROR, LARGEST_INPUT, LEAST_DEVIATION = 2, 8, 0.1


class QLearning(Rule):
    name = "q-learning"
    default_units = 128

    @property
    def rate_bits(self) -> int:
        """The rate is 2**-rate_bits. A step's effect on Q grows with the layers' widths."""
        return round(math.log2(self.problem.port.size + self.units))

    @property
    def gains(self) -> np.ndarray:
        return 1 / np.maximum(self.problem.statistics.scale, LEAST_DEVIATION)

    def write_standardised(self, writer: RuleWriter) -> str:
        port = self.problem.port
        writer.layer = "inputs"
        largest = max(-port.low, port.high) * self.gains.max() * 2**H_BITS
        bits = min(16, int(math.log2(2**29 / largest)))
        gains = np.rint(self.gains * 2 ** (H_BITS + bits))
        offsets = np.rint(-gains * self.problem.statistics.offset)
        scaled = writer.multiply(port.name, writer.constant(gains, "gains"), "scaled")
        centred = writer.add(scaled, writer.constant(offsets, "offsets"), "centred")
        return writer.narrow(centred, bits, H_BITS + LARGEST_INPUT.bit_length(), "standardised")

    def write(self, writer: RuleWriter) -> str:
        problem, activity = self.problem, self.write_standardised(writer)
        sizes = pairwise([problem.port.size, self.units, self.units, problem.actions])
        matrices, sources = [], []
        for layer, (columns, rows) in zip(LAYERS, sizes, strict=True):
            writer.layer, reach = layer, math.sqrt(6 / (rows + columns))  # Glorot's
            drawn = self.random.uniform(-reach, reach, (rows, columns))
            self.initial[layer] = np.pad(drawn, ((0, 0), (0, 1)))
            extended = writer.join([activity, writer.constant([2**H_BITS], "one")], "extended")
            sources.append(writer.keep(extended, "inputs"))
            matrices.append(writer.weights(self.initial[layer], sources[-1], 2.0**-W_BITS))
            sums = writer.matvec(matrices[-1], sources[-1:])
            if layer != LAYERS[-1]:
                activity = writer.narrow(sums, W_BITS, H_BITS + 3, "activity", signed=False)
        values = writer.keep(writer.narrow(sums, W_BITS + H_BITS - Q_BITS, 16, "q"), "values")
        best = writer.best(values, 2.0**-Q_BITS)
        action = writer.explore(best, problem.actions, EXPLORATION, self.generator_seed)
        played = writer.keep(action, "last_action")
        self.write_feedback(writer, matrices, sources, values, played)
        return action

    def write_feedback(
        self, writer: RuleWriter, matrices: list[str], sources: list[str], values: str, played: str
    ) -> None:
        reward = writer.start_entry(FEEDBACK, REWARD)
        writer.layer = "update"
        highest = writer.reduce(Reduction.MAXIMUM, values, "highest")
        future = writer.rescale(writer.multiply(highest, round(DISCOUNT * 2**12)), 12, "future")
        target = writer.add(future, writer.select(reward, 2**Q_BITS, -(2**Q_BITS)), "target")
        mask = writer.one_hot(played, self.problem.actions, "played")
        gaps = writer.multiply(writer.subtract(target, values, "gaps"), mask, "gap")
        width = Q_BITS + LARGEST_ERROR.bit_length()
        errors = [writer.narrow(gaps, 0, width, "errors")]

        def send_back(sums: str, source: str, bits: int, width: int) -> str:
            error = writer.narrow(sums, bits, width, "error")
            gated = writer.select(source, error, 0, "gated")
            return writer.part(gated, 0, self.units, "hidden_errors")

        error = writer.narrow(writer.reduce(Reduction.SUM, errors[0]), 0, width, "output_error")
        sums = writer.multiply(writer.row(matrices[2], played), error, "back")
        errors.append(send_back(sums, sources[2], W_BITS + Q_BITS - SECOND_BITS, SECOND_BITS + 1))
        sums = writer.matvec(matrices[1], errors[-1:], name="back", transposed=True)
        errors.append(send_back(sums, sources[1], W_BITS + SECOND_BITS - FIRST_BITS, 16))
        error_bits = (FIRST_BITS, SECOND_BITS, Q_BITS)
        for matrix, left, right, bits in zip(
            matrices, reversed(errors), sources, error_bits, strict=True
        ):
            writer.outer_update(matrix, left, right, bits + H_BITS + self.rate_bits - W_BITS)

    def play(
        self, state: Arrays, inputs: np.ndarray, taught: np.ndarray, wrong: np.ndarray
    ) -> np.ndarray:
        learner = *(state[layer] for layer in LAYERS), state["generator"]
        standardised = (inputs - self.problem.statistics.offset) * self.gains
        clipped = standardised.clip(-LARGEST_INPUT, LARGEST_INPUT)
        extended = np.pad(clipped, ((0, 0), (0, 1)), constant_values=1)
        return _play(*learner, 2.0**-self.rate_bits, extended, taught, wrong)

    def scores(self, graph: GraphBuilder, features: str, values: Arrays) -> str:
        centred = graph.subtract(features, self.problem.statistics.offset)
        activity = graph.clip(graph.multiply(centred, self.gains), -LARGEST_INPUT, LARGEST_INPUT)
        for layer in LAYERS:
            graph.layer = layer
            sums = graph.linear(activity, values[layer][:, :-1], values[layer][:, -1], "sums")
            activity = sums if layer == LAYERS[-1] else graph.clip(sums, 0, np.inf)
        return activity


@jit()
def _play(
    first: np.ndarray,
    second: np.ndarray,
    readout: np.ndarray,
    generator: np.ndarray,
    rate: float,
    inputs: np.ndarray,
    taught: np.ndarray,
    wrong: np.ndarray,
) -> np.ndarray:
    units, chosen, values = len(first), np.empty(len(inputs), np.int16), np.empty(len(readout))
    lower, upper, back = np.ones(units + 1), np.ones(units + 1), np.empty((1, units + 1))
    for row, source in enumerate(inputs):
        floats.rectified(first, source, lower)
        floats.rectified(second, lower, upper)
        floats.multiply(readout, upper, values)
        best = np.argmax(values)
        chosen[row] = action = floats.explore(best, len(values), EXPLORATION, generator)
        if taught[row] < 0:
            continue
        reward = 1.0 if (action == taught[row]) != wrong[row] else -1.0
        error = reward + DISCOUNT * values[best] - values[action]
        step = rate * min(max(error, -LARGEST_ERROR), LARGEST_ERROR)
        back[:] = 0
        for unit in range(units):
            credit = step * readout[action, unit] * (upper[unit] > 0)
            floats.add_to_row(back, 0, credit, second[unit])
            floats.add_to_row(second, unit, credit, lower)
        for unit in range(units):
            floats.add_to_row(first, unit, back[0, unit] * (lower[unit] > 0), source)
        floats.add_to_row(readout, action, step, upper)
    return chosen
