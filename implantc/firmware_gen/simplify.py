"""Algebra on a program that makes its loops shorter. No rewrite changes a result.

Each puts its work where the earlier of its instructions stood, and needs only constants beside
that one's sources, so none moves a read of a register past a write.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from implantc.firmware_gen.rewrite import every_instruction, rewritten
from implantc.firmware_gen.schedule import reads
from implantc.ir import program as ir
from implantc.ir.graph import MalformedGraph, Operator
from implantc.ir.intervals import Interval, prove
from implantc.ir.names import Names
from implantc.ir.program import Instruction, Integers, Operand, Program


class _Editor:
    """Collects replacements, at most one for an instruction, and applies them together."""

    def __init__(self, program: Program, bounds: dict[str, Interval]) -> None:
        self.program, self.bounds = program, bounds
        self.constants, self.names = dict(program.constants), Names(bounds)
        self.registers = {register.name for register in program.registers}
        everything = every_instruction(program)
        self.makers = {
            each.output: each for each in everything if each.output not in self.registers
        }
        self.readers: dict[str, list[ir.Statement]] = defaultdict(list)
        self._find_readers((*program.step, *program.feedback))
        self.replacements: dict[Instruction, Sequence[Instruction]] = {}
        self.renamed: dict[Operand, Operand] = {}

    def _find_readers(self, body: Sequence[ir.Statement]) -> None:
        for statement in body:
            if isinstance(statement, ir.When):
                self.readers[statement.condition].append(statement)
                self._find_readers(statement.body)
            else:
                for name in reads(statement):
                    self.readers[name].append(statement)

    def only_reader(self, name: str) -> Instruction | None:
        match self.readers[name]:
            case [Instruction() as reader] if reader not in self.replacements:
                return reader
        return None

    def slices(self, name: str) -> list[ir.Slice]:
        """The readers of a value, if they are all Slices and share no element."""
        slices = [each for each in self.readers[name] if isinstance(each, ir.Slice)]
        ordered = sorted(slices, key=lambda each: each.start)
        apart = all(a.stop <= b.start for a, b in pairwise(ordered))
        return slices if apart and len(slices) == len(self.readers[name]) else []

    def known(self, operand: Operand) -> Integers | None:
        return np.array([operand]) if isinstance(operand, int) else self.constants.get(operand)

    def constant(self, values: Integers, name: str) -> str:
        self.constants[name := self.names.claim(name)] = values
        return name

    def result(self) -> Program:
        def rule(instruction: Instruction) -> list[Instruction]:
            return [
                replace(each, sources=tuple(self.renamed.get(s, s) for s in each.sources))
                for each in self.replacements.get(instruction, [instruction])
            ]

        return replace(rewritten(self.program, rule), constants=self.constants)


def _merge_pair(editor: _Editor, first: Instruction) -> None:
    """Two shifts, clips or multiplications by literals in a row become one."""
    second = editor.only_reader(first.output)
    merged: Instruction
    match first, second:
        case ir.Shift(toward_zero=False), ir.Shift(toward_zero=False):
            merged = replace(second, sources=first.sources, bits=min(first.bits + second.bits, 31))
        case ir.Clip(), ir.Clip():
            low, high = np.clip([first.low, first.high], second.low, second.high).tolist()
            merged = replace(second, sources=first.sources, low=low, high=high)
        case (
            ir.Binary(operator=Operator.MULTIPLY, sources=(source, int(a))),
            ir.Binary(operator=Operator.MULTIPLY, sources=(_, int(b))),
        ) if abs(a * b) <= ir.INT32_MAX:
            merged = replace(second, sources=(source, a * b))
        case _:
            return
    editor.replacements |= {first: [merged], second: []}


def _split_at_slices(editor: _Editor, whole: Instruction) -> None:
    """Element-wise work that is only read in slices is done by slices, in their readers' loops."""
    slices, size = editor.slices(whole.output), editor.bounds[whole.output].size
    # An event kernel saturates its own sums.
    ends_product = any(isinstance(editor.makers.get(str(s)), ir.MatVec) for s in whole.sources)
    if not isinstance(whole, ir.Elementwise) or (isinstance(whole, ir.Clip) and ends_product):
        return
    if not slices or any(each in editor.replacements for each in slices):
        return
    parts: list[Instruction] = []
    for each in slices:
        sources: list[Operand] = []
        for source in whole.sources:
            name = f"{source}_at_{each.start}"
            if isinstance(source, int) or editor.bounds[source].size < size:
                sources.append(source)
            elif source in editor.constants:
                sources.append(
                    editor.constant(editor.constants[source][each.start : each.stop], name)
                )
            else:
                sources.append(editor.names.claim(name))
                parts.append(replace(each, output=str(sources[-1]), sources=(source,)))
        parts.append(replace(whole, output=each.output, sources=tuple(sources)))
    editor.replacements |= {whole: parts} | dict.fromkeys(slices, ())


