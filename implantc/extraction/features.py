"""From raw samples to a Recording of the very features that the firmware will compute."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from implantc import signals
from implantc.ir.front_end import FrontEnd, Recipe
from implantc.recordings import Recording
from implantc.recordings.arrays import check_size, narrowed
from implantc.recordings.assembling import with_notes
from implantc.recordings.interpreting import memory
from implantc.recordings.loading import about, interpret, read_file, variables_of
from implantc.recordings.raw.electrodes import Conversion, Electrodes, Extremes, Plan, Rows, Source
from implantc.recordings.raw.joining import files_in, in_order, read_joined
from implantc.recordings.raw.origin import Origin
from implantc.recordings.raw.sampling import same_rate
from implantc.recordings.read_as import ReadAs
from implantc.recordings.reading import Reading
from implantc.support.blocks import row_blocks
from implantc.support.console import note, progress
from implantc.support.errors import InputError

# A front end is fitted to this many pieces, which together last this long or hold this many values.
FITTED_PIECES, FITTED_SECONDS, FITTED_VALUES = 4, 20.0, 24_000_000
EXCERPT_SECONDS, EXCERPT_VALUES = 2.0, 8_000_000
BLOCK_VALUES = 1 << 22


def read_samples(where: Path | Source, reading: Reading, wanted: Recipe | FrontEnd) -> Recording:
    """Read a file, or variables that are at hand, through a model's front end or a new one.

    A new one gets its rate from the samples, and is fitted on the usual training part.
    """
    if not isinstance(where, Path):
        reading.options, reading.plan = memory.with_defaults(reading.options), _plan(where, wanted)
        return _noted(with_notes(interpret(reading, where(reading)), reading), reading, wanted)

    def read(path: Path, own: Reading) -> Recording:
        own.plan = _plan(partial(variables_of, path.resolve()), wanted)
        return read_file(path, own)

    files = files_in(where)
    empty = read_joined(where, files, reading, read) if files else read(where, reading)
    with about(where.parent if files and not where.exists() else where):
        return _noted(empty, reading, wanted)


def _plan(source: Source, wanted: Recipe | FrontEnd) -> Plan:
    if isinstance(wanted, Recipe):
        return Plan(source, wanted.kind, partial(_bin_samples, wanted))
    recipe = wanted.recipe
    fixed = partial(_fixed, recipe.bin_samples)
    return Plan(source, recipe.kind, fixed, recipe.sample_hz, wanted.width)


def _fixed(bin_samples: int, *_: float) -> int:
    return bin_samples


def _bin_samples(recipe: Recipe, sample_hz: float, width: int) -> int:
    return signals.planned(replace(recipe, sample_hz=sample_hz), width).bin_samples


def _noted(empty: Recording, reading: Reading, wanted: Recipe | FrontEnd) -> Recording:
    known = len(reading.warnings)
    recording = _filled(empty, reading, wanted)
    return replace(recording, notes=(*recording.notes, *reading.warnings[known:]))


def _filled(empty: Recording, reading: Reading, wanted: Recipe | FrontEnd) -> Recording:
    electrodes = reading.electrodes
    if isinstance(wanted, FrontEnd):
        return _extracted(empty, electrodes, wanted, reading.remembered, reading.warn)
    asked = replace(wanted, sample_hz=electrodes.sample_hz)
    train = empty.split().train if empty.bins >= 4 else empty
    if abs(empty.bin_ms / asked.bin_ms - 1) > 1e-6:
        reading.warn(f"Bins are {empty.bin_ms:.6g} ms wide, to hold a whole number of samples.")
    return _fitted(empty, electrodes, asked, train, reading.warn)


def fitted_within(recording: Recording, train: Recording) -> Recording:
    """Fit the front end again if it has seen samples from after this training part."""
    origin = recording.origin
    if origin is None or origin.asked is None or origin.fitted_until <= _end(train, origin):
        return recording
    note(f"Fitting the front end of {recording.name} again, on this split's training part.")
    return refitted(recording, train, origin.asked)


def refitted(recording: Recording, train: Recording, recipe: Recipe) -> Recording:
    """The recording through this recipe, fitted to the samples of its training part."""
    assert recording.origin is not None
    return _fitted(recording, recording.origin.electrodes, recipe, train, _ignore)


def remeasured(recording: Recording, train: Recording) -> Recording:
    """A later recording through its model's front end, with thresholds from its own noise."""
    origin = recording.origin
    if origin is None or not (origin.front_end.gives_counts or origin.front_end.recipe.blank_share):
        return recording
    recipe, read_as = origin.front_end.recipe, recording.read_as
    conversion = Conversion(recipe.step, read_as.sample_zero, read_as.sample_scale)
    return _fitted(recording, origin.electrodes, recipe, train, _ignore, conversion)


