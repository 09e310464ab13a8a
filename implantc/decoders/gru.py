"""The streaming GRU: one step for each sum of about 40 ms, with the output held in between."""

from typing import ClassVar

from torch import Tensor, nn

from implantc.decoders.base import Task
from implantc.decoders.layers import append_layers, dropout
from implantc.decoders.stepped import SteppedDecoder
from implantc.ir.graph_builder import GraphBuilder
from implantc.training import Recipe

INPUT_DROPOUT = 0.3
WARM_UP_STEPS = 8
SCORED_STEPS = 40


class StreamingGru(SteppedDecoder):
    defaults: ClassVar = {"features": 32, "units": 32, "step_ms": 40.0}

    def __init__(self, task: Task, **settings: float) -> None:
        super().__init__(task, **settings)
        self.projection = nn.Linear(task.channels, self.size("features"))
        self.gru = nn.GRU(self.size("features"), self.size("units"), batch_first=True)
        self.readout = nn.Linear(self.size("units"), task.outputs)

    def steps(self, sums: Tensor) -> Tensor:
        hidden, _ = self.gru(self.projection(dropout(sums, INPUT_DROPOUT, self.training)))
        return self.readout(hidden)

    def describe_step(self, builder: GraphBuilder, sums: str) -> str:
        return append_layers(builder, self, sums, "projection", "gru", "readout")

    def recipe(self) -> Recipe:
        step_ms = self.step_ms
        return Recipe(warm_up_ms=WARM_UP_STEPS * step_ms, scored_ms=SCORED_STEPS * step_ms)
