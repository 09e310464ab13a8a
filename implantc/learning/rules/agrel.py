"""Attention-gated reinforcement learning (Roelfsema and van Ooyen 2005), as Ghosh et al. use it.

h = logistic(V x);  z = W h;  the action a is epsilon-greedy
delta = 1 - z[a] if rewarded, else -1
W[a] += rate delta h;  then V += rate delta (h (1 - h) W[a]) x'

As published, every hidden unit saturates within some hundred thousand updates, and learning stops.
Here a unit that is deep in saturation is eased back, and W stays within +-1, in float and in fixed
point alike.
"""

import math

import numpy as np

from implantc.ir.graph import Curve, Operator, Reduction
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.program import FEEDBACK, REWARD
from implantc.learning.rules import floats
from implantc.learning.rules.base import Arrays
from implantc.learning.rules.raw_counts import CountingRule
from implantc.learning.rules.writer import RuleWriter
from implantc.support.cache import jit

RATE, EXPLORATION, INITIAL_REACH = 0.01, 0.01, 0.1
# A unit within SATURATED of 0 or 1 has its weights moved by EASING x.
SATURATED, EASING = 2.0**-8, 2.0**-15
# Fraction bits of V, W, h, delta and rate x delta.
V_BITS, W_BITS, H_BITS, DELTA_BITS, STEP_BITS = 13, 15, 9, 10, 17
SLOPE_BITS, CREDIT_BITS = 14, 20


class Agrel(CountingRule):
    name = "agrel"
    default_units = 75
    learns_features = True

    def write(self, writer: RuleWriter) -> str:
        actions, counts = self.problem.actions, self.write_counts(writer)
        shapes = {"hidden": (self.units, self.problem.port.size), "readout": (actions, self.units)}
        for name, shape in shapes.items():
            self.initial[name] = self.random.uniform(-INITIAL_REACH, INITIAL_REACH, shape)
        writer.layer = "hidden"
        counts = writer.keep(counts, "counts") if self.learns_features else counts
        first = writer.weights(self.initial["hidden"], counts, 2.0**-V_BITS)
        sums = writer.matvec(first, [counts])
        hidden = writer.curve(lambda u: 2**H_BITS / (1 + np.exp(-u)), sums, V_BITS, 8, "logistic")
        hidden = writer.keep(hidden, "activity")
        writer.layer = "readout"
        second = writer.weights(self.initial["readout"], hidden, 2.0**-W_BITS)
        best = writer.best(
            writer.matvec(second, [hidden], name="scores"), 2.0 ** -(W_BITS + H_BITS)
        )
        action = writer.explore(best, actions, EXPLORATION, self.generator_seed)
        played = writer.keep(action, "last_action")

        reward = writer.start_entry(FEEDBACK, REWARD)
        writer.layer = "update"
        row = writer.row(second, played)
        value = writer.reduce(Reduction.SUM, writer.multiply(row, hidden, "terms"), "value")
        value = writer.narrow(value, W_BITS + H_BITS - DELTA_BITS, DELTA_BITS + 4, "expected")
        surprise = writer.subtract(2**DELTA_BITS, value, "surprise")
        delta = writer.select(reward, surprise, -(2**DELTA_BITS), "delta")
        step = writer.rescale(
            writer.multiply(delta, round(RATE * 2**STEP_BITS)), DELTA_BITS, "step"
        )
        change = writer.rescale(
            writer.multiply(hidden, step), STEP_BITS + H_BITS - W_BITS, "change"
        )
        writer.update(second, writer.add(row, change, "moved"), played)
        if self.learns_features:
            credit = _write_credit(writer, hidden, writer.row(second, played, "updated"), step)
            writer.outer_update(first, credit, counts, CREDIT_BITS - V_BITS)
        return action

    def play(
        self, state: Arrays, inputs: np.ndarray, taught: np.ndarray, wrong: np.ndarray
    ) -> np.ndarray:
        learner = state["hidden"], state["readout"], state["generator"], self.learns_features
        return _play(*learner, inputs * self.gain, taught, wrong)

    def scores(self, graph: GraphBuilder, features: str, values: Arrays) -> str:
        hidden = graph.function(Curve.SIGMOID, self.first_layer(graph, features, values["hidden"]))
        graph.layer = "readout"
        return graph.linear(hidden, values["readout"], name="scores")


class AgrelBatch(Agrel):
    """Replays earlier data on the host, then learns online."""

    name = "agrel-batch"
    tutor = Agrel


class AgrelTransfer(AgrelBatch):
    """Keeps the features that the replay found, and learns only the readout online."""

    name = "agrel-transfer"
    learns_features = False


def _write_credit(writer: RuleWriter, hidden: str, row: str, step: str) -> str:
    """rate delta h (1 - h) W[a], and the easing."""
    slope = writer.multiply(hidden, writer.subtract(2**H_BITS, hidden, "rest"), "slope_wide")
    slope = writer.narrow(slope, 2 * H_BITS - SLOPE_BITS, SLOPE_BITS - 1, "slope", signed=False)
    gated = writer.rescale(writer.multiply(slope, row), W_BITS, "gated")
    bits, edge = SLOPE_BITS + STEP_BITS - CREDIT_BITS, round(SATURATED * 2**H_BITS)
    credit = writer.rescale(writer.multiply(gated, step), bits, "credit")
    low = writer.binary(Operator.GREATER, edge, hidden, "low")
    high = writer.binary(Operator.GREATER, hidden, 2**H_BITS - edge, "high")
    easing = writer.multiply(writer.subtract(low, high, "side"), round(EASING * 2**CREDIT_BITS))
    return writer.narrow(writer.add(credit, easing, "eased"), 0, 16, "factors")


@jit()
def _play(
    first: np.ndarray,
    second: np.ndarray,
    generator: np.ndarray,
    learns_features: bool,
    inputs: np.ndarray,
    taught: np.ndarray,
    wrong: np.ndarray,
) -> np.ndarray:
    actions, chosen = len(second), np.empty(len(inputs), np.int16)
    hidden, scores = np.empty(len(first)), np.empty(actions)
    for row, counts in enumerate(inputs):
        floats.multiply(first, counts, hidden)
        for unit in range(len(hidden)):
            hidden[unit] = 1 / (1 + math.exp(-hidden[unit]))
        floats.multiply(second, hidden, scores)
        chosen[row] = action = floats.explore(np.argmax(scores), actions, EXPLORATION, generator)
        if taught[row] < 0:
            continue
        step = RATE * (1 - scores[action] if (action == taught[row]) != wrong[row] else -1.0)
        for unit in range(len(hidden)):
            second[action, unit] = min(max(second[action, unit] + step * hidden[unit], -1.0), 1.0)
        for unit in range(len(hidden) if learns_features else 0):
            slope = hidden[unit] * (1 - hidden[unit])
            side = (hidden[unit] < SATURATED) * 1.0 - (hidden[unit] > 1 - SATURATED)
            credit = step * slope * second[action, unit] + EASING * side
            floats.add_to_row(first, unit, credit, counts)
    return chosen
