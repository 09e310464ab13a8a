"""The stages of quantization, in order."""

from dataclasses import replace

import numpy as np

from implantc.console import note
from implantc.ir.graph import Graph
from implantc.ir.model import Model
from implantc.ir.passes import expand_cells, remove_dead_nodes
from implantc.ir.program import Input
from implantc.ir.quantized import Quantized, Scaling
from implantc.optimize import optimize
from implantc.quantize import interface
from implantc.quantize.calibration import Unstable, calibrate
from implantc.quantize.judge import MAX_JUDGED_BINS, Judge, spike_tensors, taught_by
from implantc.quantize.options import Options
from implantc.quantize.precision import (
    NOTICEABLE_LOSS,
    Candidate,
    Rounder,
    check_layer_names,
    noticeable_loss,
)
from implantc.recordings import Recording
from implantc.simulator.executors import FloatExecutor


def quantize(model: Model, train: Recording, validation: Recording, options: Options) -> Quantized:
    """Fit and calibrate on `train`, and choose on `validation`. Neither needs labels."""
    labelled = validation.is_labelled
    source = remove_dead_nodes(expand_cells(model.graph))
    train, validation = (replace(part, classes=model.classes) for part in (train, validation))
    validation = taught_by(source, validation.part(0, MAX_JUDGED_BINS), model.lag_bins)
    if options.sparsity:
        from implantc.quantize.tuning import prune  # imports torch

        source = prune(source, train, Judge(validation, model.lag_bins), options)

    statistics = interface.channel_statistics(train.inputs)
    port, inputs = interface.input_format(source, train, options.max_count)
    outputs = _output_format(model, source, train)
    graph = interface.with_output_scaling(interface.with_input_scaling(source, inputs), outputs)
    train, validation = (_in_units(part, port, inputs, outputs) for part in (train, validation))
    graph = optimize(graph, train.inputs, options.goal)
    check_layer_names(graph, options.widths)

    judge = Judge(validation, model.lag_bins)
    rounder = Rounder(
        graph, calibrate(graph, train.inputs, train.resets), port, judge, options.goal
    )
    # Spiking networks are chaotic: they stray from their float traces at any precision, so only
    # real labels can tell whether accuracy was lost.
    goal = judge.of_graph(graph) if labelled or not spike_tensors(graph) else None
    noticeable = noticeable_loss(judge, labelled=labelled)
    best = rounder.first_choice(options.widths, None if goal is None else goal - noticeable)
    lost = goal is not None and goal - best.score > NOTICEABLE_LOSS
    # An imported model keeps its own weights unless its owner asked for a width or for pruning.
    may_change = labelled and (not model.imported or bool(options.widths or options.sparsity))
    if options.fine_tune or (options.fine_tune is None and lost and may_change):
        rounder, best = _fine_tuned(rounder, best, train, options)
    if goal is not None:
        best = _widened(rounder, best, options, goal)
    judge.check_still_firing(rounder.graph, best.lowered)

    return Quantized(
        program=best.lowered.program,
        inputs=inputs,
        outputs=Scaling(outputs.scale * best.lowered.output_scale, outputs.offset),
        pruned=source,
        reference=rounder.graph,
        taps=best.lowered.taps,
        weight_bits={node.output: node.grid.bits for node in best.graph.linears if node.grid},
        input_statistics=statistics,
    )


def _output_format(model: Model, graph: Graph, train: Recording) -> Scaling:
    if model.classes:
        return Scaling.identity(model.outputs)
    part = train.part(0, MAX_JUDGED_BINS)
    outputs = FloatExecutor(graph).decode(part.inputs, part.resets).outputs
    return interface.output_format(np.nan_to_num(outputs, posinf=0, neginf=0))


def _in_units(recording: Recording, port: Input, inputs: Scaling, outputs: Scaling) -> Recording:
    labels = recording.labels
    if labels is not None:
        labels = ((labels - outputs.offset) / outputs.scale).astype(np.float32)
    return replace(recording, inputs=inputs.to_integers(recording.inputs, port), labels=labels)


def _fine_tuned(
    rounder: Rounder, start: Candidate, train: Recording, options: Options
) -> tuple[Rounder, Candidate]:
    """Train with rounded weights in the loop, and keep the result if it scores better."""
    from implantc.quantize.tuning import tune_rounded  # imports torch

    judge = rounder.judge
    graph = tune_rounded(rounder.graph, start.graph, train, judge, options)
    try:
        calibration = calibrate(graph, train.inputs, train.resets)
    except Unstable:  # training's short windows can hide a recurrence that slowly diverges
        return rounder, start
    tuned = Rounder(graph, calibration, rounder.port, judge, options.goal)
    candidate = tuned.on_grids_of(start)
    if candidate.score <= start.score:
        return rounder, start
    note(
        f"Fine-tuning raised the validation score from {start.score:.4f} to {candidate.score:.4f}."
    )
    return tuned, candidate


def _widened(rounder: Rounder, start: Candidate, options: Options, goal: float) -> Candidate:
    best = rounder.widened(start, options.widths, goal)
    if names := [matrix.name for matrix in best.plan if best.plan[matrix] != start.plan[matrix]]:
        note(
            f"8-bit weights lost {goal - start.score:.4f} on the validation part, so these have "
            f"16 bits: {', '.join(names)}."
        )
    return best
