"""The choices that passes make from data, kept so that another model can be given the same ones."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from implantc.ir.graph import Floats


class Choices:
    def __init__(self, earlier: Iterable[Floats] = ()) -> None:
        self.made: list[Floats] = []
        self._earlier = iter(earlier)

    def settle(self, proposed: ArrayLike) -> Floats:
        """The earlier choice at this point, if there is one that fits, and else this one."""
        own = np.array(proposed, np.float64, ndmin=1)
        earlier = next(self._earlier, own)
        self.made.append(earlier if earlier.shape == own.shape else own)
        return self.made[-1]

    def agree(self, proposed: bool) -> bool:
        return bool(self.settle(proposed)[0])
