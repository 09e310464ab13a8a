"""Scores a rule on recordings: in float and fixed point, over repeats, beside its controls.

The protocol is that of Ghosh et al.: a fresh learner for each recording chooses, hears one bit
and updates, and every bin is scored, those at the start included.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from implantc.console import progress
from implantc.errors import InputError
from implantc.learning.features import Front, names_in
from implantc.learning.rules import FloatPupil, Problem, Rule
from implantc.limits import check_limit
from implantc.quantize.interface import channel_statistics
from implantc.recordings import Recording
from implantc.simulator.teaching import NONE, Lessons, Pupil

IN_ORDER, SHUFFLED, NO_INPUT = "in_order", "shuffled", "no_input"
PRECISIONS = ("float", "fixed")
REPLAYS = 10  # the paper finds no gain from more
MAX_REPEATS = 1_000
CURVE_POINTS = 60


@dataclass(frozen=True)
class Conditions:
    feedback_error: float = 0.0
    feedback_missing: float = 0.0
    shuffle: bool = False
    repeats: int = 20
    seed: int = 0

    def __post_init__(self) -> None:
        check_shares(feedback_error=self.feedback_error, feedback_missing=self.feedback_missing)
        if self.repeats < 1 or self.seed < 0:
            raise InputError("--repeats must be at least 1, and --seed at least 0.")
        check_limit("repeats", self.repeats, MAX_REPEATS, "The spread is known well by 100.")

    @property
    def order(self) -> str:
        return SHUFFLED if self.shuffle else IN_ORDER


def check_shares(**shares: float) -> None:
    for name, share in shares.items():
        if not 0 <= share <= 1:
            flag = "--" + name.replace("_", "-")
            raise InputError(f"{flag} is {share:g}. Give a share from 0 to 1, as in {flag} 0.2.")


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
    def problem(self) -> Problem:
        front = self.front
        return Problem(
            front.port,
            len(self.recording.classes),
            self.recording.bin_ms,
            channel_statistics(self.lessons.inputs),
            counts=front.is_empty and not self.recording.is_continuous,
            span_bins=2**front.smoothing_bits,
            taken=names_in(front.program),
        )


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
        self._order = asked.order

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

    def lessons(self, variant: str) -> Lessons:
        if variant == NO_INPUT:
            return self.lessons(self._order).without_input()
        return self._lessons[self.shuffled_rows] if variant == SHUFFLED else self._lessons

    @cached_property
    def _pupils(self) -> dict[str, Pupil | FloatPupil]:
        return {"float": FloatPupil(self.rule), "fixed": Pupil(self.rule.program)}

    def pupil(self, precision: str, variant: str) -> Pupil | FloatPupil:
        """The learner as it stands before the first scored bin."""
        pupil = self._pupils[precision]
        pupil.reset()
        if self._tutor and self._earlier:
            fixed, tutor = precision == "fixed", self._tutor
            replayed = Pupil(tutor.program) if fixed else FloatPupil(tutor)
            earlier = self._earlier.without_input() if variant == NO_INPUT else self._earlier
            random = np.random.default_rng(self._replay_seed)
            for _ in range(REPLAYS):
                replayed.play(earlier[random.permutation(len(earlier))])
            state, names = replayed.state, self.rule.learned
            pupil.state = {names[k]: state[tutor.learned[k]] for k in names} if fixed else state
        return pupil


@dataclass(frozen=True, eq=False)
class Study:
    sessions: Sequence[Session]
    conditions: Conditions
    scores: dict[str, np.ndarray]  # for each variant, accuracies [precision, recording, repeat]
    curves: dict[str, np.ndarray]  # for each variant, [precision, point]
    curve_bins: int  # between points

    def mean(self, variant: str, precision: str = "fixed") -> float:
        return float(self.scores[variant][PRECISIONS.index(precision)].mean())

    def figures(self) -> dict[str, Any]:
        """Means, and standard deviations over the repeats, for all recordings and for each."""

        def summary(rows: slice) -> dict[str, Any]:
            return {
                variant: {
                    key + suffix: statistic(by_repeat)
                    for key, by_repeat in zip(PRECISIONS, scores[:, rows].mean(axis=1), strict=True)
                    for suffix, statistic in (("", np.mean), ("_spread", np.std))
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


def run_study(
    kind: type[Rule],
    units: int | None,
    sessions: Sequence[Session],
    conditions: Conditions,
    variants: Sequence[str] = (IN_ORDER, SHUFFLED, NO_INPUT),
) -> Study:
    shape = len(PRECISIONS), len(sessions), conditions.repeats
    scores = {variant: np.empty(shape) for variant in variants}
    longest = max(each.recording.bins for each in sessions)
    width = -(-longest // CURVE_POINTS)
    points = -(-longest // width)
    tallies = {variant: np.zeros((2, len(PRECISIONS), points)) for variant in variants}
    total = sum(each.recording.bins for each in sessions) * conditions.repeats
    with progress(f"Learning with {kind.name}", total) as advance:
        for number, index in np.ndindex(shape[1:]):
            repeat = Repeat(kind, units, sessions[number], conditions, index)
            for variant in variants:
                lessons = repeat.lessons(variant)
                point = np.arange(len(lessons)) // width
                for place, precision in enumerate(PRECISIONS):
                    actions = repeat.pupil(precision, variant).play(lessons)
                    scores[variant][place, number, index] = lessons.accuracy(actions)
                    events = actions == lessons.labels, lessons.labels != NONE
                    tallies[variant][:, place] += [np.bincount(point, e, points) for e in events]
            advance(sessions[number].recording.bins)
    curves = {k: right / np.where(of > 0, of, np.nan) for k, (right, of) in tallies.items()}
    return Study(sessions, conditions, scores, curves, width)
