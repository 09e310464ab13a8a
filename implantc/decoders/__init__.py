"""The built-in decoders. Their table can be read without importing torch."""

import importlib
from typing import TYPE_CHECKING, Any

from implantc.decoders.catalog import DECODERS, DEFAULT_DECODER, decoder_name

if TYPE_CHECKING:
    from implantc.decoders.checkpoints import load_checkpoint, to_module
    from implantc.decoders.pipeline import train

__all__ = ["DECODERS", "DEFAULT_DECODER", "decoder_name", "load_checkpoint", "to_module", "train"]

_NEED_TORCH = {"load_checkpoint": "checkpoints", "to_module": "checkpoints", "train": "pipeline"}


def __getattr__(name: str) -> Any:
    if name not in _NEED_TORCH:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{__name__}.{_NEED_TORCH[name]}"), name)
