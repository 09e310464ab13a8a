"""Lowers a float graph of simple nodes, with rounded weights, to an integer program."""

from implantc.quantize.lowering.walk import Lowered, lower

__all__ = ["Lowered", "lower"]
