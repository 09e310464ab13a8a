"""The streaming GRU: one step for each sum of about 40 ms, with the output held in between."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from implantc.decoders.base import Task
from implantc.decoders.layers import append_layers, rows, while_held
from implantc.decoders.stepped import SteppedDecoder
from implantc.ir.graph_builder import GraphBuilder
from implantc.training import Error, Recipe

TIME_WARP = 0.2
WARM_UP_STEPS = 8
SCORED_STEPS = 40


class StreamingGru(SteppedDecoder):
    defaults: ClassVar = {"features": 32, "units": 32, "step_ms": 40.0}
    clips_outliers = tracks = True

    def __init__(self, task: Task, **settings: float) -> None:
        super().__init__(task, **settings)
        self.projection = nn.Linear(task.channels, self.size("features"))
        self.gru = nn.GRU(self.size("features"), self.size("units"), batch_first=True)
        self.readout = nn.Linear(self.size("units"), task.outputs)

    def steps(self, sums: Tensor) -> Tensor:
        hidden, _ = self.gru(self.projection(self.disturbance(sums) if self.training else sums))
        return self.readout(hidden)

    def describe_step(self, builder: GraphBuilder, sums: str) -> str:
        return append_layers(builder, self, sums, "projection", "gru", "readout")

    def training_loss(self, inputs: Tensor, targets: Tensor, error: Error) -> Tensor:
        """Play each window a little faster or slower, by skipping or repeating steps.

        A few minutes of data hold few movements, and a GRU would learn their timing by heart.
        """
        sums = self.scaled_sums(inputs)
        windows, steps, _ = sums.shape
        labels = while_held(targets, self.summed, steps + 1)  # the extra step has only NaN
        pace = sums.new_empty(windows, 1).uniform_(1 - TIME_WARP, 1 + TIME_WARP)
        played = (pace * torch.arange(steps, device=sums.device)).round().long()
        outputs = self.output_scaling(self.steps(rows(sums, played.clamp(max=steps - 1))))
        held = outputs[:, :, None].expand(-1, -1, self.summed, -1)
        return error(held, rows(labels, played.clamp(max=steps)))

    def recipe(self) -> Recipe:
        return Recipe(
            warm_up_ms=WARM_UP_STEPS * self.step_ms,
            scored_ms=SCORED_STEPS * self.step_ms,
            learning_rate=0.02,
            weight_decay=0.15,
        )
