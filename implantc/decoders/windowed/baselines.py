"""NeuroBench's ANN 2D, ANN 3D and SNN3, which all look at the last 200 ms.

Layers have the names that they have in the published checkpoints.
"""

import torch
from snntorch import surrogate
from torch import Tensor, nn

from implantc.decoders.base import Task
from implantc.decoders.layers import append_layers, dropout
from implantc.decoders.windowed.sliding_window import WindowedDecoder
from implantc.importers import operations
from implantc.importers.from_torch.copies import numbers
from implantc.ir.cells import LifReset
from implantc.ir.graph_builder import GraphBuilder, floats

FIRST_UNITS, SECOND_UNITS = 32, 48
DROPOUT = 0.3
SNNTORCH_BUFFER_BYTES = 3 * 12 + 4  # each layer's spike height and reset code; an unused threshold


class Ann2d(WindowedDecoder):
    """One sum for each channel, two layers of ReLU and then batch norm, and a linear readout."""

    blocks, block_ms = 1, 200.0

    def __init__(self, task: Task, **settings: float) -> None:
        super().__init__(task, **settings)
        self.fc1 = nn.Linear(task.channels * self.blocks, FIRST_UNITS)
        self.fc2 = nn.Linear(FIRST_UNITS, SECOND_UNITS)
        self.fc3 = nn.Linear(SECOND_UNITS, task.outputs)
        self.batchnorm1 = nn.BatchNorm1d(FIRST_UNITS)
        self.batchnorm2 = nn.BatchNorm1d(SECOND_UNITS)
        self.relu = nn.ReLU()

    def decode(self, sums: Tensor) -> Tensor:
        values = sums.mT.flatten(1)  # index = blocks channel + block
        for linear, norm in ((self.fc1, self.batchnorm1), (self.fc2, self.batchnorm2)):
            values = norm(self.relu(linear(dropout(values, DROPOUT, self.training))))
        return self.fc3(values)

    def describe(self, builder: GraphBuilder, source: str) -> str:
        blocks = self.describe_blocks(builder, self.describe_sum(builder, source))
        builder.layer = "fc1"
        by_block = self.fc1.weight.unflatten(1, (-1, self.blocks)).mT.flatten(1)
        first = builder.linear(blocks, numbers(by_block), numbers(self.fc1.bias))
        layers = ("relu", "batchnorm1", "fc2", "relu", "batchnorm2", "fc3")
        return self.output_scaling.describe(builder, append_layers(builder, self, first, *layers))


class Ann3d(Ann2d):
    """The same layers on seven sums for each channel."""

    blocks, block_ms, skipped_ms = 7, 28.0, 4.0


class Snn3(WindowedDecoder):
    """The seven sums, normalised together, are seven steps of a network that starts from zero.

    Two LIF layers follow u' = beta u + I - s threshold, with the spike s of the step before. The
    output is the last potential of a leaky integrator, times a gain.
    """

    blocks, block_ms, skipped_ms = Ann3d.blocks, Ann3d.block_ms, Ann3d.skipped_ms
    scale_counts = False

    def __init__(self, task: Task, **settings: float) -> None:
        super().__init__(task, **settings)
        self.norm_layer = nn.LayerNorm([self.blocks, task.channels])
        self.fc1 = nn.Linear(task.channels, FIRST_UNITS)
        self.fc2 = nn.Linear(FIRST_UNITS, SECOND_UNITS)
        self.fc3 = nn.Linear(SECOND_UNITS, task.outputs)
        self.betas = nn.Parameter(torch.full([3], 0.5))
        self.thresholds = nn.Parameter(torch.full([2], 0.5))
        self.gains = nn.Parameter(torch.ones(task.outputs))

    def decode(self, sums: Tensor) -> Tensor:
        betas, fire = self.betas.clamp(0, 1), surrogate.atan()
        spikes = dropout(self.norm_layer(sums), DROPOUT, self.training)
        for layer, linear in enumerate((self.fc1, self.fc2)):
            threshold, steps = self.thresholds[layer], []
            membrane = sums.new_zeros(())
            for drive in linear(spikes).unbind(1):
                membrane = betas[layer] * membrane + drive - (membrane > threshold) * threshold
                steps.append(fire(membrane - threshold).to(sums.dtype))
            spikes = torch.stack(steps, dim=1)
        ages = torch.arange(self.blocks - 1, -1, -1, device=sums.device)[:, None]
        return (self.fc3(spikes) * betas[2] ** ages).sum(1) * self.gains

    def describe(self, builder: GraphBuilder, source: str) -> str:
        window = builder.join(self.describe_blocks(builder, self.describe_sum(builder, source)))
        normal = append_layers(builder, self, window, "norm_layer")
        steps = builder.split(normal, ["block"] * self.blocks)
        betas, thresholds = numbers(self.betas.clamp(0, 1)), numbers(self.thresholds)
        for layer, linear in enumerate(("fc1", "fc2")):
            builder.layer = f"lif{layer + 1}"
            membrane = builder.constant(floats(0, getattr(self, linear).out_features), "at_rest")
            rule = (LifReset.SUBTRACT_DELAYED, floats(betas[layer]), floats(thresholds[layer]))
            for step, inflow in enumerate(steps):
                drive = append_layers(builder, self, inflow, linear)
                steps[step], membrane = operations.lif(builder, drive, membrane, *rule)
        builder.layer = "lif3"
        total, *later = (append_layers(builder, self, spikes, "fc3") for spikes in steps)
        for drive in later:
            total = builder.add(builder.multiply(total, betas[2], "leaked"), drive, "potential")
        return self.output_scaling.describe(builder, builder.multiply(total, numbers(self.gains)))

    def footprint_bytes(self) -> int:
        return super().footprint_bytes() + SNNTORCH_BUFFER_BYTES

    @classmethod
    def from_published(cls, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return state | {
            "betas": torch.stack([state[f"lif{layer}.beta"] for layer in (1, 2, 3)]),
            "thresholds": torch.stack([state[f"lif{layer}.threshold"] for layer in (1, 2)]),
            "gains": torch.cat([state["v_x"], state["v_y"]]),
        }
