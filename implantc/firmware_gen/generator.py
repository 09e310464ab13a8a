"""From an integer program to C: rewrite, schedule, place in memory, then write each stage."""

from collections.abc import Sequence

import numpy as np

from implantc.console import progress
from implantc.errors import InputError
from implantc.firmware_gen import entries, learned, text, vectors
from implantc.firmware_gen.assembly.register_check import register_check
from implantc.firmware_gen.header import write_header
from implantc.firmware_gen.helpers import helpers_for
from implantc.firmware_gen.loops import write_loop
from implantc.firmware_gen.memory import POOLS, Buffer, allocate
from implantc.firmware_gen.products import KernelCall, Planner, write_kernel_call
from implantc.firmware_gen.schedule import Conditional, Loop, Stage, schedule
from implantc.firmware_gen.toolchain import Sources
from implantc.firmware_gen.unit import Goal, Unit
from implantc.ir import program as ir
from implantc.ir import program_passes
from implantc.ir.quantized import Quantized
from implantc.ir.state_layout import Member
from implantc.targets.cores import Core

GOALS = ("speed", "size")
LEAST_BYTE_PRICE = 0.125  # cycles
OTHER_FLASH = 8_000  # bytes beside the weights, roughly: code and tables


def _write_stage(unit: Unit, stage: Stage) -> list[str]:
    match stage:
        case Loop():
            return write_loop(unit, stage)
        case Conditional(condition, stages):
            test = f"if ({unit.place(condition).at('0')} != 0)"
            return text.block(test, [line for each in stages for line in _write_stage(unit, each)])
        case KernelCall():
            return write_kernel_call(unit, stage)
        case ir.MatVec():
            return learned.write_product(unit, stage)
        case ir.Reduce():
            return vectors.write_reduction(unit, stage)
        case ir.OuterUpdate():
            return learned.write_outer_update(unit, stage)
        case ir.Random():
            return vectors.write_draws(unit, stage)
    assert isinstance(stage, ir.Slice)
    return []


def _write_entry(unit: Unit, entry: ir.Entry, buffers: dict[str, Buffer]) -> list[str]:
    """Return an entry point with its scratch memory's type and the functions of its stages."""
    registers = {register.name: unit.places[register.name] for register in unit.program.registers}
    stages = schedule(entry.body, unit.bounds, registers)
    places, lengths = allocate(stages, unit.bounds, registers, buffers)
    unit.places |= places
    unit.functions = []
    tag = unit.symbol(f"{entry.name}_scratch")
    unit.scratch_type = f"struct {tag}"
    unit.kernels += [f"struct {tag}; /* in {unit.prefix}.c */", ""] if lengths else []
    pools = [dtype for dtype in reversed(POOLS) if dtype in lengths]
    unit.lay_out("scratch", [(POOLS[dtype], dtype, lengths[dtype]) for dtype in pools])
    lines = [line for stage in stages for line in _write_stage(unit, stage)]
    opening, scratch_type = [], []
    if lengths:
        members = [f"{text.c_type(dtype)} {POOLS[dtype]}[{lengths[dtype]}];" for dtype in pools]
        scratch_type = [
            *text.comment(
                f"Values that {entry.name} passes from stage to stage. They share the space."
            ),
            *text.block(f"struct WORD_ALIGNED {tag}", members)[:-1],
            "};",
            "",
        ]
        opening.append(f"{unit.scratch_type} scratch[1];")
    if entry.input.is_flag and text.mentions(lines, unit.places[entry.input.name].array):
        opening.append(entries.flag_definition(entry))
    lines = [*opening, *lines]
    parameters = entries.parameters(unit.prefix, entry)
    lines += [f"(void){name};" for name in parameters if not text.mentions(lines, name)]
    signature = entries.signature(unit.prefix, entry)
    return [*scratch_type, *unit.functions, signature, *text.block("", lines)]


def _initialize(unit: Unit, member: Member) -> list[str]:
    """Equal rows, as a history's are, are stored once, and equal elements not at all."""
    rows = np.atleast_2d(member.register.initial)
    repeats = len(rows) if (rows == rows[0]).all() else 1
    pattern = rows[0] if repeats > 1 else rows.ravel()
    value = text.literal(int(pattern[0]))
    if (pattern != pattern[0]).any():
        name = f"{member.register.name}.initial"
        value = f"{unit.table(pattern.astype(member.dtype), name, unit.describe(name))}[i]"
    index = f"row * {pattern.size} + i" if repeats > 1 else "i"
    element = unit.element(member.register.name, index)
    step = f"*(volatile {text.c_type(member.dtype)} *)&{element} = {value};"
    lines = text.counted("i", pattern.size, [step])
    return text.counted("row", repeats, lines) if repeats > 1 else lines


