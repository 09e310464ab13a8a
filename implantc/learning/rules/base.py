"""What every rule is given, and what it provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.program import Input
from implantc.ir.quantized import Scaling
from implantc.learning.rules.writer import RuleWriter
from implantc.simulator.teaching import Advance, Lessons
from implantc.support.limits import check_limit

MAX_HIDDEN_WEIGHTS = 2_500_000  # 2,048 units on 1,024 channels fit

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class LearningTask:
    """What is known when the firmware is written. None of it depends on which action is right."""

    port: Input  # the features that the rule sees
    actions: int
    bin_ms: float
    statistics: Scaling  # each feature's standard deviation and mean, which set number formats
    counts: bool  # the features are spike counts, as recorded
    span_bins: int = 1  # how many successive bins hold nearly the same features
    taken: frozenset[str] = frozenset()  # names used by the program that makes the features


class Rule(ABC):
    """One learner with one seed. `program` starts untrained, and its output is the action."""

    name: ClassVar[str]
    default_units: ClassVar[int] = 0  # hidden units; 0 for a rule that has none
    uses_seed: ClassVar[bool] = True  # for its first weights, or to explore
    # The rule that replays earlier data on the host, before this one takes over its state.
    tutor: ClassVar[type["Rule"] | None] = None

    def __init__(self, problem: LearningTask, seed: int, units: int | None = None) -> None:
        self.problem, self.units = problem, units or self.default_units
        weights = self.units * problem.port.size
        check_limit(
            "weights into the hidden units", weights, MAX_HIDDEN_WEIGHTS, "Use fewer units."
        )
        self.random = np.random.default_rng(seed)
        self.generator_seed = int(self.random.integers(1, 2**31))  # xorshift never leaves zero
        # The float version's state before any lesson.
        self.initial: Arrays = {"generator": np.array([self.generator_seed], np.int64)}
        writer = RuleWriter(problem.port, problem.taken)
        self.program = writer.finish(self.write(writer))
        self.learned = writer.learned

    @abstractmethod
    def write(self, writer: RuleWriter) -> str:
        """Write the step and the feedback, fill `initial`, and return the action."""

    @abstractmethod
    def play(
        self, state: Arrays, inputs: np.ndarray, taught: np.ndarray, wrong: np.ndarray
    ) -> np.ndarray:
        """Take lessons in float, changing `state` in place, and return the actions."""

    @abstractmethod
    def scores(self, graph: GraphBuilder, features: str, values: Arrays) -> str:
        """Add the rule's scores for each action to a float graph, with learning left out."""

    def values(self, registers: Mapping[str, np.ndarray]) -> Arrays:
        """The real values of what the program has learned, under the rule's own names."""
        scales = self.program.scales
        return {key: registers[name] * scales.get(name, 1) for key, name in self.learned.items()}


class FloatPupil:
    """A rule's float version, behind the interface of `teaching.Pupil`."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.state = {name: array.copy() for name, array in rule.initial.items()}

    def play(self, lessons: Lessons, advance: Advance | None = None) -> np.ndarray:
        return np.concatenate([self._take(piece) for piece in lessons.pieces(advance)])

    def _take(self, piece: Lessons) -> np.ndarray:
        inputs = np.ascontiguousarray(piece.inputs)
        return self.rule.play(self.state, inputs, piece.taught, piece.wrong)
