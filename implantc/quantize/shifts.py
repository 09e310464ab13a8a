"""Widens the calibrated ranges to those that slow states reach when firing rates shift.

A state with a time constant of minutes hardly moves in calibration, and then follows every lasting
change in its inputs. So the model is also run on the same data at other rates, until it settles.
"""

from dataclasses import replace

import numpy as np

from implantc.ir.graph import Graph, State
from implantc.quantize.calibration import Calibration, Unstable, calibrate
from implantc.quantize.recurrences import recurrences

GAIN = 2.0  # rates rise and fall by this factor
SETTLING = 2.0  # each stretch lasts this many time constants
MAX_STRETCH_VALUES, MAX_STRETCH_PRODUCTS = 4_000_000, 1_000_000_000
# A range grows to at most this many times its tensor's need, which leaves 16 bits enough.
MOST_NEEDS = 256.0


def with_shifted_rates(graph: Graph, seen: Calibration, inputs: np.ndarray) -> Calibration:
    loops = recurrences(graph, seen)
    slow = {name: loop.slowest_leak for name, loop in loops.items() if loop.is_slow}
    if not slow:
        return seen
    settled = SETTLING * max(steps * graph.tensors[name].period for name, steps in slow.items())
    weights = 1 + sum(node.weight.size for node in graph.linears)
    affordable = min(MAX_STRETCH_VALUES // graph.channels, MAX_STRETCH_PRODUCTS // weights)
    bins = max(int(min(settled, affordable)), graph.slowest_period)
    try:
        shifted = calibrate(graph, _shifted(inputs, bins), np.zeros(0, np.int64))
    except Unstable:
        return seen
    lows, highs = dict(seen.lows), dict(seen.highs)
    for name in _downstream(graph, list(slow)):
        reach = MOST_NEEDS * _usual_need(seen, name)
        lows[name] = shifted.lows[name].clip(lows[name] - reach, lows[name])
        highs[name] = shifted.highs[name].clip(highs[name], highs[name] + reach)
    return replace(seen, lows=lows, highs=highs)


def _usual_need(seen: Calibration, name: str) -> np.ndarray:
    """What feeds a state has a need far below its spread, and is given more bits for that."""
    return np.maximum(seen.needs[name], seen.spreads[name])


def _shifted(inputs: np.ndarray, bins: int) -> np.ndarray:
    """Four stretches: all channels up, every other one up, the others up, and all down."""
    stretch = inputs[np.arange(bins) % len(inputs)].astype(np.float32)
    # Features are centred, so a gain alone would leave their means where they are.
    level = stretch.std(axis=0) if inputs.dtype.kind == "i" and inputs.min() < 0 else 0
    even = np.arange(inputs.shape[1]) % 2 == 0
    gains = (np.where(up, GAIN, 1 / GAIN) for up in (True, even, ~even, False))
    return np.vstack([(stretch + level) * gain - level for gain in gains], dtype=np.float32)


def _downstream(graph: Graph, names: list[str]) -> set[str]:
    found: set[str] = set()
    while names:
        if (name := names.pop()) not in found:
            found.add(name)
            readers = filter(None, graph.readers[name])
            names += [each.name if isinstance(each, State) else each.output for each in readers]
    return found
