"""The one training loop, for the built-in decoders and for fine-tuning while compiling."""

from implantc.training.loop import Error, evaluate, fit
from implantc.training.recipe import Recipe, bins_in
from implantc.training.runtime import seeded, torch_device

__all__ = ["Error", "Recipe", "bins_in", "evaluate", "fit", "seeded", "torch_device"]
