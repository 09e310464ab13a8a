"""Turns torch modules, ONNX files and NIR graphs into the float graph, or says why it cannot.

The names in __init__.pyi are imported on first use, so that an ONNX file never loads torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
