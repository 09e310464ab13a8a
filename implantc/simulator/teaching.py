"""Runs a program that learns against class labels, so that its rewards follow from its choices."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from implantc.ir import program as ir
from implantc.ir.composition import inlined
from implantc.ir.graph import Operator
from implantc.ir.intervals import prove
from implantc.ir.program import Program
from implantc.ir.program_builder import ProgramBuilder
from implantc.simulator.executors import Executor
from implantc.support.blocks import row_blocks
from implantc.support.console import progress

NONE = -1  # as a label: not known. As a reward: no feedback.
PIECE_VALUES = 1 << 18

# Told how many more bins are done, for a progress bar.
Advance = Callable[[float], None]


def _pieces(inputs: np.ndarray, advance: Advance | None) -> Iterator[slice]:
    for rows in row_blocks(len(inputs), inputs.shape[1], PIECE_VALUES):
        yield rows
        if advance:
            advance(rows.stop - rows.start)


def features_from(front: Program, inputs: np.ndarray) -> np.ndarray:
    """What a rule sees: the outputs, from reset, of the part of a program that comes before it."""
    if not front.step.body:
        return inputs
    executor = Executor(front)
    features = np.empty((len(inputs), prove(front)[front.output].size), np.int16)
    with progress("Computing features", len(inputs)) as advance:
        for rows in _pieces(inputs, advance):
            features[rows] = executor.run(inputs[rows]).outputs
    return features


@dataclass(frozen=True, eq=False)
class Lessons:
    """What a learner sees in each bin, and what it is told about its choice."""

    inputs: np.ndarray  # [bins, channels] integers
    labels: np.ndarray  # the right action, or NONE
    wrong: np.ndarray  # the feedback says the opposite of the truth
    withheld: np.ndarray

    @classmethod
    def faultless(cls, inputs: np.ndarray, labels: np.ndarray | None) -> "Lessons":
        """`labels` are a recording's: [bins, 1] class indices, NaN where missing."""
        known = np.full(len(inputs), NONE) if labels is None else np.nan_to_num(labels, nan=NONE)
        never = np.zeros(len(inputs), bool)
        return cls(inputs, known.astype(np.int16).ravel(), never, never)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | np.ndarray) -> "Lessons":
        return Lessons(self.inputs[rows], self.labels[rows], self.wrong[rows], self.withheld[rows])

    def pieces(self, advance: Advance | None = None) -> Iterator["Lessons"]:
        """Successive parts, each small enough to copy."""
        return (self[rows] for rows in _pieces(self.inputs, advance))

    @property
    def taught(self) -> np.ndarray:
        """The labels of the bins that get feedback, and NONE for the others."""
        return np.where(self.withheld, NONE, self.labels).astype(np.int16)

    def without_input(self) -> "Lessons":
        """The control: every channel is held at its mean, so only the feedback informs."""
        mean = np.ceil(self.inputs.mean(axis=0)).astype(self.inputs.dtype)
        return replace(self, inputs=np.broadcast_to(mean, self.inputs.shape))

    def rewards(self, actions: np.ndarray) -> np.ndarray:
        return np.where(self.taught == NONE, NONE, (actions == self.labels) != self.wrong)

    def accuracy(self, actions: np.ndarray) -> float:
        right = (actions == self.labels)[self.labels != NONE]
        return float(right.mean()) if right.size else float("nan")


def with_teacher(program: Program) -> Program:
    """A program whose step also judges its own output and runs the feedback entry.

    Its input has two more elements: the right action, or NONE, and 1 if the reward is to be wrong.
    """
    port, size = program.input, program.input.size
    builder = ProgramBuilder.within(program, ir.Input("<lesson>", size + 2, -(2**15), 2**15 - 1))
    builder.layer = "<teacher>"
    inputs, label, wrong = (
        builder.emit(ir.Slice, "part", [builder.port.name], start, stop)
        for start, stop in pairwise([0, size, size + 1, size + 2])
    )
    builder.append(ir.Clip(port.name, (inputs,), builder.layer, port.low, port.high))
    builder.include(program.step.body)
    action = builder.emit(ir.Join, "action", [program.output])  # a copy: feedback may change it
    right = builder.binary(Operator.EQUAL, action, label)
    reward = builder.select(wrong, builder.binary(Operator.EQUAL, right, 0), right)
    with builder.when(builder.binary(Operator.GREATER, label, NONE)):
        builder.include(inlined(program.entry(ir.FEEDBACK), reward))
    return builder.finish(action)


class Pupil(Executor):
    """An executor that takes lessons. Its state is that of the program that it was given."""

    def __init__(self, program: Program) -> None:
        super().__init__(with_teacher(program))

    def play(self, lessons: Lessons, advance: Advance | None = None) -> np.ndarray:
        """Choose, hear the verdict and learn, bin by bin. Return the choices."""
        tables = (np.column_stack([p.inputs, p.taught, p.wrong]) for p in lessons.pieces(advance))
        return np.concatenate([self.run(table).outputs[:, 0] for table in tables])
