"""What a lab does around its model: wider bins, standardised inputs and labels, and argmax."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from implantc.console import note
from implantc.errors import InputError
from implantc.importers.problems import first_line
from implantc.ir import graph as ir
from implantc.ir.cells import compact, scaled, shifted
from implantc.ir.graph import Curve, Floats, Graph, Operator, Reduction
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.passes import remove_dead_nodes
from implantc.limits import MAX_TENSOR_SIZE, small_file
from implantc.recordings import Recording
from implantc.recordings.recording import same_bin_width

SAMPLE_BINS = 1_024
MAX_BYTES = 1_000_000  # of a file of means or deviations
INCREASING = {Curve.SIGMOID, Curve.TANH, Curve.SOFTPLUS, Curve.EXP, Curve.LOG}


def read_numbers(given: Any, what: str, size: int, default: float) -> Floats:
    """One number or `size` of them, from an array, a tensor, a .npy file or typed text."""
    if given is None:
        return np.full(size, default)
    try:
        if isinstance(given, Path) or (isinstance(given, str) and given.lower().endswith(".npy")):
            given = np.lib.format.open_memmap(small_file(Path(given).expanduser(), MAX_BYTES), "r")
        elif isinstance(given, str):
            given = re.split(r"[,;\s]+", given.strip("[](),; \n"))
        values = np.array(given.tolist() if hasattr(given, "tolist") else given, np.float64).ravel()
    except (OSError, ValueError, TypeError, SyntaxError, TokenError) as error:
        raise InputError(
            f"Cannot read the {what} ({first_line(error)}). Give a .npy file, or numbers "
            "separated by commas."
        ) from error
    if len(values) not in (1, size):
        raise InputError(f"The {what} has {len(values)} numbers. Give one, or {size}.")
    if not np.isfinite(values).all() or (default == 1 and (values < 0).any()):
        raise InputError(f"The {what} holds an impossible number. Give those used in training.")
    return np.broadcast_to(values, size).copy()


@dataclass(frozen=True)
class Framing:
    """The model sees (the sum of `factor` bins - mean) * gain."""

    factor: int
    mean: Floats
    gain: Floats

    @classmethod
    def checked(
        cls, recording: Recording, mean: Any, deviation: Any, model_bin_ms: float | None
    ) -> "Framing":
        factor = 1 if model_bin_ms is None else _bins_in(model_bin_ms, recording)
        means = read_numbers(mean, "input mean", recording.channels, 0.0)
        deviations = read_numbers(deviation, "input deviation", recording.channels, 1.0)
        # Dividing by what was only added to keep from dividing by zero would let a channel's
        # first spike swamp the model, and take the whole range of the fixed-point tensors.
        silent = deviations <= 1e-5 * deviations.max()
        if silent.all():
            raise InputError("The input deviation is zero. Give the one used in training.")
        if silent.any():
            note(f"{silent.sum()} channels have no deviation, so the model is given 0 for them.")
        # Wider bins of counts are sums, and of continuous features means.
        averaged = factor if recording.is_continuous else 1
        gains = np.where(silent, 0.0, 1 / np.where(silent, 1.0, deviations * averaged))
        return cls(factor, means * averaged, gains)

    def samples(self, recording: Recording) -> Floats:
        """The start of a recording as the model sees it."""
        bins = min(SAMPLE_BINS, recording.bins // self.factor)
        narrow = recording.inputs[: bins * self.factor].reshape(bins, self.factor, -1)
        return (narrow.sum(axis=1, dtype=np.float64) - self.mean) * self.gain

    def around(self, core: Graph, output_mean: Any, output_std: Any, classes: int) -> Graph:
        """Return a graph from raw bins to labels, with the model's own graph inside it."""
        builder = GraphBuilder(core.channels, core.input, taken=core.tensors)
        seen = builder.pool(builder.input, self.factor)
        if self.mean.any():
            seen = builder.subtract(seen, compact(self.mean), "centred")
        renamed = {core.input: scaled(builder, seen, self.gain, "standardised")}
        for state in core.states:
            following = renamed.get(state.next, state.next)
            builder.declare(replace(state, next=following, period=state.period * self.factor))
        for node in core.nodes:
            builder.append(replace(node, sources=tuple(renamed.get(n, n) for n in node.sources)))

        builder.layer = "output"
        output = _before_hold(core)
        output = renamed.get(output, output)
        if classes:
            if output_mean is not None or output_std is not None:
                raise InputError("Classes have no mean or deviation. Leave those out.")
            return remove_dead_nodes(builder.finish(builder.hold(_class_index(builder, output))))
        means = read_numbers(output_mean, "output mean", builder.size(output), 0.0)
        deviations = read_numbers(output_std, "output deviation", builder.size(output), 1.0)
        output = shifted(builder, scaled(builder, output, deviations), means)
        return remove_dead_nodes(builder.finish(builder.hold(output, means)))


