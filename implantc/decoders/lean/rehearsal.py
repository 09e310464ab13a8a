"""Training windows for a stepped decoder: the recorded ones, and new ones made from them.

A few minutes of data hold few movements, each with one sample of noise, and a recurrent network
learns both by heart. So a small encoding model first learns what the channels do, on average,
around a given behaviour. A made-up window is its answer to one stretch of behaviour, turned in a
random direction, plus what it could not explain of another stretch: real noise, correlations and
drift. Everything here comes from the training part.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor, nn

from implantc.decoders.stepped import SteppedDecoder
from implantc.decoders.trainer import Trainer
from implantc.errors import InputError
from implantc.recordings import Recording
from implantc.training import Recipe, bins_in
from implantc.training.windows import Batch, Windows

MADE_UP_SHARE = 0.35
TIME_WARP = 0.3
MOST_TURNED_COLUMNS = 3  # more labels than this are not one vector in space
# Steps can start in any bin. This many alignments are used, if they fit in this many sums.
MOST_PHASES, MOST_SUMS = 5, 20_000_000

# What the encoding model is told: the behaviour at these times from now, and its averages over
# these spans of the past, which stand for position where the labels are velocities.
LEADS_MS = (-300, -200, -100, -50, 0, 50, 100, 150, 200, 300, 400)
MEMORIES_MS = (400, 1250, 4000)
ENCODER_UNITS = 48
ENCODER_NOISE = 0.1
ENCODER_RECIPE = Recipe(
    batches=500, batch_size=512, warm_up_ms=0, scored_ms=0, learning_rate=0.02, ramp=0.0,
    weight_decay=0.3, checks=1,
)  # fmt: skip
CHECKED_STEPS = 4096


class Rehearsal:
    """Draws scaled sums [windows, steps, channels], and the labels of each step's bins."""

    def __init__(self, decoder: SteppedDecoder, trainer: Trainer, recipe: Recipe) -> None:
        steps = stepped(decoder, trainer)
        warm_up = bins_in(recipe.warm_up_ms, steps.bin_ms)
        self.scored = bins_in(recipe.scored_ms, steps.bin_ms)
        self.recorded = Windows([steps], 0, warm_up)
        self.task, self.scaling = decoder.task, decoder.output_scaling
        context = _context(self._behaviour(self.recorded.targets), steps.bin_ms)
        self.behaviour = Windows([replace(steps, inputs=context)], 0, warm_up)

        known = self.recorded.labelled
        examples = Recording(context[known], steps.bin_ms, steps.inputs[known], name=steps.name)
        self.encoder = _Encoder(context.shape[1], steps.channels)
        checked = [examples.part(0, CHECKED_STEPS)]
        teacher = Trainer([examples], checked, 0, trainer.device, "Modelling the channels")
        replace(teacher, length=trainer.length).fit(self.encoder, ENCODER_RECIPE)
        with torch.no_grad():
            self.unexplained = torch.from_numpy(steps.inputs[known])
            self.unexplained -= self.encoder(torch.from_numpy(examples.inputs))

    def _behaviour(self, labels: np.ndarray) -> np.ndarray:
        """Each step's mean standard score, or share of each class, and 0 where that is unknown."""
        if self.task.classifier:
            return (labels[..., None] == np.arange(self.task.outputs)).mean(1, dtype=np.float32)
        return self._scores(torch.from_numpy(labels)).nanmean(1).nan_to_num().numpy()

    def _scores(self, labels: Tensor) -> Tensor:
        by_bin = labels.unflatten(-1, (-1, self.task.outputs))
        return (by_bin - self.scaling.mean.cpu()) / self.scaling.deviation.cpu().clamp(min=1e-30)

    @torch.no_grad()
    def draw(self, count: int, groups: int) -> Batch:
        """Return `groups` batches of `count` windows, interleaved."""
        made_up = round(MADE_UP_SHARE * count) * groups
        sums, labels = self.recorded.draw(count * groups - made_up, self.scored, TIME_WARP)
        context, new_labels = self.behaviour.draw(made_up, self.scored, TIME_WARP)
        if not self.task.classifier and self.task.outputs <= MOST_TURNED_COLUMNS:
            context, new_labels = self._turned(context, new_labels)
        starts = torch.randint(len(self.unexplained), (made_up, 1))
        elsewhere = (starts + torch.arange(sums.shape[1])) % len(self.unexplained)
        new_sums = self.encoder(context).add_(nn.functional.embedding(elsewhere, self.unexplained))
        return torch.cat([sums, new_sums]), torch.cat([labels, new_labels])

    def _turned(self, context: Tensor, labels: Tensor) -> Batch:
        """Rotate or reflect each window's behaviour. Its context is linear in it, and follows."""
        windows, columns = len(context), self.task.outputs
        basis, triangle = torch.linalg.qr(torch.randn(windows, columns, columns))
        turns = basis * triangle.diagonal(dim1=1, dim2=2).sign()[:, None]  # so that all are alike
        scores = self._scores(labels).flatten(1, 2) @ turns
        turned_labels = scores * self.scaling.deviation.cpu() + self.scaling.mean.cpu()
        turned_context = context.view(windows, -1, columns) @ turns
        return turned_context.view_as(context), turned_labels.view_as(labels)


