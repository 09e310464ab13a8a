"""Kernels for products with a constant matrix. Each is exact for every input that can occur.

A kernel is a weight layout, portable C over that layout, and that C's cost on a scalar core. A
subclass in `arch` adds assembly, with its own costs, where that is faster.
"""

from collections.abc import Sequence

from implantc.firmware_gen.kernels.base import Kernel
from implantc.firmware_gen.kernels.columns import Columns
from implantc.firmware_gen.kernels.dense import Dense
from implantc.firmware_gen.kernels.events import Events
from implantc.firmware_gen.kernels.pruned import Pruned
from implantc.firmware_gen.kernels.sparse import Sparse

__all__ = ["KERNELS", "Columns", "Dense", "Events", "Kernel", "Pruned", "Sparse", "kernels_with"]

# The one list of kernels. The planner prices each of them, and the tests force each in turn.
KERNELS: tuple[type[Kernel], ...] = (Dense, Events, Columns, Pruned, Sparse)


def kernels_with(tuned: Sequence[type[Kernel]]) -> list[type[Kernel]]:
    """Every kernel, each in its tuned forms if it has any."""
    forms = ([each for each in tuned if issubclass(each, kind)] or [kind] for kind in KERNELS)
    return [each for some in forms for each in some]
