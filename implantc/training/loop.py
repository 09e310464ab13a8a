"""Gradient descent on windows, keeping the checkpoint with the best validation score."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from implantc.console import progress
from implantc.errors import InputError
from implantc.recordings import Recording
from implantc.scoring import score
from implantc.training.recipe import Recipe, bins_in
from implantc.training.runtime import seeded, threads_for, torch_device
from implantc.training.windows import Batch, Windows

# error(outputs, targets): the mean loss over the targets that are not NaN.
Error = Callable[[Tensor, Tensor], Tensor]

# Validation windows are this many times longer than training's, so that drift counts against a
# checkpoint, and yet they run side by side.
VALIDATION_STRETCH = 8


def fit(
    module: nn.Module,
    train: Sequence[Recording],
    validation: Sequence[Recording],
    recipe: Recipe,
    *,
    seed: int = 0,
    device: str | torch.device = "cpu",
    description: str = "Training",
    draw: Callable[[], Batch] | None = None,
    validate: Callable[[], float] | None = None,
) -> float:
    """Train the module in place, and return the validation score of the checkpoint it is left at.

    The module maps raw inputs [batch, bins, channels], from reset, to [batch, bins, outputs] in
    the labels' units, or to class scores. One whose loss is more than its outputs' error has a
    method `training_loss(inputs, targets, error)`. It ends on the CPU in evaluation mode, and may
    end as it started. Where validation has nothing to score, it ends at the last batch.
    `draw` makes each batch for `training_loss`, in place of random windows of `train`, and
    `validate` scores the module as it stands, in place of its outputs on `validation`.
    """
    device = torch_device(device)
    windows = windows_for(train, recipe)
    if not len(windows.labelled):
        raise InputError(
            f"The training part of {train[0].name} has no labelled bins. "
            "Check --behavior, or choose another --split."
        )
    error = _class_error if train[0].classes else _relative_error(windows.targets, device)
    scored = bins_in(recipe.scored_ms, train[0].bin_ms)
    draw = draw or partial(windows.draw, recipe.batch_size, scored)
    checks = {-(-recipe.batches * (check + 1) // recipe.checks) for check in range(recipe.checks)}

    with seeded(seed, device), threads_for(module), progress(description, recipe.batches) as tick:
        module.to(device)
        best = _BestCheckpoint(module, validate or _scorer(module, validation, recipe, device))
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        optimizer = recipe.optimizer(
            parameters, lr=recipe.learning_rate, weight_decay=recipe.weight_decay
        )
        for batch in range(recipe.batches):
            inputs, targets = (each.to(device) for each in draw())
            optimizer.zero_grad()
            with torch.enable_grad():
                _loss(module.train(), inputs, targets, error).backward()
            if nn.utils.clip_grad_norm_(parameters, recipe.max_gradient_norm).isfinite():
                for group in optimizer.param_groups:
                    group["lr"] = recipe.rate(batch) * group.get("pace", 1.0)
                optimizer.step()
            if batch + 1 in checks:
                best.consider()
            tick(1)
        optimizer.zero_grad()
        module.load_state_dict(best.state)
        module.cpu().eval()
    return best.score


def evaluate(module: nn.Module, recordings: Sequence[Recording], recipe: Recipe) -> float:
    """Score a module on the CPU as `fit` does: by mean R2, or the share of right classes."""
    with threads_for(module):
        return _scorer(module, recordings, recipe, torch.device("cpu"))()


class _BestCheckpoint:
    def __init__(self, module: nn.Module, validate: Callable[[], float]) -> None:
        self.module, self.validate = module, validate
        self.score = math.nan
        self.consider()

    def consider(self) -> None:
        latest = self.validate()
        if latest >= self.score or math.isnan(self.score):
            self.score, self.state = latest, copy.deepcopy(self.module.state_dict())


def windows_for(recordings: Sequence[Recording], recipe: Recipe) -> Windows:
    warm_up = bins_in(recipe.warm_up_ms, recordings[0].bin_ms) if recipe.warm_up_ms else 0
    return Windows(recordings, recipe.lag_bins, warm_up)


def _scorer(
    module: nn.Module, recordings: Sequence[Recording], recipe: Recipe, device: torch.device
) -> Callable[[], float]:
    windows, classes = windows_for(recordings, recipe), bool(recordings[0].classes)
    window_ms = recipe.warm_up_ms + recipe.scored_ms
    scored = VALIDATION_STRETCH * bins_in(window_ms, recordings[0].bin_ms)

    @torch.no_grad()
    def validate() -> float:
        decoded, labels = [], []
        for inputs, targets in windows.cover(scored):
            outputs = module.eval()(inputs.to(device)).flatten(0, 1).cpu()
            decoded.append(outputs.argmax(1, keepdim=True) if classes else outputs)
            labels.append(targets.flatten(0, 1))
        return score(torch.cat(decoded).numpy(), torch.cat(labels).numpy(), classes=classes)

    return validate


def _loss(module: nn.Module, inputs: Tensor, targets: Tensor, error: Error) -> Tensor:
    own_loss = getattr(module, "training_loss", None)
    return own_loss(inputs, targets, error) if own_loss else error(module(inputs), targets)


def _class_error(outputs: Tensor, targets: Tensor) -> Tensor:
    classes = targets.nan_to_num(-1).long().flatten()
    total = functional.cross_entropy(
        outputs.flatten(0, -2), classes, ignore_index=-1, reduction="sum"
    )
    return total / (classes >= 0).sum().clamp(min=1)


def _relative_error(labels: np.ndarray, device: torch.device) -> Error:
    """Squared error in units of each output's variance, which is about 1 - R2."""
    deviation = np.ma.masked_invalid(labels).astype(np.float64).std(axis=0).filled(0)
    unit = torch.tensor(np.where(deviation > 0, deviation, 1), dtype=torch.float32, device=device)

    def error(outputs: Tensor, targets: Tensor) -> Tensor:
        labelled = ~targets.isnan()
        residuals = (outputs - targets.nan_to_num()) * (labelled / unit)
        return residuals.square().sum() / labelled.sum().clamp(min=1)

    return error
