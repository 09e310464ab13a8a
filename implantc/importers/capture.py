"""Turns a model that can be run into a graph: trace it, roll up one step, and replay."""

from contextlib import suppress

import numpy as np

from implantc.console import note
from implantc.importers import replay
from implantc.importers.alignment import Alignment
from implantc.importers.forms import Readout, Stream
from implantc.importers.problems import Problem, Refusal
from implantc.importers.rolling import Roller, Unsettled
from implantc.importers.tape import Tape
from implantc.ir.graph import Floats, Graph

# Steps to trace. The one that is kept must lie beyond the model's longest look back.
TRACED_STEPS = (16, 64, 256, 1024)
# A model that is run afresh for each output is compared in its first steps and then this often.
SPOT_CHECK = 16


def capture(stream: Stream, samples: np.ndarray, name: str) -> Graph:
    """Return the graph of a stream, checked against it."""
    fixed = stream.form.bins if stream.readout is Readout.EVERY_BIN else None
    if fixed:
        lengths: tuple[int, ...] = ((fixed - stream.history) // stream.stride,)
    else:
        tries = {Readout.EVERY_BIN: 4, Readout.LAST_BIN: 2, Readout.WINDOW: 1}[stream.readout]
        lengths = TRACED_STEPS[:tries]
    refusal = None
    for steps in lengths:
        bins = fixed - stream.history if fixed else steps * stream.stride
        inputs = replay.probe(samples, bins)
        tape = Tape(_after_history(stream, inputs), stream.history)
        alignment = Alignment(tape, stream.outputs(tape.inputs, tape, range(steps)), stream.stride)
        if problems := [*stream.problems, *alignment.problems(name)]:
            raise Refusal(problems)
        if 2 * tape.reach > bins and steps != lengths[-1]:
            continue
        try:
            replayed = bins if fixed else max(replay.REPLAY_BINS, 2 * bins)
            roller = _roll(alignment, name)
            if problem := _mismatch(roller, stream, samples, replayed, name):
                roller = Roller(alignment, roller.step, exact_start=True)
                if _mismatch(roller, stream, samples, replayed, name):
                    raise Refusal([problem])
            return roller.graph
        except Refusal as latest:
            if tape.suspects and steps != lengths[0]:
                raise Refusal(tape.suspects) from None
            # What goes wrong in the same way at two lengths is not a matter of length.
            if (
                refusal
                and refusal.problems == latest.problems
                and not isinstance(latest, Unsettled)
            ):
                raise
            refusal = latest
    assert refusal is not None
    raise refusal


def _after_history(stream: Stream, inputs: Floats) -> Floats:
    return np.pad(inputs, ((stream.history, 0), (0, 0)))


def _roll(alignment: Alignment, name: str) -> Roller:
    steps = len(alignment.outputs)
    if not alignment.tape.varies(alignment.outputs):
        reason = "its output does not depend on its input"
        raise Refusal([Problem(name, reason, "Compute it from the input with tensor operations.")])
    # The last steps are of no use if state reaches the output late, and the first if it looks back.
    for step in (steps - 1 - steps // 3, steps - 2):
        with suppress(Unsettled):
            return Roller(alignment, max(step, 1))
    return Roller(alignment, steps - 1)


def _mismatch(
    roller: Roller, stream: Stream, samples: np.ndarray, bins: int, name: str
) -> Problem | None:
    steps = np.arange(bins // stream.stride)
    if stream.readout is not Readout.EVERY_BIN:
        steps = steps[(steps < SPOT_CHECK // 2) | (steps % SPOT_CHECK == SPOT_CHECK - 1)]

    def run(inputs: Floats) -> Floats:
        return stream.outputs(_after_history(stream, inputs), None, steps.tolist())

    compared = (steps + 1) * stream.stride - 1
    first_bin = replay.find_mismatch(roller.graph, run, samples, bins, compared, name)
    if first_bin is None:
        return None
    return replay.mismatch(_first_layer_to_differ(roller) or name, first_bin)


def _first_layer_to_differ(roller: Roller) -> str | None:
    """Compare every tensor of the graph with the numbers on the tape, in order of computation."""
    tape, alignment = roller.tape, roller.alignment
    vectors = [each for each in roller.vectors[1:] if each.name in roller.graph.tensors]
    inputs = tape.values(tape.inputs)[tape.elements["newest"][tape.inputs[:, 0]] >= 0]
    traces = replay.run_graph(roller.graph, inputs, tuple(str(each.name) for each in vectors))
    differences = []
    for order, vector in enumerate(vectors):
        chain = [vector.ids]
        for _ in range(roller.step):
            chain.insert(0, alignment.earlier(chain[0], 1))
        actual = traces[str(vector.name)][alignment.stride - 1 :: alignment.stride][: len(chain)]
        shown = tape.values(np.array(chain))
        step = replay.first_difference(np.where(np.isnan(shown), actual, shown), actual)
        if step is not None:
            differences.append((step, order, vector.layer))
    return min(differences)[2] if differences else None


def explain(stream: Stream, name: str) -> None:
    """Tell the user what was assumed where the model left a choice."""
    if stream.alternatives:
        note(
            f"{name} returns several outputs of one size. Output {stream.output} is taken as the "
            f"prediction; choose {' or '.join(stream.alternatives)} with "
            "model_output (--model-output)."
        )
    if stream.readout is Readout.LAST_BIN:
        note(
            f"{name} gives one output for a sequence. It is run on all bins since reset; if it was "
            "trained on short windows, give their length as window_bins (--window-bins)."
        )
    elif stream.readout is Readout.WINDOW:
        note(
            f"{name} is run in every bin on the latest {stream.history + 1} bins, given as "
            f"{stream.form.layout.shape}, with zeros before reset."
        )
    elif stream.history:
        note(f"{name} is not padded, so it is given {stream.history} bins of zeros before reset.")
    if stream.stride > 1:
        note(f"{name} gives one output in {stream.stride} bins. Each is held until the next.")
