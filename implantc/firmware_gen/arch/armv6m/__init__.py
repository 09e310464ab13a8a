"""The emitters for Thumb-1, which runs on any Cortex-M, tuned for the Cortex-M0+."""

from implantc.firmware_gen.arch.armv6m.columns import Columns
from implantc.firmware_gen.arch.armv6m.dense import Dense
from implantc.firmware_gen.arch.armv6m.events import Events
from implantc.firmware_gen.arch.armv6m.learned import learned_assembly
from implantc.firmware_gen.arch.armv6m.loops import compile_loop
from implantc.firmware_gen.arch.armv6m.pruned import Pruned

__all__ = ["KERNELS", "compile_loop", "learned_assembly"]

KERNELS = (Dense, Events, Columns, Pruned)
