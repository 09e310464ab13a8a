"""The four front ends, as integer instructions over a block of samples."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from implantc.ir import program as ir
from implantc.ir.filters import MOST_POWER, Measure, Statistic
from implantc.ir.front_end import BANDS, CROSSINGS, EMG, SBP, FrontEnd
from implantc.ir.graph import Floats, Operator
from implantc.ir.program import INT32_MAX, Program
from implantc.signals import floating
from implantc.signals.design import Design
from implantc.signals.writer import TOTAL_BITS, BlockWriter, Branch

FEATURE_BITS = 23  # float32 gives back an integer of so many bits, whatever its unit
MEAN_UNIT = 2.0**-8  # steps: one integer of a mean is from this to twice this
RATIO_BITS = 6  # the fraction bits of a threshold over its noise
# A log2 has 10 fraction bits. Its argument, from 2^7 up, is shifted to under 2^10 and looked up.
LOG_BITS, LOG_SHIFTS, LEAST_MANTISSA, MANTISSA_BITS, TABLE_STEP_BITS = 10, (11, 6, 3), 2**7, 10, 3


class Feature(NamedTuple):
    """One feature of every channel that is filtered."""

    value: str
    unit: float  # the real size of one integer


# Writes what becomes of a bin's features.
Deliver = Callable[[list[Feature]], None]


def _bits_to_fit(largest: float, most: int) -> int:
    return max(math.ceil(math.log2(max(largest, 1) / most)), 0)


def _mean(writer: BlockWriter, total: str, unit: float) -> Feature:
    """A mean magnitude saturates at 32,768 steps or more. A signed mean always fits."""
    bits, bounds = max(math.ceil(math.log2(MEAN_UNIT / unit)), 0), writer.interval(total)
    if bounds.low < 0:
        bits = _bits_to_fit(bounds.peak, 2**FEATURE_BITS)
    mean = writer.shift(total, bits, "mean")
    clipped = writer.clip(mean, -(2**FEATURE_BITS) * (bounds.low < 0), 2**FEATURE_BITS - 1)
    return Feature(clipped, unit * 2**bits * writer.recipe.step)


def _band(writer: BlockWriter) -> tuple[float, ...]:
    return (writer.recipe.bands or ())[-1]


def _crossings(writer: BlockWriter, deliver: Deliver) -> None:
    recipe, designed = writer.recipe, writer.design(_band(writer), 2**29)
    starts = np.round(floating.thresholds(writer.front_end)[writer.kept] / designed.unit)
    starts = starts.clip(max=designed.peak)
    if recipe.follow_s:
        levels = writer.register(-starts, -(2**30), 0, "threshold")
    else:
        levels = writer.constant(-starts, "threshold")
    writer.scales[levels] = designed.unit
    measures = {
        "crossings": Measure(Statistic.CROSSINGS, dead=floating.dead_samples(recipe)),
        "last": Measure(Statistic.LAST),
    }
    results = writer.scan([Branch(designed.filter, measures, ("last", designed.rounding), levels)])
    if recipe.follow_s:
        _follow_noise(writer, levels, results["last"], designed)
    counts = results["crossings"]
    with writer.bin_end(writer.blanked({"crossings": counts}, counts, np.zeros(1))) as totals:
        deliver([Feature(totals["crossings"], 1.0)])


def _follow_noise(writer: BlockWriter, thresholds: str, last: str, designed: Design) -> None:
    """noise += (min(|y|, 4 noise + 1 step) - noise) / 2^bits, for each block's last y."""
    front_end, step = writer.front_end, round(1 / designed.unit)
    ratios = np.round(floating.noise_ratios(front_end)[writer.kept] * 2**RATIO_BITS)
    most = 2 ** min(27, 29 + RATIO_BITS - int(ratios.max()).bit_length()) - 1
    start = np.round(front_end.magnitudes[writer.kept] / designed.unit).clip(max=most)
    noise = writer.register(start, 0, most, "noise")
    writer.scales[noise] = designed.unit
    ceiling = writer.add(writer.multiply(noise, floating.OUTLIER_FACTOR), step, "ceiling")
    usual = writer.binary(Operator.MINIMUM, writer.magnitude(last), ceiling, "usual")
    move = writer.rescale(writer.subtract(usual, noise), floating.following_bits(writer.recipe))
    writer.store(noise, writer.clip(writer.add(noise, move, "moved"), 0, most))
    with writer.when(writer.is_upkeep):
        factors = writer.operand(-ratios, "threshold_ratios")
        target = writer.multiply(writer.shift(noise, RATIO_BITS), factors, "target")
        slack = writer.shift(target, floating.SLACK_BITS, "slack")
        lowest, highest = writer.add(target, slack), writer.subtract(target, slack)
        raised = writer.binary(Operator.MAXIMUM, thresholds, lowest, "raised")
        moved = writer.binary(Operator.MINIMUM, raised, highest, "lowered")
        least = round(floating.LEAST_THRESHOLD / designed.unit)
        writer.store(thresholds, writer.clip(moved, -(2**30), -least))


