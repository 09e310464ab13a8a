"""Checks a recipe, and makes the choices that need no samples: bands, decimation and blocks."""

import math
from dataclasses import replace

from implantc.ir.filters import MAX_ROWS
from implantc.ir.front_end import BANDS, CROSSINGS, EMG, KINDS, SBP, Recipe
from implantc.support.errors import InputError
from implantc.support.limits import MAX_CHANNELS, MAX_TENSOR_SIZE, check_limit
from implantc.support.phrases import did_you_mean

Bands = tuple[tuple[float, ...], ...]

USUAL_BANDS: dict[str, Bands] = {
    CROSSINGS: ((250.0, 5000.0),),
    SBP: ((300.0, 1000.0),),
    BANDS: ((4.0, 8.0), (8.0, 13.0), (13.0, 30.0), (70.0, 200.0)),
    EMG: ((20.0, 450.0),),
}
# Below these rates the signal that a front end measures is not in the samples.
LEAST_RATES = {CROSSINGS: 4000.0, SBP: 1000.0, BANDS: 40.0, EMG: 100.0}
# Faster samples are decimated to no less than this rate, and this many times the top band edge.
ENOUGH_RATES, OVERSAMPLING = {BANDS: 1000.0, EMG: 2000.0}, 4
TOP_SHARE = 0.45  # of the rate: where a usual band is cut off
MAX_ORDER, MAX_BANDS, MAX_DECIMATION, MAX_BIN_SAMPLES = 4, 16, 256, 1_000_000
# Each filter takes about 50 cycles a channel to start and finish a block, however long that is.
USUAL_ROWS, FEW_SAMPLES, FEWEST_SAMPLES = 128, 64, 16
BLOCK_BYTES = 24_576
BIN_TOLERANCE = 0.005  # by which a bin may be moved, to make it a whole number of blocks


def planned(recipe: Recipe, width: int, most_block_bytes: int | None = None) -> Recipe:
    """The recipe for blocks of `width` channels, with its true bin. Raises InputError if it cannot
    be followed. Only the filter's order and the mains frequency may still be left to `fit`.

    A block may pass `most_block_bytes` to divide the bin, or to have more than a few rows.
    """
    _check_settings(recipe)
    recipe = replace(recipe, threshold=abs(recipe.threshold), channels=_channels(recipe, width))
    recipe = replace(recipe, decimation=recipe.decimation or _decimation(recipe))
    recipe = replace(recipe, bands=_bands(recipe))
    if recipe.mains_hz and recipe.mains_hz >= recipe.filter_hz / 2:
        raise InputError(
            f"A notch at {recipe.mains_hz:g} Hz is not below half of {_rate(recipe)}. "
            "Pass --mains-hz 0 for none."
        )
    samples = (most_block_bytes or BLOCK_BYTES) // (2 * width)
    block, blocks = _blocks(
        recipe, max(samples, FEWEST_SAMPLES if most_block_bytes else FEW_SAMPLES)
    )
    check_limit("samples in a block", block * width, MAX_TENSOR_SIZE, "Lower --block-samples.")
    is_whole = math.isclose(block * blocks, _wanted_samples(recipe), rel_tol=1e-9)
    bin_ms = recipe.bin_ms if is_whole else 1000 * block * blocks / recipe.sample_hz
    return replace(recipe, block_samples=block, bin_ms=bin_ms)


def _check_settings(recipe: Recipe) -> None:
    if recipe.kind not in KINDS:
        raise InputError(
            f"There is no front end {recipe.kind!r}. Choose {', '.join(KINDS)}."
            + did_you_mean(recipe.kind.lower(), KINDS)
        )
    ranges = {
        "--sample-hz": (recipe.sample_hz, 1, 1e6),
        "--bin-ms": (recipe.bin_ms, 0.01, 1e5),
        "--filter-order": (recipe.order, recipe.kind != SBP, MAX_ORDER),
        "--threshold": (abs(recipe.threshold), 1, 50),
        "--dead-ms": (recipe.dead_ms, 0, 15),
        "--follow-s": (recipe.follow_s, 0, 600),
        "--mains-hz": (recipe.mains_hz, 0, 1e6),
        "--decimation": (recipe.decimation, 1, MAX_DECIMATION),
        "--blank-share": (recipe.blank_share, 0, 0.99),
        "--block-samples": (recipe.block_samples, 1, MAX_BIN_SAMPLES),
        "The size of a sample's step": (recipe.step, 1e-15, 1e15),
    }
    for name, (value, low, high) in ranges.items():
        if value is not None and not low <= value <= high:
            raise InputError(f"{name} must be from {low:g} to {high:g} here, not {value:g}.")
    check_limit("samples in a bin", _wanted_samples(recipe), MAX_BIN_SAMPLES, "Lower --bin-ms.")
    if recipe.order == 0 and recipe.mains_hz:
        raise InputError("A notch needs a band-pass before it. Raise --filter-order to 1.")


def _channels(recipe: Recipe, width: int) -> tuple[int, ...]:
    check_limit("channels", width, MAX_CHANNELS, "Samples must be [samples, channels].")
    channels = tuple(range(width) if recipe.channels is None else map(int, recipe.channels))
    if not channels or len(set(channels) & set(range(width))) < len(channels):
        raise InputError(f"A front end needs distinct channels, from 0 to {width - 1}.")
    if len(channels) == 1 and (recipe.common_average or recipe.blank_share):
        option = "--common-average" if recipe.common_average else "--blank-share"
        raise InputError(f"{option} compares channels, and there is only one. Leave it out.")
    return channels