def _bins_in(model_bin_ms: float, recording: Recording) -> int:
    ratio = model_bin_ms / recording.bin_ms
    factor = round(ratio) if math.isfinite(ratio) else 0
    if factor < 1 or not same_bin_width(recording.bin_ms * (1 + ratio - factor), recording.bin_ms):
        raise InputError(
            f"The model's {model_bin_ms:g} ms bins are not a whole number of the recording's "
            f"{recording.bin_ms:g} ms bins. Bin the recording at a width that divides the model's."
        )
    if factor > min(recording.bins, MAX_TENSOR_SIZE):
        raise InputError(f"{recording.name} is shorter than one bin of {model_bin_ms:g} ms.")
    return factor


def _before_hold(graph: Graph) -> str:
    last = graph.producers.get(graph.output)
    return last.sources[0] if isinstance(last, ir.Hold) else graph.output


def _is_choice(node: ir.Node | None) -> bool:
    return isinstance(node, ir.Reduce) and node.reduction is Reduction.ARGMAX


def classes_for(graph: Graph, recording: Recording, name: str) -> tuple[str, ...]:
    """The classes that the model's outputs stand for, in order, or none for a regression."""
    size, known = graph.tensors[graph.output].size, recording.classes
    last = graph.producers.get(_before_hold(graph))
    if last and _is_choice(last) and (known or not recording.outputs):
        size = graph.tensors[last.sources[0]].size
    elif not known:
        if recording.outputs in (0, size):
            return ()
        raise InputError(
            f"{name} gives {size} outputs, but {recording.name} has {recording.outputs} behaviour "
            "columns. Pick the columns with --behavior, or pass --behavior none."
        )
    if len(known) == max(size, 2):
        return known
    if all(each.isdigit() and int(each) < size for each in known):  # some do not occur here
        return tuple(map(str, range(size)))
    raise InputError(
        f"{name} gives {size} scores, but {recording.name} has {len(known)} classes. Use a "
        "recording with the classes that it was trained on, or pass --behavior none."
    )


def _class_index(builder: GraphBuilder, scores: str) -> str:
    """The argmax of the scores, less any softmax or other last step that keeps their order."""
    last = builder.producers.get(scores)
    if last and _is_choice(last):
        scores = last.sources[0]
    if builder.size(scores) == 1:  # two classes, from the logit or the probability of the second
        is_probability = isinstance(last, ir.Function) and last.curves == (Curve.SIGMOID,)
        logit = last.sources[0] if last and is_probability else scores
        return builder.reduce(Reduction.ARGMAX, builder.join([0.0, logit]), "class")
    while (node := builder.producers.get(scores)) and _keeps_order(builder, node):
        scores = node.sources[0]
    return builder.reduce(Reduction.ARGMAX, scores, "class")


def _keeps_order(builder: GraphBuilder, node: ir.Node) -> bool:
    if isinstance(node, ir.Function):
        return set(node.curves) <= INCREASING
    shared = isinstance(node, ir.Binary) and builder.size(node.sources[1]) == 1
    return shared and node.operator in (Operator.SUBTRACT, Operator.DIVIDE)  # type: ignore[attr-defined]
