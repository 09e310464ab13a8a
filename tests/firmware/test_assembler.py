"""The assembler layer: typed operands, register classes, and listings that name things."""

import re

import pytest

from implantc.firmware_gen.arch.thumb.functions import Thumb2
from implantc.firmware_gen.arch.thumb.instructions import GENERAL
from implantc.firmware_gen.assembler.function import RETURN
from implantc.firmware_gen.assembler.instructions import Virtual, asm, at, lsl, parse
from implantc.firmware_gen.assembler.scheduling import Bundle, OutOfRegisters, allocated

VECTORS = ("q0", "q1")


def listing(code):
    literals = re.findall(r'"(.*)\\n"', "\n".join(code.finished()))
    return [" ".join(each.split()) for each in literals]


def test_a_written_line_becomes_typed_operands():
    assert parse("ldr pair, [x, column, lsl #1]") == asm("ldr", "pair", at("x", "column", lsl(1)))
    assert parse("str sum0, [sums], #-0x10") == asm("str", "sum0", at("sums"), -16)


def test_each_value_gets_a_register_of_its_class():
    pointer, first, second = Virtual(GENERAL), Virtual(VECTORS), Virtual(VECTORS)
    total = Virtual(GENERAL)
    lines = [
        asm("vldrh.16", first, at(pointer)),
        asm("vldrh.16", second, at(pointer, 16)),  # frees the pointer, which is no vector
        asm("vmlav.s16", total, first, second),
    ]
    assigned = allocated([Bundle([line]) for line in lines], {pointer: "r0"}, [])
    assert assigned == {pointer: "r0", first: "q0", second: "q1", total: "r0"}


def test_a_class_runs_out_though_another_has_room():
    values = [Virtual(VECTORS) for _ in range(3)]
    with pytest.raises(OutOfRegisters):
        allocated([Bundle([asm("vmov.i32", each, 0)]) for each in values], {}, values)


def test_a_listing_declares_its_names_and_follows_one_that_moves():
    code = Thumb2("sums")
    code.reserve("SUMS", "TOTAL")
    code.name(total="r4", unused="r5")
    code("str total, [sp, #TOTAL]")
    code.name(total="r2")
    code("ldr total, [sp, #TOTAL]", RETURN)
    assert listing(code) == [
        ".syntax unified",
        "push {r4, lr}",
        "sub sp, sp, #8",
        ".set .L_TOTAL, 4",
        "total .req r4",
        "str total, [sp, #.L_TOTAL]",
        ".unreq total",
        "total .req r2",
        "ldr total, [sp, #.L_TOTAL]",
        "add sp, sp, #8",
        "pop {r4, pc}",
        ".unreq total",
    ]
