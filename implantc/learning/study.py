"""Scores a rule on recordings: in float and fixed point, over repeats, beside its controls.

The protocol is that of Ghosh et al.: a fresh learner for each recording chooses, hears one bit
and updates, and every bin is scored, those at the start included.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from implantc.ir.intervals import prove
from implantc.learning.features import Front
from implantc.learning.rules import FloatPupil, LearningTask, Rule
from implantc.options.shared import Feedback, Seeded, Shuffling
from implantc.quantize.interface import channel_statistics
from implantc.recordings import Recording
from implantc.simulator.teaching import NONE, Advance, Lessons, Pupil
from implantc.support.console import progress
from implantc.support.limits import check_limit

VARIANTS = IN_ORDER, SHUFFLED, HELD_OUT, NO_INPUT = "in_order", "shuffled", "held_out", "no_input"
NO_INPUT_IN_ORDER = "no_input_in_order"  # the control of IN_ORDER, where NO_INPUT is shuffled
BLIND = (NO_INPUT, NO_INPUT_IN_ORDER)
HELD_OUT_SHARE = 0.25  # of the labelled bins: the last ones, which that variant scores unaided
PRECISIONS = ("float", "fixed")
REPLAYS = 10  # the paper finds no gain from more
MAX_REPEATS = 1_000
# A long recording averages out chance by itself, so by default repeats stop at this many bins.
USUAL_REPEATS, FEWEST_REPEATS, ENOUGH_BINS = 20, 2, 400_000
CURVE_POINTS = 60


class Conditions(Feedback, Shuffling, Seeded):
    repeats: int = USUAL_REPEATS

    def check(self) -> None:
        check_limit("repeats", self.repeats, MAX_REPEATS, "The spread is known well by 100.")

    @property
    def order(self) -> str:
        return SHUFFLED if self.shuffle else IN_ORDER


def usual_repeats(bins: int) -> int:
    return min(max(ENOUGH_BINS // max(bins, 1), FEWEST_REPEATS), USUAL_REPEATS)


@dataclass(frozen=True, eq=False)
class Session:
    """One recording with class labels, as a rule meets it."""

    recording: Recording  # the part that is learned online and scored
    front: Front
    earlier: Recording | None = None  # what a rule with a tutor replays first

    @cached_property
    def lessons(self) -> Lessons:
        return Lessons.faultless(self.front.features(self.recording), self.recording.labels)

    @cached_property
    def earlier_lessons(self) -> Lessons | None:
        if self.earlier is None:
            return None
        return Lessons.faultless(self.front.features(self.earlier), self.earlier.labels)

    @cached_property
    def first_held_out(self) -> int:
        labelled = np.flatnonzero(self.lessons.labels != NONE)
        return int(labelled[int(len(labelled) * (1 - HELD_OUT_SHARE))])

    @cached_property
    def problem(self) -> LearningTask:
        front = self.front
        return LearningTask(
            front.port,
            len(self.recording.classes),
            self.recording.bin_ms,
            channel_statistics(self.lessons.inputs),
            counts=front.is_empty and not self.recording.is_continuous,
            span_bins=2**front.smoothing_bits,
            taken=frozenset(prove(front.program)),
        )


class Outcome(NamedTuple):
    actions: np.ndarray
    state: dict[str, np.ndarray]  # after the last bin


class Repeat:
    """One seed's learner, order of bins and faults in the feedback."""

    def __init__(
        self, kind: type[Rule], units: int | None, session: Session, asked: Conditions, index: int
    ) -> None:
        # The recording's digest enters the seed, so that each file has draws of its own and gets
        # the same ones whatever files it is listed with.
        random = np.random.default_rng([asked.seed, index, int(session.recording.digest[:8], 16)])
        seed = int(random.integers(2**31))
        self.rule = kind(session.problem, seed, units)
        self._tutor = kind.tutor(session.problem, seed, units) if kind.tutor else None
        self._asked, self._first_held_out = asked, session.first_held_out

        def with_faults(lessons: Lessons) -> Lessons:
            wrong, withheld = random.random((2, len(lessons)))
            return replace(
                lessons,
                wrong=wrong < asked.feedback_error,
                withheld=withheld < asked.feedback_missing,
            )

        self._lessons = with_faults(session.lessons)
        self.shuffled_rows = random.permutation(len(self._lessons))
        self._earlier = session.earlier_lessons and with_faults(session.earlier_lessons)
        self._replay_seed = seed
        self._replayed: dict[tuple[str, bool], dict[str, np.ndarray]] = {}
        self._outcomes: dict[tuple[str, str], Outcome] = {}

    def _is_shuffled(self, variant: str) -> bool:
        """The controls follow the headline's order."""
        return variant == SHUFFLED or (variant in (HELD_OUT, NO_INPUT) and self._asked.shuffle)

    def rows(self, variant: str) -> np.ndarray | slice:
        rows, edge = self.shuffled_rows, self._first_held_out
        if not self._is_shuffled(variant):
            return slice(None)
        return np.r_[rows[rows < edge], edge : len(rows)] if variant == HELD_OUT else rows

    def lessons(self, variant: str) -> Lessons:
        lessons = self._lessons[self.rows(variant)]
        if variant == HELD_OUT:
            late = np.arange(len(lessons)) >= self._first_held_out
            return replace(lessons, withheld=lessons.withheld | late)
        return lessons.without_input() if variant in BLIND else lessons

    def scored_labels(self, variant: str) -> np.ndarray:
        labels = self._lessons.labels[self.rows(variant)].copy()
        labels[: self._first_held_out if variant == HELD_OUT else 0] = NONE
        return labels

    def is_random(self, variant: str) -> bool:
        """Whether another repeat could give other choices."""
        faulty = self._asked.feedback_error + self._asked.feedback_missing > 0
        return self._is_shuffled(variant) or self.rule.uses_seed or faulty

    def pupil(self, precision: str, variant: str) -> Pupil | FloatPupil:
        """The learner as it stands before the first scored bin."""
        pupil, key = _beginner(self.rule, precision), (precision, variant in BLIND)
        if self._tutor and self._earlier:
            if key not in self._replayed:
                earlier = self._earlier.without_input() if variant in BLIND else self._earlier
                self._replayed[key] = self._replay(self._tutor, precision, earlier)
            pupil.state |= {name: array.copy() for name, array in self._replayed[key].items()}
        return pupil

    def _replay(self, tutor: Rule, precision: str, earlier: Lessons) -> dict[str, np.ndarray]:
        """What the tutor learns from the earlier bins, under this rule's names."""
        pupil, random = _beginner(tutor, precision), np.random.default_rng(self._replay_seed)
        for _ in range(REPLAYS):
            pupil.play(earlier[random.permutation(len(earlier))])
        state = pupil.state
        if precision == "float":
            return state
        return {name: state[tutor.learned[key]] for key, name in self.rule.learned.items()}

    def outcome(self, precision: str, variant: str, advance: Advance | None = None) -> Outcome:
        """The whole run, which is played only the first time that it is asked for."""
        if (precision, variant) not in self._outcomes:
            pupil = self.pupil(precision, variant)
            actions = pupil.play(self.lessons(variant), advance)
            self._outcomes[precision, variant] = Outcome(actions, pupil.state)
        return self._outcomes[precision, variant]


