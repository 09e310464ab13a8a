"""What a sweep can choose: a ladder of values for each axis, and the points that they span."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from implantc.decoders import DECODERS, DEFAULT_DECODER, decoder_name
from implantc.decoders import channels as selection
from implantc.decoders.base import MAX_SIZE, Task
from implantc.quantize import Quantization
from implantc.recordings import Recording
from implantc.support.errors import InputError
from implantc.sweeps.search.variants import Variant, Variants
from implantc.training import seeded

# conv-gru looks ahead, which on some recordings buys accuracy that no causal decoder reaches.
USUAL_DECODERS = (DEFAULT_DECODER, "lean-max", "conv-gru", "gru", "wiener", "kalman")
# Each ladder's usual value comes first. These two are multiples of a decoder's own default.
SIZES = (1, 0.25, 0.5, 0.75, 1.5, 2)
STEPS = (1, 0.25, 0.5, 2)
SIZE_SETTINGS = ("units", "features", "taps")
SHORTEST_STEP_MS = 4.0  # a step in every bin is on the ladder too, unless it is shorter than this
CHANNEL_SHARES = (1.0, 0.5, 0.25, 0.125, 0.0625)
FEWEST_CHANNELS = 4
WEIGHT_BITS = (8, 4, 16)
SPARSITIES = (0.0, 0.5, 0.75)

SHARED_AXES = ("channels", "weight_bits", "sparsity", "target")
OTHER_AXES = SHARED_AXES + Variant._fields  # than a decoder's own settings
Ladders = dict[str, tuple[Any, ...]]


@dataclass(frozen=True)
class Point:
    decoder: str
    settings: tuple[tuple[str, float], ...]
    channels: int
    weight_bits: int
    sparsity: float
    target: str  # its label
    variant: Variant | None = None  # in a sweep of raw samples

    @classmethod
    def of(cls, decoder: str, choices: Mapping[str, Any]) -> "Point":
        own = tuple(sorted(item for item in choices.items() if item[0] not in OTHER_AXES))
        variant = (
            Variant._make(map(choices.get, Variant._fields)) if "front_end" in choices else None
        )
        channels, bits, sparsity, target = (choices[axis] for axis in SHARED_AXES)
        return cls(decoder, own, int(channels), int(bits), float(sparsity), target, variant)

    @property
    def choices(self) -> dict[str, Any]:
        front_end = self.variant._asdict() if self.variant else {}
        return front_end | dict(self.settings) | {axis: getattr(self, axis) for axis in SHARED_AXES}

    def changed(self, **choices: Any) -> "Point":
        return Point.of(self.decoder, self.choices | choices)

    @property
    def description(self) -> str:
        """All but the decoder and the target."""
        own = dict(self.settings)
        sizes = [name for name in own if not name.endswith("_ms")]
        words = [self.variant.description] if self.variant else []
        words += [f"{own[name]:g} {name}" for name in sorted(sizes, key=lambda n: n != "units")]
        words += [
            f"{own[name]:g} ms {name.removesuffix('_ms')}" for name in own if name not in sizes
        ]
        words += [f"{self.channels} channels", f"{self.weight_bits}-bit"]
        return ", ".join(words + [f"{self.sparsity * 100:g} % pruned"] * bool(self.sparsity))


@dataclass(frozen=True, eq=False)
class Space:
    settings: dict[str, Ladders]  # by decoder
    shared: Ladders
    all_channels: int
    bin_ms: float
    variants: tuple[Variant, ...] = ()  # not every front end goes with every rate and order

    def ladders(self, decoder: str) -> Ladders:
        return self.settings[decoder] | self.shared

    def usual(self, decoder: str) -> Point:
        point = Point.of(decoder, {axis: rungs[0] for axis, rungs in self.ladders(decoder).items()})
        return replace(point, variant=next(iter(self.variants), None))

    def has(self, decoder: str, choices: Mapping[str, Any]) -> bool:
        if decoder not in self.settings:
            return False
        ladders, variant = self.ladders(decoder), tuple(map(choices.get, Variant._fields))
        if self.variants and variant not in self.variants:
            return False
        axes = {*ladders, *Variant._fields * bool(self.variants)}
        return choices.keys() == axes and all(choices[k] in ladders[k] for k in ladders)

    def neighbours(self, point: Point) -> Iterator[Point]:
        """The points that differ from this one in one choice. A variant counts as one."""
        for axis, rungs in self.ladders(point.decoder).items():
            yield from (point.changed(**{axis: value}) for value in rungs)
        yield from (replace(point, variant=variant) for variant in self.variants)
        shared = {axis: value for axis, value in point.choices.items() if axis in OTHER_AXES}
        yield from (self.usual(decoder).changed(**shared) for decoder in self.settings)

    def __iter__(self) -> Iterator[Point]:
        for decoder in self.settings:
            ladders = self.ladders(decoder)
            for values in itertools.product(*ladders.values()):
                point = Point.of(decoder, dict(zip(ladders, values, strict=True)))
                yield from (replace(point, variant=each) for each in self.variants or [None])


def as_ladder(values: Any, name: str) -> list[Any]:
    """One value or several, as a list of plain values."""
    values = values.tolist() if isinstance(values, np.ndarray | np.generic) else values
    rungs = list(values) if isinstance(values, list | tuple | range) else [values]
    if not rungs:
        raise InputError(f"There are no values to try for {name}. Give at least one.")
    return rungs


def make_space(
    recording: Recording,
    targets: Sequence[str],
    variants: Sequence[Variant] = (),
    *,
    decoder: Any = None,
    channels: Any = None,
    weight_bits: Any = None,
    sparsity: Any = None,
    **settings: Any,
) -> Space:
    """Each argument is one value or several, in place of that axis's usual ladder."""
    names = map(decoder_name, as_ladder(USUAL_DECODERS if decoder is None else decoder, "decoder"))
    ladders = {name: _setting_ladders(name, Task.of(recording), settings) for name in names}
    known = dict.fromkeys(setting for each in ladders.values() for setting in each)
    for setting in settings.keys() - known:
        remedy = f"Their settings are {', '.join(known)}." if known else "They have none."
        raise InputError(f"No decoder of this sweep has a setting named {setting!r}. {remedy}")
    widths = _numbers(WEIGHT_BITS if weight_bits is None else weight_bits, "weight_bits")
    shares = _numbers(SPARSITIES if sparsity is None else sparsity, "sparsity")
    for bits, share in itertools.product(widths, shares):
        Quantization(weight_bits=bits, sparsity=share)
    electrodes = recording.channels // selection.inputs_each(recording)
    shared = {
        "channels": _channel_ladder(channels, electrodes),
        "weight_bits": _distinct(map(int, widths)),
        "sparsity": _distinct(map(float, shares)),
        "target": tuple(targets),
    }
    return Space(ladders, shared, electrodes, recording.bin_ms, tuple(variants))


