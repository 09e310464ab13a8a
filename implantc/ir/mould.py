"""What an updatable decoder remembers of its compilation, so that another model can follow it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from implantc.ir.graph import Floats, Graph, Grid, finite, require
from implantc.ir.program import Program


@dataclass(frozen=True, eq=False)
class Slot:
    """parameter = round((x - origin) / unit), where x is a field of the node that makes `tensor`.

    Several slots may fill one parameter, and must then agree.
    """

    parameter: str
    tensor: str
    field: str  # such as "bias" or "grid.step". A "weight" is counted in its row's steps
    unit: float = 1.0
    origin: float = 0.0
    columns: NDArray[np.int64] | None = None  # of a weight
    saturates: bool = False  # whether a value past the parameter's range may stop at its end


@dataclass(frozen=True, eq=False)
class Mould:
    slots: tuple[Slot, ...]
    grids: dict[str, Grid]  # by the outputs of the linear maps
    choices: dict[str, tuple[Floats, ...]]  # those of the graph passes that depend on data
    output_unit: float  # of the program's output, in the units of the optimized graph's
    loss: float  # 1 less the first program's agreement with its float graph
    has_input_gains: bool = False  # see `quantize.input_gains`
    revision: int = 1  # one more for each model that follows

    def verify(self, program: Program, reference: Graph | None) -> None:
        filled = {slot.parameter for slot in self.slots}
        require(reference and filled == program.parameters.keys(), "A parameter has no source.")
        assert reference
        known = all(slot.tensor in reference.tensors and slot.unit for slot in self.slots)
        gridded = {node.output for node in reference.linears} == self.grids.keys()
        numbers = np.array([[slot.unit, slot.origin] for slot in self.slots])
        sound = finite(numbers) and 0 < self.output_unit < np.inf and 0 < self.revision < 2**32 - 1
        require(known and gridded and sound, "Its parameters' sources are malformed.")
