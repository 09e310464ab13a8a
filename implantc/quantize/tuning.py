"""Pruning and quantization-aware fine-tuning."""

from dataclasses import replace

import numpy as np
import torch

from implantc.ir import graph as ir
from implantc.ir.graph import Floats, Graph
from implantc.ir.program import PRUNED_BLOCK
from implantc.quantize.calibration import calibrate
from implantc.quantize.judge import Judge
from implantc.quantize.options import Options
from implantc.quantize.trainable import GraphModule
from implantc.recordings import Recording
from implantc.training import Recipe, fit

WARM_UP_STEPS, SCORED_STEPS = 8, 40  # of the model's slowest rate
SHORTEST_WARM_UP_MS = 200.0
PRUNING_ROUNDS = 6
INPUT_DROPOUT = 0.25
SMALLEST_PRUNED = 256  # weights; a smaller matrix, such as a readout, has nothing to spare

AFTER_EACH_CUT = Recipe(batches=60, learning_rate=0.03, ramp=0.1, weight_decay=0.0, checks=2)
AFTER_LAST_CUT = replace(AFTER_EACH_CUT, batches=400, checks=10)
WITH_ROUNDING = Recipe(batches=300, learning_rate=0.008, ramp=0.1, weight_decay=0.0, checks=10)


def _fitted_to(recipe: Recipe, graph: Graph, bin_ms: float, lag_bins: int) -> Recipe:
    """Windows long enough for the graph's slowest rate and longest history."""
    tensors = graph.tensors
    step_ms = bin_ms * max(tensor.period for tensor in tensors.values())
    reach = dict.fromkeys(tensors, 0)  # bins of input that a tensor looks back over
    for node in graph.nodes:
        own = (
            getattr(node, "steps", 0) if isinstance(node, ir.Delay) else getattr(node, "length", 0)
        )
        earlier = max((reach[name] for name in node.sources), default=0)
        reach[node.output] = earlier + own * tensors[node.output].period
    warm_up_ms = bin_ms * max(reach.values()) + max(WARM_UP_STEPS * step_ms, SHORTEST_WARM_UP_MS)
    scored_ms = max(SCORED_STEPS * step_ms, warm_up_ms)
    return replace(recipe, warm_up_ms=warm_up_ms, scored_ms=scored_ms, lag_bins=lag_bins)


def block_mask(saliency: Floats, sparsity: float) -> np.ndarray:
    """True for the weights outside the least salient blocks of PRUNED_BLOCK."""
    padding = [(0, -size % side) for size, side in zip(saliency.shape, PRUNED_BLOCK, strict=True)]
    padded, (rows, columns) = np.pad(saliency, padding), PRUNED_BLOCK
    totals = padded.reshape(len(padded) // rows, rows, -1, columns).sum(axis=(1, 3))
    kept = np.ones(totals.size, bool)
    kept[np.argsort(totals, axis=None, kind="stable")[: round(sparsity * totals.size)]] = False
    mask = np.kron(kept.reshape(totals.shape), np.ones(PRUNED_BLOCK, bool))
    return mask[: saliency.shape[0], : saliency.shape[1]]


def prune(
    graph: Graph, train: Recording, validation: Recording, lag_bins: int, options: Options
) -> Graph:
    """Remove blocks of small weights from each matrix in rounds, and retrain after each.

    A weight's size is its magnitude times its input's standard deviation. The share removed
    rises as 1 - (1 - t)^3, so that the last cuts, which hurt most, are the smallest.
    """
    calibration = calibrate(graph, train.inputs, train.resets)
    classifies = bool(train.classes)
    module = GraphModule(graph, calibration, {}, classifies=classifies, input_dropout=INPUT_DROPOUT)
    retrains = options.fine_tune is not False and bool(module.matrices)
    rounds = int(np.ceil(PRUNING_ROUNDS * options.sparsity)) if retrains else 1
    for done in range(1, rounds + 1):
        sparsity = options.sparsity * (1 - (1 - done / rounds) ** 3)
        for source, matrix in zip(module.sources, module.matrices, strict=True):
            if source.weight.size >= SMALLEST_PRUNED and len(source.weight) >= PRUNED_BLOCK[0]:
                saliency = np.square(matrix.latent().detach().numpy()) * source.importance
                matrix.mask *= torch.from_numpy(block_mask(saliency, sparsity))
        if retrains:
            recipe = AFTER_LAST_CUT if done == rounds else AFTER_EACH_CUT
            recipe = _fitted_to(recipe, graph, train.bin_ms, lag_bins)
            _fit(module, train, validation, recipe, options, f"Pruning to {sparsity:.0%}")
    return module.tuned_graph()


def tune_rounded(
    graph: Graph, rounded: Graph, train: Recording, judge: Judge, options: Options
) -> Graph:
    """Train `graph` with its weights rounded, by Brevitas, to the grids that `rounded` has."""
    calibration = calibrate(graph, train.inputs, train.resets)
    grids = {node.output: node.grid for node in rounded.linears if node.grid}
    classifies = bool(train.classes)
    module = GraphModule(
        graph, calibration, grids, classifies=classifies, input_dropout=INPUT_DROPOUT
    )
    if module.matrices:
        recipe = _fitted_to(WITH_ROUNDING, graph, train.bin_ms, judge.lag_bins)
        _fit(module, train, judge.recording, recipe, options, "Fine-tuning")
    return module.tuned_graph()


def _fit(
    module: GraphModule,
    train: Recording,
    validation: Recording,
    recipe: Recipe,
    options: Options,
    description: str,
) -> None:
    seed, device = options.seed, options.device
    fit(module, [train], [validation], recipe, seed=seed, device=device, description=description)
