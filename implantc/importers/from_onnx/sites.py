"""One run of an ONNX node, as its translation sees it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper

from implantc.importers.problems import Unsupported
from implantc.importers.tracing.tape import Ids, Tape

# Attributes that a translation need not read.
IMMATERIAL = {
    # The shapes and types of the node's operands and results show these.
    *("keepdims", "hidden_size", "kernel_shape", "group", "to"),
    # These bear on precision, on training, or on operators' variants that are refused.
    *("stash_type", "saturate", "round_mode", "momentum", "storage_order"),
    *("activation_alpha", "activation_beta", "multi_class", "kernel_params"),
}


@dataclass(frozen=True)
class Site:
    """Each operand is ids or numbers, or None where it is left out."""

    tape: Tape
    node: onnx.NodeProto
    opset: int
    operands: list[Any]
    inputs: list[Any]  # as onnxruntime had them
    results: list[Any]
    read: set[str] = field(default_factory=set)  # the attributes that were asked for

    @property
    def x(self) -> np.ndarray:
        return self.operands[0]

    def operand(self, index: int) -> Any:
        return self.operands[index] if index < len(self.operands) else None

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        given = (helper.get_attribute_value(e) for e in self.node.attribute if e.name == name)
        value = next(given, default)
        return value.decode() if isinstance(value, bytes) else value

    def setting(self, index: int, name: str) -> Any:
        """What later opsets give as an input and earlier ones as an attribute."""
        given = self.operand(index)
        return self.get(name) if given is None else self.tape.fixed(given, name)

    def each(self, function: Callable[..., str], *parameters: Any) -> Ids:
        return self.tape.elementwise(function, [self.x], *parameters)

    def refuse_unread(self) -> None:
        """An attribute that the translation passed over must have its default value."""
        for each in self.node.attribute:
            if each.name in self.read or each.name in IMMATERIAL:
                continue
            domain = self.node.domain if self.node.domain != "ai.onnx" else ""
            known = onnx.defs.get_schema(self.node.op_type, self.opset, domain).attributes
            default = known[each.name].default_value if each.name in known else None
            value = helper.get_attribute_value(each)
            if default is None or value != helper.get_attribute_value(default):
                raise Unsupported(
                    f"implantc does not translate {self.node.op_type} with this {each.name}",
                    "Export it in evaluation mode, and with that setting at its default.",
                )
