"""The event-driven kernel in assembly, for the Cortex-M4.

Arguments: r0 = sums, r1 = weights, r2 and r3 = sources.
"""

from typing import TYPE_CHECKING

from implantc.firmware_gen.kernels.events.cortex_m4.burst import wide
from implantc.firmware_gen.kernels.events.cortex_m4.listed import Direct, Listed
from implantc.firmware_gen.kernels.events.cortex_m4.swept import Swept

if TYPE_CHECKING:
    from implantc.firmware_gen.kernels.events import Events

__all__ = ["narrow", "wide"]


def narrow(kernel: "Events") -> list[str]:
    one_word = kernel.repeats and kernel.padded_rows == 4 and len(kernel.problem.sources) == 1
    return (Direct if one_word else Swept if kernel.sweeps else Listed)(kernel).write()
