"""AEGRU (arXiv 2410.22283): five GRU steps over the last 400 ms, run afresh in every bin.

    mu = BatchNorm(W log(softplus(sum)) + b);  h = LayerNorm(GRU(mu, h));  output = V h + c

In training the GRU gets a noisy sample around mu, from which a second branch must also rebuild the
counts as Poisson rates.
"""

import math
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from implantc.decoders.base import Task
from implantc.decoders.layers import append_layers, dropout, dropout_mask
from implantc.decoders.trainer import Trainer, prune, zeros_frozen
from implantc.decoders.windowed.sliding_window import WindowedDecoder
from implantc.importers import operations
from implantc.importers.from_torch.copies import numbers
from implantc.ir.cells import GruVariant
from implantc.ir.graph import Curve, Function
from implantc.ir.graph_builder import GraphBuilder, floats
from implantc.training import Error, Recipe

VARIANCE_UNITS = 128
LATENT_LIMIT = 10.0
DROPOUT = 0.5
RESAMPLED = 0.5  # the chance that training replaces a count by a Poisson draw around it
ERROR_WEIGHT = 10.0  # against the Poisson likelihood
PRUNED = 0.5
LOWEST_FEATURE = -8.0  # in deviations; far below it, softplus underflows
PUBLISHED_LAYERS = {
    "encoder.fc1_mu": "encoder",
    "encoder.bn_mu": "encoder_norm",
    "gru_cells.0": "gru",
    "lns.0": "norm",
    "fc.fc_layer": "readout",
}


class Aegru(WindowedDecoder):
    defaults: ClassVar = {"features": 32, "units": 32}
    blocks, block_ms = 5, 80.0
    scale_counts = False

    def __init__(self, task: Task, **settings: float) -> None:
        super().__init__(task, **settings)
        features, units = self.size("features"), self.size("units")
        self.encoder = nn.Linear(task.channels, features)
        self.encoder_norm = nn.BatchNorm1d(features)
        self.gru = nn.GRUCell(features, units)
        self.norm = nn.LayerNorm(units)
        self.readout = nn.Linear(units, task.outputs)
        self.auxiliary = nn.ModuleDict(
            {
                "log_variance": nn.Sequential(
                    nn.Linear(task.channels, VARIANCE_UNITS),
                    nn.ReLU(),
                    nn.Linear(VARIANCE_UNITS, features),
                ),
                "log_rates": nn.Linear(features, task.channels),
            }
        )

    def decode(self, sums: Tensor) -> Tensor:
        return self.readout(self._states(self._latent(_compressed(sums)))[:, -1])

    def _latent(self, compressed: Tensor) -> Tensor:
        return self.encoder_norm(self.encoder(compressed).flatten(0, 1)).view(
            len(compressed), self.blocks, -1
        )

    def _states(self, latent: Tensor) -> Tensor:
        states = [latent.new_zeros(len(latent), self.gru.hidden_size)]
        for step in latent.unbind(1):
            states.append(self.norm(self.gru(step, states[-1])))
        return torch.stack(states[1:], dim=1)

    def sample_loss(self, sums: Tensor, block_targets: Tensor, error: Error) -> Tensor:
        counted = not self.task.continuous
        if counted:
            sums = torch.where(dropout_mask(sums, RESAMPLED) > 0, sums, torch.poisson(sums))
        compressed = _compressed(sums)
        mean = self._latent(compressed).clamp(-LATENT_LIMIT, LATENT_LIMIT)
        deviation = (self.auxiliary["log_variance"](compressed) / 2).exp()
        latent = mean + deviation * torch.randn_like(mean)
        scores = self.readout(dropout(self._states(latent), DROPOUT, self.training))
        rebuilt = self.auxiliary["log_rates"](latent)
        # Features are not counts, so their likelihood is Gaussian.
        likelihood = functional.poisson_nll_loss if counted else functional.mse_loss
        decoding = error(self.output_scaling(scores), block_targets)
        return likelihood(rebuilt, sums) + ERROR_WEIGHT * decoding

    def describe(self, builder: GraphBuilder, source: str) -> str:
        newest = self.describe_sum(builder, source)
        if self.task.continuous:
            newest = builder.clip(newest, LOWEST_FEATURE, math.inf)
        newest = builder.emit(Function, "compressed", (newest,), (Curve.SOFTPLUS, Curve.LOG))
        blocks = self.describe_blocks(builder, newest, empty=math.log(math.log(2)))
        builder.layer = "gru"
        gru = self.gru
        weights = [
            numbers(each) for each in (gru.weight_ih, gru.bias_ih, gru.weight_hh, gru.bias_hh)
        ]
        hidden = builder.constant(floats(0, gru.hidden_size), "first_state")
        for block in blocks:
            latent = append_layers(builder, self, block, "encoder", "encoder_norm")
            updated = operations.gru(builder, latent, hidden, GruVariant.RESET_AFTER, *weights)
            hidden = append_layers(builder, self, updated, "norm")
        return self.output_scaling.describe(
            builder, append_layers(builder, self, hidden, "readout")
        )

    def recipe(self) -> Recipe:
        quicker = replace(super().recipe(), batches=1500, learning_rate=0.01)
        return replace(quicker, weight_decay=0.2, max_gradient_norm=10.0)

    def compress(self, trainer: Trainer) -> None:
        weights = [self.encoder.weight, self.gru.weight_ih, self.gru.weight_hh, self.readout.weight]
        prune(weights, PRUNED)
        with zeros_frozen(weights):
            trainer.stage("Pruning", 0.4, 0.4).fit(self, self.recipe())

    @classmethod
    def from_published(cls, state: dict[str, Tensor]) -> dict[str, Tensor]:
        pruned = (key.removesuffix("_mask") for key in state if key.endswith("_mask"))
        state = state | {key: state[f"{key}_orig"] * state[f"{key}_mask"] for key in pruned}
        parts = {key: key.rpartition(".") for key in state}
        return {
            f"{PUBLISHED_LAYERS[layer]}.{name}": state[key]
            for key, (layer, _, name) in parts.items()
            if layer in PUBLISHED_LAYERS
        }


def _compressed(sums: Tensor) -> Tensor:
    return functional.softplus(sums.clamp(min=LOWEST_FEATURE)).log()
