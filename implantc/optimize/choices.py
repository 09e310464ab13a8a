"""The choices that passes make from data, kept so that another model can be given the same ones."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from implantc.ir.graph import Floats


class Choices:
    def __init__(self, earlier: Mapping[str, Sequence[Floats]] | None = None) -> None:
        self.made: dict[str, tuple[Floats, ...]] = {}  # in order, for each kind
        self._earlier = {kind: iter(each) for kind, each in (earlier or {}).items()}

    def settle(self, kind: str, proposed: ArrayLike) -> Floats:
        """The next earlier choice of this kind, if there is one that fits, and else this one."""
        own = np.array(proposed, np.float64, ndmin=1)
        earlier = next(self._earlier.get(kind, iter(())), own)
        chosen = earlier if earlier.shape == own.shape else own
        self.made[kind] = (*self.made.get(kind, ()), chosen)
        return chosen

    def agree(self, proposed: bool) -> bool:
        return bool(self.settle("rewrites", proposed)[0])
