"""Runs a build that learns on a recording, whose labels say which of its choices are right."""

from dataclasses import replace
from typing import Any

import numpy as np

from implantc.builds import controls
from implantc.builds.evaluation import evaluate
from implantc.builds.linking import LinkedDecoder
from implantc.ir.composition import split_after
from implantc.recordings import Recording
from implantc.report import Report, Section, scores
from implantc.simulator.teaching import NONE, Lessons, Pupil, features_from
from implantc.support.console import progress

LABELS = {"in_order": "In order", "shuffled": "Shuffled", "no_feedback": "No feedback"}


def simulate_learning(build: LinkedDecoder, recording: Recording) -> Report:
    """Learn from the labels, bin by bin, as one stream. With no labels there is no feedback."""
    recording = replace(build.interface.matched(recording), resets=recording.resets[:0])
    if not recording.is_labelled:
        return evaluate(build, recording, part="whole recording, no feedback")

    rewards, found = _play_with_controls(build, recording)
    report = evaluate(build, recording, part="whole recording, learning", rewards=rewards)
    protocol = (
        "The firmware started from its exported weights, and was told after each labelled bin "
        "whether it had been right."
    )
    named = {label: found[key] for key, label in LABELS.items()}
    report.extend(
        sections=[
            Section("Learning", [protocol, controls.CONTROL_NOTE, controls.control_table(named)])
        ],
        highlights=[
            controls.highlight("Shuffled", found["shuffled"], "bins in random order"),
            scores.headline("No input", found["no_input"], "accuracy", "feedback alone"),
            controls.highlight("No feedback", found["no_feedback"], "the weights as exported"),
            controls.help_highlight(named),
        ],
        learning=found,
    )
    return report


def _play_with_controls(
    build: LinkedDecoder, recording: Recording
) -> tuple[np.ndarray, dict[str, dict[str, Any]]]:
    """The rewards that the build earns, and its accuracy in each way of running."""
    assert build.origin.learner
    front, rule = split_after(build.program, build.origin.learner.features)
    lessons = Lessons.faultless(features_from(front, build.encode(recording)), recording.labels)
    order, labels = np.random.default_rng(0).permutation(len(lessons)), lessons.labels
    ways = {
        "in_order": lessons,
        "no_input": lessons.without_input(),
        "shuffled": lessons[order],
        "no_feedback": replace(lessons, withheld=np.ones(len(lessons), bool)),
    }
    with progress("Learning", len(ways) * len(lessons)) as advance:
        actions = {key: Pupil(rule).play(each, advance) for key, each in ways.items()}
    actions["shuffled"] = actions["shuffled"][np.argsort(order)]
    hits = {k: [np.where(labels == NONE, np.nan, each == labels)] for k, each in actions.items()}
    found = {
        key: controls.controlled(hits[key], [labels], hits["no_input"] * (key == "in_order"))
        for key in LABELS
    }
    blind = controls.accuracy_of(hits["no_input"])
    found["no_input"] = {"fixed": blind.value, "fixed_interval": blind.interval}
    return lessons.rewards(actions["in_order"]), found
