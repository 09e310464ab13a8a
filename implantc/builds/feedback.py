"""Runs a build that learns on a recording, whose labels say which of its choices are right."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from implantc.ir.intervals import prove
from implantc.ir.program import Input, Program, When
from implantc.recordings import Recording
from implantc.report import Headline, Report, Section, units
from implantc.simulator.executors import Executor
from implantc.simulator.teaching import Lessons, Pupil

if TYPE_CHECKING:
    from implantc.builds.decoder import Build

CONTROL_NOTE = (
    "Where labels last for many bins, a learner scores well just by switching when it is told that "
    "it is wrong. The no-input control, whose every channel is held at its mean, shows how well. "
    "Shuffling the bins takes that strategy away, so the shuffled score is the one that measures "
    "decoding."
)


def control_highlights(no_input: float, shuffled: float) -> list[Headline]:
    return [
        Headline("Shuffled", units.score(shuffled, "accuracy"), "bins in random order"),
        Headline("No input", units.score(no_input, "accuracy"), "control: feedback alone"),
    ]


def simulate_learning(build: "Build", recording: Recording) -> Report:
    """Learn from the labels, bin by bin, as one stream. With no labels there is no feedback."""
    recording = replace(build.interface.matched(recording), resets=recording.resets[:0])
    lessons = Lessons.faultless(build.encode(recording), recording.labels)
    actions = Pupil(build.program).play(lessons)
    part = "whole recording, " + ("no feedback" if recording.labels is None else "learning")
    report = build.evaluate(recording, part=part, rewards=lessons.rewards(actions))
    report.extend(drift=None)  # a learner follows drift by itself
    if report["accuracy"]["fixed"] is None:
        return report

    features = build.settings.provenance.get("features", build.program.input.name)
    trace = Executor(build.program).decode(lessons.inputs, traces=[features])
    seen, rule = replace(lessons, inputs=trace.tensors[features]), _after(build.program, features)
    order = np.random.default_rng(0).permutation(len(seen))
    controls = {"no_input": seen.without_input(), "shuffled": seen[order]}
    scores = {name: each.accuracy(Pupil(rule).play(each)) for name, each in controls.items()}
    scores["no_feedback"] = lessons.accuracy(trace.outputs[:, 0])
    unaided = units.score(scores["no_feedback"], "accuracy")
    text = "The firmware started from its exported weights, and was told after each labelled bin "
    report.extend(
        sections=[Section("Learning", [text + "whether it had been right.", CONTROL_NOTE])],
        highlights=[
            *control_highlights(scores["no_input"], scores["shuffled"]),
            Headline("No feedback", unaided, "the weights as exported"),
        ],
        learning={name: {"fixed": score} for name, score in scores.items()},
    )
    return report


def _after(program: Program, features: str) -> Program:
    """The rule alone: what follows the value `features`, which becomes its input."""
    results = [None if isinstance(each, When) else each.output for each in program.step]
    if features not in results:
        return program
    bounds = prove(program)[features]
    port = Input(features, bounds.size, bounds.low, bounds.high)
    return replace(program, input=port, step=program.step[results.index(features) + 1 :])
