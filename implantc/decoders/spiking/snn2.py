"""NeuroBench's SNN2: feed-forward LIF neurons, read out by leaky integrators.

    u' = (1 - s) (beta u + W x);  s' = u' > 1;  y' = beta y + V s'

The reset also discards that bin's input. This is snnTorch 0.7's rule, with which the published
figures were measured; later versions keep the input.
"""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from implantc.decoders.base import Task
from implantc.decoders.layers import append_layers, integrated
from implantc.decoders.spiking.hidden_layer import (
    SpikingDecoder,
    describe_integrator,
    describe_neurons,
)
from implantc.decoders.spiking.neurons import Neurons
from implantc.importers.from_torch.copies import numbers
from implantc.ir.cells import LifReset
from implantc.ir.graph_builder import GraphBuilder
from implantc.training import Recipe

TIME_CONSTANT_MS = -4 / math.log(0.96)
SNNTORCH_BUFFER_BYTES = 2 * 20  # each layer's threshold, spike height and reset code


class Snn2(SpikingDecoder):
    defaults: ClassVar = {"units": 50}
    betas: Tensor  # of the hidden layer and of the readout

    def __init__(self, task: Task, **settings: float) -> None:
        super().__init__(task, **settings)
        self.readout = nn.Linear(self.size("units"), task.outputs, bias=False)
        self.register_buffer("betas", torch.full([2], math.exp(-task.bin_ms / TIME_CONSTANT_MS)))

    def neurons(self) -> Neurons:
        ones = self.betas.new_ones(self.size("units"))
        constants = torch.stack([0 * ones, self.betas[0] * ones, ones])
        return Neurons(constants, ones.new_empty(0, len(ones)), delay=1, refractory=True)

    def forward(self, inputs: Tensor) -> Tensor:
        spikes = self.spikes(self.drive(inputs))
        return self.output_scaling(integrated(self.readout(spikes), self.betas[1]))

    def describe(self, builder: GraphBuilder, source: str) -> str:
        betas, drive = numbers(self.betas), self.describe_drive(builder, source)
        builder.layer = "hidden"
        spikes = describe_neurons(builder, drive, LifReset.ZERO_REFRACTORY, betas[:1])
        builder.layer = "readout"
        drive = append_layers(builder, self, spikes, "readout")
        _, scores = describe_integrator(builder, drive, betas[1:], "potential")
        return self.output_scaling.describe(builder, scores)

    def recipe(self) -> Recipe:
        return Recipe(batch_size=32, learning_rate=0.005, ramp=0.0)

    def footprint_bytes(self) -> int:
        return super().footprint_bytes() + SNNTORCH_BUFFER_BYTES

    @classmethod
    def from_published(cls, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            "input.weight": state["fc1.weight"] / state["lif1.threshold"],
            "readout.weight": state["fc_out.weight"],
            "betas": torch.stack([state["lif1.beta"], state["lif_out.beta"]]).clamp(0, 1),
        }
