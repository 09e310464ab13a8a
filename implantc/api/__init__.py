"""The verbs that join several stages, and their options.

The names in __init__.pyi are imported on first use, so that a verb loads only what it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
