"""A program that goes wrong, or a file that is no program, gives one clear error."""

import contextlib
import functools
import random

import pytest

from implantc.simulator.cores import Fault, Image, load_image
from implantc.simulator.cores.image import Region
from implantc.simulator.cores.machine import Machine
from implantc.support.errors import InputError
from implantc.targets.cores import CORTEX_M0PLUS, CORTEX_M4, CORTEX_M55, CV32E40P, IBEX_SMALL
from implantc.targets.flash import Flash
from tests.cores.test_compiled_code import SOURCE
from tests.cores.toolchains import assemble, link

# r0 or a0 points to eight bytes of data.
MISTAKES = {
    CORTEX_M4: {
        "undefined": ("nop; udf #7", r"0x08000002 \(undefined\+0x2\), instruction de07 "),
        "sleeps": ("wfi", "instruction bf30 .* waits for an interrupt"),
        "double_precision": (".inst.w 0xee300b00", "instruction ee30 0b00 "),
        "peripheral": ("ldr r0, =0x40021000; ldr r0, [r0]", "reads 0x40021000, which is outside"),
        "null": ("movs r0, #0; str r0, [r0]", r"\(null\+0x2\), the program writes to 0x00000000"),
        "overrun": ("1: ldr r1, [r0], #4; b 1b", "reads 0x20000008"),
        "partly_outside": ("ldr r1, [r0, #5]", "reads 0x20000005, which is outside"),
        "flash": ("mov r0, pc; strb r0, [r0]", "writes to 0x08.*, which is in flash"),
        "dual_misaligned": ("adds r0, #2; ldrd r1, r2, [r0]", "0x20000002, which is misaligned"),
        "forever": ("b forever", r"\(forever\+0x0\), the call has not returned after 5,000,000"),
        "recursion": ("push {r0-r12, lr}; bl recursion", "the stack overflows"),
        "wild_jump": ("adds r0, #1; bx r0", "jumps to 0x20000001, which is not a pointer"),
        "arm_state": ("adr r0, 1f; bx r0; .balign 4; 1: nop", "not a pointer to its code"),
        "clobbers": ("movs r5, #0", "clobbers returned with register r5 changed"),
        "clobbers_float": ("vmov s17, r0", "register s17 changed"),
        "rounding": ("mov r0, #0x400000; vmsr fpscr, r0", "changes the FPU's mode"),
    },
    CORTEX_M0PLUS: {
        "thumb2": (".inst.w 0xfb00f000", "instruction fb00 f000 .* cortex-m0plus does not have"),
        "if_then": (".inst.n 0xbf08; nop", "instruction bf08 "),
        "compare_and_branch": (".inst.n 0xb100; nop", "instruction b100 "),
        "word": ("adds r0, #2; ldr r1, [r0]", "reads 0x20000002, which is misaligned"),
        "halfword": ("adds r0, #1; strh r1, [r0]", "writes to 0x20000001, which is misaligned"),
    },
    IBEX_SMALL: {
        "system_call": ("ecall", "instruction 00000073 "),
        "null": ("lw a0, 0(zero)", "reads 0x00000000"),
        "null_jump": ("jr zero", "jumps to 0x00000000"),
        "clobbers": ("li s1, 0", "register x9 changed"),
        "leaves": ("j . + 0x8000", "has left its code"),
    },
}


@functools.cache
def mistakes_image(core):
    finish = "ret" if core is IBEX_SMALL else "bx lr"
    functions = {name: f"{code}; {finish}" for name, (code, _) in MISTAKES[core].items()}
    return assemble(functions | {"harmless": finish}, core, ".globl data; data: .space 8")


@pytest.mark.parametrize(
    ("core", "name"), [(core, name) for core in MISTAKES for name in MISTAKES[core]]
)
def test_a_mistake_is_named_and_leaves_the_machine_usable(core, name):
    machine = Machine(mistakes_image(core), cycle_limit=5_000_000)
    symbols = machine.image.symbols
    with pytest.raises(Fault, match=MISTAKES[core][name][1]):
        machine.call(machine.prepare(symbols[name].address, [symbols["data"].address]))
    cycles, usage = machine.call(machine.prepare(symbols["harmless"].address, []))
    assert (cycles, usage.cycles_by_symbol, usage.stack_bytes) == (2, {"harmless": 2}, 0)


@pytest.mark.parametrize("core", [CORTEX_M4, CORTEX_M0PLUS, CORTEX_M55, CV32E40P])
def test_random_bytes_run_or_fault_without_touching_flash(core):
    rng = random.Random(0)
    flash, ram = Region(0, rng.randbytes(8192), False, True), Region(8192, bytes(4096), True, False)
    machine = Machine(Image(core, (flash, ram), {}, (), flash=Flash(2)), cycle_limit=10_000)
    for start in range(0, 8192, 32):
        entry = machine.prepare(start, [])
        entry[3:13] = [rng.randrange(0, 12_400, 4) for _ in range(10)]
        with contextlib.suppress(Fault):
            machine.call(entry)
    assert machine.memory(0, 8192).tobytes() == flash.data
    assert machine.memory(8192, 4096).any()


def test_another_architecture_is_refused():
    with pytest.raises(InputError, match="for 32-bit ARM, not for the ibex-small core"):
        load_image(link(SOURCE, CORTEX_M4, flags=("-Os",)), IBEX_SMALL)


def test_an_object_file_is_refused():
    with pytest.raises(InputError, match="Link it"):
        load_image(link("int f(void) { return 1; }", CORTEX_M4, flags=("-c",)), CORTEX_M4)
