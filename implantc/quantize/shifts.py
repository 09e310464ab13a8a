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


def shifted_inputs(graph: Graph, seen: Calibration, inputs: np.ndarray) -> np.ndarray | None:
    """Four stretches: all channels up, every other one up, the others up, and all down.

    Returns None if the graph has no slow state.
    """
    if not (slow := _slow_states(graph, seen)):
        return None
    weights = 1 + sum(node.weight.size for node in graph.linears)
    affordable = min(MAX_STRETCH_VALUES // graph.channels, MAX_STRETCH_PRODUCTS // weights)
    bins = max(int(min(SETTLING * max(slow.values()), affordable)), graph.slowest_period)
    stretch = inputs[np.arange(bins) % len(inputs)].astype(np.float32)
    # Features are centred, so a gain alone would leave their means where they are.
    level = stretch.std(axis=0) if inputs.min() < 0 else 0
    even, limits = np.arange(graph.channels) % 2 == 0, np.iinfo(inputs.dtype)
    fractions = np.random.default_rng(0).random(stretch.shape, np.float32)  # round with no bias
    gains = (np.where(up, GAIN, 1 / GAIN) for up in (True, even, ~even, False))
    parts = (np.floor((stretch + level) * gain - level + fractions) for gain in gains)
    return np.vstack([part.clip(limits.min, limits.max).astype(inputs.dtype) for part in parts])


def _slow_states(graph: Graph, seen: Calibration) -> dict[str, float]:
    """Each one's time constant, in bins."""
    loops = recurrences(graph, seen).items()
    return {n: each.slowest_leak * graph.tensors[n].period for n, each in loops if each.is_slow}


def with_shifted_rates(graph: Graph, seen: Calibration, inputs: np.ndarray) -> Calibration:
    if (later := shifted_inputs(graph, seen, inputs)) is None:
        return seen
    try:
        shifted = calibrate(graph, later, np.zeros(0, np.int64))
    except Unstable:
        return seen
    lows, highs = dict(seen.lows), dict(seen.highs)
    for name in _downstream(graph, list(_slow_states(graph, seen))):
        reach = MOST_NEEDS * _usual_need(seen, name)
        lows[name] = shifted.lows[name].clip(lows[name] - reach, lows[name])
        highs[name] = shifted.highs[name].clip(highs[name], highs[name] + reach)
    return replace(seen, lows=lows, highs=highs)


def _usual_need(seen: Calibration, name: str) -> np.ndarray:
    """What feeds a state has a need far below its spread, and is given more bits for that."""
    return np.maximum(seen.needs[name], seen.spreads[name])


def _downstream(graph: Graph, names: list[str]) -> set[str]:
    found: set[str] = set()
    while names:
        if (name := names.pop()) not in found:
            found.add(name)
            readers = filter(None, graph.readers[name])
            names += [each.name if isinstance(each, State) else each.output for each in readers]
    return found
