"""Lowers a float graph of simple nodes, with rounded weights, to an integer program."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from implantc.errors import InputError
from implantc.ir import graph as ir
from implantc.ir.graph import Curve, Graph, Node, Operator
from implantc.ir.program import Input, Program
from implantc.ir.program_builder import ProgramBuilder
from implantc.optimize import Goal
from implantc.quantize.arithmetic import Arithmetic, Fixed, Value, peak_of
from implantc.quantize.calibration import Calibration
from implantc.quantize.formats import SLOW_STATE_BITS, STATE_BITS, Format, is_slow_leak
from implantc.quantize.memory import Memory
from implantc.quantize.polish import polish
from implantc.quantize.products import lower_linear
from implantc.quantize.schedule import Block, is_sum, leak_factors, leaks, recurrences, schedule
from implantc.quantize.tables import lower_function, lower_gate


@dataclass(frozen=True, eq=False)
class Lowered:
    program: Program
    output_scale: float
    taps: dict[str, str]  # the program's value for each tensor that it keeps through a bin


class Lowering:
    def __init__(self, graph: Graph, calibration: Calibration, port: Input, goal: Goal) -> None:
        self.graph, self.calibration, self.goal = graph, calibration, goal
        self.builder = ProgramBuilder(port)
        self.arithmetic = Arithmetic(self.builder)
        self.memory = Memory(graph, calibration, self.arithmetic, self.fixed)
        found = leaks(graph)
        self.leaks = {node.output for nodes in found.values() for node in nodes}
        self.slow_states = {
            state
            for state, nodes in found.items()
            if any(is_slow_leak(leak_factors(graph, node)) for node in nodes)
        }
        # What is added to a leaky 16-bit state saturates in the state's format at each step, so
        # that firmware can update two neurons with one instruction.
        self.sums = {
            state: [node for node in nodes if is_sum(node)]
            for state, nodes in recurrences(graph).items()
            if found[state] and state not in self.slow_states
        }
        self.integrated = {node.output: state for state, sums in self.sums.items() for node in sums}
        self.values: dict[str, Value] = {
            node.output: node.value for node in graph.nodes if isinstance(node, ir.Constant)
        }
        self.define(graph.input, Fixed(port.name, 0, calibration.peak(graph.input)))

    def define(self, tensor: str, value: Fixed) -> None:
        self.values[tensor] = value
        self.builder.scales.setdefault(value.name, 2.0**value.exponent)

    def fixed(self, tensor: str) -> Fixed:
        value = self.values[tensor]
        if isinstance(value, Fixed):
            return value
        target = Format.spanning(2 * peak_of(value), STATE_BITS)
        return Fixed(self.builder.constant(target.hold(value)), target.exponent, peak_of(value))

    def peak(self, tensor: str) -> float:
        value = self.values.get(tensor)
        return self.calibration.peak(tensor) if value is None else peak_of(value)

    def is_gate(self, node: ir.Function) -> bool:
        """Whether it is a sigmoid that only scales other values, so that small errors stay so."""
        operators = {getattr(each, "operator", None) for each in self.graph.readers[node.output]}
        return node.curves == (Curve.SIGMOID,) and operators == {Operator.MULTIPLY}

    def enter(self, tensor: str, layer: str) -> None:
        self.builder.layer = layer
        self.arithmetic.name = tensor.rpartition(".")[2]

    def run(self) -> Lowered:
        for state in self.graph.states:
            self.enter(state.name, state.name.rpartition(".")[0] or state.name)
            bits = SLOW_STATE_BITS if state.name in self.slow_states else STATE_BITS
            sums = self.sums.get(state.name, [])
            held = [state.name, *(name for node in sums for name in (node.output, *node.sources))]
            peak = max(self.peak(name) for name in held)
            self.define(state.name, self.memory.state(state, bits, peak))
        blocks = schedule(self.graph)
        due = {period: self.clock(period) for period in sorted({b.period for b in blocks} - {1})}
        for index, block in enumerate(blocks):
            with self.builder.when(due[block.period]) if block.period > 1 else nullcontext():
                for node in block.nodes:
                    self.enter(node.output, node.layer)
                    self.define(node.output, self.lower(node, self.calibration.peak(node.output)))
                if block.period > 1:
                    self.close(block, all(b.period != block.period for b in blocks[index + 1 :]))
        output = self.arithmetic.narrow(self.fixed(self.graph.output))
        if not isinstance(self.graph.producers.get(self.graph.output), ir.Hold):
            output = self.memory.snapshot(output)
        self.memory.write_back(1)
        program = polish(self.builder.finish(output.name))
        return Lowered(program, 2.0**output.exponent, self.taps(program))

    def clock(self, period: int) -> str:
        """A flag that is set in the last bin of each period."""
        self.builder.layer = f"every_{period}_bins"
        phase = self.builder.register(0, 0, period - 1, "phase")
        due = self.builder.binary(Operator.GREATER, phase, period - 2, "due")
        self.builder.store(phase, self.builder.add_modulo(phase, 1, period))
        return due

    def close(self, block: Block, is_last: bool) -> None:
        if is_last:
            self.memory.write_back(block.period)
            return
        for node in block.nodes:
            value = self.fixed(node.output)
            needed_later = any(
                reader not in block.nodes or isinstance(reader, ir.Delay)
                for reader in self.graph.readers[node.output]
            )
            if needed_later and value.name not in self.builder.prover.registers:
                self.define(node.output, self.memory.carry(value))

    def taps(self, program: Program) -> dict[str, str]:
        # A register that stands for a pool or a delay has moved on by the end of the bin.
        registers = {register.name for register in program.registers}
        return {
            tensor: value.name
            for tensor, value in self.values.items()
            if isinstance(value, Fixed)
            and program.scales.get(value.name) == 2.0**value.exponent
            and not (
                value.name in registers
                and not isinstance(self.graph.producers.get(tensor), ir.Hold | None)
            )
        }

    def lower(self, node: Node, peak: float) -> Fixed:
        if isinstance(node, ir.Binary):
            return self.binary(node, peak)
        if isinstance(node, ir.Join):
            return self.arithmetic.join([self.values[name] for name in node.sources], peak)
        sources = [self.fixed(name) for name in node.sources]
        source = sources[0]
        match node:
            case ir.Linear():
                return lower_linear(self.arithmetic, node, sources, self.calibration)
            case ir.Clip():
                return self.arithmetic.clip(source, node.low, node.high, peak)
            case ir.Function(curves=(Curve.SQRT,), offset=0):
                return self.arithmetic.square_root(source, peak)
            case ir.Function(curves=(Curve.ROUND,), offset=0):
                whole = self.arithmetic.at(source, max(0, source.exponent))
                return Fixed(str(whole), max(0, source.exponent), peak)
            case ir.Function() if self.goal is Goal.SPEED and self.is_gate(node):
                return lower_gate(self.arithmetic, node, source, peak)
            case ir.Function():
                return lower_function(
                    self.arithmetic, node, source, self.seen(node.sources[0]), peak
                )
            case ir.Reduce():
                return self.arithmetic.reduce(node.reduction, source, peak)
            case ir.Gather():
                return self.arithmetic.gather(source, node.indices, peak)
            case ir.Delay():
                return self.memory.delay(node, source, peak)
            case ir.WindowSum():
                return self.memory.window_sum(node, source, peak)
            case ir.Pool():
                return self.memory.pool(node, source, peak)
            case ir.Hold():
                return self.memory.hold(node, source, peak)
        raise AssertionError(f"{type(node).__name__} should have been expanded")

    def seen(self, tensor: str) -> tuple[float, float]:
        return float(self.calibration.lows[tensor].min()), float(
            self.calibration.highs[tensor].max()
        )

    def binary(self, node: ir.Binary, peak: float) -> Fixed:
        left, right = (self.values[name] for name in node.sources)
        if not isinstance(left, Fixed) and not isinstance(right, Fixed):
            left = self.fixed(node.sources[0])
        match node.operator:
            case Operator.GREATER | Operator.EQUAL:
                return self.arithmetic.compare(node.operator, left, right)
            case Operator.MULTIPLY:
                variable, other = (left, right) if isinstance(left, Fixed) else (right, left)
                assert isinstance(variable, Fixed)
                if node.output in self.leaks and not isinstance(other, Fixed):
                    return self.arithmetic.leak(variable, other, peak)
                return self.arithmetic.multiply(variable, other, peak)
            case Operator.DIVIDE:
                least = self.seen(node.sources[1])[0]
                if least <= 0:
                    raise InputError(
                        f"Layer {node.layer} divides by a value that is not always positive, "
                        "which fixed point cannot follow. Keep the divisor above zero."
                    )
                return self.arithmetic.divide(left, self.fixed(node.sources[1]), least, peak)
        if node.output in self.integrated:
            state = self.fixed(self.integrated[node.output])
            return self.arithmetic.integrate(node.operator, left, right, state.exponent, peak)
        return self.arithmetic.combine(node.operator, left, right, peak)


def lower(graph: Graph, calibration: Calibration, port: Input, goal: Goal = Goal.SPEED) -> Lowered:
    with np.errstate(over="ignore"):
        return Lowering(graph, calibration, port, goal).run()