def variant_ladder(
    variants: Variants | None,
    front_end: Any = None,
    sample_hz: Any = None,
    filter_order: Any = None,
) -> tuple[Variant, ...]:
    """As in `make_space`. A recording of bins has no variants."""
    if variants is None:
        if any(each is not None for each in (front_end, sample_hz, filter_order)):
            raise InputError(
                "--front-end, --sample-hz and --filter-order are for raw samples, and this "
                "recording holds bins. Leave them out, or read samples through a front end."
            )
        return ()
    kinds = None if front_end is None else as_ladder(front_end, "front_end")
    return variants.ladder(
        kinds and [str(kind).casefold() for kind in kinds],
        None if sample_hz is None else _numbers(sample_hz, "sample_hz"),
        None if filter_order is None else _whole_numbers(filter_order, "filter_order"),
    )


def _whole_numbers(values: Any, name: str) -> list[int]:
    if any(each % 1 for each in _numbers(values, name)):
        raise InputError(f"Cannot sweep {name} over {values!r}. Give whole numbers.")
    return list(map(int, as_ladder(values, name)))


def _distinct(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(values))


def _numbers(values: Any, name: str) -> list[Any]:
    rungs = as_ladder(values, name)
    if not all(isinstance(rung, Real) for rung in rungs):
        raise InputError(f"Cannot sweep {name} over {values!r}. Give a number or a list of them.")
    return rungs


def _setting_ladders(decoder: str, task: Task, given: Mapping[str, Any]) -> Ladders:
    kind, ladders = DECODERS[decoder].load(), {}
    for name, default in kind.defaults_for(task).items():
        rungs: Iterable[float] = [default]
        if name in given:
            with seeded(0):  # a decoder checks its settings as it is made
                made = (kind.within_limits(task, {name: v}) for v in as_ladder(given[name], name))
                rungs = [each.settings[name] for each in made]
        elif name in SIZE_SETTINGS:
            rungs = [min(max(round(default * size), 1), MAX_SIZE) for size in SIZES]
        elif name == "step_ms":
            rungs = [max(default * step, SHORTEST_STEP_MS) for step in (*STEPS, 0)]
        if name == "step_ms":  # steps that round to as many bins are one step
            rungs = [round(task.bins(step) * task.bin_ms, 6) for step in rungs]
        ladders[name] = _distinct(rungs)
    return ladders


def _channel_ladder(given: Any, total: int) -> tuple[int, ...]:
    """Counts, from the most to the fewest."""
    if given is None:
        given = [s for s in CHANNEL_SHARES if s == 1 or s * total >= FEWEST_CHANNELS]
    counts = (selection.checked(n, np.arange(total), total) for n in _numbers(given, "channels"))
    return tuple(sorted(set(map(int, counts)), reverse=True))