def _beginner(rule: Rule, precision: str) -> Pupil | FloatPupil:
    return FloatPupil(rule) if precision == "float" else Pupil(rule.program)


@dataclass(frozen=True, eq=False)
class Study:
    sessions: Sequence[Session]
    conditions: Conditions
    scores: dict[str, np.ndarray]  # for each variant, accuracies [precision, recording, repeat]
    # For each variant and recording, [precision, bin]: the share of the repeats that were right.
    hits: dict[str, list[np.ndarray]]
    curves: dict[str, np.ndarray]  # for each variant, [precision, point]
    curve_bins: int  # between points
    first: Repeat  # on the last recording: the one that is built

    def mean(self, variant: str, precision: str = "fixed") -> float:
        return float(self.scores[variant][PRECISIONS.index(precision)].mean())

    def figures(self) -> dict[str, Any]:
        """Means, and standard deviations over the repeats, for all recordings and for each."""

        def summary(rows: slice) -> dict[str, Any]:
            return {
                variant: {
                    key + suffix: statistic(by_repeat)
                    for key, by_repeat in zip(PRECISIONS, scores[:, rows].mean(axis=1), strict=True)
                    for suffix, statistic in (("", np.mean), ("_spread", _spread))
                }
                for variant, scores in self.scores.items()
            }

        each = [
            {"name": session.recording.name, "bins": session.recording.bins}
            | summary(slice(index, index + 1))
            for index, session in enumerate(self.sessions)
        ]
        curves = {k: dict(zip(PRECISIONS, v, strict=True)) for k, v in self.curves.items()}
        curve = {"bins_per_point": self.curve_bins, **curves}
        return {**vars(self.conditions), **summary(slice(None)), "recordings": each, "curve": curve}


def _spread(scores: np.ndarray) -> float:
    """The standard deviation, which for equal scores is exactly zero."""
    return float(np.std(scores - scores[0]))


def run_study(
    kind: type[Rule],
    units: int | None,
    sessions: Sequence[Session],
    conditions: Conditions,
    variants: Sequence[str] | None = None,
) -> Study:
    variants = variants or (*VARIANTS, *[NO_INPUT_IN_ORDER] * conditions.shuffle)
    hits = {v: [np.zeros((len(PRECISIONS), s.recording.bins)) for s in sessions] for v in variants}
    shape = len(PRECISIONS), len(sessions), conditions.repeats
    scores = {variant: np.empty(shape) for variant in variants}
    longest = max(each.recording.bins for each in sessions)
    width = -(-longest // CURVE_POINTS)
    points = -(-longest // width)
    tallies = {variant: np.zeros((2, len(PRECISIONS), points)) for variant in variants}
    runs = list(product(variants, range(len(PRECISIONS))))
    total = sum(each.recording.bins for each in sessions) * conditions.repeats * len(runs)
    with progress(f"Learning with {kind.name}", total) as advance:
        for number, index in np.ndindex(shape[1:]):
            repeat = Repeat(kind, units, sessions[number], conditions, index)
            if index == 0:
                first = repeat
            for variant, place in runs:
                player, labels = repeat, repeat.scored_labels(variant)
                if index and not repeat.is_random(variant):
                    player = first
                    advance(len(labels))
                actions = player.outcome(PRECISIONS[place], variant, advance).actions
                point = np.arange(len(labels)) // width
                right = np.bincount(point, actions == labels, points)
                scored = np.bincount(point, labels != NONE, points)
                scores[variant][place, number, index] = right.sum() / scored.sum()
                tallies[variant][:, place] += right, scored
                shares = np.where(labels == NONE, np.nan, (actions == labels) / conditions.repeats)
                hits[variant][number][place, repeat.rows(variant)] += shares
    curves = {k: right / np.where(of > 0, of, np.nan) for k, (right, of) in tallies.items()}
    return Study(sessions, conditions, scores, hits, curves, width, first)
