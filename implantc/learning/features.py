"""What a rule sees: the inputs, or a frozen network's last hidden layer, smoothed where sparse."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from implantc.ir import program as ir
from implantc.ir.composition import followed_by, port_for
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.intervals import prove
from implantc.ir.program import Input, Program, instructions, names_read
from implantc.ir.program_builder import ProgramBuilder
from implantc.ir.program_passes import remove_dead_code
from implantc.ir.quantized import Quantized, Scaling
from implantc.learning import leaky_average
from implantc.quantize.interface import channel_statistics, input_format
from implantc.recordings import Recording
from implantc.simulator.executors import Executor
from implantc.simulator.teaching import features_from
from implantc.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Source:
    """A value of the frozen program. If smoothed, it becomes features `gains` times as large."""

    name: str
    gains: np.ndarray | None = None

    @property
    def smoothed(self) -> bool:
        return self.gains is not None


@dataclass(frozen=True, eq=False)
class Front:
    """The part of a learning firmware that does not learn."""

    frozen: Quantized  # a compiled network, or a program that only passes its input on
    sources: tuple[Source, ...]
    smoothing_bits: int  # the time constant is 2**smoothing_bits bins
    program: Program  # its output is the features

    @property
    def is_empty(self) -> bool:
        return not self.program.step.body

    @property
    def port(self) -> Input:
        """The features, as a rule's input."""
        return port_for(self.program, self.program.output)

    def features(self, recording: Recording) -> np.ndarray:
        inputs = self.frozen.inputs.to_integers(recording.inputs, self.program.input)
        return features_from(self.program, inputs)

    def followed_by(self, rule: Program) -> Quantized:
        program = followed_by(self.program, rule)
        statistics = self.frozen.input_statistics
        return Quantized(
            program, self.frozen.inputs, Scaling.identity(1), input_statistics=statistics
        )

    def describe(self) -> tuple[GraphBuilder, str]:
        """Start a float graph that takes the recording's inputs, and return its features."""
        reference, scaling = self.frozen.reference, self.frozen.inputs
        assert reference is not None
        graph = GraphBuilder(reference.channels, reference.input, taken=reference.tensors)
        integers = graph.input
        if not scaling.is_identity:
            integers = graph.multiply(graph.subtract(integers, scaling.offset), 1 / scaling.scale)
        graph.include(reference, integers)
        graph.layer, parts = "features", []
        for source in self.sources:
            tensor, scale = _tensor_of(self.frozen, source.name)
            tensor = integers if tensor == reference.input else tensor
            gains = 1.0 if source.gains is None else source.gains
            value = graph.multiply(graph.hold(tensor), gains / scale, "scaled")
            if source.smoothed:
                level, rate = graph.state(np.zeros(graph.size(value))), 2.0**-self.smoothing_bits
                value = graph.add(graph.multiply(level, 1 - rate), graph.multiply(value, rate))
                graph.set_next(level, value)
            parts.append(value)
        return graph, graph.join(parts)


def direct(recording: Recording, max_count: int | None) -> Quantized:
    """The frozen part of a learner that has no network before it."""
    builder = GraphBuilder(recording.channels)
    graph = builder.finish(builder.input)
    port, scaling = input_format(graph, recording, max_count)
    program = ProgramBuilder(port).finish(port.name)
    statistics = channel_statistics(recording.inputs)
    return Quantized(program, scaling, scaling, reference=graph, input_statistics=statistics)


def make_front(frozen: Quantized, recording: Recording, smoothing_bits: int) -> Front:
    """Inputs and spikes are smoothed. The other hidden values of a network are smooth already."""
    program, bounds = frozen.program, prove(frozen.program)
    products = _last_products(program)
    names = [name for each in products for name in map(str, each.sources)] or [program.input.name]
    inputs = frozen.inputs.to_integers(leaky_average.sample_of(recording.inputs), program.input)
    seen, sources = Executor(program).decode(inputs, traces=names).tensors, []
    for name in dict.fromkeys(names):
        if smoothing_bits and (name == program.input.name or bounds[name].within(0, 255)):
            gains = leaky_average.gains_for(seen[name], bounds[name].peak, smoothing_bits)
            sources.append(Source(name, gains))
        else:
            sources.append(Source(name))
    if products or smoothing_bits:
        program = _feature_program(program, products, sources, smoothing_bits)
    return Front(frozen, tuple(sources), smoothing_bits, program)


def _last_products(program: Program) -> list[ir.MatVec]:
    """The products from which the output follows with no other product between: the readout."""
    writers = defaultdict(list)
    for instruction in instructions(program.step.body):
        writers[instruction.output].append(instruction)
    found, visited, waiting = [], set(), [program.output]
    while waiting:
        if (name := waiting.pop()) not in visited:
            visited.add(name)
            for writer in writers[name]:
                if isinstance(writer, ir.MatVec):
                    found.append(writer)
                else:
                    waiting += names_read(writer)
    return found


def _feature_program(
    program: Program, products: list[ir.MatVec], sources: Sequence[Source], smoothing_bits: int
) -> Program:
    """The program up to its readout, with the readout's sources as the output."""
    builder = ProgramBuilder.within(program)
    builder.layer = "features"
    held = {}

    def copy(body: Sequence[ir.Statement]) -> None:
        for statement in body:
            if isinstance(statement, ir.When):
                with builder.when(statement.condition):
                    copy(statement.body)
                continue
            for name in map(str, statement.sources if statement in products else ()):
                # The readout may run only in some bins, and a state is overwritten after it.
                if name not in held:
                    bounds = builder.interval(name)
                    limits = min(bounds.low, 0), max(bounds.high, 0)
                    held[name] = builder.register(np.zeros(bounds.size), *limits, "held")
                    builder.store(held[name], name)
            builder.append(statement)

    copy(program.step.body)
    parts = []
    for source in sources:
        parts.append(held.get(source.name, source.name))
        if source.gains is not None:
            parts[-1] = leaky_average.write(builder, parts[-1], source.gains, smoothing_bits)
    return remove_dead_code(builder.finish(builder.emit(ir.Join, "all", parts)))


def _tensor_of(frozen: Quantized, name: str) -> tuple[str, float]:
    """The float tensor that a product's source was narrowed from, and the source's scale."""
    program = frozen.program
    tensors = {value: tensor for tensor, value in frozen.taps.items()}
    tensors[program.input.name] = program.input.name
    producers = {each.output: each for each in instructions(program.step.body)}
    scale, value = program.scales.get(name, 1.0), name
    while value not in tensors:
        earlier = producers.get(value)
        if not isinstance(earlier, ir.Elementwise) or len(names_read(earlier)) != 1:
            raise InputError(
                "The last hidden layer of this build has no float counterpart, so a learner on "
                "it cannot be frozen. Leave out --freeze."
            )
        (value,) = names_read(earlier)
    return tensors[value], scale
