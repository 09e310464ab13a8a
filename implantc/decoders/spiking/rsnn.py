"""tinyRSNN and bigRSNN (Liu et al. 2024): recurrent LIF neurons with learned time constants.

In the published step, every right-hand side has the values from before the step:

    s  = u > 1                          p' = W_in x + W_rec s       q' = W_out s
    i' = a i + p                        j' = a_out j + q
    u' = (b u + (1 - b) i) (1 - s)      y' = b_out y + (1 - b_out) j

So an input takes five bins to reach the output, y'. That is 20 ms at 4 ms bins, but would be a
quarter of a second at 50 ms. With wider bins each line therefore uses this bin's values:

    i' = a i + W_in x + W_rec s;  u' = b u (1 - s) + (1 - b) i';  s' = u' > 1
    j' = a_out j + W_out s';  y' = b_out y + (1 - b_out) j'
"""

import copy
import math
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from implantc.decoders.base import Task
from implantc.decoders.layers import append_layers, delayed, integrated
from implantc.decoders.spiking.hidden_layer import (
    SpikingDecoder,
    describe_integrator,
    describe_neurons,
)
from implantc.decoders.spiking.neurons import Neurons
from implantc.decoders.trainer import Trainer, prune, zeros_frozen
from implantc.importers.from_torch.copies import numbers
from implantc.ir.cells import LifReset
from implantc.ir.graph import Floats
from implantc.ir.graph_builder import GraphBuilder, floats
from implantc.training import Error, Recipe
from implantc.training.optimizers import Smorms3

WIDEST_PIPELINED_MS = 4.04  # 4 ms, give or take the rounding of timestamps
BINS_TO_SPIKE = 3  # in the pipeline, from an input or a spike to the first spike that it causes
BINS_TO_OUTPUT = 2  # and from a spike to the output
FIRST_OUTPUT = -0.01
HIDDEN_MS = (20.0, 10.0)  # membrane and synapse; a time constant is this times softplus(parameter)
SLOWER = 2.0  # added to the starting parameters at wide bins, or a neuron would forget each bin
FULL_PACE_UNITS = 64

# Activity is counted in spikes per neuron in two seconds.
ACTIVITY_MS = 2000.0
LEAST_SPIKES, SILENCE_PENALTY = 0.001, 100.0
# Published for tinyRSNN alone. Without it, bigRSNN can fall into a state in which nearly every
# neuron fires in every bin, too far above threshold for any gradient to bring it back.
MOST_SPIKES, EXCESS_PENALTY = 10.0, 0.01

# In percent of each matrix. Pruning stops when it costs more than this share of the training score.
FIRST_PRUNING, COARSE_STEP, FINE_STEP, MOST_PRUNING = 40, 10, 5, 80
PRUNING_TOLERANCE = 0.02


