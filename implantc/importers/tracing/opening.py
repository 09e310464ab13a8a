"""Tensors that mark the first steps after reset, which may differ from the steady one."""

from functools import cached_property, reduce

import numpy as np

from implantc.ir.cells import compact, scaled
from implantc.ir.graph import Floats
from implantc.ir.graph_builder import GraphBuilder


class Opening:
    """Adds each to a builder when it is first asked for. A step is `period` bins."""

    def __init__(self, builder: GraphBuilder, period: int) -> None:
        self.builder, self.period = builder, period
        self._countdowns: dict[int, str] = {}
        self._schedules: dict[tuple[int, bytes], str] = {}

    @cached_property
    def starting(self) -> str:
        """1 in the first step, and then 0."""
        flag = self.builder.state(1.0, "starting", self.period)
        self.builder.set_next(flag, self.builder.multiply(flag, 0.0, "started"))
        return flag

    def countdown(self, steps: int) -> str:
        """1 in the first so many steps, and then 0."""
        if steps not in self._countdowns:
            self._countdowns[steps] = self.builder.delay(self.starting, steps - 1, 1.0)
        return self._countdowns[steps]

    def scheduled(self, values: Floats) -> str:
        """values[n] in step n, and the last of them from then on."""
        key = (len(values), values.tobytes())
        if key not in self._schedules:
            changes = values[:-1] - values[1:]
            terms = [
                scaled(self.builder, self.countdown(step + 1), changes[step])
                for step in np.flatnonzero(changes.any(axis=1)).tolist()
            ]
            if values[-1].any() or not terms:
                terms.append(self.builder.constant(compact(values[-1])))
            self._schedules[key] = reduce(self.builder.add, terms)
        return self._schedules[key]
