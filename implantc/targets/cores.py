"""Each core's description. Other code reads these fields, and never asks which core it has.

A core's timing rules are in simulator.cores.timing, and its emitters in firmware_gen.arch.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple


class Convention(NamedTuple):
    """How functions are called. Registers go by their numbers."""

    stack_pointer: int
    link: int
    arguments: range  # the first also holds the result
    preserved: tuple[int, ...]  # a function must give these back as it found them
    preserved_floats: range
    code_bit: int  # set in every pointer to code
    register_prefix: str


AAPCS = Convention(13, 14, range(4), (*range(4, 12), 13), range(16, 32), 1, "r")
ILP32 = Convention(2, 1, range(10, 18), (2, 8, 9, *range(18, 28)), range(0), 0, "x")


class Board(NamedTuple):
    """A QEMU machine. Each memory is an address and a size, as a linker script writes them."""

    name: str
    boot: tuple[int, str]
    ram: tuple[int, str]
    largest: tuple[int, str]


AN386 = Board("mps2-an386", (0, "4M"), (0x2000_0000, "4M"), (0x2100_0000, "16M"))
AN505 = Board("mps2-an505", (0x1000_0000, "4M"), (0x3800_0000, "4M"), (0x8000_0000, "16M"))
AN547 = Board("mps3-an547", (0, "512K"), (0x2100_0000, "4M"), (0x6000_0000, "256M"))


@dataclass(frozen=True, kw_only=True)
class InstructionSet:
    name: str
    emitters: str  # its entry in firmware_gen.arch.EMITTERS
    encoding: str  # its entry in simulator.cores.image.ENCODINGS
    convention: Convention
    clang_target: str
    flags: tuple[str, ...]  # for gcc and clang
    clang_flags: tuple[str, ...] = ()  # what gcc does without being told
    guard: str = ""  # the macro of helpers.h under which its assembly is used, if it has any
    board: Board | None = None  # on which the self-test boots

    registers: int  # that arithmetic can use
    lanes: int = 1  # the 16-bit elements that one instruction adds or multiplies
    saturates: bool = False  # whether one instruction clips to any number of bits
    unaligned: bool = False  # whether a word may be loaded from any address


ARMV7EM = InstructionSet(
    name="armv7e-m",  # Thumb-2 with the DSP extension
    emitters="armv7em",
    encoding="thumb2",
    convention=AAPCS,
    clang_target="thumbv7em-none-eabi",
    flags=("-mthumb", "-mcpu=cortex-m4"),
    clang_flags=("-mfloat-abi=soft", "-munaligned-access"),
    guard="ARM_DSP",
    board=AN386,
    registers=14,
    lanes=2,
    saturates=True,
    unaligned=True,
)
ARMV8M = replace(
    ARMV7EM,
    name="armv8-m",  # Mainline, with the DSP extension
    encoding="armv8m",
    clang_target="thumbv8m.main-none-eabi",
    flags=("-mthumb", "-mcpu=cortex-m33"),
    board=AN505,
)
HELIUM = replace(
    ARMV7EM,
    name="armv8.1-m",
    emitters="helium",
    encoding="helium",
    clang_target="thumbv8.1m.main-none-eabi",
    flags=("-mthumb", "-mcpu=cortex-m55", "-mfloat-abi=softfp"),  # `soft` switches Helium off
    clang_flags=("-munaligned-access",),
    guard="ARM_HELIUM",
    board=AN547,
)
ARMV6M = InstructionSet(
    name="armv6-m",
    emitters="armv6m",
    encoding="thumb1",
    convention=AAPCS,
    clang_target="thumbv6m-none-eabi",
    flags=("-mthumb", "-mcpu=cortex-m0plus"),
    guard="ARM_THUMB1",
    board=AN386,
    registers=8,
)
RV32IMC = InstructionSet(
    name="rv32imc",
    emitters="rv32",
    encoding="riscv",
    convention=ILP32,
    clang_target="riscv32-none-elf",
    flags=("-march=rv32imc", "-mabi=ilp32"),
    registers=28,
)


class Rates(NamedTuple):
    """Rough mean cycles of our firmware, for choosing between equal forms of a graph."""

    dense_mac: float
    event_mac: float
    pruned_mac: float
    scan: float  # finding the non-zero elements, for each element
    event: float  # listing one of them
    row: float  # rescaling and storing one result
    history: float  # passing one element through a delay or a running sum
    gather: float  # picking one element by its index
    pool: float  # adding one count to a sum of bytes


@dataclass(frozen=True, kw_only=True, repr=False)
class Core:
    name: str  # as a target file gives it
    title: str  # as a report gives it
    instruction_set: InstructionSet
    pass_cycles: float  # for each element, of an extra pass that copies or adds a vector
    timing_note: str  # how far its cycle counts can be trusted
    margin: float  # the share by which silicon may be slower, which the deadline allows for
    detection_cycles: float  # a sample, of crossings with one filter section on 96 channels

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, kw_only=True, repr=False)
class PricedCore(Core):
    rates: Rates


CORTEX_M4 = PricedCore(
    name="cortex-m4",
    title="Cortex-M4",
    instruction_set=ARMV7EM,
    pass_cycles=3,
    timing_note="Cycles follow Arm's timing tables. On compiled C, such rules came within -10 to "
    "+9 % of published counts from silicon with no wait states.",
    margin=0.1,
    detection_cycles=7.1,
    rates=Rates(
        dense_mac=1.2,
        event_mac=1.3,
        pruned_mac=1.6,
        scan=0.8,
        event=16,
        row=8,
        history=6,
        gather=9,
        pool=1.4,
    ),
)
CORTEX_M0PLUS = Core(
    name="cortex-m0plus",
    title="Cortex-M0+",
    instruction_set=ARMV6M,
    pass_cycles=9,
    timing_note="Cycles follow Arm's timing tables. No Cortex-M0+ measurement was found to check "
    "them; such rules came within -10 to +9 % on compiled C on a Cortex-M3.",
    margin=0.1,
    detection_cycles=31.0,
)
CORTEX_M33 = Core(
    name="cortex-m33",
    title="Cortex-M33",
    instruction_set=ARMV8M,
    pass_cycles=3,
    timing_note="Cycles follow latencies measured on an RP2350. They came within 1 % of that "
    "chip's published counts for hand-written assembly; none was found for compiled C.",
    margin=0.1,
    detection_cycles=7.9,
)
CORTEX_M55 = Core(
    name="cortex-m55",
    title="Cortex-M55",
    instruction_set=HELIUM,
    pass_cycles=3,
    timing_note="Cycles follow compilers' models of this core. CMSIS-NN's kernels came within -22 "
    "to +24 % of the counts that Ambiq publishes for its own version of them.",
    margin=0.3,
    detection_cycles=2.8,
)


def _open_core(name: str, title: str, detection_cycles: float) -> Core:
    note = "Cycles follow timing rules that are tested against this core's RTL."
    return Core(
        name=name,
        title=title,
        instruction_set=RV32IMC,
        pass_cycles=9,
        timing_note=note,
        margin=0,
        detection_cycles=detection_cycles,
    )


IBEX_SMALL = _open_core("ibex-small", "Ibex small", 17.4)
IBEX_MAXPERF = _open_core("ibex-maxperf", "Ibex maxperf", 12.1)
CV32E40P = _open_core("cv32e40p", "CV32E40P", 18.2)

CORES = {
    each.name: each
    for each in (
        CORTEX_M4,
        CORTEX_M0PLUS,
        CORTEX_M33,
        CORTEX_M55,
        IBEX_SMALL,
        IBEX_MAXPERF,
        CV32E40P,
    )
}
# Its rates shape the program for every target, so that a model has one set of bits.
REFERENCE_CORE = CORTEX_M4
