"""Tell which axes of a three-dimensional array are its trials, channels and bins."""

import math
from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from implantc.recordings.interpreting import clocks, names
from implantc.recordings.reading import AXES, AmbiguityError, Reading
from implantc.recordings.variables import Variable

SAMPLE_SIDE = 128  # so much of each axis is enough to tell how smooth it is


class Axes(NamedTuple):
    trials: int
    channels: int
    bins: int

    @classmethod
    def of(cls, text: str) -> "Axes":
        return cls(*map(text.split(",").index, AXES))

    def __str__(self) -> str:
        return ",".join(AXES[self.index(axis)] for axis in range(3))


def find_axes(
    reading: Reading,
    inputs: Variable,
    variables: Sequence[Variable],
    behaviors: Sequence[Variable],
) -> Axes:
    """Keep the orders that the other variables' shapes allow, then the one where time is smooth."""
    if reading.options.axes:
        reading.remember(axes=reading.options.axes)
        return Axes.of(reading.options.axes)
    shape, orders = inputs.axes, [Axes(*order) for order in permutations(range(3))]

    def narrow(fitting: list[Axes]) -> None:
        orders[:] = fitting or orders

    for behavior in behaviors:
        narrow([o for o in orders if _labels(behavior, shape[o.trials], shape[o.bins])])
    for ids in names.id_lists([v for v in variables if v not in behaviors], inputs):
        narrow([o for o in orders if shape[o.channels] == ids.length])
    for clock in clocks.stems(variables, clocks.TIME):
        narrow([o for o in orders if clock.size - shape[o.bins] in (0, 1)])
    narrow([o for o in orders if shape[o.channels] == reading.options.default_channels])
    narrow([o for o in orders if reading.is_recalled and str(o) == reading.remembered.axes])
    for stack in (*(v for v in behaviors if v.is_stack), inputs):
        sides = {shape[order.bins] for order in orders}
        if len(orders) > 1 and (axis := _smoothest(stack, sides)) is not None:
            narrow([o for o in orders if shape[o.bins] == stack.axes[axis]])
            narrow([o for o in orders if o.bins == axis])
    if len({order.trials for order in orders}) == 1:  # then time is the longer axis, as in a matrix
        narrow([o for o in orders if shape[o.bins] > shape[o.channels]])
    if len({order.channels for order in orders}) > 1:
        raise AmbiguityError(
            f"Nothing shows which axes of {inputs.name} ({inputs.description}) are its channels "
            f"and its bins. Pass them in order, as in --axes {orders[0]}."
        )
    # Either way each bin keeps its label. Trials come first, unless the channels do, as in MATLAB.
    order = (max if orders[0].channels == 0 else min)(orders, key=lambda order: order.trials)
    told = f"The axes of {inputs.name} are read as {order}."
    reading.warn(told + " --axes gives another order.")
    reading.remember(axes=str(order))
    return order


def _labels(variable: Variable, trials: int, bins: int) -> bool:
    """Whether a variable could label so many trials of so many bins."""
    sides = list(variable.axes)
    if trials not in sides:
        return trials * bins in sides
    sides.remove(trials)
    return not sides or bins in sides or (len(sides) == 1 and sides[0] <= 3)


def _smoothest(variable: Variable, sides: set[int]) -> int | None:
    """Return the axis, of those with these lengths, along which values clearly change least."""
    sample = variable.stack[:SAMPLE_SIDE, :SAMPLE_SIDE, :SAMPLE_SIDE]
    if sample.dtype.kind not in "biuf":
        return None
    sample = sample.astype(np.float32)
    steps = sorted(
        (float(np.nanmean(np.diff(sample, axis=axis) ** 2)), axis)
        for axis, side in enumerate(variable.axes)
        if side in sides
    )
    # Five standard errors of such a mean over noise.
    is_clear = len(steps) > 1 and steps[1][0] > steps[0][0] * (1 + 10 / math.sqrt(sample.size))
    return steps[0][1] if is_clear else None
