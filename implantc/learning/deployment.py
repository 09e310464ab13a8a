"""From a learner to a build: firmware that goes on learning, or a frozen classifier."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from implantc import signals
from implantc.builds import Build, Interface, Settings, evaluate
from implantc.builds.linking import LinkedDecoder, link_decoder
from implantc.builds.settings import Origin
from implantc.ir.graph import Graph, Reduction
from implantc.ir.passes import remove_dead_nodes
from implantc.ir.program_passes import starting_from
from implantc.learning.study import IN_ORDER, SHUFFLED, Repeat, Session, Study
from implantc.recordings.seen import Seen
from implantc.simulator.teaching import Pupil
from implantc.support.console import progress

CHECKED_BINS = 256  # on which the exported firmware is verified, beyond the learner's own run
SNAPSHOTS = 16


def learning_build(
    study: Study,
    interface: Interface,
    settings: Settings,
    origin: Origin,
    seen: Seen,
    *,
    untrained: bool,
) -> Build:
    """The build starts from what was learned, unless it is to be `untrained`.

    Either way its report follows the learning from the start. The two firmwares differ only in
    what their resets load. `seen` are the bins that made the front end, or that were replayed.
    """
    repeat, order, front = study.first, study.conditions.order, study.sessions[-1].front

    def firmware(state: Mapping[str, np.ndarray]) -> LinkedDecoder:
        learned = {name: state[name] for name in repeat.rule.learned.values()}
        program = starting_from(repeat.rule.program, learned)
        quantized = front.followed_by(program)
        if interface.front_end:
            quantized = signals.attach(interface.front_end, quantized)
        return link_decoder(None, quantized, interface, settings, origin, seen)

    beginner = firmware(repeat.pupil("fixed", order).state)
    exported = beginner if untrained else firmware(repeat.outcome("fixed", order).state)
    recording = study.sessions[-1].recording
    if not front.is_empty:
        order = IN_ORDER  # a filter or a network would make nothing of shuffled bins
    if order == SHUFFLED:
        assert recording.labels is not None
        rows = repeat.shuffled_rows
        inputs, labels = recording.inputs[rows], recording.labels[rows]
        recording = replace(recording, inputs=inputs, labels=labels, trial_starts=None)

    lessons, start = repeat.lessons(order), recording.part(0, CHECKED_BINS)
    opening = replace(lessons[:CHECKED_BINS], inputs=exported.encode(start))
    rewards = opening.rewards(Pupil(exported.program).play(opening))
    evaluate(exported, start, part="start", rewards=rewards)
    report = evaluate(
        beginner,
        recording,
        part=order,
        rewards=lessons.rewards(repeat.outcome("fixed", order).actions),
        float_outputs=repeat.outcome("float", order).actions[:, None],
        shipped=exported.image,
    )
    if not untrained:
        exported = replace(exported, seen=seen | Seen.of(study.sessions[-1].recording))
    return Build.of(exported, report, start)


def frozen_graph(session: Session, repeat: Repeat, order: str) -> Graph:
    """The classifier that the fixed-point learner has become, with its learning dropped.

    A learner leans toward whatever it was last taught, so its state is averaged over the last
    third of the run.
    """
    pupil, lessons = repeat.pupil("fixed", order), repeat.lessons(order)
    snapshots: list[dict[str, np.ndarray]] = []
    with progress("Freezing", len(lessons)) as advance:
        for rows in np.array_split(np.arange(len(lessons)), min(3 * SNAPSHOTS, len(lessons))):
            pupil.play(lessons[rows], advance)
            snapshots = [*snapshots, repeat.rule.values(pupil.state)][-SNAPSHOTS:]
    values = {key: np.mean([each[key] for each in snapshots], axis=0) for key in snapshots[0]}
    graph, features = session.front.describe()
    scores = repeat.rule.scores(graph, features, values)
    return remove_dead_nodes(graph.finish(graph.reduce(Reduction.ARGMAX, scores, "action")))
