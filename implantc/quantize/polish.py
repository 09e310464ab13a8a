"""Passes over a freshly lowered program. None changes an output."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from implantc.ir import program as ir
from implantc.ir.graph import MalformedGraph, Operator
from implantc.ir.intervals import prove
from implantc.ir.names import Names
from implantc.ir.program import Instruction, Program, Statement, instructions, names_read


def _map_body(
    body: Sequence[Statement], change: Callable[[Instruction], Instruction | None]
) -> tuple[Statement, ...]:
    changed = (
        replace(each, body=_map_body(each.body, change))
        if isinstance(each, ir.When)
        else change(each)
        for each in body
    )
    return tuple(each for each in changed if each is not None)


def _conditions(body: Sequence[Statement]) -> list[str]:
    blocks = [each for each in body if isinstance(each, ir.When)]
    return [name for block in blocks for name in (block.condition, *_conditions(block.body))]


def fold_rounding_into_biases(program: Program) -> Program:
    """A product's bias can carry the half that rounds its result, at no cost."""
    readers: dict[str, list[Instruction | None]] = defaultdict(list)
    for instruction in instructions(program.step):
        for name in names_read(instruction):
            readers[name].append(instruction)
    readers[program.output].append(None)

    def only_added_to(name: str) -> tuple[str, int] | None:
        match readers[name]:
            case [ir.Binary(operator=Operator.ADD, sources=(_, int(half))) as addition]:
                match readers[addition.output]:
                    case [ir.Shift(bits=bits)] if half == 1 << bits - 1:
                        return addition.output, half
        return None

    constants = dict(program.constants)
    removed: dict[str, str] = {}  # each addition that goes, and its source
    biases: dict[str, str] = {}  # each product's new bias
    names = Names([*constants, *(each.output for each in instructions(program.step))])
    for product in instructions(program.step):
        if not (isinstance(product, ir.MatVec) and product.bias):
            continue
        bias = constants[product.bias].copy()
        parts = {product.output: slice(None)}
        slices = [each for each in readers[product.output] if isinstance(each, ir.Slice)]
        covered = [row for each in slices for row in range(each.start, each.stop)]
        if len(slices) == len(readers[product.output]) and len(set(covered)) == len(covered):
            parts = {each.output: slice(each.start, each.stop) for each in slices}
        for name, rows in parts.items():
            if found := only_added_to(name):
                removed[found[0]] = name
                bias[rows] += found[1]
        if not np.array_equal(bias, constants[product.bias]):
            twins = (name for name in biases.values() if np.array_equal(constants[name], bias))
            biases[product.output] = next(twins, None) or names.claim(f"{product.bias}_rounded")
            constants[biases[product.output]] = bias

    def change(instruction: Instruction) -> Instruction | None:
        if instruction.output in removed:
            return None
        if isinstance(instruction, ir.MatVec) and instruction.output in biases:
            return replace(instruction, bias=biases[instruction.output])
        sources = tuple(removed.get(s, s) if isinstance(s, str) else s for s in instruction.sources)
        return replace(instruction, sources=sources)

    folded = replace(program, constants=constants, step=_map_body(program.step, change))
    try:
        prove(folded)
    except MalformedGraph:  # a product's bounds cover its partial sums, so they may now be looser
        return program
    return folded


def remove_dead_code(program: Program) -> Program:
    """Drop what neither the output nor a register that it depends on needs."""
    needs: dict[str, list[str]] = defaultdict(list)
    for instruction in instructions(program.step):
        needs[instruction.output] += names_read(instruction)
    live, waiting = {program.input.name}, [program.output, *_conditions(program.step)]
    while waiting:
        if (name := waiting.pop()) not in live:
            live.add(name)
            waiting += needs[name]
    return replace(
        program,
        constants={name: values for name, values in program.constants.items() if name in live},
        registers=tuple(register for register in program.registers if register.name in live),
        step=_map_body(program.step, lambda each: each if each.output in live else None),
        scales={name: scale for name, scale in program.scales.items() if name in live},
        densities={name: share for name, share in program.densities.items() if name in live},
        means={name: mean for name, mean in program.means.items() if name in live},
    )


def _touches(statement: Statement) -> tuple[set[str], set[str]]:
    """The names that a statement reads, and those that it defines or writes."""
    inside = list(instructions([statement]))
    read = {name for each in inside for name in names_read(each)} | set(_conditions([statement]))
    return read, {each.output for each in inside}


def _hoist(body: Sequence[Statement], movable: set[str]) -> tuple[Statement, ...]:
    placed: list[tuple[Statement, set[str], set[str]]] = []
    for statement in body:
        if isinstance(statement, ir.When):
            statement = replace(statement, body=_hoist(statement.body, movable))
        read, written = _touches(statement)
        position = len(placed)
        while position and not isinstance(statement, ir.When) and statement.output in movable:
            _, earlier_read, earlier_written = placed[position - 1]
            if earlier_written & (read | written) or earlier_read & written:
                break
            position -= 1
        placed.insert(position, (statement, read, written))
    return tuple(statement for statement, _, _ in placed)


def hoist_stores(program: Program) -> Program:
    """Move stores, and the narrowing that serves only them, up into the loops that feed them."""
    movable, pinned = set(), {program.output, *_conditions(program.step)}
    for instruction in reversed(list(instructions(program.step))):
        one_source = sum(isinstance(source, str) for source in instruction.sources) == 1
        narrows = isinstance(instruction, ir.Elementwise) and one_source
        if isinstance(instruction, ir.Store) or (narrows and instruction.output not in pinned):
            movable.add(instruction.output)
        else:
            pinned.update(names_read(instruction))
    return replace(program, step=_hoist(program.step, movable))


def polish(program: Program) -> Program:
    for program_pass in (fold_rounding_into_biases, remove_dead_code, hoist_stores):
        program = program_pass(program)
    return program