def through(recording: Recording, front_end: FrontEnd | None, first: ReadAs) -> Recording:
    """The recording as a model's front end gives it. `first` is how that model's own was read."""
    origin, name = recording.origin, recording.name
    if front_end is None or origin is None or _are_alike(origin.front_end, front_end):
        return recording
    own, theirs = origin.front_end.recipe, front_end.recipe
    electrodes = in_order(origin.electrodes, first.electrodes, name)
    # The file may stand in for a slower amplifier, as long as its bins stay where they are.
    file_hz, bin_rows = electrodes.sampling.rate_hz, own.bin_samples * electrodes.factor
    electrodes = replace(electrodes, factor=max(round(file_hz / theirs.sample_hz), 1))
    is_alike = (
        same_rate(electrodes.sample_hz, theirs.sample_hz) and electrodes.width == front_end.width
    )
    if not is_alike or theirs.bin_samples * electrodes.factor != bin_rows:
        raise InputError(
            f"{name} has {electrodes.width} channels at {own.sample_hz:,.6g} S/s in bins of "
            f"{own.bin_ms:g} ms, and the front end that it is to share takes {front_end.width} at "
            f"{theirs.sample_hz:,.6g} in {theirs.bin_ms:g} ms. Read it with those settings, as "
            "build.load_recording(path) does in Python."
        )
    return _extracted(recording, electrodes, front_end, first, _ignore)


def _are_alike(first: FrontEnd, second: FrontEnd) -> bool:
    pairs = zip(vars(first).values(), vars(second).values(), strict=True)
    return all(np.array_equal(*pair) for pair in pairs)


def _ignore(_: str) -> None:
    """The first reading has given its warnings."""


def _end(part: Recording, origin: Origin) -> int:
    assert part.first_samples is not None
    bin_rows = origin.front_end.recipe.bin_samples * origin.electrodes.factor
    return int(part.first_samples[-1]) + bin_rows


