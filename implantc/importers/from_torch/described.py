"""Modules that state their own graph, as the built-in decoders do.

Such a module has a method `describe(builder, source) -> str`, and its forward maps
[batch, bins, channels] to [batch, bins, outputs] from reset.
"""

import inspect
from typing import Any

import numpy as np
from torch import nn

from implantc.importers import activations, operations
from implantc.importers.from_torch.copies import numbers
from implantc.importers.problems import REPLACE, Obstacle, Refusal
from implantc.ir import cells
from implantc.ir.graph import Floats
from implantc.ir.graph_builder import GraphBuilder


def describes_itself(module: Any) -> bool:
    """A user's own `describe`, which prints a summary, takes no builder."""
    method = getattr(module, "describe", None)
    return inspect.ismethod(method) and "builder" in inspect.signature(method).parameters


def append_layer(builder: GraphBuilder, layer: nn.Module, source: str, name: str) -> str:
    """Add one step of a layer, at the source's period, and return the name of its output.

    A GRU or GRUCell keeps its own state, which starts at zero. A Conv1d reads the latest values
    of its source as if padded with zeros on the left, whatever its own padding.
    """
    outer, builder.layer = builder.layer, name
    try:
        return _translate(builder, layer, source)
    finally:
        builder.layer = outer


def _translate(builder: GraphBuilder, layer: Any, source: str) -> str:
    if describes_itself(layer):
        return layer.describe(builder, source)
    if isinstance(layer, nn.Linear):
        return builder.linear(source, _parameter(layer, "weight"), _parameter(layer, "bias"))
    if isinstance(layer, nn.GRUCell):
        return _gru(builder, layer, source, "")
    if isinstance(layer, nn.GRU) and not layer.bidirectional:
        for index in range(layer.num_layers):
            source = _gru(builder, layer, source, f"_l{index}")
        return source
    if isinstance(layer, nn.BatchNorm1d | nn.LayerNorm):
        return _normalization(builder, layer, source)
    if isinstance(layer, nn.Conv1d) and layer.groups == 1:
        return _convolution(builder, layer, source)
    if isinstance(layer, nn.ReLU):
        return activations.relu(builder, source)
    raise Refusal([Obstacle(builder.layer, f"{type(layer).__name__} cannot be described", REPLACE)])


def _parameter(layer: nn.Module, name: str, default: float = 0.0, size: int = 1) -> Floats:
    if hasattr(layer, f"{name}_mask"):  # a pruned layer's `name` is stale until it next runs
        return _parameter(layer, f"{name}_orig") * _parameter(layer, f"{name}_mask")
    tensor = getattr(layer, name, None)
    return np.full(size, default) if tensor is None else numbers(tensor)


def _gru(builder: GraphBuilder, layer: Any, source: str, suffix: str) -> str:
    units = layer.hidden_size
    hidden = builder.state(np.zeros(units), "hidden", builder.tensors[source].period)
    names = ("weight_ih", "bias_ih", "weight_hh", "bias_hh")
    weights = (_parameter(layer, name + suffix, size=3 * units) for name in names)
    output = operations.gru(builder, source, hidden, cells.GruVariant.RESET_AFTER, *weights)
    builder.set_next(hidden, output)
    return output


def _normalization(builder: GraphBuilder, layer: Any, source: str) -> str:
    size = builder.size(source)
    gain = _parameter(layer, "weight", 1.0, size).ravel()
    offset = _parameter(layer, "bias", 0.0, size).ravel()
    if isinstance(layer, nn.LayerNorm):
        return operations.layer_norm(builder, source, gain, offset, layer.eps)
    gain = gain / np.sqrt(numbers(layer.running_var) + layer.eps)
    offset = offset - gain * numbers(layer.running_mean)
    return cells.shifted(builder, cells.scaled(builder, source, gain), offset)


def _convolution(builder: GraphBuilder, layer: nn.Conv1d, source: str) -> str:
    kernel = _parameter(layer, "weight")  # [outputs, inputs, taps], the oldest tap first
    ages = layer.dilation[0] * np.arange(kernel.shape[2])[::-1]
    taps = [builder.delay(source, int(age)) for age in ages]
    weight = kernel.transpose(0, 2, 1).reshape(len(kernel), -1)
    return builder.linear(taps, weight, _parameter(layer, "bias"))
