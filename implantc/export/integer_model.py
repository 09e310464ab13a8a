"""The integer program as ONNX, in integer operators only. It gives the firmware's bits."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from implantc.export import integer_blocks as blocks
from implantc.export.integer_blocks import floor_shift
from implantc.export.onnx_writer import OnnxWriter
from implantc.ir import program as ir
from implantc.ir.composition import inlined
from implantc.ir.intervals import prove
from implantc.ir.program import Operand, Program

STATE_NOTE = (
    "Feed each state output back into the state input at the same position. State is held XOR "
    "its value after reset, so it starts as zeros."
)


class ProgramExporter:
    """Conditional code is computed in every call, and its writes are kept only when it is due."""

    def __init__(self, program: Program, port: ir.Input) -> None:
        self.program, self.intervals = program, prove(program)
        self.writer = writer = OnnxWriter(np.int32)
        self.op = writer.op
        self.registers = {register.name: register for register in program.registers}
        self.condition: str | None = None
        dtype = np.dtype(np.int32) if port.is_flag else port.dtype
        self.values = {port.name: writer.cast(writer.input(port.name, (1, port.size), dtype))}
        for register in program.registers:
            writer.stem = register.name
            shape = np.atleast_2d(register.initial).shape
            self.values[register.name] = self.relative(
                register, writer.input(register.name, shape, np.int32)
            )

    def relative(self, register: ir.Register, value: str) -> str:
        return self.op("BitwiseXor", value, register.initial) if register.initial.any() else value

    def output_state(self) -> None:
        for name, register in self.registers.items():
            self.writer.stem, shape = name, np.atleast_2d(register.initial).shape
            value = self.relative(register, self.values[name])
            self.writer.output(f"{name} next", value, shape, np.int32)

    def value(self, operand: Operand) -> str:
        if isinstance(operand, int):
            return self.writer.constant([[operand]])
        if operand not in self.values:
            self.values[operand] = self.stored(
                np.atleast_2d(self.program.constants[operand]), operand
            )
        return self.values[operand]

    def stored(self, values: np.ndarray, name: str) -> str:
        """A constant in its narrowest type, so that 8-bit weights take a byte each in the file."""
        return self.writer.cast(self.writer.constant(values, self.intervals[name].dtype))

    def write(self, register: str, value: str) -> None:
        old = self.values[register]
        self.values[register] = (
            self.op("Where", self.condition, value, old) if self.condition else value
        )

    def is_set(self, value: str) -> str:
        return self.writer.cast(value, np.bool_)

    def body(self, statements: Sequence[ir.Statement]) -> None:
        for statement in statements:
            if isinstance(statement, ir.When):
                outer, inner = self.condition, self.is_set(self.value(statement.condition))
                self.condition = self.op("And", outer, inner) if outer else inner
                self.body(statement.body)
                self.condition = outer
                continue
            self.writer.stem = statement.output
            sources = [self.value(operand) for operand in statement.sources]
            if isinstance(statement, ir.Store | ir.OuterUpdate | ir.Settle):
                self.write(statement.output, self.updated(statement, sources))
            else:
                self.values[statement.output] = self.result(statement, sources)

    def updated(self, instruction: ir.Instruction, sources: list[str]) -> str:
        register, old = self.registers[instruction.output], self.values[instruction.output]
        if isinstance(instruction, ir.Settle):
            return blocks.settled(self.writer, instruction, sources, old, register.initial.shape[1])
        if isinstance(instruction, ir.OuterUpdate):
            outer = self.op("Mul", self.op("Transpose", sources[0]), sources[1])
            rounded = self.op("Add", outer, 1 << instruction.bits >> 1)
            moved = self.op("Add", old, floor_shift(self.writer, rounded, instruction.bits))
            return self.op("Clip", moved, register.low, register.high)
        if len(sources) == 1:
            return self.op("Expand", sources[0], self.writer.indices(1, register.initial.size))
        is_row = self.op("Equal", np.arange(len(register.initial))[:, None], sources[1])
        return self.op("Where", is_row, sources[0], old)

    def result(self, instruction: ir.Instruction, sources: list[str]) -> str:
        writer, op = self.writer, self.op
        match instruction:
            case ir.Binary():
                return writer.binary(instruction.operator, *sources)
            case ir.Shift(bits=bits, toward_zero=True):
                return op("Div", op("Div", sources[0], 1 << bits - 1), 2)
            case ir.Shift():
                return floor_shift(self.writer, sources[0], instruction.bits)
            case ir.Clip():
                return op("Clip", *sources, instruction.low, instruction.high)
            case ir.Select():
                return op("Where", self.is_set(sources[0]), *sources[1:])
            case ir.Lookup():
                return self.lookup(instruction, sources[0])
            case ir.SquareRoot():
                return self.square_root(sources[0])
            case ir.MatVec():
                matrix = self.value(instruction.matrix)
                matrix = matrix if instruction.transposed else op("Transpose", matrix)
                sums = op("MatMul", writer.join(sources), matrix)
                return op("Add", sums, self.value(instruction.bias)) if instruction.bias else sums
            case ir.Reduce():
                return writer.reduce(instruction.reduction, *sources)
            case ir.Slice():
                return writer.slice(sources[0], instruction.start, instruction.stop)
            case ir.Gather():
                return writer.gather(sources[0], self.program.constants[instruction.indices])
            case ir.Row():
                index = op("Reshape", sources[0], writer.indices(1))
                return op("Gather", self.value(instruction.matrix), index)
            case ir.Random():
                return self.random(instruction)
            case ir.OverBlock():
                return self.over_block(instruction, sources)
        return writer.join(sources)

    def over_block(self, instruction: ir.OverBlock, sources: list[str]) -> str:
        writer, columns = self.writer, self.program.constants[instruction.indices]
        rows = blocks.chosen_channels(writer, sources[0], instruction.width, columns)
        if not isinstance(instruction, ir.Scan):
            return blocks.block_sums(writer, instruction, rows, len(columns))
        old = instruction.state and self.values[instruction.state]
        results, new = blocks.scanned(writer, instruction, [rows, *sources[1:]], old, len(columns))
        if instruction.state and new:
            self.write(instruction.state, new)
        return results

    def lookup(self, instruction: ir.Lookup, source: str) -> str:
        op, bits = self.op, instruction.fraction_bits
        table = self.stored(self.program.constants[instruction.table], instruction.table)
        position = op("Sub", source, instruction.first)
        index = op("Div", position, 1 << bits)
        entry = op("Gather", table, index)
        if not bits:
            return entry
        rise = op("Sub", op("Gather", table, op("Add", index, 1)), entry)
        part = op("Mul", rise, op("Mod", position, 1 << bits))
        return op("Add", entry, floor_shift(self.writer, part, bits))

    def square_root(self, source: str) -> str:
        """Set each bit, from the top, if trial <= source / trial; squaring could overflow."""
        root = self.writer.constant(0)
        for bit in reversed(range(16)):
            trial = self.op("Add", root, 1 << bit)
            root = self.op(
                "Where", self.op("Greater", trial, self.op("Div", source, trial)), root, trial
            )
        return root

    def random(self, instruction: ir.Random) -> str:
        writer = self.writer

        def shifted(value: str, direction: str, bits: int) -> str:
            return self.op("BitShift", value, writer.constant(bits, np.uint32), direction=direction)

        generator, draws = writer.cast(self.values[instruction.generator], np.uint32), []
        for _ in range(instruction.size):
            for direction, bits in (("LEFT", 13), ("RIGHT", 17), ("LEFT", 5)):
                generator = self.op("BitwiseXor", generator, shifted(generator, direction, bits))
            draws.append(writer.cast(shifted(generator, "RIGHT", 17)))
        self.write(instruction.generator, writer.cast(generator))
        return writer.join(draws)


def integer_onnx(
    program: Program, metadata: Mapping[str, str] | None = None, entry_name: str = ir.STEP
) -> onnx.ModelProto:
    """One call of an entry point: (input, state...) to (its output if it has one, state...).

    One that feeds the step gives (the step's output, ready, state...). That output counts only if
    ready is 1.
    """
    entry = program.entry(entry_name)
    exporter = ProgramExporter(program, entry.input)
    exporter.body(entry.body)
    writer, result = exporter.writer, entry.output
    if entry.ready:
        exporter.body([ir.When(entry.ready, inlined(program.step, str(entry.output)))])
        result = entry.output if program.output == program.input.name else program.output
    if result:
        output = writer.cast(exporter.value(result), np.int16)
        writer.output("output", output, (1, exporter.intervals[result].size), np.int16)
    if entry.ready:
        writer.output("ready", exporter.value(entry.ready), (1, 1), np.int32)
    exporter.output_state()
    description = f"One call of a fixed-point decoder's {entry.name}. {STATE_NOTE}"
    return writer.finish(entry.name, description, metadata or {})
