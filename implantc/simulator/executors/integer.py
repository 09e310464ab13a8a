"""The integer executor, which ONNX, C and machine code are checked against.

It is `ir.reference` made fast: a program becomes a tape of rows for a numba interpreter.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from implantc.ir import program as ir
from implantc.ir.graph import Operator, split_by
from implantc.ir.intervals import prove
from implantc.ir.program import Program
from implantc.simulator.executors import integer_loop as loop
from implantc.simulator.executors import lane_loop, vectors
from implantc.simulator.executors.block_assembly import BlockAssembler
from implantc.simulator.executors.engine import Engine, Place, Trace
from implantc.simulator.executors.lanes import WIDTH
from implantc.support.errors import InputError


class ProgramAssembler(BlockAssembler):
    fill = lane_loop.FILL

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.constants = program.constants
        self.registers = {register.name: register for register in program.registers}
        self.intervals = prove(program)
        self.saturating_rows: dict[str, int] = {}
        for name, values in program.constants.items():
            self.allocate(values, name)
        for register in program.registers:
            self.allocate(register.initial, register.name)
        self.spans: dict[str, range] = {}  # each entry point's rows of the tape
        for entry in program.entries:
            self.result(entry.input.name, entry.input.size)
            first = len(self.rows)
            self.body(entry.body)
            self.spans[entry.name] = range(first, len(self.rows))
        self.allocate(np.zeros(2 * WIDTH))  # for the lanes that are read past the last vector

    def body(self, statements: Sequence[ir.Statement]) -> None:
        for statement in statements:
            match statement:
                case ir.When():
                    skip = len(self.rows)
                    self.write(loop.SKIP_UNLESS, 0, 0, self.spread(statement.condition, 1))
                    self.body(statement.body)
                    self.rows[skip][4] = len(self.rows)
                case ir.Store() | ir.OuterUpdate():
                    self.update(statement)
                case ir.Settle():
                    self.settle(statement)
                case ir.Slice(sources=(str(source),)) if source not in self.registers:
                    start = self.places[source].address + statement.start
                    self.places[statement.output] = Place(
                        start, (statement.stop - statement.start,)
                    )
                case _:
                    size = self.intervals[statement.output].size
                    translate = (
                        self.elementwise if isinstance(statement, ir.Elementwise) else self.other
                    )
                    translate(statement, self.result(statement.output, size), size)

    def update(self, instruction: ir.Instruction) -> None:
        target, register = self.places[instruction.output], self.registers[instruction.output]
        width = target.shape[-1]
        match instruction, instruction.sources:
            case ir.OuterUpdate(bits=bits), (left, right):
                rows = target.shape[0]
                factors = self.spread(left, rows), self.spread(right, width)
                bounds = register.low, register.high
                self.write(loop.OUTER_UPDATE, target.address, rows, *factors, width, bits, *bounds)
            case _, (value, row):
                operands = self.spread(value, width), self.spread(row, 1)
                self.write(loop.WRITE_ROW, target.address, width, *operands)
            case _, (value,):
                self.write(lane_loop.COPY, target.address, width, self.spread(value, width))

    def elementwise(self, instruction: ir.Instruction, out: int, size: int) -> None:
        operands = [self.spread(source, size) for source in instruction.sources]
        match instruction:
            case ir.Binary(operator=Operator.DIVIDE):
                self.write(vectors.DIVIDE, out, size, *operands)
            case ir.Binary(operator=operator):
                self.write(getattr(lane_loop, operator.name), out, size, *operands)
            case ir.Shift(bits=bits, toward_zero=toward_zero):
                self.write(lane_loop.SHIFT, out, size, *operands, bits, toward_zero * (2**bits - 1))
            case ir.Clip(low=low, high=high):
                if instruction.saturates:
                    self.saturating_rows[instruction.output] = len(self.rows)
                self.write(lane_loop.CLIP, out, size, *operands, low, high)
            case ir.Select():
                self.write(loop.SELECT, out, size, *operands)
            case ir.SquareRoot():
                self.write(loop.SQUARE_ROOT, out, size, *operands)
            case ir.Lookup(first=first, fraction_bits=bits):
                # The loop always reads the entry after the one that it needs.
                entries = self.constants[instruction.table]
                table, last = self.allocate(np.append(entries, 0)), len(entries) - 1
                self.write(lane_loop.LOOKUP, out, size, *operands, table, first, bits, last)

    def constant_product(
        self, out: int, matrix: np.ndarray, bias: np.ndarray, sources: Sequence[str]
    ) -> None:
        """Weights and sources fit 16 bits. Each 16 rows by 32 columns are stored together."""
        start, pairs = self.allocate(bias), self.allocate(np.zeros(WIDTH))
        places = [self.places[source] for source in sources]
        for place, part in zip(places, split_by(matrix, (p.size for p in places)), strict=True):
            padded = np.pad(part, [(0, -len(part) % WIDTH), (0, -place.size % (2 * WIDTH))])
            blocks = padded.astype(np.int16).reshape(len(padded) // WIDTH, WIDTH, -1, WIDTH, 2)
            words = np.ascontiguousarray(blocks.transpose(2, 0, 3, 1, 4)).view(np.int32)
            operands = place.address, self.allocate(words), -(-place.size // 2), start, pairs
            self.write(lane_loop.PRODUCT, out, len(padded), *operands)
            start = out

    def other(self, instruction: ir.Instruction, out: int, size: int) -> None:
        names = cast(tuple[str, ...], instruction.sources)
        match instruction:
            case ir.MatVec(matrix=matrix):
                bias = self.constants[instruction.bias] if instruction.bias else np.zeros(size)
                if matrix in self.constants:
                    self.constant_product(out, self.constants[matrix], bias, names)
                else:
                    address = self.places[matrix].address
                    self.product(out, address, instruction.transposed, bias, names)
            case ir.Reduce():
                self.reduce(out, instruction.reduction, names[0])
            case ir.Slice(start=start):
                self.write(vectors.COPY, out, size, self.places[names[0]].address + start)
            case ir.Gather():
                self.gather(out, names[0], self.constants[instruction.indices])
            case ir.Join():
                self.join(out, names)
            case ir.Row():
                index, rows = self.spread(names[0], 1), self.places[instruction.matrix]
                self.write(loop.READ_ROW, out, size, index, rows.address)
            case ir.OverBlock():
                self.over_block(instruction, out)
            case ir.Random():
                self.write(loop.RANDOM, out, size, self.places[instruction.generator].address)


class Executor(Engine):
    """Runs a Program. Its state is the program's registers."""

    def __init__(self, program: Program) -> None:
        assembler = ProgramAssembler(program)
        super().__init__(assembler, program.input.name, program.output, list(assembler.registers))
        self._port, self._registers = program.input, assembler.registers
        self._lasting = program.lasting
        self._saturating_rows = assembler.saturating_rows
        self._clips = np.zeros(len(self._tape), np.int64)
        self._entries = {entry.name: entry for entry in program.entries}
        self._spans = assembler.spans
        self._step, self._feedback = self._call_of(ir.STEP), self._call_of(ir.FEEDBACK)
        self._input_span, self._output_span = self._input.span, self._output.span

    def _call_of(self, name: str) -> loop.Call:
        if name not in self._entries:
            return loop.Call(0, 0, 0)
        place, rows = self._places[self._entries[name].input.name], self._spans[name]
        return loop.Call(place.address, rows.start, rows.stop)

    def step(self, inputs: np.ndarray) -> np.ndarray:
        """One bin, with no checks: the caller knows that the inputs lie within the port's range."""
        self._memory[self._input_span] = inputs
        loop.run_entry(self._memory, self._tape, 0, self._step.stop, self._clips)
        return self._memory[self._output_span].astype(np.int16)

    def call(self, name: str, inputs: ArrayLike) -> np.ndarray | None:
        """Run any entry point once, with no checks, and return its output if it has one."""
        entry, rows = self._entries[name], self._spans[name]
        given = np.not_equal(inputs, 0) if entry.input.is_flag else np.ravel(inputs)
        self._memory[self._places[entry.input.name].span] = given
        loop.run_entry(self._memory, self._tape, rows.start, rows.stop, self._clips)
        if not entry.output or (
            entry.ready and not self._memory[self._places[entry.ready].address]
        ):
            return None
        output = self._memory[self._places[entry.output].span].astype(np.int16)
        return self.step(output) if entry.ready else output

    def _check_state(self, name: str, array: np.ndarray) -> None:
        super()._check_state(name, array)
        low, high = self._registers[name].low, self._registers[name].high
        if not low <= array.min() <= array.max() <= high:
            raise InputError(f"State {name} must lie between {low} and {high}.")

    def _prepare(self, inputs: np.ndarray, traces: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        low, high = self._port.low, self._port.high
        if inputs.size and not low <= inputs.min() <= inputs.max() <= high:
            raise InputError(f"The decoder's inputs must lie between {low} and {high}.")
        self._clips[:] = 0
        return super()._prepare(inputs, traces)

    def _advance(
        self, inputs: np.ndarray, watched: np.ndarray, records: np.ndarray, rewards: np.ndarray
    ) -> None:
        counts = np.ascontiguousarray(inputs, self._port.dtype)
        machine = self._memory, self._tape, self._clips, self._step, self._feedback
        loop.run_bins(*machine, counts, rewards, watched, records)

    def _collect(self, records: np.ndarray, traces: Sequence[str]) -> Trace:
        trace = super()._collect(records, traces)
        saturations = {name: int(self._clips[row]) for name, row in self._saturating_rows.items()}
        return replace(trace, outputs=trace.outputs.astype(np.int16), saturations=saturations)
