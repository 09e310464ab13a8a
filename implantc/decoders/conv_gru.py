"""GRU-t2 of the Primate Whisperers (arXiv 2409.04428), streamed.

Two convolutions, each max-pooled, make a keypoint every 16 ms. A GRU decodes the keypoints, and
straight lines join its outputs. A keypoint sees 20 ms past its own time, and a line needs the next
keypoint, so the output describes the behaviour of 32 ms earlier.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn

from implantc.decoders.base import Decoder, Task
from implantc.decoders.layers import append_layers, causal, delayed, dropout, grouped, held
from implantc.ir.graph import Operator, Pooling
from implantc.ir.graph_builder import GraphBuilder
from implantc.training import Recipe, bins_in

STAGES_MS = ((12.0, 8.0), (24.0, 16.0))  # each convolution's span, and the period after its pooling
LOOKAHEAD_MS = 32.0
DROPOUT = 0.2
WARM_UP_KEYPOINTS, SCORED_KEYPOINTS = 16, 64


class ConvGru(Decoder):
    defaults: ClassVar = {"features": 10, "units": 20}
    published_unscaled = True

    def __init__(self, task: Task, **settings: float) -> None:
        super().__init__(task, **settings)
        features, units = self.size("features"), self.size("units")
        self.lag_bins = task.bins(LOOKAHEAD_MS)
        self.conv, self.factors, self.period = nn.ModuleList(), [], 1
        for width, (span_ms, period_ms) in zip((task.channels, features), STAGES_MS, strict=True):
            step_ms = self.period * task.bin_ms
            self.conv.append(nn.Conv1d(width, features, bins_in(span_ms, step_ms)))
            self.factors.append(bins_in(period_ms, step_ms))
            self.period *= self.factors[-1]
        self.gru = nn.GRU(features, units, batch_first=True)
        self.norm = nn.LayerNorm(units)
        self.readout = nn.Linear(units, task.outputs)

    @property
    def width(self) -> int:
        return max(super().width, self.get_parameter("conv.0.weight")[:, 0].numel())

    def forward(self, inputs: Tensor) -> Tensor:
        values = self.input_scaling(inputs)
        for conv, factor in zip(self.conv, self.factors, strict=True):
            values = causal(conv, dropout(values, DROPOUT, self.training))
            values = grouped(values, factor).amax(2)
        keypoints = self.readout(self.norm(self.gru(values)[0]))
        # A staircase averaged over the width of one stair is the line between its corners.
        stairs = held(keypoints, self.period, inputs.shape[1])
        lines = torch.stack([delayed(stairs, age) for age in range(self.period)]).mean(0)
        return self.output_scaling(lines)

    def describe(self, builder: GraphBuilder, source: str) -> str:
        values = self.input_scaling.describe(builder, source)
        for index, factor in enumerate(self.factors):
            builder.layer = f"conv.{index}"
            values = peak = append_layers(builder, self, values, builder.layer)
            for age in range(1, factor):
                peak = builder.binary(Operator.MAXIMUM, peak, builder.delay(values, age))
            values = builder.pool(peak, factor, Pooling.LAST)
        lines = append_layers(builder, self, values, "gru", "norm", "readout")
        if self.period > 1:
            builder.layer = "interpolation"
            total = builder.window_sum(builder.hold(lines), self.period)
            lines = builder.multiply(total, 1 / self.period, "mean")
        return self.output_scaling.describe(builder, lines)

    def recipe(self) -> Recipe:
        keypoint_ms = self.period * self.task.bin_ms
        return Recipe(
            batch_size=32,
            warm_up_ms=WARM_UP_KEYPOINTS * keypoint_ms,
            scored_ms=SCORED_KEYPOINTS * keypoint_ms,
        )

    @classmethod
    def from_published(cls, state: dict[str, Tensor]) -> dict[str, Tensor]:
        state = {key.removeprefix("net."): tensor for key, tensor in state.items()}
        for kind in ("weight", "bias"):
            state[f"gru.{kind}_ih_l0"] = state[f"grus.0.{kind}_ih"]
            state[f"gru.{kind}_hh_l0"] = state[f"grus.0.{kind}_hh"]
            state[f"norm.{kind}"] = state[f"lynm.0.{kind}"]
            state[f"readout.{kind}"] = torch.cat([state[f"fc.{axis}.{kind}"] for axis in "xy"])
        return state
