"""What a decoder learns from, and the magnitude pruning that some recipes include."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from implantc.recordings import Recording
from implantc.training import Recipe, evaluate, fit
from implantc.training.windows import Batch


@dataclass(frozen=True)
class Trainer:
    train: Sequence[Recording]
    validation: Sequence[Recording]
    lag_bins: int
    device: torch.device
    description: str
    length: float = 1.0  # multiplies every recipe's batches
    rate: float = 1.0  # and its learning rate

    def stage(self, description: str, length: float, rate: float) -> "Trainer":
        """A trainer for a shorter or gentler stage."""
        return replace(
            self, description=description, length=self.length * length, rate=self.rate * rate
        )

    def fit(
        self, module: nn.Module, recipe: Recipe, draw: Callable[[], Batch] | None = None
    ) -> float:
        recipe = replace(
            recipe,
            batches=max(1, round(recipe.batches * self.length)),
            learning_rate=recipe.learning_rate * self.rate,
            lag_bins=self.lag_bins,
        )
        return fit(
            module,
            self.train,
            self.validation,
            recipe,
            seed=int(torch.randint(2**62, ())),
            device=self.device,
            description=self.description,
            draw=draw,
        )

    def score(self, module: nn.Module, recipe: Recipe, recordings: Sequence[Recording]) -> float:
        return evaluate(module, recordings, replace(recipe, lag_bins=self.lag_bins))


def prune(weights: Sequence[Tensor], share: float) -> None:
    """Zero the given share of the weights, smallest first, counted over all the tensors."""
    magnitudes = torch.cat([weight.detach().abs().flatten() for weight in weights])
    limit = magnitudes.kthvalue(max(1, round(share * len(magnitudes)))).values
    for weight in weights:
        weight.data[weight.abs() <= limit] = 0


@contextmanager
def zeros_frozen(weights: Sequence[Tensor]) -> Iterator[None]:
    """Keep pruned weights at zero, by giving them no gradient."""
    with ExitStack() as hooks:
        for weight in weights:
            hooks.enter_context(
                weight.register_hook(lambda gradient, weight=weight: gradient * (weight != 0))
            )
        yield
