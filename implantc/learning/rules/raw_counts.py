"""The input of the published rules, whose rates assume raw counts of some tens."""

import math

import numpy as np

from implantc.ir.graph_builder import GraphBuilder
from implantc.learning.rules.base import LearningTask, Rule
from implantc.learning.rules.writer import RuleWriter

LARGEST_RMS = 48
MANY_FEATURES = 64  # beyond this, inputs give up two bits so that the weights need not


def excess_bits(problem: LearningTask) -> int:
    """The power of two that brings features to that size. Smaller counts stay as they are."""
    rms = math.sqrt(np.mean(problem.statistics.scale**2 + problem.statistics.offset**2))
    bits = math.ceil(math.log2(max(rms, 1) / LARGEST_RMS))
    return max(bits, 0) if problem.counts else bits


class CountingRule(Rule):
    @property
    def gain(self) -> float:
        return 2.0 ** -excess_bits(self.problem)

    def write_counts(self, writer: RuleWriter) -> str:
        port = self.problem.port
        writer.layer = "inputs"
        width = (8 if port.size > MANY_FEATURES else 10) + (port.low < 0)
        bits = excess_bits(self.problem)
        return writer.narrow(port.name, bits, width, "counts", signed=port.low < 0)

    def first_layer(self, graph: GraphBuilder, features: str, weights: np.ndarray) -> str:
        graph.layer = "hidden"
        return graph.linear(features, weights * self.gain, name="sums")
