"""Reads an ONNX file, and refuses one that is damaged or that would expand past the limits."""

import graphlib
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import Message
from onnx import external_data_helper, helper, numpy_helper

from implantc.importers.problems import first_line
from implantc.support.errors import InputError
from implantc.support.limits import MAX_MODEL_BYTES, MAX_NODES, MAX_WEIGHTS, check_limit

MAX_ONNX_NODES = 5 * MAX_NODES  # an exporter unrolls loops over time, and computes shapes
MAX_FED_VALUES = 5_000_000  # in the inputs of one call, batch and state included


def read_onnx(path: Path) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """The model, with its functions inlined and its external data loaded, and its weights."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        check_limit("ONNX nodes", _node_count(model), MAX_ONNX_NODES, "Export one time step.")
        _check_tensors(model, path)
        onnx.load_external_data_for_model(model, str(path.parent))
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        stored = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
        fed = [each for each in model.graph.input if each.name not in stored]
        for each in fed:
            dtype_of(each)
    except InputError:
        raise
    except Exception as error:  # protobuf, onnx and the file system each have their own
        raise InputError(
            f"Cannot read {path} as ONNX ({first_line(error)}). Export it again, and keep any "
            ".data file beside it."
        ) from error
    values = sum(math.prod(size or 1 for size in shape_of(each)) for each in fed)
    remedy = "Export it with a batch of one and fewer bins."
    check_limit(f"values in the inputs of {path.name}", values, MAX_FED_VALUES, remedy)
    return model, stored


def shape_of(value: onnx.ValueInfoProto) -> list[int | None]:
    """None stands for a free axis, which some exporters write as -1."""
    return [max(axis.dim_value, 0) or None for axis in value.type.tensor_type.shape.dim]


def dtype_of(value: onnx.ValueInfoProto) -> np.dtype:
    return helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those of any graphs inside them."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from all_nodes(graph.node)


def outer_reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and what any graphs inside it read from outside themselves."""
    inner = (name for each in node.attribute for name in free_names(each.g))
    return [*filter(None, node.input), *inner]


def free_names(graph: onnx.GraphProto) -> list[str]:
    """What the body of a loop or a branch reads from the graphs around it."""
    own = {each.name for each in (*graph.input, *graph.initializer)}
    own |= {name for node in graph.node for name in node.output}
    read = [name for node in graph.node for name in outer_reads(node)]
    read += [each.name for each in graph.output]
    return [name for name in dict.fromkeys(read) if name not in own]


def _node_count(model: onnx.ModelProto) -> int:
    """How many there will be once functions are inlined. A function may not call itself."""

    def calls(nodes: Iterable[onnx.NodeProto]) -> list[tuple[str, str]]:
        return [(node.domain, node.op_type) for node in all_nodes(nodes)]

    bodies: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for function in model.functions:  # overloads of a name count together
        bodies.setdefault((function.domain, function.name), []).extend(calls(function.node))
    counts: dict[tuple[str, str], int] = {}
    for name in graphlib.TopologicalSorter(bodies).static_order():
        counts[name] = max(1, sum(counts[each] for each in bodies.get(name, ())))
    return sum(counts.get(each, 1) for each in calls(model.graph.node))


def _tensors(message: Any) -> Iterator[Any]:
    """Every dense or sparse tensor in a message. A name that is not text is refused on the way."""
    if isinstance(message, onnx.TensorProto | onnx.SparseTensorProto):
        yield message
    for field in message.DESCRIPTOR.fields:
        if field.type not in (field.TYPE_STRING, field.TYPE_MESSAGE):
            continue
        value = getattr(message, field.name)
        if isinstance(value, Message):
            value = [value] * message.HasField(field.name)
        for each in [value] if isinstance(value, str | bytes) else value:
            if isinstance(each, bytes):  # how protobuf gives a string that is not UTF-8
                raise ValueError(f"a {field.name} is not text")
            if isinstance(each, Message):
                yield from _tensors(each)


def _check_tensors(model: onnx.ModelProto, path: Path) -> None:
    """Go by what the file declares, before anything is read or expanded."""
    tensors, remedy = list(_tensors(model)), "Use a smaller model."
    weights = sum(abs(math.prod(each.dims)) for each in tensors)
    check_limit(f"weights in {path.name}", weights, MAX_WEIGHTS, remedy)
    size, folder = 0, path.resolve().parent
    for tensor in tensors:
        if isinstance(tensor, onnx.TensorProto) and external_data_helper.uses_external_data(tensor):
            place = external_data_helper.ExternalDataInfo(tensor)
            if not (data := (folder / place.location).resolve()).is_relative_to(folder):
                raise InputError(
                    f"{path.name} keeps weights in {place.location}, outside its own folder. "
                    "Export it again, with any .data file beside it."
                )
            size += place.length or data.stat().st_size
    check_limit(f"bytes in the data files of {path.name}", size, MAX_MODEL_BYTES, remedy)
