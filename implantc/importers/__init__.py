"""Turns torch modules, ONNX files and NIR graphs into the float graph, or says why it cannot.

Names are resolved on first use, so that importing an ONNX file never loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from implantc.importers.described import append_layer
    from implantc.importers.models import import_model
    from implantc.importers.torch_modules import import_module

__all__ = ["append_layer", "import_model", "import_module"]

_HOMES = {"append_layer": "described", "import_model": "models", "import_module": "torch_modules"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
