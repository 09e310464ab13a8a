"""Imports an ONNX file, with onnxruntime as the authority on what it computes."""

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from onnx import helper, numpy_helper

from implantc.errors import InputError
from implantc.importers.from_onnx.nodes import NodeTracer, unknown_operator
from implantc.importers.problems import Problem, Refusal, first_line
from implantc.importers.tracing.capture import capture, explain
from implantc.importers.tracing.forms import Form, Layout, Wanted, choose_stream, wrong_width
from implantc.importers.tracing.tape import Tape
from implantc.ir.graph import Graph
from implantc.limits import MAX_NODES, check_limit

LAYOUTS_BY_RANK = {
    1: [Layout.C],
    2: [Layout.BC, Layout.TC],
    3: [Layout.BTC, Layout.TBC, Layout.BCT],
}


def import_onnx(path: Path, samples: np.ndarray, wanted: Wanted) -> Graph:
    source = OnnxSource(path)
    forms = list(source.forms(samples.shape[1], wanted.window_bins))
    if not forms and len(source.shape) == 2 and source.shape[1]:
        raise wrong_width(path.name, source.shape[1], samples.shape[1])
    if not forms:
        shape = ", ".join("any" if size is None else str(size) for size in source.shape)
        raise InputError(
            f"{path.name} takes an input of shape [{shape}], which is not bins of the recording's "
            f"{samples.shape[1]} channels. Export it with at most a batch, a time and a channel "
            "axis, and use a recording from the same array."
        )
    if source.model.producer_name == "implantc" and any(
        s.name.startswith("phase") for s in source.states
    ):
        raise InputError(
            f"{path.name} updates at several rates. Compile its build's folder instead."
        )
    stream = choose_stream(forms, samples, wanted, path.name)
    graph = capture(stream, samples, path.name)
    if not stream.remembers and (layers := source.stateful_layers()):
        reason = "its state was lost in export, so the file starts it afresh in every bin"
        remedy = (
            "Export it with its state as inputs and outputs, or compile the torch module itself."
        )
        raise Refusal(Problem(layer, reason, remedy) for layer in layers)
    explain(stream, graph, path.name)
    return graph


def _shape(value: onnx.ValueInfoProto) -> list[int | None]:
    return [axis.dim_value or None for axis in value.type.tensor_type.shape.dim]


def _dtype(value: onnx.ValueInfoProto) -> np.dtype:
    return helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def _load(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
    except Exception as error:  # protobuf, onnx and the file system each have their own
        raise InputError(
            f"Cannot read {path} as ONNX ({first_line(error)}). Export it again, and keep any "
            ".data file beside it."
        ) from error
    check_limit("ONNX nodes", len(model.graph.node), 5 * MAX_NODES, "Export one time step.")
    return model


class OnnxSource:
    """The inputs after the first are state, paired in order with the outputs after the first."""

    def __init__(self, path: Path) -> None:
        self.path, self.model = path, _load(path)
        graph = self.model.graph
        self.stored = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self.outputs = [each.name for each in graph.output]
        free = [each for each in graph.input if each.name not in self.stored]
        if not free or not self.outputs:
            raise InputError(f"{path} has no input or no output. Export it again.")
        self.input, *self.states = free
        self.shape = _shape(self.input)
        if _dtype(self.input).kind != "f":
            raise InputError(
                f"{path.name} takes {_dtype(self.input)} input. Export the float model: implantc "
                "does the quantizing."
            )
        self.tracer = NodeTracer(self.model, self.stored)
        self.session = self._open(self.model)

    def _open(self, model: onnx.ModelProto) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            return onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no base class
            reason = f"onnxruntime cannot run it ({first_line(error)})"
            problems = [Problem(self.path.name, reason, "Export it with standard operators.")]
            for node, layer in self.tracer.nodes:
                if not onnx.defs.has(node.op_type, node.domain):
                    unknown = unknown_operator(node)
                    problems.append(Problem(layer, unknown.reason, unknown.remedy))
            raise Refusal(problems) from error

    @cached_property
    def revealing_session(self) -> onnxruntime.InferenceSession:
        """A session whose outputs are all the graph's tensors."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        hidden = [name for node in model.graph.node for name in node.output if name]
        model.graph.output.extend(
            onnx.ValueInfoProto(name=n) for n in hidden if n not in self.outputs
        )
        return self._open(model)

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
            elif width != channels:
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
        following = dict(zip(states, self._next_states(), strict=True))
        session = self.revealing_session if tape else self.session
        names = [each.name for each in session.get_outputs()]
        calls = []
        for chunk in rows[:, None] if bins_a_call else [rows]:
            x = layout.arrange(chunk, batch)
            feed = {self.input.name: (tape.values(x) if tape else x).astype(_dtype(self.input))}
            shown: dict[str, Any] = dict(zip(names, session.run(None, feed | states), strict=True))
            values = feed | states | shown
            states = {
                name: values[source].reshape(states[name].shape)
                for name, source in following.items()
            }
            if tape:
                ids = self.tracer.trace(tape, values, traced | {self.input.name: x})
                shown = {
                    n: ids[n] if n in ids else tape.ids(values[n].astype(float))
                    for n in self.outputs
                }
                traced = {
                    name: shown[source].reshape(states[name].shape)
                    for name, source in following.items()
                }
            calls.append({n: shown[n] if tape else shown[n].astype(float) for n in self.outputs})
        if not bins_a_call:
            return calls[0]
        return {name: np.stack([call[name] for call in calls]) for name in self.outputs}

    def _next_states(self) -> list[str]:
        following = self.outputs[1:] if len(self.outputs) > len(self.states) else self.outputs
        if len(following) < len(self.states):
            raise InputError(
                f"{self.path.name} has {len(self.states)} inputs after the first, which are taken "
                f"as state, but only {len(self.outputs)} outputs. Export it with the prediction "
                "first and then the next value of each state, in the order of the inputs."
            )
        return following[: len(self.states)]

    def _initial(self, state: onnx.ValueInfoProto, batch: int) -> np.ndarray:
        return np.zeros([size or batch for size in _shape(state)], _dtype(state))
