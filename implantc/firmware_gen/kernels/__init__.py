"""Kernels for products with a constant matrix. Each is exact for every input that can occur.

A kernel is a weight layout, portable C over that layout, and assembly where that is faster.
"""

from implantc.firmware_gen.kernels.base import Kernel
from implantc.firmware_gen.kernels.columns import Columns
from implantc.firmware_gen.kernels.dense import Dense
from implantc.firmware_gen.kernels.events import Events
from implantc.firmware_gen.kernels.pruned import Blocks
from implantc.firmware_gen.kernels.sparse import Singles

# The one list of kernels. The planner prices each of them, and the tests force each in turn.
KERNELS: tuple[type[Kernel], ...] = (Dense, Events, Columns, Blocks, Singles)
