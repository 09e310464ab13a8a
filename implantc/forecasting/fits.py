"""Training on several recordings, and adapting to a new one with a few trials or none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from implantc.forecasting.diffusion import Diffusion, masked_error, padded
from implantc.forecasting.forecaster import Forecaster, mean_behaviour
from implantc.forecasting.steps import Known, Steps
from implantc.recordings import Recording
from implantc.recordings.matching import ABSENT, channel_key, positions
from implantc.recordings.recording import folded
from implantc.training import Recipe, descend
from implantc.training.optimizers import AdamW

RECIPE = Recipe(
    batches=2500,  # times the square root of the number of recordings
    batch_size=60,
    learning_rate=0.004,
    ramp=0.1,
    weight_decay=0.1,
    optimizer=partial(AdamW, memory=0.99, fused=True),
    checks=10,
)
ADAPTING = replace(RECIPE, batches=500, learning_rate=0.01, weight_decay=1.0)
PAPER_RATE = 0.001
RECORDINGS_PER_BATCH = 4
CHECKED_WINDOWS = 2000
# Slow drift tells a network where in the session it is, and so lets it learn the future by heart.
# Each neuron's history is shifted at random, by this times neurons / windows, in deviations.
DRIFT, MOST_DRIFT = 27.0, 0.7


@dataclass(frozen=True)
class Run:
    effort: float
    shuffle: bool
    seed: int
    device: torch.device


def train(
    blank: Forecaster, parts: Sequence[Recording], validation: Sequence[Recording], run: Run
) -> Forecaster:
    recipe = replace(RECIPE, batches=round(RECIPE.batches * math.sqrt(len(parts))))
    if blank.size == "paper":
        recipe = replace(recipe, learning_rate=PAPER_RATE)
    return _fitted(blank, blank.new_module(), parts, validation, recipe, run)


def nearest(forecaster: Forecaster, part: Recording, candidates: Sequence[int]) -> int:
    """The known recording whose embedding best forecasts this one's activity. No label is read."""
    if len(candidates) == 1:
        return candidates[0]
    errors = []
    for index in candidates:
        like = forecaster.known[index]
        guess = borrowed(forecaster, index, Known.of(part, "", like))
        steps = guess.steps(part, 0)
        windows = steps.spread(CHECKED_WINDOWS)
        activity, _ = guess.module.run(steps.past(windows), 0, like.outputs)
        truth = steps.activity(windows)[:, steps.history :]
        errors.append(masked_error(activity[None], truth[None]))
    return candidates[int(np.argmin(errors))]


def borrowed(forecaster: Forecaster, index: int, new: Known) -> Forecaster:
    """A forecaster for `new` alone, with the embedding of a known recording.

    Neurons are matched by name where both sides have names, and else by position. One without a
    match starts at zero.
    """
    old = forecaster.known[index]
    neurons = [each if each < old.neurons else -1 for each in range(new.neurons)]
    if old.channel_names and new.channel_names:
        neurons = positions(new.channel_names, old.channel_names, channel_key)
    outputs = positions(new.output_names, old.output_names, folded)
    if not outputs or ABSENT in outputs:
        outputs = [each % old.outputs for each in range(new.outputs)]
    weights = dict(forecaster.weights)
    for name, table in forecaster.weights.items():
        if name.startswith("embeddings.neurons"):
            weights[name] = table[[index]][:, neurons] * (np.array(neurons) >= 0)[:, None]
        elif name.startswith("embeddings.outputs"):
            weights[name] = table[[index]][:, outputs]
        elif name.startswith("embeddings."):
            weights[name] = table[[index]]
    return replace(forecaster, known=(new,), weights=weights)


def adapt(start: Forecaster, trials: Recording, run: Run) -> Forecaster:
    """Fit the embedding alone. Nothing is validated, so that no other label is used."""
    module = start.loaded_module()
    module.network.unet.requires_grad_(False)
    return _fitted(start, module, [trials], [], ADAPTING, run)


def _fitted(
    start: Forecaster,
    module: Diffusion,
    parts: Sequence[Recording],
    validation: Sequence[Recording],
    recipe: Recipe,
    run: Run,
) -> Forecaster:
    data = [start.steps(part, index) for index, part in enumerate(parts)]
    checked = [start.steps(part, index) for index, part in enumerate(validation)]

    def batch_loss() -> Tensor:
        windows, which = draw(data, recipe.batch_size, shuffle=run.shuffle)
        return module.loss(windows.to(run.device), which.to(run.device))

    descend(
        module,
        batch_loss,
        partial(_validate, module, checked),
        replace(recipe, batches=max(1, round(recipe.batches * run.effort))),
        seed=run.seed,
        device=run.device,
        description="Training the forecaster",
    )
    weights = {name: each.numpy() for name, each in module.network.state_dict().items()}
    return replace(start, weights=weights)


def draw(data: Sequence[Steps], count: int, *, shuffle: bool) -> tuple[Tensor, Tensor]:
    """Windows of a few recordings, padded with NaN to the widest, and those recordings' indices."""
    which = torch.randperm(len(data))[:RECORDINGS_PER_BATCH]
    neurons = max(data[index].known.neurons for index in which)
    outputs = max(each.known.outputs for each in data)
    batch = []
    for steps in (data[index] for index in which):
        windows = torch.randint(len(steps), (count // len(which),))
        activity = steps.activity(windows)
        drift = min(DRIFT * steps.known.neurons / len(steps), MOST_DRIFT)
        activity[:, : steps.history] += drift * torch.randn_like(activity[:, :1])
        if shuffle:
            activity = activity.take_along_dim(torch.rand_like(activity[:, :1]).argsort(2), 2)
        behaviour = steps.behaviour(windows)
        batch.append(torch.cat([padded(activity, neurons), padded(behaviour, outputs)], dim=2))
    return torch.stack(batch), which


def _validate(module: Diffusion, checked: Sequence[Steps]) -> float:
    """About the mean forecast's R2, over horizons and recordings."""
    errors = []
    for index, steps in enumerate(checked):
        windows = steps.spread(CHECKED_WINDOWS)
        forecasts = mean_behaviour(module, steps, index, windows)[:, steps.history :]
        errors.append(masked_error(forecasts[None], steps.truth(windows)[None]))
    return 1 - float(np.mean(errors)) if errors else math.nan
