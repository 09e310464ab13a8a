"""What a user can choose about quantization."""

from collections.abc import Mapping

from implantc.ir.graph import Graph, Node
from implantc.optimize import Objective
from implantc.options.shared import OnDevice, Quantizing, Updating
from implantc.options.values import EVERY_LAYER
from implantc.quantize.balance import SUFFIX
from implantc.support.errors import InputError


class Quantization(Quantizing, Updating, OnDevice):
    goal: Objective = Objective.SPEED


def covers(wanted: str, node: Node) -> bool:
    """Whether a name is that of the node's output, its layer, or a module around that layer."""
    output = node.output.removesuffix(SUFFIX)
    return wanted in (EVERY_LAYER, output) or f"{node.layer}.".startswith(f"{wanted}.")


def check_layer_names(graph: Graph, widths: Mapping[str, int]) -> None:
    for name in widths:
        if name != EVERY_LAYER and not any(covers(name, node) for node in graph.linears):
            layers = ", ".join(dict.fromkeys(node.layer for node in graph.linears))
            raise InputError(
                f"--weight-bits names {name}, which has no weights of its own after linear maps "
                f"are folded. The layers with weights are: {layers}."
            )
