"""Builds a one-step ONNX model: data first, then state, paired in order on both sides."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from implantc.ir.graph import Operator, Reduction
from implantc.ir.names import Names

OPSET, IR_VERSION = 18, 8  # the first with bitwise operators, and the file version of its time

OPERATORS = {
    Operator.ADD: "Add",
    Operator.SUBTRACT: "Sub",
    Operator.MULTIPLY: "Mul",
    Operator.DIVIDE: "Div",
    Operator.MINIMUM: "Min",
    Operator.MAXIMUM: "Max",
    Operator.GREATER: "Greater",
    Operator.EQUAL: "Equal",
}


def element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class OnnxWriter:
    """Vectors have shape [1, size], and every value is of `dtype` unless a method says not."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self.stem = "value"  # new values are named after it
        self.names = Names()
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, shape: Sequence[int], dtype: DTypeLike) -> str:
        name = self.names.claim(name)
        self.inputs.append(helper.make_tensor_value_info(name, element_type(dtype), shape))
        return name

    def output(self, name: str, value: str, shape: Sequence[int], dtype: DTypeLike) -> None:
        name = self.names.claim(name)
        self.nodes.append(helper.make_node("Identity", [value], [name], name))
        self.outputs.append(helper.make_tensor_value_info(name, element_type(dtype), shape))

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        name = self.names.claim(f"{self.stem}/constant")
        array = np.asarray(values).astype(self.dtype if dtype is None else dtype)
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def op(self, kind: str, *sources: str | ArrayLike, **attributes: Any) -> str:
        """Add a node. A source that is not a name becomes a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in sources]
        output = self.names.claim(f"{self.stem}/{kind}")
        self.nodes.append(helper.make_node(kind, names, [output], output, **attributes))
        return output

    def indices(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def cast(self, value: str, dtype: DTypeLike | None = None) -> str:
        return self.op("Cast", value, to=element_type(self.dtype if dtype is None else dtype))

    def binary(self, operator: Operator, left: str, right: str) -> str:
        result = self.op(OPERATORS[operator], left, right)
        return self.cast(result) if operator in (Operator.GREATER, Operator.EQUAL) else result

    def reduce(self, reduction: Reduction, source: str) -> str:
        if reduction is Reduction.ARGMAX:
            return self.cast(self.op("ArgMax", source, axis=1))
        kind = "ReduceSum" if reduction is Reduction.SUM else "ReduceMax"
        return self.op(kind, source, self.indices(1))

    def slice(self, source: str, start: int, stop: int, axis: int = 1) -> str:
        return self.op("Slice", source, self.indices(start), self.indices(stop), self.indices(axis))

    def gather(self, source: str, indices: np.ndarray) -> str:
        return self.op("Gather", source, self.constant(indices, np.int64), axis=1)

    def join(self, sources: Sequence[str], axis: int = 1) -> str:
        return sources[0] if len(sources) == 1 else self.op("Concat", *sources, axis=axis)

    def finish(self, name: str, description: str, metadata: Mapping[str, str]) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, name, self.inputs, self.outputs, self.initializers)
        model = helper.make_model(
            graph,
            producer_name="implantc",
            doc_string=description,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
        helper.set_model_props(model, dict(metadata))
        return model