def _limits(writer: BlockWriter, unit: float, power: int = 1) -> Floats:
    """Each channel's limit for blanking, as a block's sum in this unit."""
    return writer.front_end.limits[writer.kept] ** power * writer.rows / unit


def _band_power(writer: BlockWriter, deliver: Deliver) -> None:
    levels: ir.Operand = 0
    if not writer.recipe.order:
        designed, centres = writer.unfiltered, writer.front_end.centres[writer.kept]
        writer.means[writer.block] = float(writer.front_end.magnitudes[writer.kept].max())
        if centres.any():
            levels = writer.constant(np.round(centres / designed.unit), "centres")
    else:
        # Sums that need no shift are quicker, unless they would leave too few fraction bits.
        designed = writer.design(_band(writer), 2**30)
        dropped = _bits_to_fit(designed.peak * writer.rows, INT32_MAX)
        if designed.rounding * 2**dropped * designed.unit < 0.5:
            designed = writer.design(_band(writer), INT32_MAX // writer.rows)
    bits = _bits_to_fit((designed.peak + writer.interval(levels).peak) * writer.rows, INT32_MAX)
    measures, unit = {"power": Measure(Statistic.MAGNITUDE, bits)}, designed.unit * 2**bits
    at_rest = "power", writer.rows * (designed.rounding >> bits)
    sums = writer.scan([Branch(designed.filter, measures, at_rest, levels)])
    sums = writer.blanked(sums, sums["power"], _limits(writer, unit))
    part, unit = writer.summable(sums["power"], unit)
    with writer.bin_end({"power": part}) as totals:
        deliver([_mean(writer, totals["power"], unit)])


def _emg(writer: BlockWriter, deliver: Deliver) -> None:
    designed = writer.design(_band(writer), 2**30 - 1)
    bits = max(_bits_to_fit(2 * designed.peak * writer.rows, INT32_MAX), 1)
    measures = {
        "envelope": Measure(Statistic.MAGNITUDE, bits),
        "length": Measure(Statistic.LENGTH, bits),
        "zero_crossings": Measure(Statistic.ZERO_CROSSINGS),
        "turns": Measure(Statistic.TURNS),
    }
    at_rest, unit = ("envelope", writer.rows * (designed.rounding >> bits)), designed.unit * 2**bits
    parts = writer.scan([Branch(designed.filter, measures, at_rest)])
    parts, units = writer.blanked(parts, parts["envelope"], _limits(writer, unit)), {}
    for name in ("envelope", "length"):
        parts[name], units[name] = writer.summable(parts[name], unit)
    with writer.bin_end(parts) as totals:
        least = math.floor(floating.LEAST_ENVELOPE / units["envelope"])
        is_live = writer.binary(Operator.GREATER, totals["envelope"], least, "is_live")
        counts = [writer.select(is_live, totals[n], 0, f"live_{n}") for n in list(measures)[2:]]
        means = [_mean(writer, totals[name], unit) for name, unit in units.items()]
        deliver([*means, *(Feature(each, 1.0) for each in counts)])


def _bands(writer: BlockWriter, deliver: Deliver) -> None:
    """A power can span 50 bits, so it is kept twice: finely, until that saturates, and coarsely."""
    samples, branches, units = writer.rows * writer.blocks, [], {}
    for band in writer.recipe.bands or ():
        designed = writer.design(band, math.isqrt((2**63 - 1) // writer.rows))
        name, unit = f"band_{band[0]:g}_{band[1]:g}", designed.unit**2 / samples
        fine = max(math.floor(math.log2(floating.LEAST_POWER / LEAST_MANTISSA / unit)), 0)
        coarse = max(_bits_to_fit(designed.peak**2 * samples, MOST_POWER), fine)
        fine = max(fine, coarse - TOTAL_BITS + LEAST_MANTISSA.bit_length())
        measures = {
            name: Measure(Statistic.POWER, fine),
            f"{name}_coarse": Measure(Statistic.POWER, coarse),
        }
        at_rest = name, writer.rows * designed.rounding**2 >> fine
        branches.append(Branch(designed.filter, measures, at_rest))
        units[name] = unit * 2**fine, coarse - fine
    bits = _bits_to_fit(writer.unfiltered.peak * writer.rows, INT32_MAX)
    branches.append(Branch(writer.unfiltered.filter, {"potential": Measure(Statistic.SUM, bits)}))
    parts, (top, (unit, gap)) = writer.scan(branches), [*units.items()][-1]
    limits = _limits(writer, unit * samples, power=2)
    if limits.max() < MOST_POWER:
        parts = writer.blanked(parts, parts[top], limits)
    else:
        parts = writer.blanked(parts, parts[f"{top}_coarse"], limits / 2**gap)
    parts["potential"], unit = writer.summable(parts["potential"], writer.unfiltered.unit * 2**bits)
    with writer.bin_end(parts) as totals:
        logs = [_log_power(writer, totals[n], totals[f"{n}_coarse"], *units[n]) for n in units]
        deliver([*logs, _mean(writer, totals["potential"], unit)])


def _log_power(writer: BlockWriter, fine: str, coarse: str, unit: float, gap: int) -> Feature:
    """log10 of a mean square in real units. `coarse` has a unit 2^gap times that of `fine`."""
    least = max(round(floating.LEAST_POWER / unit), LEAST_MANTISSA)
    start = round(2**LOG_BITS * math.log2(unit * writer.recipe.step**2))
    fits = writer.at_most(fine, MOST_POWER - least, "fits")
    value = writer.select(fits, writer.add(fine, least, "floored"), coarse, "power")
    exponent = writer.select(fits, start, start + (gap << LOG_BITS), "exponent")
    for bits in LOG_SHIFTS:
        is_large = writer.binary(Operator.GREATER, value, (LEAST_MANTISSA << bits) - 1, "is_large")
        value = writer.select(is_large, writer.shift(value, bits), value, "mantissa")
        exponent = writer.select(
            is_large, writer.add(exponent, bits << LOG_BITS), exponent, "exponent"
        )
    # The shifts rounded down, so an entry is for the middle of its integer.
    knots = np.arange(0, 2**MANTISSA_BITS + 1, 2**TABLE_STEP_BITS) + 0.5
    table = writer.constant(np.round(2**LOG_BITS * np.log2(knots)), "log2")
    mantissa = writer.clip(value, 0, 2**MANTISSA_BITS - 1)
    logarithm = writer.emit(ir.Lookup, "logarithm", (mantissa,), table, 0, TABLE_STEP_BITS)
    return Feature(writer.add(logarithm, exponent, "log_power"), math.log10(2) / 2**LOG_BITS)


WRITERS = {CROSSINGS: _crossings, SBP: _band_power, BANDS: _bands, EMG: _emg}


class FeatureProgram(NamedTuple):
    """Its step takes a block, and gives 1 if a bin ended. The register `features` is then new."""

    program: Program
    features: str
    units: Floats


@lru_cache(maxsize=4)
def feature_program(front_end: FrontEnd) -> FeatureProgram:
    writer, found = BlockWriter(front_end, range(len(front_end.channels))), []

    def deliver(features: list[Feature]) -> None:
        joined = writer.emit(ir.Join, "joined", [each.value for each in features])
        bounds = writer.interval(joined)
        register = writer.register(np.zeros(bounds.size), min(bounds.low, 0), max(bounds.high, 0))
        writer.store(register, joined)
        found.append((register, np.repeat([each.unit for each in features], len(writer.kept))))

    WRITERS[front_end.recipe.kind](writer, deliver)
    return FeatureProgram(writer.finish(writer.bin_ends), *found[0])
