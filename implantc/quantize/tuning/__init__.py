"""Pruning and quantization-aware fine-tuning: the only part of quantization that needs torch."""

from implantc.quantize.tuning.retraining import prune, tune_rounded

__all__ = ["prune", "tune_rounded"]
