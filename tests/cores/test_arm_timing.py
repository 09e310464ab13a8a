"""One test for each Arm timing rule. The expected cycles are worked out from the manuals' tables.

Every snippet starts on a word boundary with r0 and r1 pointing to data, r2 = 4 and r3 = 0. It is
followed by BX LR, whose cycles are not counted.
"""

import functools

import pytest

from implantc.simulator.cores.machine import Machine
from implantc.targets.cores import CORTEX_M0PLUS, CORTEX_M4, CORTEX_M33, CORTEX_M55
from implantc.targets.flash import Flash
from tests.cores.toolchains import assemble

M4_RULES = {
    "alu": ("adds r3, #1; lsl r3, r2, r3; add r3, r2, r3, lsl #2; clz r3, r2; ssat r3, #8, r2", 5),
    "multiplies": (
        "mul r3, r2, r2; mla r3, r2, r2, r3; smull r0, r1, r2, r3; umaal r0, r1, r2, r3",
        4,
    ),
    "dsp": ("smlad r3, r2, r2, r3; sxtb16 r3, r2; qadd16 r3, r2, r2; smlald r0, r1, r2, r3", 4),
    "divide_by_larger": ("udiv r3, r3, r2", 2),
    "divide_by_zero": ("sdiv r3, r2, r3", 2),
    "divide_short": ("udiv r3, r2, r2", 4 + 1),
    "divide_negative": ("negs r3, r2; sdiv r3, r3, r2", 1 + 4 + 1),
    "divide_longest": ("movs r2, #1; subs r3, #1; udiv r3, r3, r2", 2 + 12),
    "load": ("ldr r3, [r0]", 2),
    "loads_pair": ("ldr r3, [r0]; ldrh r2, [r0, #4]; ldrsb r3, [r1, #3]", 3 + 1),
    "load_needs_loaded_address": ("ldr r0, [r0]; ldr r3, [r0]", 2 + 2),
    "load_needs_loaded_index": ("ldr r2, [r0, #4]; ldr r3, [r0, r2]", 2 + 2),
    "write_back_on_one_base": ("ldr r2, [r0], #4; ldr r3, [r0], #4", 2 + 2),
    "write_back_on_two_bases": ("ldr r2, [r0], #4; ldr r3, [r1], #4", 2 + 1),
    "loaded_value_has_no_delay": ("ldr r3, [r0]; adds r3, #1", 2 + 1),
    "store_with_immediate": ("str r3, [r0, #4]; strb r3, [r0, #8]", 1 + 1),
    "store_with_index": ("str r3, [r0, r2]; str r3, [r0, r2]", 2 + 2),
    "store_pairs_with_load": ("ldr r3, [r0]; str r3, [r0, r2]", 2 + 1),
    "load_after_store": ("str r3, [r0, #4]; ldr r3, [r1]", 1 + 3),
    "address_from_alu": ("adds r0, #4; ldr r3, [r0]; adds r1, #4; str r3, [r1]", 1 + 3 + 1 + 2),
    "address_from_earlier_alu": ("adds r0, #4; adds r2, #1; ldr r3, [r0]", 1 + 1 + 2),
    "stored_value_from_alu": ("adds r3, #4; str r3, [r0, #4]", 1 + 1),
    "literal": ("ldr r3, =0x12345678", 2 + 1),
    "dual_never_pairs": ("ldr r3, [r0]; ldrd r2, r3, [r0]; ldr r3, [r0]; strd r2, r3, [r1]", 10),
    "multiple": ("ldm r0, {r1, r2, r3}; stm r0, {r1, r2}", (1 + 3) + (1 + 2)),
    "odd_halfword": ("ldrh r3, [r0, #1]", 2 + 1),
    "word_at_two": ("ldr r3, [r0, #2]", 2 + 1),
    "odd_word": ("str r3, [r0, #7]", 1 + 2),
    "branch": ("b 1f; nop; 1:", 2),
    "branch_taken": ("cmp r3, #0; beq 1f; nop; 1:", 1 + 2),
    "branch_not_taken": ("cmp r3, #0; bne 1f; nop; 1:", 1 + 1 + 1),
    "compare_and_branch": ("cbnz r3, 1f; cbz r3, 1f; nop; 1:", 1 + 2),
    "loop": ("1: subs r2, #1; bne 1b", 4 * 1 + 3 * 2 + 1),
    "landing_aligned": ("b 1f; nop; 1: add.w r3, r2, r2", 2 + 1),
    "landing_straddles": ("b 1f; nop; nop; 1: add.w r3, r2, r2", 2 + 1 + 1),
    "falling_into_straddle": ("nop; add.w r3, r2, r2", 1 + 1),
    "call_and_return": ("mov r3, lr; bl 1f; mov lr, r3; b 2f; 1: bx lr; 2:", 1 + 2 + 2 + 1 + 2),
    "indirect_branch": ("adr r3, 1f; adds r3, #1; bx r3; .balign 4; 1:", 2 + 3),
    "move_to_pc": ("adr r3, 1f; mov pc, r3; .balign 4; 1:", 1 + 3),
    "pop_pc": ("push {r4, lr}; pop {r4, pc}", (1 + 2) + (1 + 2 + 2) - 2),
    "load_pc": ("push {lr}; nop; ldr pc, [sp], #4", 2 + 1 + (2 + 2) - 2),
    "table_branch": ("tbb [pc, r3]; .byte 1, 1", 2 + 2),
    "it_folds": ("cmp r3, #0; it eq; addeq r3, #1", 1 + 0 + 1),
    "it_after_wide": ("cmp.w r3, #0; it eq; addeq r3, #1", 1 + 1 + 1),
    "skipped_load": ("cmp r3, #0; ite ne; ldrdne r2, r3, [r0]; moveq r2, #1", 1 + 0 + 1 + 1),
    "skipped_return": ("cmp r3, #0; it ne; popne {r4, pc}", 1 + 0 + 1),
    "float_independent": ("vadd.f32 s0, s1, s2; vmul.f32 s3, s1, s2; vcvt.s32.f32 s4, s1", 3),
    "float_dependent": ("vadd.f32 s0, s1, s2; vmul.f32 s3, s0, s2; vmov r3, s3", 1 + 2 + 2),
    "float_moves": ("vabs.f32 s0, s1; vneg.f32 s2, s0; vcmp.f32 s2, #0; vmrs APSR_nzcv, fpscr", 4),
    "float_multiply_add": ("vmla.f32 s0, s1, s2; vfma.f32 s3, s1, s2; vfma.f32 s3, s1, s2", 10),
    "float_divide": ("vdiv.f32 s0, s1, s2; vsqrt.f32 s3, s1", 14 + 14),
    "float_transfers": ("vldr s0, [r0]; nop; vstr s0, [r0]; vldr d1, [r0]", 2 + 1 + 2 + 3),
    "float_multiple": ("vpush {d0-d1}; vpop {s0-s3}", (1 + 4) + (1 + 4)),
    "float_pair": ("vmov r2, r3, s0, s1", 2),
}
M0PLUS_RULES = {
    "alu": ("adds r3, #1; lsls r3, r2; cmp r3, r2; mov r12, r3; rev r3, r2", 5),
    "multiply": ("muls r3, r2", 1),
    "loads_never_pair": ("ldr r3, [r0]; ldrb r3, [r0, r2]; ldr r3, =0x12345678", 3 * 2),
    "stores": ("adds r0, #4; str r3, [r0]; strh r3, [r0, r2]", 1 + 2 * 2),
    "multiple": ("ldm r0!, {r2, r3}; stm r1!, {r0, r2, r3}", (1 + 2) + (1 + 3)),
    "pop_pc": ("push {r4, lr}; pop {r4, pc}", (1 + 2) + (3 + 2) - 2),
    "branch": ("b 1f; nop; 1:", 2),
    "loop": ("1: subs r2, #1; bne 1b", 4 * 1 + 3 * 2 + 1),
    "call_and_return": ("mov r3, lr; bl 1f; mov lr, r3; b 2f; 1: bx lr; 2:", 1 + 3 + 2 + 1 + 2),
    "move_to_pc": ("adr r3, 1f; mov pc, r3; .balign 4; 1:", 1 + 2),
    "special_register": ("mrs r3, primask", 3),
}
M33_RULES = {
    "loads_and_stores": ("ldr r2, [r0]; ldr r3, [r1]; str r2, [r0, #4]; ldr r2, [r1]", 4),
    "load_to_use": ("ldr r3, [r0]; adds r3, #1", 1 + 2),
    "load_to_store": ("ldr r3, [r0]; str r3, [r1]", 1 + 1),
    "load_to_accumulator": ("ldr r3, [r0]; mla r3, r2, r2, r3", 1 + 1),
    "load_to_extend_add": ("ldr r3, [r0]; sxtab16 r3, r3, r2", 1 + 2),
    "write_back": ("ldr r2, [r0], #4; ldr r3, [r0], #4", 1 + 1),
    "multiple": ("ldm r0, {r1, r2, r3}; strd r1, r2, [r0]", 3 + 2),
    "last_of_a_list": (
        "ldm r0, {r1, r2, r3}; adds r3, #1; ldm r0, {r1, r2}; adds r1, #1",
        3 + 2 + 2 + 1,
    ),
    "accumulators_chain": ("smlad r3, r2, r2, r3; sxtah r3, r3, r2; mla r3, r2, r2, r3", 3),
    "product_to_factor": ("mul r3, r2, r2; mul r3, r3, r2", 1 + 2),
    "simd_does_not_chain": ("sadd16 r3, r3, r2; pkhbt r3, r3, r2; sadd16 r3, r3, r2", 1 + 2 + 2),
    "shifted_operands": ("eor r3, r3, r2, ror #8; and r3, r3, #0xff00; adds r3, #1", 1 + 2 + 2),
    "flags_block": ("muls r3, r2; ands r3, r3, #0xff00; adds r3, #1", 2 + 2 + 1),
    "loop": ("1: subs r2, #1; bne 1b", 4 * 1 + 3 * 2 + 0),
    "branch_pairs": ("1: subs r2, #1; add r3, r1; bne 1b", 4 * 2 + 3 * 1 + 0),
    "wide_branch": ("1: subs r2, #1; bne.w 1b", 4 * 1 + 3 * 2 + 1),
    "it_and_nop_pair": ("cmp r3, #0; it eq; addeq r3, #1; nop", 1 + 0 + 1 + 0),
    "arithmetic_never_pairs": ("adds r3, #1; movs r2, #1", 2),
    "fused_blocks_the_fpu": ("vfma.f32 s0, s1, s2; vadd.f32 s3, s1, s2", 1 + 3),
}
M55_RULES = {
    "one_pipe": ("vadd.i8 q0, q1, q2; vsub.i8 q3, q1, q2; vand q0, q1, q2", 1 + 2 + 2),
    "pipes_overlap": (
        "vldrb.u8 q0, [r0]; vadd.i8 q1, q0, q0; vmul.i8 q2, q1, q1; vstrb.8 q2, [r1]",
        4,
    ),
    "scalar_fills_the_gap": ("vmul.i8 q0, q1, q1; adds r3, #1; vmul.i8 q2, q1, q1", 3),
    "scalar_load_shares_the_pipe": ("vldrb.u8 q0, [r0]; ldr r3, [r1]", 1 + 2),
    "product_to_use": ("vmul.i16 q0, q1, q1; vadd.i16 q2, q0, q0", 1 + 2),
    "sums_chain": ("vmlava.s8 r2, q0, q1; vldrb.u8 q0, [r0], #16; vmlava.s8 r2, q0, q1", 3),
    "sum_to_scalar": ("vaddv.s8 r2, q0; adds r2, #1", 1 + 3),
    "rounding_shift": ("vrshr.s16 q0, q0, #2; vmul.i16 q1, q0, q0", 1 + 2),
    "narrowing": ("vqmovnb.s32 q0, q1; adds r3, #1; vstrb.8 q0, [r1]", 1 + 1 + 2),
    "gather": ("vmov.i16 q1, #2; vldrh.u16 q0, [r0, q1]", 1 + 2 + 4),
    "misaligned": ("vldrb.u8 q0, [r0, #1]", 1 + 1),
    "predicates": ("vctp.8 r2; vpst; vaddt.i8 q0, q0, q1", 3),
    "loop": ("dls lr, r2; 1: add.w r3, r3, #1; le lr, 1b", 1 + 4 * 1 + 3),
    "overlap_goes_round": ("dls lr, r2; 1: vadd.i8 q0, q0, q1; le lr, 1b", 1 + (1 + 3 * 2) + 3),
    "tail": ("movs r2, #9; dlstp.32 lr, r2; 1: add.w r3, r3, #1; letp lr, 1b", 2 + 3 * 1 + 3),
    "skipped_loop": ("wls lr, r3, 1f; nop.w; 1:", 3),
    "branch": ("1: subs r2, #1; bne 1b", 4 * 1 + 3 * 3 + 0),
    "simple_pairs": ("ldr r3, [r0]; adds r2, #1", 1),
    "dependent_never_pairs": ("adds r2, #1; eors r3, r2", 2),
    "long_shift": ("lsll r2, r3, #3; csel r2, r2, r3, eq", 1 + 2),
}
M55_RULES = {
    name: (f"mov.w r12, lr; {code}; mov.w lr, r12", cycles + 2)
    for name, (code, cycles) in M55_RULES.items()
}
RULES = {
    CORTEX_M4: M4_RULES,
    CORTEX_M0PLUS: M0PLUS_RULES,
    CORTEX_M33: M33_RULES,
    CORTEX_M55: M55_RULES,
}
DATA = ".globl first, second; first: .word first, 0, 0, 0; second: .space 32"


