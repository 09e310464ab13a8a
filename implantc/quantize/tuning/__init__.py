"""Pruning and quantization-aware fine-tuning: the only part of quantization that needs torch."""

from implantc.quantize.tuning.retraining import prune, prune_like, tune_rounded

__all__ = ["prune", "prune_like", "tune_rounded"]
