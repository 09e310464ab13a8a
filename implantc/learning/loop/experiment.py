"""The closed-loop experiment: blocks of trials, a change in the neurons, and the controls."""

from dataclasses import replace

import numpy as np

from implantc.builds import Build
from implantc.builds.feedback import evaluate_learning
from implantc.console import note, progress
from implantc.errors import InputError, InternalError
from implantc.learning.loop import reporting
from implantc.learning.loop.coupling import couple
from implantc.learning.loop.piloting import Pilot, Trial
from implantc.learning.loop.reporting import BUILD, FROZEN, NO_INPUT, Block
from implantc.learning.study import check_shares
from implantc.limits import check_limit
from implantc.recordings import Recording
from implantc.recordings.arrays import narrowed
from implantc.report import Report
from implantc.simulator.teaching import NONE

MAX_TRIALS = 2_000


def close_loop(
    build: Build,
    *,
    trials: int = 50,
    retune: float = 0.0,
    lose: float = 0.0,
    drift: float = 0.0,
    feedback_error: float = 0.0,
    feedback_missing: float = 0.0,
    seed: int = 0,
) -> Report:
    """Let a build's machine code drive the cursor task, in blocks of `trials`, and report.

    `retune`, `lose` and `drift` are the shares of the neurons that change after the first block;
    two more blocks then follow. A build that learns gets feedback in every bin and then a last
    block with none, and is run twice more as its own control: never taught, and with no input.
    """
    changes = {"retune": retune, "lose": lose, "drift": drift}
    faults = {"feedback_error": feedback_error, "feedback_missing": feedback_missing}
    check_shares(**changes, **faults)
    if trials < 1 or seed < 0:
        raise InputError("--trials must be at least 1, and --seed at least 0.")
    check_limit("trials in a block", trials, MAX_TRIALS, "Run fewer, with several seeds.")
    learns = bool(build.program.feedback)
    if any(faults.values()) and not learns:
        raise InputError("This build does not learn, so it gets no feedback. Leave that out.")
    coupling = couple(build, seed)
    if coupling.matched:
        note("This build has never seen the task's neurons, so they were tuned to it.")
    changed = coupling.population.changed(np.random.default_rng([seed, 5]), **changes)
    blocks = reporting.plan(changes=any(changes.values()), learns=learns)
    pilots = (BUILD, FROZEN, NO_INPUT) if learns else (BUILD,)

    runs: dict[str, dict[Block, list[Trial]]] = {name: {b: [] for b in blocks} for name in pilots}
    with progress("Driving the cursor", len(pilots) * len(blocks) * trials) as advance:
        for name, run in runs.items():
            pilot = Pilot(coupling, seed, *faults.values(), blind=name == NO_INPUT)
            for block, done in run.items():
                pilot.task.population = changed if block.changed else coupling.population
                for _ in range(trials):
                    done.append(pilot.trial(feedback=block.feedback and name != FROZEN))
                    advance(1)
    report = _verified(build, [trial for done in runs[BUILD].values() for trial in done])
    asked = {"trials": trials, "seed": seed, "neurons_matched": coupling.matched}
    reporting.add_loop(report, runs, asked | changes | faults)
    return report


def _verified(build: Build, trials: list[Trial]) -> Report:
    """Replay what the firmware was given beside the executor, which also yields the costs."""
    inputs, outputs, labels, rewards = (
        np.concatenate([getattr(trial, field) for trial in trials])
        for field in ("inputs", "outputs", "labels", "rewards")
    )
    interface, part = build.interface, f"{len(trials):,} trials"
    counts = build.quantized.inputs.is_identity
    recording = Recording(
        narrowed(inputs) if counts else inputs, interface.bin_ms, name="synthetic closed loop"
    )
    if interface.classes:
        known = np.where(labels == NONE, np.nan, labels).astype(np.float32)[:, None]
        recording = replace(recording, labels=known, classes=interface.classes)
    if build.program.feedback:
        report = evaluate_learning(build, recording, rewards, outputs, part)
    else:
        report = build.evaluate(recording, part=part)
        report.extend(drift=None)  # the task's rates are not those of the calibration data
    if not np.array_equal(report.outputs, build.quantized.outputs.to_real(outputs)):
        raise InternalError("The firmware gave other outputs when the loop was replayed.")
    return report