def _pieces(part: Recording, electrodes: Electrodes, bin_samples: int) -> Iterator[tuple[int, int]]:
    """A few unbroken ranges of the file's rows, spread over those that a part's bins span."""
    assert part.first_samples is not None
    factor, rows = electrodes.factor, part.first_samples
    edges = np.unique(electrodes.sampling.edges.clip(rows[0], rows[-1] + bin_samples * factor))
    samples = min(FITTED_SECONDS * electrodes.sample_hz, FITTED_VALUES / electrodes.width)
    length = factor * max(int(samples / FITTED_PIECES), bin_samples)
    counts = [(start, stop, max((stop - start) // length, 1)) for start, stop in pairwise(edges)]
    starts = np.concatenate(
        [start + (stop - start) // n * np.arange(n) for start, stop, n in counts]
    )
    lengths = np.minimum(edges[np.searchsorted(edges, starts, "right")] - starts, length)
    usable = np.flatnonzero(2 * lengths >= lengths.max())
    count = min(FITTED_PIECES * length // lengths.max(), len(usable))
    for index in usable[(2 * np.arange(count) + 1) * len(usable) // (2 * count)]:
        yield int(starts[index]), int(starts[index] + lengths[index] // factor * factor)


def _fitted(
    recording: Recording,
    electrodes: Electrodes,
    asked: Recipe,
    train: Recording,
    warn: Callable[[str], None],
    conversion: Conversion | None = None,
) -> Recording:
    recipe = signals.planned(asked, electrodes.width)
    pieces = list(_pieces(train, electrodes, recipe.bin_samples))
    with electrodes.opened() as stored:
        with progress(f"Fitting the {recipe.kind} front end"):
            if conversion is None:
                values = electrodes.sample(stored, pieces)
                conversion = Conversion.chosen_for(values, electrodes.microvolts)
                recipe = replace(recipe, step=conversion.step, zero=conversion.zero)
            samples = (electrodes.slowed(conversion.of(stored), *piece) for piece in pieces)
            front_end = signals.fit(recipe, samples)
        if conversion.scale or conversion.zero:
            warn(conversion.summary)
        origin = Origin(front_end, np.zeros(0), electrodes, asked, pieces[-1][1])
        return _with_features(recording, origin, stored, conversion, warn)


def _extracted(
    recording: Recording,
    electrodes: Electrodes,
    front_end: FrontEnd,
    first: ReadAs,
    warn: Callable[[str], None],
) -> Recording:
    step, pieces = (
        front_end.recipe.step,
        list(_pieces(recording, electrodes, front_end.recipe.bin_samples)),
    )
    with electrodes.opened() as stored:
        conversion = Conversion.like(
            first, step, electrodes.sample(stored, pieces), electrodes.microvolts
        )
        if electrodes.microvolts and step != 1 and abs(conversion.step / step - 1) > 0.01:
            warn(
                f"The samples step by {conversion.step:.4g} µV, and the "
                f"model's by {step:.4g}. They are taken as they are, as the firmware would."
            )
        origin = Origin(front_end, np.zeros(0), electrodes)
        return _with_features(recording, origin, stored, conversion, warn)


def _with_features(
    recording: Recording,
    origin: Origin,
    stored: Rows,
    conversion: Conversion,
    warn: Callable[[str], None],
) -> Recording:
    """Push each run of adjacent bins through the front end, from reset."""
    front_end, electrodes, firsts = origin.front_end, origin.electrodes, recording.first_samples
    assert firsts is not None
    recipe, width, factor = front_end.recipe, front_end.width, electrodes.factor
    check_size(recording.bins, front_end.feature_count)
    extremes, converted = Extremes(width), conversion.of(stored)
    stream, block_rows = signals.FeatureStream(front_end), front_end.block_samples * factor
    inputs = np.zeros((recording.bins, front_end.feature_count), np.uint8)

    def watched(start: int, stop: int) -> np.ndarray:
        return extremes.watched(converted(start, stop))

    with progress(f"Filtering {recording.name}", recording.bins) as advance:
        for done, stop in recording.segments():
            stream.reset()
            first, count = int(firsts[done]), (stop - done) * recipe.blocks_per_bin
            for blocks in row_blocks(count, block_rows * width, BLOCK_VALUES):
                rows = first + blocks.start * block_rows, first + blocks.stop * block_rows
                features = stream.push(electrodes.slowed(watched, *rows))
                features = narrowed(features) if front_end.gives_counts else features
                inputs = inputs.astype(np.promote_types(inputs.dtype, features.dtype), copy=False)
                inputs[done : done + len(features)] = features
                done += len(features)
                advance(len(features))
    for warning in extremes.warnings(electrodes):
        warn(warning)
    samples = min(EXCERPT_SECONDS * recipe.sample_hz, EXCERPT_VALUES / width)
    bins = min(max(int(samples / recipe.bin_samples), 2), np.diff(recording.segments()[-1])[0])
    where = recording.origin.where if recording.origin else None
    excerpt = electrodes.slowed(converted, int(firsts[-bins]), _end(recording, origin))
    return replace(
        recording,
        inputs=inputs,
        bin_ms=recipe.bin_ms,
        channel_names=front_end.feature_names(electrodes.names) if electrodes.names else None,
        read_as=replace(
            recording.read_as,
            sample_zero=conversion.zero,
            sample_scale=conversion.scale,
            electrodes=electrodes.names,
        ),
        origin=replace(origin, excerpt=np.array(excerpt, order="C"), where=where),
    )
