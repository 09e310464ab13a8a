"""The built-in decoders. Their table can be read without importing torch."""

from typing import TYPE_CHECKING

from implantc.decoders.catalog import DECODERS, DEFAULT_DECODER, decoder_name
from implantc.lazy import lazy_exports

if TYPE_CHECKING:
    from implantc.decoders.checkpoints import load_checkpoint, to_module
    from implantc.decoders.pipeline import train

__all__ = ["DECODERS", "DEFAULT_DECODER", "decoder_name", "load_checkpoint", "to_module", "train"]

_NEED_TORCH = {"load_checkpoint": "checkpoints", "to_module": "checkpoints", "train": "pipeline"}

__getattr__ = lazy_exports(__name__, _NEED_TORCH)
