"""Imports an ONNX file, with onnxruntime as the authority on what it computes."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import onnx

from implantc.console import note
from implantc.errors import InputError
from implantc.importers.from_onnx.files import all_nodes, dtype_of, read_onnx, shape_of
from implantc.importers.from_onnx.nodes import LOOPS, NodeTracer, unknown_operator
from implantc.importers.from_onnx.runtime import OnnxRuntimeError, Runtime, runtime
from implantc.importers.problems import Problem, Refusal, first_line, wrong_width
from implantc.importers.tracing.capture import capture, explain
from implantc.importers.tracing.forms import Form, Layout, Wanted, choose_stream
from implantc.importers.tracing.tape import Tape
from implantc.ir.graph import Graph

Arrays = dict[str, np.ndarray]

LAYOUTS_BY_RANK = {
    1: [Layout.C],
    2: [Layout.BC, Layout.TC],
    3: [Layout.BTC, Layout.TBC, Layout.BCT],
    4: [Layout.B1CT, Layout.B1TC],
}


def import_onnx(path: Path, samples: np.ndarray, wanted: Wanted) -> Graph:
    with runtime(path.name) as runner:
        return _imported(OnnxSource(path, runner), samples, wanted)


def _imported(source: "OnnxSource", samples: np.ndarray, wanted: Wanted) -> Graph:
    path = source.path
    forms = list(source.forms(samples.shape[1], wanted.window_bins))
    if not forms and len(source.shape) == 2 and source.shape[1]:
        raise wrong_width(path.name, source.shape[1], samples.shape[1], may_be_window=True)
    if not forms:
        shape = ", ".join("any" if size is None else str(size) for size in source.shape)
        raise InputError(
            f"{path.name} takes an input of shape [{shape}], which is not bins of the recording's "
            f"{samples.shape[1]} channels. Export it with at most a batch, a time and a channel "
            "axis, and use a recording from the same array."
        )
    has_phases = any(state.name.startswith("phase") for state in source.states)
    if has_phases and source.model.producer_name == "implantc":
        raise InputError(
            f"{path.name} updates at several rates. Compile its build's folder instead."
        )
    stream = choose_stream(forms, samples, wanted, path.name)
    graph = capture(stream, samples, path.name).graph
    if not stream.remembers and (layers := source.stateful_layers()):
        reason = "its state was lost in export, so the file starts it afresh in every bin"
        remedy = (
            "Export it with its state as inputs and outputs, or compile the torch module itself."
        )
        raise Refusal(Problem(layer, reason, remedy) for layer in layers)
    if not stream.remembers:
        note(
            f"{path.name} carries nothing from bin to bin. If the model kept state in attributes, "
            "the export lost it: compile the torch module itself."
        )
    explain(stream, graph, path.name)
    return graph


class OnnxSource:
    """The inputs after the first are state, paired in order with the outputs after the first."""

    def __init__(self, path: Path, runner: Runtime) -> None:
        self.path, self.runner = path, runner
        self.model, self.stored = read_onnx(path)
        graph = self.model.graph
        self.outputs = [each.name for each in graph.output]
        free = [each for each in graph.input if each.name not in self.stored]
        if not free or not self.outputs:
            raise InputError(f"{path} has no input or no output. Export it again.")
        self.input, *self.states = free
        if len(self.outputs) < len(self.states):
            raise InputError(
                f"{path.name} has {len(self.states)} inputs after the first, which are taken as "
                f"state, but only {len(self.outputs)} outputs. Export it with the prediction "
                "first and then the next value of each state, in the order of the inputs."
            )
        self.shape = shape_of(self.input)
        if dtype_of(self.input) not in (np.float32, np.float64):
            raise InputError(
                f"{path.name} takes {dtype_of(self.input)} input. Export the float32 model: "
                "implantc does the quantizing."
            )
        self.tracer = NodeTracer(self.model, self.stored)
        if loops := self._unknown(lambda node: node.op_type in LOOPS):  # they may never end
            raise Refusal(loops)
        self.session = self._open("plain", self.model)

    def _unknown(self, matches: Callable[[onnx.NodeProto], bool]) -> list[Problem]:
        return [
            unknown_operator(each).of(layer)
            for node, layer in self.tracer.nodes
            for each in filter(matches, all_nodes([node]))
        ]

    def _open(self, session: str, model: onnx.ModelProto) -> str:
        try:
            self.runner.call("open", session, model.SerializeToString())
        except OnnxRuntimeError as error:
            reason = f"onnxruntime cannot run it ({first_line(error)})"
            whole = Problem(self.path.name, reason, "Export it again, with standard operators.")
            custom = self._unknown(lambda node: not onnx.defs.has(node.op_type, node.domain))
            raise Refusal([whole, *custom]) from error
        return session

    @cached_property
    def revealing_session(self) -> str:
        """A session whose outputs are all the graph's tensors."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        shown = {"", *self.outputs}
        hidden = [name for node in model.graph.node for name in node.output if name not in shown]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in hidden)
        return self._open("revealing", model)

    def stateful_layers(self) -> list[str]:
        """The recurrent nodes, and snntorch neurons, which leave their thresholds as weights."""
        cells = [
            layer for node, layer in self.tracer.nodes if node.op_type in ("GRU", "LSTM", "RNN")
        ]
        neurons = [
            name.removesuffix(".threshold") for name in self.stored if name.endswith(".threshold")
        ]
        return cells + neurons

    def forms(self, channels: int, window_bins: int | None) -> Iterator[Form]:
        """The layouts that the input's shape allows. A fixed batch size is filled with copies."""
        for layout in LAYOUTS_BY_RANK.get(len(self.shape), []):
            sizes = dict(zip(layout, self.shape, strict=True))
            batch, bins, width = sizes.get("b") or 1, sizes.get("t", 1), sizes["c"] or channels
            if "t" not in layout and window_bins and width == window_bins * channels:
                bins = window_bins
            elif width != channels or sizes.get("1") not in (None, 1):
                continue
            if window_bins and bins not in (None, 1, window_bins):
                raise InputError(f"{self.path.name} takes {bins} bins. Give that as window_bins.")
            run = partial(self._run, layout, batch)
            if bins != 1:
                yield Form(layout, partial(run, None), bins=bins, batch=batch)
            if bins == 1 or (bins is None and self.states):
                yield Form(layout, partial(run, 1), stepped=True, batch=batch)

    def _run(
        self,
        layout: Layout,
        batch: int,
        bins_a_call: int | None,
        rows: np.ndarray,
        tape: Tape | None,
    ) -> dict[str, np.ndarray]:
        states = {each.name: self._initial(each, batch) for each in self.states}
        traced = (
            {name: tape.ids(value.astype(float)) for name, value in states.items()} if tape else {}
        )
        session = self.revealing_session if tape else self.session
        calls = []
        for chunk in rows[:, None] if bins_a_call else [rows]:
            x = layout.arrange(chunk, batch)
            feed = {self.input.name: (tape.values(x) if tape else x).astype(dtype_of(self.input))}
            shown = self.runner.call("run", session, feed | states)
            values = feed | states | shown
            states = self._following(states, values)
            if tape:
                ids = self.tracer.trace(
                    tape, values, traced | {self.input.name: x}, len(chunk) * batch
                )
                shown = {
                    n: ids[n] if n in ids else tape.ids(values[n].astype(float))
                    for n in self.outputs
                }
                traced = self._following(states, shown)
            calls.append({n: shown[n] if tape else shown[n].astype(float) for n in self.outputs})
        if not bins_a_call:
            return calls[0]
        return {name: np.stack([call[name] for call in calls]) for name in self.outputs}

    def _following(self, states: Arrays, results: Arrays) -> Arrays:
        """The states for the next call. If no output is left over, the first is a state too."""
        sources = self.outputs[len(self.outputs) > len(states) :]
        following = {}
        for (name, state), source in zip(states.items(), sources, strict=False):
            if results[source].size != state.size:
                raise ValueError(
                    f"its input {name} is taken as state, but the output {source} that pairs with "
                    "it has another size. Make settings constants before exporting"
                )
            following[name] = results[source].reshape(state.shape)
        return following

    def _initial(self, state: onnx.ValueInfoProto, batch: int) -> np.ndarray:
        return np.zeros([size or batch for size in shape_of(state)], dtype_of(state))
