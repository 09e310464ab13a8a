"""Designs a recipe's filters with scipy, and puts them into fixed point."""

import math
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from implantc.ir.filters import COEFFICIENT_BITS, LONGEST_DECAY, ONE, Filter, Section, peaks
from implantc.ir.front_end import EMG, Recipe
from implantc.ir.graph import Floats
from implantc.ir.program import INT32_MAX
from implantc.support.errors import InputError

NOTCH_QUALITY = 30.0  # its frequency over its width
# Coefficients of 16 fraction bits halve the work on a core whose products have only 32 bits.
# They may change a filter's impulse response by this share, and by less where signs are counted.
SHORT_BITS, SHORT_TOLERANCE, SIGN_TOLERANCE = 16, 8e-4, 3e-5


class Design(NamedTuple):
    filter: Filter
    unit: float  # what one of the output's integers is, in the input's integers

    @property
    def peak(self) -> int:
        return peaks(self.filter).output

    @property
    def rounding(self) -> int:
        return peaks(self.filter).rounding


def float_sections(recipe: Recipe, band: tuple[float, ...]) -> Floats:
    """The band's Butterworth filter and then the notch, as scipy's second-order sections."""
    from scipy import signal

    rate = recipe.filter_hz
    edges, kind = (band, "bandpass") if band[1] < rate / 2 else (band[0], "highpass")
    zeros, poles, gain = signal.butter(recipe.order, edges, kind, fs=rate, output="zpk")
    sections = signal.zpk2sos(zeros, poles, gain, pairing="keep_odd")
    if not recipe.mains_hz:
        return sections
    notch = signal.iirnotch(recipe.mains_hz, NOTCH_QUALITY, fs=rate)
    return np.vstack([sections, np.concatenate(notch)])


def _arranged(recipe: Recipe, band: tuple[float, ...]) -> Floats:
    """The same poles and zeros, dealt out to suit integers."""
    sections = float_sections(recipe, band)
    rows = sections[: len(sections) - bool(recipe.mains_hz)][::-1].copy()  # slowest poles first
    if band[1] < recipe.filter_hz / 2:
        rows[:, :3] = rows[:, :1] * (1, 0, -1)  # one subtraction
    if recipe.mains_hz:
        # The notch's zeros come before its poles, whose resonance would else take 8 bits of room.
        rows = np.vstack([rows, sections[-1]])
        rows[[-2, -1], :3] = rows[[-1, -2], :3]
    return rows


def _rounded(row: Floats, bits: int) -> Section:
    """Slow poles depend most on a1 + a2, so that sum is what is rounded to the nearest."""
    exact = -row[4] - row[5], -row[5], row[1] / row[0], row[2] / row[0]
    both, a2, b1, b2 = (round(each * 2**bits) << COEFFICIENT_BITS - bits for each in exact)
    return Section(0, both - a2, a2, b1, b2)


def _quantized(rows: Floats, tolerance: float) -> list[Section]:
    """Each pair of coefficients is made short, if the whole filter then stays within tolerance."""
    from scipy.signal import sosfilt

    sections = [_rounded(row, COEFFICIENT_BITS) for row in rows]
    decay = max(each.decay for each in sections)
    if decay > LONGEST_DECAY:
        return sections

    def response(trial: list[Section]) -> Floats:
        exact = [[ONE, each.b1, each.b2, ONE, -each.a1, -each.a2] for each in trial]
        return sosfilt(np.array(exact) / ONE, np.eye(1, math.ceil(10 * decay))[0])

    wanted = response(sections)
    for index, names in product(reversed(range(len(rows))), (("a1", "a2"), ("b1", "b2"))):
        short, trial = _rounded(rows[index], SHORT_BITS), sections.copy()
        trial[index] = replace(trial[index], **{name: getattr(short, name) for name in names})
        is_stable = trial[index].decay <= LONGEST_DECAY
        if is_stable and norm(response(trial) - wanted) <= tolerance * norm(wanted):
            sections = trial
    return sections


@lru_cache(maxsize=64)
def design(recipe: Recipe, band: tuple[float, ...], limit: int, most: int) -> Design:
    """The filter for inputs within `limit`, with as many fraction bits as cannot overflow.

    Its output stays within `most`.
    """
    rows, filter_ = _arranged(recipe, band), Filter(limit)
    tolerance = SIGN_TOLERANCE if recipe.kind == EMG else SHORT_TOLERANCE
    for index, section in enumerate(_quantized(rows, tolerance)):
        ceiling = most if index == len(rows) - 1 else INT32_MAX
        fitting = _with_section(filter_, section, ceiling)
        if fitting is None:
            raise _too_narrow(recipe, band)
        filter_ = fitting
    unit = np.prod(rows[:, 0]) / 2.0 ** sum(each.shift for each in filter_.sections)
    designed = Design(filter_, float(unit))
    if designed.rounding > designed.peak / 2048:
        raise _too_narrow(recipe, band)
    return designed


def _with_section(before: Filter, section: Section, most: int) -> Filter | None:
    """With the section added at the largest shift that fits, if any does."""

    def shifted(shift: int) -> Filter:
        return replace(before, sections=(*before.sections, replace(section, shift=shift)))

    if section.decay > LONGEST_DECAY:
        return None
    # Bounds are proportional to 2^shift, but for rounding, which hardly shows at a large one.
    probe = peaks(shifted(COEFFICIENT_BITS))
    room = min(INT32_MAX / probe.inner, most / probe.output)
    best = min(COEFFICIENT_BITS + math.floor(math.log2(room)), COEFFICIENT_BITS)
    for shift in range(best, max(best - 3, -COEFFICIENT_BITS), -1):
        reached = peaks(shifted(shift))
        if reached.inner <= INT32_MAX and reached.output <= most:
            return shifted(shift)
    return None


def _too_narrow(recipe: Recipe, band: tuple[float, ...]) -> InputError:
    notch = f" with a notch at {recipe.mains_hz:g} Hz" if recipe.mains_hz else ""
    return InputError(
        f"A filter of order {recipe.order} for {band[0]:g} to {band[1]:g} Hz{notch} is too low or "
        f"narrow for 32 bits at {recipe.filter_hz:,g} S/s. Raise --decimation, lower "
        "--filter-order, or widen --band."
    )