def stepped(decoder: SteppedDecoder, trainer: Trainer) -> Recording:
    """The training data with a row for each step: its scaled sums, and the labels that it gives.

    Those are of the bin that completes the step and of the bins before the next, side by side.
    """
    bins, summed = Windows(trainer.train, trainer.lag_bins, 0), decoder.summed
    phases = np.clip(MOST_SUMS * summed // bins.inputs.size, 1, min(summed, MOST_PHASES))
    runs = [
        (np.arange(first + phase + summed - 1, stop, summed), stop)
        for phase in np.arange(phases) * summed // phases
        for first, stop in zip(bins.edges[:-1], bins.edges[1:], strict=True)
    ]
    lengths = [len(ends) for ends, _ in runs]
    ends = np.concatenate([ends for ends, _ in runs])
    sums = np.zeros((len(ends), decoder.task.channels), np.float32)
    for age in range(summed):
        sums += bins.inputs[ends - age]
    held = ends[:, None] + np.arange(summed)
    labels = bins.targets.take(held, axis=0, mode="clip")
    labels[held >= np.repeat([stop for _, stop in runs], lengths)[:, None]] = np.nan
    name = trainer.train[-1].name
    if np.isnan(labels).all():
        raise InputError(
            f"The training part of {name} has no label after a whole step of {summed} bins. "
            "Check --behavior, or shorten the step with --set step_ms=MS."
        )
    return Recording(
        decoder.input_scaling(torch.from_numpy(sums), summed).numpy(),
        decoder.step_ms,
        labels.reshape(len(ends), summed * labels.shape[2]),
        name=name,
        resets=np.setdiff1d(np.cumsum(lengths), [0, len(ends)]),
    )


def _context(behaviour: np.ndarray, step_ms: float) -> np.ndarray:
    leads = sorted({round(lead / step_ms) for lead in LEADS_MS})
    columns = [np.roll(behaviour, -lead, axis=0) for lead in leads]
    for memory_ms in MEMORIES_MS:
        average = lfilter([1.0], [1.0, -np.exp(-step_ms / memory_ms)], behaviour, axis=0)
        columns.append(average / (np.sqrt(np.mean(average**2)) or 1.0))
    return np.hstack(columns, dtype=np.float32)


class _Encoder(nn.Module):
    """From the context of a step to the mean of its scaled sums."""

    def __init__(self, columns: int, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(columns, ENCODER_UNITS),
            nn.SiLU(),
            nn.Linear(ENCODER_UNITS, ENCODER_UNITS),
            nn.SiLU(),
            nn.Linear(ENCODER_UNITS, channels),
        )

    def forward(self, context: Tensor) -> Tensor:
        if self.training:
            context = context + ENCODER_NOISE * torch.randn_like(context)
        return self.layers(context)