class Rsnn(SpikingDecoder):
    heads_ms: ClassVar[tuple[tuple[float, float], ...]]  # the readouts that are averaged
    batches: ClassVar[int]
    batch_size: ClassVar[int]

    def __init__(self, task: Task, **settings: float) -> None:
        super().__init__(task, **settings)
        units, readouts = self.size("units"), len(self.heads_ms) * task.outputs
        self.pipelined = task.bin_ms <= WIDEST_PIPELINED_MS
        self.recurrent = nn.Linear(units, units, bias=False)
        self.readout = nn.Linear(units, readouts, bias=False)
        nn.init.normal_(self.recurrent.weight, std=0.5 / math.sqrt(units))
        nn.init.normal_(self.readout.weight, std=1 / math.sqrt(units))
        # The first row is for membranes and the second for synapses.
        self.hidden_times = nn.Parameter(torch.rand(2, units) + (0 if self.pipelined else SLOWER))
        self.readout_times = nn.Parameter(torch.ones(2, readouts))

    def decays(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """b, a, b_out and a_out, each exp(-bin width / time constant)."""

        def decay(parameter: Tensor, milliseconds: Tensor) -> Tensor:
            return torch.exp(-self.task.bin_ms / (milliseconds * functional.softplus(parameter)))

        heads_ms = self.readout_times.new_tensor(self.heads_ms).T
        hidden = decay(self.hidden_times, self.hidden_times.new_tensor(HIDDEN_MS)[:, None])
        readout = decay(self.readout_times, heads_ms.repeat_interleave(self.task.outputs, dim=1))
        return hidden[0], hidden[1], readout[0], readout[1]

    def neurons(self) -> Neurons:
        membrane, synapse, _, _ = self.decays()
        constants = torch.stack([synapse, membrane, 1 - membrane])
        delay = BINS_TO_SPIKE if self.pipelined else 1
        return Neurons(constants, self.recurrent.weight, delay, refractory=self.pipelined)

    def hidden_spikes(self, inputs: Tensor) -> Tensor:
        return self.spikes(delayed(self.drive(inputs), BINS_TO_SPIKE * self.pipelined))

    def read_out(self, spikes: Tensor) -> Tensor:
        _, _, membrane, synapse = self.decays()
        drive = delayed(self.readout(spikes), BINS_TO_OUTPUT * self.pipelined)
        charge = (1 - membrane) * integrated(drive, synapse)
        charge[:, 0] += FIRST_OUTPUT * membrane
        heads = integrated(charge, membrane)
        return self.output_scaling(heads.unflatten(2, (-1, self.task.outputs)).mean(2))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.read_out(self.hidden_spikes(inputs))

    def training_loss(self, inputs: Tensor, targets: Tensor, error: Error) -> Tensor:
        spikes = self.hidden_spikes(inputs)
        return self.regularised(error(self.read_out(spikes), targets), spikes)

    def regularised(self, error: Tensor, spikes: Tensor) -> Tensor:
        """The root of the error, with penalties on silent neurons and on a busy population."""
        counts = spikes.sum(1) * (ACTIVITY_MS / self.task.bin_ms / spikes.shape[1])
        silence = (LEAST_SPIKES - counts).relu().square().mean()
        excess = (counts.mean(1) - MOST_SPIKES).relu().square().mean()
        return error.sqrt() + SILENCE_PENALTY * silence + EXCESS_PENALTY * excess

    def optimizer(self, weights: list[Tensor]) -> Smorms3:
        """Slow the weights that sum over neurons by their number, or every neuron soon fires."""
        pace = min(1.0, FULL_PACE_UNITS / self.size("units"))
        return Smorms3(weights, {self.recurrent.weight: pace, self.readout.weight: pace})

    def recipe(self) -> Recipe:
        return Recipe(
            batches=self.batches,
            batch_size=self.batch_size,
            learning_rate=0.03,
            ramp=0.0,
            weight_decay=0.0,
            optimizer=self.optimizer,
        )

    def describe(self, builder: GraphBuilder, source: str) -> str:
        membrane, synapse, readout_membrane, readout_synapse = map(numbers, self.decays())
        drive = self.describe_drive(builder, source)
        builder.layer = "hidden"
        last_spikes = builder.state(floats(0, len(membrane)), "last_spikes")
        drive = builder.add(drive, append_layers(builder, self, last_spikes, "recurrent"), "drive")
        current = self._describe_synapse(builder, drive, synapse)
        reset = LifReset.ZERO_REFRACTORY if self.pipelined else LifReset.ZERO
        spikes = describe_neurons(builder, builder.multiply(current, 1 - membrane), reset, membrane)
        builder.set_next(last_spikes, spikes)

        builder.layer = "readout"
        drive = append_layers(builder, self, last_spikes if self.pipelined else spikes, "readout")
        current = self._describe_synapse(builder, drive, readout_synapse)
        charge = builder.multiply(current, 1 - readout_membrane)
        _, heads = describe_integrator(builder, charge, readout_membrane, "potential", FIRST_OUTPUT)
        if len(self.heads_ms) > 1:
            total, *others = builder.split(heads, ["head"] * len(self.heads_ms))
            for head in others:
                total = builder.add(total, head)
            heads = builder.multiply(total, 1 / len(self.heads_ms), "mean")
        return self.output_scaling.describe(builder, heads)

    def _describe_synapse(self, builder: GraphBuilder, drive: str, decay: Floats) -> str:
        """Return the current that charges the membrane in this bin."""
        if not self.pipelined:
            return describe_integrator(builder, drive, decay, "current")[1]
        arriving = builder.state(floats(0, len(decay)), "arriving")
        builder.set_next(arriving, drive)
        return describe_integrator(builder, arriving, decay, "current")[0]

    @classmethod
    def from_published(cls, state: dict[str, Tensor]) -> dict[str, Tensor]:
        heads = range(3, 3 + len(cls.heads_ms))
        kinds = ("mem", "syn")
        return {
            "input.weight": state["con1.op.weight"],
            "recurrent.weight": state["con2.op.weight"],
            "readout.weight": torch.cat([state[f"con{head}.op.weight"] for head in heads]),
            "hidden_times": torch.stack([state[f"group2.{kind}_param"] for kind in kinds]),
            "readout_times": torch.stack(
                [
                    torch.cat([state[f"group{head}.{kind}_param_readout"] for head in heads])
                    for kind in kinds
                ]
            ),
        }


class TinyRsnn(Rsnn):
    defaults: ClassVar = {"units": 64}
    heads_ms = ((50.0, 10.0),)
    batches, batch_size = 3000, 32

    def compress(self, trainer: Trainer) -> None:
        """Prune ever more of each matrix, retraining from the dense network each time."""
        weights = [self.input.weight, self.recurrent.weight, self.readout.weight]
        recipe = self.recipe()
        accepted = dense = copy.deepcopy(self.state_dict())
        dense_score = trainer.score(self, recipe, trainer.train)
        percent, step = FIRST_PRUNING, COARSE_STEP
        while percent <= MOST_PRUNING:
            self.load_state_dict(dense)
            for weight in weights:
                prune([weight], percent / 100)
            with zeros_frozen(weights):
                trainer.stage(f"Pruning {percent} %", 0.25, 0.5).fit(self, recipe)
            loss = dense_score - trainer.score(self, recipe, trainer.train)
            if loss <= PRUNING_TOLERANCE * abs(dense_score):
                accepted, percent = copy.deepcopy(self.state_dict()), percent + step
                if step == FINE_STEP:  # the next level is the one that failed
                    break
            elif step == COARSE_STEP:
                percent, step = percent - FINE_STEP, FINE_STEP
            else:
                break
        self.load_state_dict(accepted)

    def footprint_bytes(self) -> int:
        return super().footprint_bytes() // 2  # published in half precision


class BigRsnn(Rsnn):
    defaults: ClassVar = {"units": 1024}
    heads_ms = ((50.0, 10.0), (20.0, 5.0), (20.0, 20.0), (30.0, 10.0), (100.0, 30.0))
    batches, batch_size = 400, 16
