"""Each option of each verb, declared once. Signatures, docstrings and flags all come from here.

Options come in groups, and a verb's options are a class that inherits its groups. This package has
the groups whose values are plain. Those that take a target are in `targets.options`, and those
that take a recording, a model or a build in `api.options`. `implantc --help` imports them all, so
none may import numpy, pydantic or torch.
"""
