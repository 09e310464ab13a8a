"""Walks an ONNX graph, naming its layers and writing each node onto a tape."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from implantc.importers.from_onnx.files import all_nodes
from implantc.importers.from_onnx.operators import (
    ARITHMETIC,
    MOVES,
    PRODUCTS,
    RESHAPES,
    SHAPE_QUERIES,
    Site,
)
from implantc.importers.problems import Unsupported
from implantc.importers.tracing.tape import Ids, Tape, check_elements
from implantc.limits import MAX_TENSOR_SIZE, check_limit

SUPPORTED = {*ARITHMETIC, *RESHAPES, *MOVES}
DOMAINS = ("", "ai.onnx", "ai.onnx.ml")  # the last is scikit-learn's
LOOPS = ("Loop", "Scan")


def unknown_operator(node: onnx.NodeProto) -> Unsupported:
    if node.op_type in (*LOOPS, "If"):
        return Unsupported(f"it is a {node.op_type} node", "Export one time step by tracing.")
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
    def __init__(self, model: onnx.ModelProto, stored: Mapping[str, np.ndarray]) -> None:
        self.opsets = {each.domain: each.version for each in model.opset_import}
        self.stored = stored
        self.nodes = list(zip(model.graph.node, layer_names(model.graph, stored), strict=True))
        self.evaluators: dict[str, Any] = {}

    def trace(
        self, tape: Tape, values: dict[str, Any], ids: dict[str, Ids], bins: int
    ) -> dict[str, Ids]:
        """Add the ids of all that follows from `ids`. The rest is constant, and is in `values`.

        `bins` counts those of every member of the batch.
        """
        values = {**self.stored, **values}
        for node, layer in self.nodes:
            traced = [ids[name] for name in _reads(node) if name in ids]
            if not traced or node.op_type in SHAPE_QUERIES:
                continue
            tape.layer = layer
            results: list[Any] = [values.get(name) for name in node.output]
            size = sum(getattr(each, "size", 0) for each in results)
            check_limit(
                f"values a bin in {layer}", size / bins, MAX_TENSOR_SIZE, "Make it smaller."
            )
            check_elements(size)
            try:
                made = self._trace_node(tape, node, values, ids)
            except Unsupported as problem:
                if not (varying := [each for each in traced if tape.varies(each)]):
                    continue
                made = tape.refuse(problem, varying[0], [np.shape(each) for each in results])
            for name, result, each in zip(node.output, results, made, strict=False):
                if name and isinstance(result, np.ndarray):
                    ids[name] = tape.ids(each).reshape(result.shape)
                    tape.observe(ids[name], result)
        return ids

    def _trace_node(
        self, tape: Tape, node: onnx.NodeProto, values: dict[str, Any], ids: dict[str, Ids]
    ) -> list[Ids]:
        if node.op_type == "If" and _only_reshapes(node):  # how torch exports a squeeze
            traced = {name for name in _reads(node) if name in ids}
            if len(traced) == len(node.output) == 1 and node.input[0] not in traced:
                return [ids[traced.pop()]]
        if node.op_type not in SUPPORTED or node.domain not in DOMAINS:
            raise unknown_operator(node)
        inputs = [values.get(name) for name in node.input]
        operands: list[Any] = [
            ids.get(name) if name in ids or value is None else np.asarray(value, float)
            for name, value in zip(node.input, inputs, strict=True)
        ]
        if node.op_type in RESHAPES:
            return operands[:1]
        if node.op_type in MOVES:
            return self._move(tape, node, operands, inputs)
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        results = [values.get(name) for name in node.output]
        made = ARITHMETIC[node.op_type](Site(tape, operands, attributes, inputs, results))
        return made if isinstance(made, list) else [made]

    def _move(self, tape: Tape, node: onnx.NodeProto, operands: list, inputs: list) -> list[Ids]:
        """Run the node itself on the ids."""
        from onnx.reference import ReferenceEvaluator

        feed = {}
        for index, name in enumerate(node.input):
            if name and index in (MOVES[node.op_type] or [index]):
                feed[name] = tape.ids(operands[index])
            elif name:
                tape.fixed(operands[index], "indices")
                feed[name] = inputs[index]
        if node.output[0] not in self.evaluators:
            # Given a bare node, the evaluator would use the latest opset and not the file's.
            reads, writes = ([onnx.ValueInfoProto(name=n) for n in s] for s in (feed, node.output))
            alone = helper.make_graph([node], "move", reads, writes)
            self.evaluators[node.output[0]] = ReferenceEvaluator(alone, opsets=self.opsets)
        return self.evaluators[node.output[0]].run(None, feed)


def _only_reshapes(node: onnx.NodeProto) -> bool:
    inner = (child.op_type for attribute in node.attribute for child in attribute.g.node)
    return set(inner) <= {*RESHAPES, "Constant"}


def _reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and those of any graphs inside it."""
    return [name for each in all_nodes([node]) for name in each.input]
