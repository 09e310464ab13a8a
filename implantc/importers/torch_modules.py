"""Imports a torch module."""

import numpy as np
import torch
from torch import nn

from implantc.importers.described import append_layer
from implantc.importers.replay import check_replay
from implantc.importers.torch_copies import isolated, numbers, private_copy
from implantc.ir.graph import Floats, Graph
from implantc.ir.graph_builder import GraphBuilder


def import_module(module: nn.Module, sample_inputs: np.ndarray) -> Graph:
    """Return a module's graph, checked against it on inputs like the [bins, channels] given."""
    twin, name = private_copy(module), type(module).__name__
    builder = GraphBuilder(sample_inputs.shape[1])
    graph = builder.finish(append_layer(builder, twin, builder.input, "decoder"))

    def run(inputs: Floats) -> Floats:
        with isolated(twin):
            return numbers(twin(torch.tensor(inputs)[None])[0])

    check_replay(graph, run, sample_inputs, name)
    return graph
