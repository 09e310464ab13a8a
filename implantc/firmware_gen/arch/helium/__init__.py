"""The emitters for Helium, the vector unit of Armv8.1-M, scheduled for the Cortex-M55."""

from implantc.firmware_gen.arch import armv7em
from implantc.firmware_gen.arch.helium.dense import Dense
from implantc.firmware_gen.arch.helium.events import Events
from implantc.firmware_gen.arch.helium.loops import compile_loop
from implantc.firmware_gen.arch.helium.pruned import Pruned

__all__ = ["KERNELS", "compile_loop"]

# The scalar kernels serve where there is no vector one.
KERNELS = (Dense, Events, Pruned, *armv7em.KERNELS)
