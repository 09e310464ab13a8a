"""The core simulator: it runs an ELF file's machine code and counts its cycles.

image -> thumb, riscv -> Instruction -> timing -> traces -> table -> engine
(ELF)    (decoders)      (micro-ops)    (cycles)  (sums)    (arrays)  (numba)
"""

from implantc.simulator.cores.firmware import Firmware, Run
from implantc.simulator.cores.image import Image, Symbol, load_image
from implantc.simulator.cores.machine import Fault

__all__ = ["Fault", "Firmware", "Image", "Run", "Symbol", "load_image"]
