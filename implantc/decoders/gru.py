"""The streaming GRU: one step for each sum of about 40 ms, with the output held in between."""

from typing import ClassVar

from torch import Tensor, nn

from implantc.decoders.base import Decoder, Task
from implantc.decoders.layers import append_layers, dropout, held, pooled
from implantc.importers.torch_copies import numbers
from implantc.ir.graph_builder import GraphBuilder
from implantc.training import Recipe

INPUT_DROPOUT = 0.3
WARM_UP_STEPS = 8
SCORED_STEPS = 40


class StreamingGru(Decoder):
    defaults: ClassVar = {"features": 32, "units": 32, "step_ms": 40.0}

    def __init__(self, task: Task, **settings: float) -> None:
        super().__init__(task, **settings)
        self.summed = task.bins(self.settings["step_ms"])
        self.projection = nn.Linear(task.channels, self.size("features"))
        self.gru = nn.GRU(self.size("features"), self.size("units"), batch_first=True)
        self.readout = nn.Linear(self.size("units"), task.outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        sums = self.input_scaling(pooled(inputs, self.summed), self.summed)
        hidden, _ = self.gru(self.projection(dropout(sums, INPUT_DROPOUT, self.training)))
        return self.output_scaling(held(self.readout(hidden), self.summed, inputs.shape[1]))

    def describe(self, builder: GraphBuilder, source: str) -> str:
        sums = self.input_scaling.describe(builder, builder.pool(source, self.summed), self.summed)
        scores = append_layers(builder, self, sums, "projection", "gru", "readout")
        outputs = self.output_scaling.describe(builder, scores)
        return builder.hold(outputs, numbers(self.output_scaling.mean))

    def recipe(self) -> Recipe:
        step_ms = self.summed * self.task.bin_ms
        return Recipe(warm_up_ms=WARM_UP_STEPS * step_ms, scored_ms=SCORED_STEPS * step_ms)
