"""Hebbian reinforcement learning (Mahmoudi et al. 2013), as Ghosh et al. use it.

    h = tanh(V x);  o = tanh(W sign h);  the action is argmax o, with no exploration
    E(u) = f (sign u - u) + (1 - f) (1 - sign u - u), where f is 1 if rewarded and else -1
    V += rate E(h) x';  W += rate E(o) h'

Actions are ranked before the tanh, which keeps their order and cannot saturate into a tie.
"""

import math

import numpy as np

from implantc.ir.graph import Operator
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.program import FEEDBACK, REWARD
from implantc.learning.rules import floats
from implantc.learning.rules.base import Arrays
from implantc.learning.rules.raw_counts import CountingRule
from implantc.learning.rules.writer import RuleWriter
from implantc.support.cache import jit

RATE = 0.01
# Fraction bits of V, W, the activities and rate x E.
V_BITS, W_BITS, H_BITS, STEP_BITS = 9, 10, 8, 18


class Hrl(CountingRule):
    name = "hrl"
    default_units = 75

    def write(self, writer: RuleWriter) -> str:
        counts = self.write_counts(writer)
        self.initial["hidden"] = self.random.normal(size=(self.units, self.problem.port.size))
        self.initial["readout"] = self.random.normal(size=(self.problem.actions, self.units))
        writer.layer = "hidden"
        counts = writer.keep(counts, "counts")
        first = writer.weights(self.initial["hidden"], counts, 2.0**-V_BITS)
        # The tanh is needed only for learning, so the step keeps its argument.
        sums = writer.keep(writer.narrow(writer.matvec(first, [counts]), 0, 16, "drive"), "drives")
        signs = writer.clip(sums, -1, 1, "signs")
        writer.layer = "readout"
        second = writer.weights(self.initial["readout"], signs, 2.0**-W_BITS)
        scores = writer.keep(writer.matvec(second, [signs], name="scores"), "last_scores")
        action = writer.best(scores, 2.0**-W_BITS)

        reward = writer.start_entry(FEEDBACK, REWARD)
        writer.layer = "update"
        hidden, hidden_steps = _write_steps(writer, sums, V_BITS, reward)
        _, output_steps = _write_steps(writer, scores, W_BITS, reward)
        writer.outer_update(first, hidden_steps, counts, STEP_BITS - V_BITS)
        writer.outer_update(second, output_steps, hidden, STEP_BITS + H_BITS - W_BITS)
        return action

    def play(
        self, state: Arrays, inputs: np.ndarray, taught: np.ndarray, wrong: np.ndarray
    ) -> np.ndarray:
        return _play(state["hidden"], state["readout"], inputs * self.gain, taught, wrong)

    def scores(self, graph: GraphBuilder, features: str, values: Arrays) -> str:
        positive = graph.greater(self.first_layer(graph, features, values["hidden"]), 0.0)
        graph.layer = "readout"
        weights = values["readout"]  # sign = 2 positive - 1
        return graph.linear(positive, 2 * weights, -weights.sum(axis=1), "scores")


def _write_steps(writer: RuleWriter, sums: str, bits: int, reward: str) -> tuple[str, str]:
    """u = tanh(sums), and rate E(u): sign u - u if rewarded, else 2 - 3 sign u - u."""
    activity = writer.curve(lambda u: 2**H_BITS * np.tanh(u), sums, bits, 4, "tanh")
    sign = writer.multiply(writer.clip(sums, -1, 1, "sign"), 2**H_BITS)
    punished = writer.binary(Operator.SUBTRACT, 2 << H_BITS, writer.multiply(sign, 3), "punished")
    error = writer.subtract(writer.select(reward, sign, punished, "target"), activity, "error")
    return activity, writer.rescale(
        writer.multiply(error, round(RATE * 2**STEP_BITS)), H_BITS, "steps"
    )


@jit()
def _step(activity: float, rewarded: bool) -> float:
    sign, verdict = np.sign(activity), 1.0 if rewarded else -1.0
    return RATE * (verdict * (sign - activity) + (1 - verdict) * (1 - sign - activity))


@jit()
def _play(
    first: np.ndarray, second: np.ndarray, inputs: np.ndarray, taught: np.ndarray, wrong: np.ndarray
) -> np.ndarray:
    chosen = np.empty(len(inputs), np.int16)
    hidden, signs, scores = np.empty(len(first)), np.empty(len(first)), np.empty(len(second))
    for row, counts in enumerate(inputs):
        floats.multiply(first, counts, hidden)
        for unit in range(len(hidden)):
            hidden[unit], signs[unit] = math.tanh(hidden[unit]), np.sign(hidden[unit])
        floats.multiply(second, signs, scores)
        chosen[row] = np.argmax(scores)
        if taught[row] < 0:
            continue
        rewarded = (chosen[row] == taught[row]) != wrong[row]
        for unit in range(len(hidden)):
            floats.add_to_row(first, unit, _step(hidden[unit], rewarded), counts)
        for action in range(len(scores)):
            floats.add_to_row(second, action, _step(math.tanh(scores[action]), rewarded), hidden)
    return chosen