def _write_reset(unit: Unit) -> list[str]:
    lines = [
        "/* Here and below, volatile stores keep compilers from calling memset and memcpy. */",
        *text.counted(
            "i", f"{unit.prefix.upper()}_STATE_BYTES", ["((volatile unsigned char *)state)[i] = 0;"]
        ),
    ]
    for member in unit.state.members:
        lines += _initialize(unit, member) if np.any(member.register.initial) else []
    return [entries.reset_signature(unit.prefix), *text.block("", lines)]


def _write_sources(unit: Unit, buffers: dict[str, Buffer]) -> dict[str, list[str]]:
    code = _write_reset(unit)
    for entry in unit.program.entries:
        code += ["", *_write_entry(unit, entry, buffers)]
    prefix, kernels = unit.prefix, unit.kernels
    if text.mentions(kernels, "ASSEMBLY"):
        kernels = [*register_check(unit.symbol("register_check"), unit.goal.guard), *kernels]
    checks = f"(-3 >> 1) == -2 && sizeof({prefix}_state) == {prefix.upper()}_STATE_BYTES"
    included = {
        f"{prefix}_kernels.h": [
            *text.comment(
                f"The arithmetic and the kernels of {prefix}.c, which alone includes this file. "
                "Each routine in assembly has a twin in C, which gives the same bits."
            ),
            "",
            "/* Fails to compile unless >> rounds down and the state has the expected size. */",
            f"typedef char {unit.symbol('checks')}[{checks} ? 1 : -1];",
            "",
            *helpers_for([*kernels, *code, "WORD_ALIGNED"]),
            *kernels,
        ]
    }
    if unit.tables:
        title = text.comment(f"The constants of {prefix}.c, which alone includes this file.")
        included[f"{prefix}_tables.h"] = [*title, "", *unit.tables]
    title = text.comment(
        f"{prefix}: generated by implantc, tuned for {unit.goal.instruction_set.name}. "
        "Do not edit.\nNo result can overflow for any input within the limits of the header, and "
        "every compiler, core and optimization level gives the same bits."
    )
    includes = [f'#include "{file}"' for file in (f"{prefix}.h", *included)]
    return {f"{prefix}.c": [*title, *includes, "", *code]} | included


def _byte_price(program: ir.Program, small: bool) -> float:
    """The cycles that a byte of flash has to save.

    For speed, a decoder with much work takes 2 % more flash only to save 1 % of its cycles.
    """
    cycles, weights = 0.0, {}
    for each in ir.instructions(program.bodies):
        if isinstance(each, ir.MatVec) and each.matrix in program.constants:
            weights[each.matrix] = int(np.count_nonzero(program.constants[each.matrix]))
            cycles += weights[each.matrix] * program.densities.get(str(each.sources[0]), 1.0) ** 0.5
    price = max(LEAST_BYTE_PRICE, cycles / (sum(weights.values()) + OTHER_FLASH) / 2)
    return 1.0 if small else price


@progress("Generating the firmware")
def generate(
    quantized: Quantized,
    *,
    name: str = "decoder",
    core: Core,
    optimize: str = "speed",
    bin_ms: float,
    classes: Sequence[str] = (),
) -> Sources:
    """Write C99 that compiles anywhere, with kernels and layouts chosen for `core`.

    `classes` are a classifier's names, in the order of the index that it gives.
    """
    text.check_name(name)
    if optimize not in GOALS:
        raise InputError(f"Cannot optimize for {optimize!r}. Choose {' or '.join(GOALS)}.")
    program, small = quantized.program, optimize == "size"
    goal = Goal(core, small, _byte_price(program, small))
    program = entries.store_outputs(program)
    planner = Planner(program_passes.run(program_passes.SIMPLIFYING, program), goal)
    unit = Unit(planner.run(), planner.bounds, name, goal)
    files = {f"{name}.h": write_header(unit, quantized, bin_ms, classes)}
    files |= _write_sources(unit, planner.buffers)
    texts = {
        file: "\n".join(part for line in lines for part in text.wrapped(line)).rstrip() + "\n"
        for file, lines in files.items()
    }
    return Sources(name, texts, unit.layers, tuple(entry.name for entry in program.entries))
