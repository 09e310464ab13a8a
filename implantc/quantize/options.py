"""What a user can choose about quantization."""

from collections.abc import Mapping
from dataclasses import dataclass

from implantc.errors import InputError
from implantc.ir.graph import Graph, Node
from implantc.optimize import Objective
from implantc.quantize.balance import SUFFIX

WEIGHT_WIDTHS = (4, 8, 16)
MAX_SPARSITY = 0.99
EVERY_LAYER = "*"


@dataclass(frozen=True)
class Options:
    # One width, or widths by layer name with "*" for the rest. Layers left out get 8 bits, or 16
    # where 8 would lose accuracy.
    weight_bits: int | Mapping[str, int] | None = None
    sparsity: float = 0.0
    fine_tune: bool | None = None  # None: only after pruning, or to win back lost accuracy
    goal: Objective = Objective.SPEED
    max_count: int | None = None
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        for bits in self.widths.values():
            if bits not in WEIGHT_WIDTHS:
                raise InputError(f"Weights cannot have {bits} bits. Choose 4, 8 or 16.")
        if not 0 <= self.sparsity <= MAX_SPARSITY:
            raise InputError(
                f"A sparsity of {self.sparsity:g} is out of range. Give the share of weights to "
                f"remove, from 0 to {MAX_SPARSITY}, such as 0.8."
            )
        if self.max_count is not None and not 1 <= self.max_count <= 32767:
            raise InputError(f"--max-count {self.max_count} is out of range. Give 1 to 32767.")

    @property
    def widths(self) -> Mapping[str, int]:
        if isinstance(self.weight_bits, Mapping):
            return self.weight_bits
        return {} if self.weight_bits is None else {EVERY_LAYER: self.weight_bits}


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


def parse_weight_bits(text: str) -> int | dict[str, int]:
    """Read "4", or "8,readout=16" for widths by layer."""
    try:
        pairs = [item.rpartition("=") for item in text.split(",") if item.strip()]
        widths = {layer.strip() or EVERY_LAYER: int(bits) for layer, _, bits in pairs}
    except ValueError:
        raise InputError(
            f"Cannot read --weight-bits {text!r}. Give 4, 8 or 16, or widths by layer, such as "
            "8,readout=16."
        ) from None
    return widths[EVERY_LAYER] if set(widths) == {EVERY_LAYER} else widths
