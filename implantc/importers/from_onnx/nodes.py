"""Walks an ONNX graph, naming its layers and writing each node onto a tape."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from implantc.importers.from_onnx.files import free_names, outer_reads
from implantc.importers.from_onnx.loops import CONTROL, LOOPS, Control, Value, bound_loops
from implantc.importers.from_onnx.operators import (
    ARITHMETIC,
    MOVES,
    PRODUCTS,
    RESHAPES,
    SHAPE_QUERIES,
)
from implantc.importers.from_onnx.runtime import Runtime
from implantc.importers.from_onnx.scikit_learn import ESTIMATORS
from implantc.importers.from_onnx.sequences import SEQUENCES, flattened
from implantc.importers.from_onnx.sites import Site
from implantc.importers.problems import Unsupported
from implantc.importers.tracing.tape import Ids, Tape, check_elements
from implantc.support.limits import MAX_TENSOR_SIZE, check_limit

TRANSLATIONS = ARITHMETIC | ESTIMATORS | SEQUENCES
SUPPORTED = {*TRANSLATIONS, *RESHAPES, *MOVES, *CONTROL}
DOMAINS = ("", "ai.onnx", "ai.onnx.ml")  # the last is scikit-learn's
FILLED = -1  # is no element's id


def unknown_operator(node: onnx.NodeProto) -> Unsupported:
    if re.search("Quantize|QLinear|Integer", node.op_type):
        remedy = "Export the float model: implantc does the quantizing."
        return Unsupported(f"it is quantized, with {node.op_type}", remedy)
    return Unsupported(f"the operator {node.op_type} is not supported")


def layer_names(graph: onnx.GraphProto, stored: Mapping[str, np.ndarray]) -> list[str]:
    """Name each node after its module, which exporters leave in its weights' names or its scope.

    Failing that, a product is numbered, as in gemm1, and any other node joins its source's layer.
    """
    layers: dict[str, str] = {}  # by tensor
    counts: Counter[str] = Counter()
    names = []
    for node in graph.node:
        owners = [name.rpartition(".")[0] for name in node.input if name in stored]
        scopes = [each.value for each in node.metadata_props if each.key.endswith("name_scopes")]
        modules = re.findall(r"'([^']*)'", "".join(scopes))[-2:-1]
        scope = ".".join(node.name.strip("/").split("/")[:-1])
        inherited = [layers.get(name) for name in node.input if node.op_type not in PRODUCTS]
        name = next(
            filter(None, [*modules, *owners[: node.op_type in PRODUCTS], scope, *inherited]), ""
        )
        if not name and node.op_type in PRODUCTS:
            counts[node.op_type] += 1
            name = f"{node.op_type.lower()}{counts[node.op_type]}"
        layers |= dict.fromkeys(node.output, name)
        names.append(name)
    for index, node in reversed(list(enumerate(graph.node))):  # or else, the layer that reads it
        names[index] = names[index] or next(filter(None, map(layers.get, node.output)), "")
        layers |= {each: names[index] for each in node.input if not layers.get(each)}
    return [name or node.op_type.lower() for name, node in zip(names, graph.node, strict=True)]


class NodeTracer:
    """Runs and traces a model's graph, or the body of one of its loops or branches."""

    def __init__(
        self,
        model: onnx.ModelProto,
        graph: onnx.GraphProto,
        stored: Mapping[str, np.ndarray],
        runner: Runtime,
    ) -> None:
        self.model, self.graph, self.stored, self.runner = model, graph, stored, runner
        self.opsets = {each.domain: each.version for each in model.opset_import}
        self.nodes = list(zip(graph.node, layer_names(graph, stored), strict=True))
        self.reads = [outer_reads(node) for node in graph.node]
        self.free = free_names(graph)
        self.evaluators: dict[str, Any] = {}
        self.bodies: dict[tuple[str, str], NodeTracer] = {}
        self.session = ""

    def run(self, feed: dict[str, np.ndarray]) -> dict[str, Any]:
        """Every tensor that the graph's nodes compute."""
        if not self.nodes:
            return {}
        if not self.session:
            inputs = [_port(name, value) for name, value in feed.items()]
            shown = [onnx.ValueInfoProto(name=n) for e in self.graph.node for n in e.output if n]
            graph = helper.make_graph(self.graph.node, "revealing", inputs, shown)
            graph.initializer.extend(self.graph.initializer)
            graph.sparse_initializer.extend(self.graph.sparse_initializer)
            model = helper.make_model(
                graph,
                opset_imports=self.model.opset_import,
                ir_version=max(self.model.ir_version, 4),
            )
            self.runner.call("open", str(id(self)), bound_loops(model).SerializeToString())
            self.session = str(id(self))
        return self.runner.call("run", self.session, feed)

    def _trace_body(
        self,
        tape: Tape,
        node: onnx.NodeProto,
        outer: dict[str, Value],
        bins: int,
        attribute: str,
        arguments: Sequence[Value],
    ) -> list[Value]:
        """One trip of a graph inside a node, which may read the `outer` tensors."""
        graph = helper.get_node_attr_value(node, attribute)
        if (key := (next(filter(None, node.output)), attribute)) not in self.bodies:
            stored = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
            self.bodies[key] = NodeTracer(self.model, graph, {**self.stored, **stored}, self.runner)
        body = self.bodies[key]
        given = {name: outer[name] for name in body.free}
        given |= zip((each.name for each in graph.input), arguments, strict=True)
        feed = {name: each.numbers for name, each in given.items()}
        values = {**body.stored, **feed, **body.run(feed)}
        traced = {name: each.ids for name, each in given.items() if each.ids is not None}
        ids = body.trace(tape, values, traced, bins)
        return [Value(values[each.name], ids.get(each.name)) for each in graph.output]

    def trace(
        self, tape: Tape, values: dict[str, Any], ids: dict[str, Ids], bins: int
    ) -> dict[str, Ids]:
        """Add the ids of all that follows from `ids`. The rest is constant, and is in `values`.

        `bins` counts those of every member of the batch.
        """
        values = {**self.stored, **values}
        for (node, layer), reads in zip(self.nodes, self.reads, strict=True):
            traced = [ids[name] for name in reads if name in ids]
            # Even a loop of constants is followed, so that its trips are counted.
            if not (traced or node.op_type in LOOPS) or node.op_type in SHAPE_QUERIES:
                continue
            tape.layer = layer
            results: list[Any] = [_tensor(values.get(name)) for name in node.output]
            size = sum(getattr(each, "size", 0) for each in results)
            check_limit(
                f"values a bin in {layer}", size / bins, MAX_TENSOR_SIZE, "Make it smaller."
            )
            check_elements(size)
            made: list[Any] = []
            try:
                made += self._trace_node(tape, node, values, ids, bins)
                if node.op_type not in RESHAPES and any(node.output[len(made) :]):
                    raise Unsupported(f"the extra outputs of {node.op_type} are not supported")
            except Unsupported as problem:
                if varying := [each for each in traced if tape.varies(each)]:
                    shapes = [np.shape(each) for each in results[len(made) :]]
                    rows = varying[0].shape[:-1]  # one value for each must not seem to mix them
                    shapes = [(*rows, 1) if each == rows else each for each in shapes]
                    made += tape.refuse(problem, varying[0], shapes)
            for name, result, each in zip(node.output, results, made, strict=False):
                if name and isinstance(result, np.ndarray) and each is not None:
                    ids[name] = tape.ids(each).reshape(result.shape)
                    if result.dtype.kind in "biuf":
                        tape.observe(ids[name], result)
        return ids

    def _trace_node(
        self,
        tape: Tape,
        node: onnx.NodeProto,
        values: dict[str, Any],
        ids: dict[str, Ids],
        bins: int,
    ) -> list[Any]:
        if node.op_type not in SUPPORTED or node.domain not in DOMAINS:
            raise unknown_operator(node)
        opset = self.opsets.get(node.domain) or self.opsets.get("ai.onnx", 1)
        if node.op_type in CONTROL:
            outer = {name: Value(values[name], ids.get(name)) for name in outer_reads(node)}
            body = partial(self._trace_body, tape, node, outer, bins)
            given = [outer.get(name) for name in node.input]
            return CONTROL[node.op_type](Control(tape, node, opset, given, body))
        inputs = [values.get(name) for name in node.input]
        if any(each is not None and _tensor(each).dtype.kind not in "biuf" for each in inputs):
            raise Unsupported("it computes with text", "Export the model's scores or its argmax.")
        operands: list[Any] = [
            ids.get(name) if name in ids or value is None else np.asarray(_tensor(value), float)
            for name, value in zip(node.input, inputs, strict=True)
        ]
        site = Site(tape, node, opset, operands, inputs, [values.get(n) for n in node.output])
        if node.op_type == "Dropout" and np.any(site.operand(2)):
            raise Unsupported("it drops values at random", "Export it in evaluation mode.")
        if node.op_type in RESHAPES:
            return operands[:1]
        if node.op_type in MOVES:
            return self._move(site)
        made = TRANSLATIONS[node.op_type](site)
        site.refuse_unread()
        return made if isinstance(made, list) else [made]

    def _move(self, site: Site) -> list[Ids]:
        """Run the node itself on the ids."""
        from onnx.reference import ReferenceEvaluator

        tape, node, feed = site.tape, site.node, {}
        if (reduction := site.get("reduction", "none")) != "none":
            raise Unsupported(f"it scatters with the reduction {reduction}", "Use matmul.")
        for index, name in enumerate(node.input):
            if name and index in (MOVES[node.op_type] or [index]):
                feed[name] = tape.ids(site.operands[index])
            elif name:
                tape.fixed(site.operands[index], "indices")
                feed[name] = site.inputs[index]
        if node.output[0] not in self.evaluators:
            moving = onnx.NodeProto()
            moving.CopyFrom(node)
            for each in moving.attribute:
                if each.name == "value":  # Pad's until opset 11, which would be taken for an id
                    each.f = FILLED
            # Given a bare node, the evaluator would use the latest opset and not the file's.
            reads, writes = ([onnx.ValueInfoProto(name=n) for n in s] for s in (feed, node.output))
            alone = helper.make_graph([moving], "move", reads, writes)
            self.evaluators[node.output[0]] = ReferenceEvaluator(alone, opsets=self.opsets)
        moved = self.evaluators[node.output[0]].run(None, feed)
        if (fill := site.get("value")) is not None:
            return [np.where(moved[0] == FILLED, tape.ids(fill), moved[0])]
        return moved


def _tensor(value: Any) -> Any:
    return flattened(value) if isinstance(value, list) else value


def _port(name: str, value: Any) -> onnx.ValueInfoProto:
    if not isinstance(value, list):
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(name, kind, [None] * value.ndim)
    kind = helper.np_dtype_to_tensor_dtype(value[0].dtype if value else np.dtype(np.float32))
    return helper.make_tensor_sequence_value_info(name, kind, None)