def _separate_bias(editor: _Editor, product: Instruction) -> None:
    """A kernel's table holds its bias, so products that share a table add their own after it."""
    if not (isinstance(product, ir.MatVec) and product.bias and product.matrix in editor.constants):
        return
    if len({getattr(each, "bias", None) for each in editor.readers[product.matrix]}) > 1:
        sums = replace(product, output=editor.names.claim(f"{product.output}_sums"), bias=None)
        addition = ir.Binary(
            product.output, (sums.output, product.bias), product.layer, Operator.ADD
        )
        editor.replacements[product] = [sums, addition]


def _absorb(editor: _Editor, name: Operand, amounts: Integers) -> bool:
    """Add `amounts` to a value that has one reader, through a bias or constant that it has."""
    maker = editor.makers.get(str(name))
    if maker is None or len(editor.readers[maker.output]) != 1:
        return False
    if amounts.size > editor.bounds[maker.output].size or np.abs(amounts).max() > ir.INT32_MAX:
        return False
    rows = slice(None)
    if isinstance(maker, ir.Slice) and editor.slices(str(maker.sources[0])):
        rows, maker = slice(maker.start, maker.stop), editor.makers.get(str(maker.sources[0]))
    match maker:
        case ir.MatVec():
            (product,) = editor.replacements.get(maker, [maker])
            assert isinstance(product, ir.MatVec)
            if product.bias is None or len(editor.readers[product.matrix]) > 1:
                return False
            bias = editor.constants[product.bias].copy()
            bias[rows] += amounts
            editor.replacements[maker] = [
                replace(product, bias=editor.constant(bias, product.bias))
            ]
            return True
        case _ if maker in editor.replacements or rows != slice(None):
            return False
        case ir.Shift(sources=(source,), toward_zero=False):
            return _absorb(editor, source, amounts << maker.bits)
        case ir.Binary(operator=Operator.ADD, sources=(source, addend)):
            if (values := editor.known(addend)) is None:
                return False
            total = values + amounts
            operand = int(total[0]) if total.size == 1 else editor.constant(total, f"{name}_bias")
            editor.replacements[maker] = [replace(maker, sources=(source, operand))]
            return True
    return False


def _fold_constant(editor: _Editor, addition: Instruction) -> None:
    """An added constant moves into a bias before it, or into one that its result meets later."""
    if not (isinstance(addition, ir.Binary) and addition.operator is Operator.ADD):
        return
    source, amounts = addition.sources[0], editor.known(addition.sources[1])
    if amounts is None or str(source) not in editor.makers or source in editor.renamed:
        return
    if editor.bounds[str(source)].size < editor.bounds[addition.output].size:
        return
    if any(isinstance(each, ir.When) for each in editor.readers[addition.output]):
        return
    absorbed = _absorb(editor, source, amounts)
    name, reader = addition.output, editor.only_reader(addition.output)
    while not absorbed and isinstance(reader, ir.Binary):
        other = reader.sources[reader.sources[0] == name]
        if reader.operator is Operator.ADD:
            absorbed = _absorb(editor, other, amounts)
        if reader.operator is not Operator.MULTIPLY or not isinstance(other, int):
            break
        name, reader, amounts = reader.output, editor.only_reader(reader.output), amounts * other
    if absorbed:
        editor.replacements[addition] = []
        editor.renamed[addition.output] = source
        editor.readers[str(source)] += editor.readers[addition.output]


REWRITES: list[Callable[[_Editor, Instruction], None]] = [
    _separate_bias,
    _merge_pair,
    _split_at_slices,
    _merge_pair,
    _fold_constant,
    _merge_pair,
]


def simplify(program: Program) -> tuple[Program, dict[str, Interval]]:
    """Repeat each rewrite while it finds work and the proof still holds. Return its bounds too."""
    bounds = prove(program)
    for rewrite in REWRITES:
        while True:
            editor = _Editor(program, bounds)
            for instruction in every_instruction(program):
                if instruction not in editor.replacements and instruction.output in editor.makers:
                    rewrite(editor, instruction)
            if not editor.replacements:
                break
            try:
                bounds, program = prove(edited := editor.result()), edited
            except MalformedGraph:
                break
    return program, bounds
