"""Rewrites of a program that change no result, and that bring it nearer to the C."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from implantc.firmware_gen.schedule import reads, writes
from implantc.ir import program as ir
from implantc.ir.program import Program

# The caller's output buffer, which the generator treats as one more register.
OUTPUT = "<output>"


def rewritten(
    program: Program, rule: Callable[[ir.Instruction], Sequence[ir.Instruction]]
) -> Program:
    """Replace every instruction by those that `rule` gives for it."""

    def apply(body: Sequence[ir.Statement]) -> tuple[ir.Statement, ...]:
        result: list[ir.Statement] = []
        for statement in body:
            if isinstance(statement, ir.When):
                result.append(ir.When(statement.condition, apply(statement.body)))
            else:
                result += rule(statement)
        return tuple(result)

    return replace(program, step=apply(program.step), feedback=apply(program.feedback))


def every_instruction(program: Program) -> list[ir.Instruction]:
    return list(ir.instructions((*program.step, *program.feedback)))


def store_output(program: Program, size: int) -> Program:
    layers = (each.layer for each in every_instruction(program) if each.output == program.output)
    store = ir.Store(OUTPUT, (program.output,), next(layers, "output"))
    buffer = ir.Register(OUTPUT, np.zeros(size, np.int64), -(2**15), 2**15 - 1)
    registers = (*program.registers, buffer)
    return replace(program, step=(*program.step, store), registers=registers, output=OUTPUT)


def remove_dead_code(program: Program) -> Program:
    """Keep what leads to a register."""
    needed = {register.name for register in program.registers}

    def sweep(body: Sequence[ir.Statement]) -> tuple[ir.Statement, ...]:
        kept: list[ir.Statement] = []
        for statement in reversed(body):
            if isinstance(statement, ir.When):
                statement = ir.When(statement.condition, sweep(statement.body))
            if needed.intersection(writes(statement)):
                needed.update(reads(statement))
                kept.append(statement)
        return tuple(reversed(kept))

    return replace(program, step=sweep(program.step), feedback=sweep(program.feedback))