def _wanted_samples(recipe: Recipe) -> float:
    return recipe.bin_ms * recipe.sample_hz / 1000


def _decimation(recipe: Recipe) -> int:
    """The largest factor that leaves enough, or one near it that divides the bin or the block."""
    if recipe.kind not in ENOUGH_RATES:
        return 1
    top = max(max(band, default=0) for band in recipe.bands or USUAL_BANDS[recipe.kind])
    enough = max(ENOUGH_RATES[recipe.kind], OVERSAMPLING * top)
    samples = _wanted_samples(recipe)
    most = max(min(int(recipe.sample_hz / enough), MAX_DECIMATION, int(samples / 8)), 1)
    if recipe.block_samples:
        return next(d for d in range(most, 0, -1) if recipe.block_samples % d == 0)
    errors = {d: round(abs(_nearest(samples, d) / samples - 1), 9) for d in range(most, 0, -1)}
    exact = (d for d, error in errors.items() if error == 0 and 2 * d > most)
    return next(exact, 0) or next((d for d, e in errors.items() if e <= BIN_TOLERANCE / 2), 1)


def _nearest(samples: float, multiple: int) -> int:
    return max(round(samples / multiple), 1) * multiple


def _rate(recipe: Recipe) -> str:
    return f"{recipe.filter_hz:,g} S/s" + " after decimation" * (recipe.decimation != 1)


def _bands(recipe: Recipe) -> Bands:
    rate, nyquist = recipe.filter_hz, recipe.filter_hz / 2
    remedy = "Check --sample-hz" if recipe.decimation == 1 else "Lower --decimation"
    if not recipe.bands:
        if rate < LEAST_RATES[recipe.kind]:
            raise InputError(
                f"The {recipe.kind} front end needs at least {LEAST_RATES[recipe.kind]:,g} S/s, "
                f"and this is {_rate(recipe)}. {remedy}, choose another --front-end, or give a "
                "--band of your own."
            )
        # An amplifier that is sampled this slowly sets the top of the spiking band itself.
        top = nyquist if recipe.kind == SBP and rate <= 2200 else TOP_SHARE * rate
        usual = USUAL_BANDS[recipe.kind]
        return tuple((low, min(high, top)) for low, high in usual if 1.25 * low < top)
    most = MAX_BANDS if recipe.kind == BANDS else 1
    if len(recipe.bands) > most:
        raise InputError(f"The {recipe.kind} front end takes at most {most} --band.")
    for band in recipe.bands:
        spelt = ",".join(f"{edge:g}" for edge in band)
        if len(band) != 2 or not 0 < band[0] < band[1]:
            raise InputError(
                f"--band {spelt} is no band. Give LOW,HIGH in Hz, with 0 < LOW < HIGH."
            )
        if band[0] >= nyquist or band[1] > nyquist * (1 + 1e-5):
            raise InputError(
                f"--band {spelt} reaches above {nyquist:,g} Hz, the Nyquist frequency of "
                f"{_rate(recipe)}. {remedy}, or lower the band."
            )
    # A pole just under the Nyquist frequency would ring for ever, and shape nothing.
    return tuple(
        dict.fromkeys(
            (float(low), nyquist if high > 0.995 * nyquist else float(high))
            for low, high in recipe.bands
        )
    )


def _blocks(recipe: Recipe, most_samples: int) -> tuple[int, int]:
    """The samples in a block, and the blocks in a bin."""
    samples, factor = _wanted_samples(recipe), recipe.decimation or 1

    def error(block: int) -> float:
        return round(abs(_nearest(samples, block) / samples - 1), 9)

    if block := recipe.block_samples:
        if block % factor:
            raise InputError(f"--block-samples {block} is no multiple of --decimation {factor}.")
        check_limit("filtered rows in a block", block // factor, MAX_ROWS, "Lower --block-samples.")
    else:
        most = max(min(most_samples // factor, USUAL_ROWS), 1)
        most = min(most, math.ceil(samples / factor))
        sizes = [factor * rows for rows in range(most, 0, -1)]
        # An exact bin comes first, if its blocks are not far too short or long; then a long block.
        longer = range(factor * most, 2 * factor * most, factor)
        exact = [
            *sizes[: 1 + most // 3],
            *longer[: 1 + most // 4],
            *sizes[: 1 + 3 * most // 4],
            *longer,
        ]
        near = [min(sizes[: 1 + most // 2], key=error), *sizes]
        block = next((size for size in exact if error(size) == 0), 0)
        block = block or next((size for size in near if error(size) <= BIN_TOLERANCE), factor)
    if error(block) > BIN_TOLERANCE:
        whole = {max(rounded(samples / block), 1) * block for rounded in (math.floor, math.ceil)}
        widths = " or ".join(f"{1000 * each / recipe.sample_hz:.6g}" for each in sorted(whole))
        raise InputError(
            f"A bin of {recipe.bin_ms:g} ms is {samples:,.6g} samples at {recipe.sample_hz:,g} "
            f"S/s, which is no whole number{f' of blocks of {block}' * (block > 1)}. "
            f"Pass --bin-ms {widths}."
        )
    return block, _nearest(samples, block) // block
