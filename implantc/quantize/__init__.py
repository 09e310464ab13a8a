"""From a float model to an integer program: prune, optimise, calibrate, round and lower."""

from implantc.quantize.options import Quantization
from implantc.quantize.stages import quantize

__all__ = ["Quantization", "quantize"]
