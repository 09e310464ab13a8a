"""What the streaming spiking decoders share: one hidden layer of LIF neurons, and a readout."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from implantc.decoders.base import Decoder, Task
from implantc.decoders.layers import dropout, integrated
from implantc.decoders.spiking.neurons import Neurons
from implantc.importers import operations
from implantc.ir.cells import LifReset
from implantc.ir.graph import Floats
from implantc.ir.graph_builder import GraphBuilder, floats
from implantc.recordings import Recording

DROPOUT = 0.3  # of the inputs and of the hidden spikes
SAMPLE_MS = 20_000.0
# Of the membrane before any reset, against a threshold of 1, so that fluctuations drive spikes.
START_DEVIATION = 0.5


class SpikingDecoder(Decoder):
    def __init__(self, task: Task, **settings: float) -> None:
        super().__init__(task, **settings)
        self.input = nn.Linear(task.channels, self.size("units"), bias=False)

    def neurons(self) -> Neurons:
        raise NotImplementedError

    def drive(self, inputs: Tensor) -> Tensor:
        return self.input(dropout(self.input_scaling(inputs), DROPOUT, self.training))

    def spikes(self, drive: Tensor) -> Tensor:
        return self.neurons().spikes(drive, DROPOUT if self.training else 0.0)

    @torch.no_grad()
    def initialise(self, recordings: Sequence[Recording]) -> None:
        """Scale random input weights by the membrane potentials that they really cause."""
        super().initialise(recordings)
        nn.init.normal_(self.input.weight, std=1 / math.sqrt(self.task.channels))
        sample = torch.tensor(recordings[-1].inputs[None, : self.task.bins(SAMPLE_MS)]).float()
        synapse_decay, membrane_decay, gain = self.neurons().constants
        current = integrated(self.input(self.input_scaling(sample)), synapse_decay)
        deviation = integrated(gain * current, membrane_decay).square().mean().sqrt()
        if deviation > 0:
            self.input.weight *= START_DEVIATION / deviation

    def describe_drive(self, builder: GraphBuilder, source: str) -> str:
        """The scaling goes into the weights, so that the layer's inputs stay spikes."""
        builder.layer = "input"
        return builder.linear(source, *self.input_scaling.folded(self.input.weight))


def describe_neurons(builder: GraphBuilder, drive: str, reset: LifReset, decay: Floats) -> str:
    """Add LIF neurons with a threshold of 1, and return the spikes of their updated membranes."""
    membrane = builder.state(floats(0, builder.size(drive)), "potential")
    spikes, updated = operations.lif(builder, drive, membrane, reset, decay, floats(1))
    builder.set_next(membrane, updated)
    return spikes


def describe_integrator(
    builder: GraphBuilder, source: str, decay: Floats, name: str, initial: float = 0.0
) -> tuple[str, str]:
    """Add y' = decay y + source, and return y and y'."""
    before = builder.state(floats(initial, builder.size(source)), name)
    after = builder.add(builder.multiply(before, decay, f"leaked_{name}"), source, f"next_{name}")
    builder.set_next(before, after)
    return before, after
