"""Decoders that step once for each sum of several bins, and hold their output in between."""

from torch import Tensor

from implantc.decoders.base import Decoder, Task
from implantc.decoders.layers import held, pooled
from implantc.importers.from_torch.copies import numbers
from implantc.ir.graph_builder import GraphBuilder


class SteppedDecoder(Decoder):
    """It has the setting `step_ms`. Before its first step it gives the labels' mean."""

    def __init__(self, task: Task, **settings: float) -> None:
        super().__init__(task, **settings)
        self.summed = task.bins(self.settings["step_ms"])
        self.step_ms = self.summed * task.bin_ms

    def steps(self, sums: Tensor) -> Tensor:
        """Map scaled sums [batch, steps, channels] to outputs, before the output scaling."""
        raise NotImplementedError

    def describe_step(self, builder: GraphBuilder, sums: str) -> str:
        raise NotImplementedError

    def scaled_sums(self, inputs: Tensor) -> Tensor:
        return self.input_scaling(pooled(inputs, self.summed), self.summed)

    def forward(self, inputs: Tensor) -> Tensor:
        scores = self.steps(self.scaled_sums(inputs))
        return self.output_scaling(held(scores, self.summed, inputs.shape[1]))

    def describe_sums(self, builder: GraphBuilder, source: str) -> str:
        builder.layer = "binning"
        return self.input_scaling.describe(builder, builder.pool(source, self.summed), self.summed)

    def describe(self, builder: GraphBuilder, source: str) -> str:
        sums = self.describe_sums(builder, source)
        outputs = self.output_scaling.describe(builder, self.describe_step(builder, sums))
        return builder.hold(outputs, numbers(self.output_scaling.mean))
