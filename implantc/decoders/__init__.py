"""The built-in decoders.

The names in __init__.pyi are imported on first use, so that their table can be read without torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
