"""From a float model to an integer program: prune, optimise, calibrate, round and lower."""

from implantc.quantize.options import Options, parse_weight_bits
from implantc.quantize.stages import quantize

__all__ = ["Options", "parse_weight_bits", "quantize"]
