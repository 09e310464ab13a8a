"""Exports one step of a decoder, with explicit state, to other formats."""

from implantc.export.float_model import float_onnx
from implantc.export.integer_model import integer_onnx

__all__ = ["float_onnx", "integer_onnx"]
