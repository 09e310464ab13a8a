"""Runs a build that learns on a recording, whose labels say which of its choices are right."""

from dataclasses import replace

import numpy as np

from implantc.builds.evaluation import evaluate
from implantc.builds.linking import LinkedDecoder
from implantc.console import progress
from implantc.ir.composition import split_after
from implantc.recordings import Recording
from implantc.report import Headline, Report, Section, units
from implantc.simulator.teaching import Lessons, Pupil, features_from

CONTROL_NOTE = (
    "Where labels last for many bins, a learner scores well just by switching when it is told that "
    "it is wrong. The no-input control, whose every channel is held at its mean, shows how well. "
    "Shuffling the bins takes that strategy away. But where neighbouring bins share spikes, as "
    "they do after smoothing, a learner partly remembers them. So the strictest measure of "
    "decoding is the score on bins that came later and got no feedback."
)


def control_highlights(no_input: float, shuffled: float) -> list[Headline]:
    return [
        Headline("Shuffled", units.score(shuffled, "accuracy"), "bins in random order"),
        Headline("No input", units.score(no_input, "accuracy"), "control: feedback alone"),
    ]


def simulate_learning(build: LinkedDecoder, recording: Recording) -> Report:
    """Learn from the labels, bin by bin, as one stream. With no labels there is no feedback."""
    recording = replace(build.interface.matched(recording), resets=recording.resets[:0])
    if not recording.is_labelled:
        return evaluate(build, recording, part="whole recording, no feedback")

    rewards, scores = _play_with_controls(build, recording)
    report = evaluate(build, recording, part="whole recording, learning", rewards=rewards)
    protocol = (
        "The firmware started from its exported weights, and was told after each labelled bin "
        "whether it had been right."
    )
    unaided = units.score(scores["no_feedback"], "accuracy")
    report.extend(
        sections=[Section("Learning", [protocol, CONTROL_NOTE])],
        highlights=[
            *control_highlights(scores["no_input"], scores["shuffled"]),
            Headline("No feedback", unaided, "the weights as exported"),
        ],
        learning={name: {"fixed": score} for name, score in scores.items()},
    )
    return report


def _play_with_controls(
    build: LinkedDecoder, recording: Recording
) -> tuple[np.ndarray, dict[str, float]]:
    """The rewards that the build earns, and its accuracy under each control."""
    assert build.origin.learner
    front, rule = split_after(build.program, build.origin.learner.features)
    lessons = Lessons.faultless(features_from(front, build.encode(recording)), recording.labels)
    controls = {
        "no_input": lessons.without_input(),
        "shuffled": lessons[np.random.default_rng(0).permutation(len(lessons))],
        "no_feedback": replace(lessons, withheld=np.ones(len(lessons), bool)),
    }
    with progress("Learning", (1 + len(controls)) * len(lessons)) as advance:
        rewards = lessons.rewards(Pupil(rule).play(lessons, advance))
        scores = {k: each.accuracy(Pupil(rule).play(each, advance)) for k, each in controls.items()}
    return rewards, scores
