"""From a float graph to an integer program. `implantc.stages` runs these parts in order."""

from implantc.quantize.options import Quantization

__all__ = ["Quantization"]