def call(machine, function):
    first, second = (machine.image.symbols[name].address for name in ("first", "second"))
    return machine.call(
        machine.prepare(machine.image.symbols[function].address, [first, second, 4, 0])
    )


@functools.cache
def rules_image(core):
    return assemble({name: f"{code}; bx lr" for name, (code, _) in RULES[core].items()}, core, DATA)


@pytest.mark.parametrize(("core", "rule"), [(core, rule) for core in RULES for rule in RULES[core]])
def test_cycles_follow_the_tables(core, rule):
    cycles, usage = call(Machine(rules_image(core)), rule)
    assert cycles - (3 if core is CORTEX_M55 else 2) == RULES[core][rule][1]
    assert usage.cycles_by_symbol == {rule: cycles}


def test_a_skipped_instruction_counts_but_makes_no_access():
    _, usage = call(Machine(rules_image(CORTEX_M4)), "skipped_load")
    assert (usage.instructions, usage.loads) == (5, 0)


def test_pairing_goes_on_through_long_straight_code():
    image = assemble({"f": ".rept 1000; ldr r3, [r0]; .endr; bx lr"}, CORTEX_M4, DATA)
    assert call(Machine(image), "f")[0] == 1001 + 2


SLOW_FLASH = {
    "straight": ".rept 15; nop; .endr; bx lr",  # four lines of eight bytes
    "table": "adr r0, 1f; nop; ldm r0, {r0-r3}; bx lr; .balign 8; 1: .space 16",
    "slow_lines": ".rept 4; push {r1-r3}; pop {r1-r3}; nop; nop; .endr; bx lr",  # ten cycles each
    "ram": "nop; ldm r0, {r0-r3}; bx lr",
}


