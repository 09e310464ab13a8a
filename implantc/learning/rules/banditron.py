"""Banditron (Kakade, Shalev-Shwartz and Tewari 2008), on counts or on random features of them.

    best = argmax W x;  the action is best, or with probability gamma a uniform draw
    W[best] -= x;  if rewarded, W[action] += x / P(action)

As published, one rewarded exploration adds 40,000 x and the learner then needs as many mistakes to
recover. Here 1 / P is capped, in float and in fixed point alike.
"""

import math

import numpy as np

from implantc.ir.graph import Operator
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.program import FEEDBACK, REWARD
from implantc.learning.rules import floats
from implantc.learning.rules.base import Arrays
from implantc.learning.rules.raw_counts import LARGEST_RMS, CountingRule
from implantc.learning.rules.writer import RuleWriter
from implantc.support.cache import jit

EXPLORATION = 1e-4
LARGEST_IMPORTANCE = 8
PROJECTION_SPREAD = 32  # the standard deviation of the projection's int8 entries


class Banditron(CountingRule):
    name = "banditron"

    def write_features(self, writer: RuleWriter) -> str:
        return self.write_counts(writer)

    def write(self, writer: RuleWriter) -> str:
        actions, features = self.problem.actions, self.write_features(writer)
        writer.layer = "readout"
        features = writer.keep(features, "features")
        self.initial["readout"] = np.zeros((actions, writer.interval(features).size))
        weights = writer.weights(self.initial["readout"][1:], features, 1)
        best = writer.best(writer.with_first_score(writer.matvec(weights, [features])), 1)
        action = writer.explore(best, actions, EXPLORATION, self.generator_seed)
        best, played = writer.keep(best, "last_best"), writer.keep(action, "last_action")

        reward = writer.start_entry(FEEDBACK, REWARD)
        writer.layer = "update"
        # 1 / P(best) rounds to 1, so a rewarded greedy step changes nothing.
        greedy = writer.binary(Operator.EQUAL, best, played, "greedy")
        importance = writer.multiply(writer.select(greedy, 1, LARGEST_IMPORTANCE), reward)
        gains = writer.multiply(writer.one_hot(played, actions, "played"), importance, "gains")
        changes = writer.subtract(gains, writer.one_hot(best, actions, "preferred"), "changes")
        writer.outer_update(weights, writer.relative_to_first(changes), features, 0)
        return action

    def float_projection(self) -> np.ndarray:
        return np.zeros((0, self.problem.port.size))

    def play(
        self, state: Arrays, inputs: np.ndarray, taught: np.ndarray, wrong: np.ndarray
    ) -> np.ndarray:
        learner = state["readout"], state["generator"], self.float_projection()
        return _play(*learner, inputs * self.gain, taught, wrong)

    def scores(self, graph: GraphBuilder, features: str, values: Arrays) -> str:
        graph.layer = "readout"
        weights = np.pad(values["readout"], ((1, 0), (0, 0)))
        return graph.linear(features, weights - weights.mean(axis=0), name="scores")


class BanditronRp(Banditron):
    """The features are ReLU(R x) for a fixed, zero-mean R.

    R is stored: drawing it again in every bin would cost several times the product's cycles.
    """

    name = "banditron-rp"
    default_units = 128

    def write_features(self, writer: RuleWriter) -> str:
        counts, statistics = self.write_counts(writer), self.problem.statistics
        writer.layer = "projection"
        draws = self.random.normal(0, PROJECTION_SPREAD, (self.units, self.problem.port.size))
        self.projection = np.rint(draws).clip(-127, 127)
        length = self.gain * math.hypot(*statistics.scale, *statistics.offset)
        self.feature_bits = math.ceil(math.log2(max(length, 1) * PROJECTION_SPREAD / LARGEST_RMS))
        sums = writer.matvec(writer.constant(self.projection, "weights"), [counts])
        return writer.narrow(sums, self.feature_bits, 8, "features", signed=False)

    def float_projection(self) -> np.ndarray:
        return self.projection / 2**self.feature_bits

    def scores(self, graph: GraphBuilder, features: str, values: Arrays) -> str:
        hidden = graph.clip(self.first_layer(graph, features, self.float_projection()), 0, np.inf)
        return super().scores(graph, hidden, values)


@jit()
def _play(
    weights: np.ndarray,
    generator: np.ndarray,
    projection: np.ndarray,
    inputs: np.ndarray,
    taught: np.ndarray,
    wrong: np.ndarray,
) -> np.ndarray:
    """A projection with no rows is none."""
    actions, chosen = len(weights), np.empty(len(inputs), np.int16)
    projected, scores = np.empty(len(projection)), np.empty(actions)
    for row, counts in enumerate(inputs):
        floats.rectified(projection, counts, projected)
        features = projected if len(projected) else counts
        floats.multiply(weights, features, scores)
        best = np.argmax(scores)
        chosen[row] = action = floats.explore(best, actions, EXPLORATION, generator)
        if taught[row] < 0:
            continue
        floats.add_to_row(weights, best, -1.0, features)
        if (action == taught[row]) != wrong[row]:
            probability = (1 - EXPLORATION) * (action == best) + EXPLORATION / actions
            floats.add_to_row(weights, action, min(1 / probability, LARGEST_IMPORTANCE), features)
    return chosen
