"""Turns torch modules, ONNX files and NIR graphs into the float graph, or says why it cannot.

Names are resolved on first use, so that importing an ONNX file never loads torch.
"""

from typing import TYPE_CHECKING

from implantc.lazy import lazy_exports

if TYPE_CHECKING:
    from implantc.importers.from_torch.described import append_layer
    from implantc.importers.from_torch.modules import import_module
    from implantc.importers.models import import_model

__all__ = ["append_layer", "import_model", "import_module"]

_HOMES = {
    "append_layer": "from_torch.described",
    "import_model": "models",
    "import_module": "from_torch.modules",
}

__getattr__ = lazy_exports(__name__, _HOMES)