@pytest.mark.parametrize(
    ("function", "flash", "cold_waits", "warm_waits"),
    [
        ("straight", Flash(3, cache_bytes=1024), 4 * 3, 0),
        ("straight", Flash(3, cache_bytes=16), 4 * 3, 4 * 3),
        ("straight", Flash(3), 4 * 3, 4 * 3),
        ("straight", Flash(3, line_bytes=16), 2 * 3, 2 * 3),
        ("straight", Flash(5, prefetch=True), 5 + 3 * (6 - 4), 5 + 3 * (6 - 4)),
        ("slow_lines", Flash(5, prefetch=True), 5, 5),
        ("table", Flash(3, cache_bytes=1024), (1 + 3) * 3, 2 * 3),  # r0 is loaded last
        ("table", Flash(3, cache_bytes=1024, data_cache_bytes=16), (1 + 2) * 3, 0),
        ("ram", Flash(3, cache_bytes=1024), 3, 0),
    ],
)
def test_each_new_flash_line_costs_the_wait_states(function, flash, cold_waits, warm_waits):
    fast, _ = call(Machine(assemble(SLOW_FLASH, CORTEX_M4, DATA)), function)
    slow = Machine(assemble(SLOW_FLASH, CORTEX_M4, DATA, flash))
    assert call(slow, function)[0] == fast + cold_waits
    assert call(slow, function)[0] == fast + warm_waits
