"""Turn an amplifier's channels into variables: one for its electrodes, and one for each other."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from implantc.recordings.raw.sampling import Sampling
from implantc.recordings.variables import Variable, kind_of

MICROVOLTS = {"nv": 1e-3, "uv": 1.0, "μv": 1.0, "mv": 1e3, "v": 1e6}
# Patterns for the first word of a channel's name, and for a word in its stream's.
MARKS = r"sync.*|sy|trig.*|trg|status|marker.*|events?|stim?|ttl|dig.*|din|dout|xd|vdd|supply"
SENSORS = (
    r"ainp|aux.*|adc|dac|dc|analog|misc|mov.*|force.*|grip.*|torque|gyro.*|rota.*|joy.*|cursor.*"
    r"|(pos(ition)?|vel(ocity)?|acc(el.*)?|hand|finger|eye)[xyz]?|[hv]?eog.*|e[ck]g|resp.*"
)
OTHER_STREAMS = r"sync|aux|adc|dac|digital|supply|temperature|stim|dc amplifier|nidq|obx"
MUSCLES, ELECTRODES = "emg", "electrodes"


class Channel(NamedTuple):
    name: str
    unit: str
    gain: float
    offset: float
    is_sensor: bool = False  # its format shows that it is no electrode

    @property
    def first_word(self) -> str:
        return re.split(r"[\W\d_]", self.name.casefold())[0]

    @property
    def is_electrode(self) -> bool:
        is_voltage = self.unit.casefold() in (*MICROVOLTS, "", "u")
        is_named = re.fullmatch(f"{MARKS}|{SENSORS}", self.first_word) or re.search(
            "[_-](aux|adc|sync)", self.name.casefold()
        )
        return is_voltage and not is_named and not self.is_sensor


def is_mark(name: str) -> bool:
    """Whether a channel marks time or power, so that it is no behaviour unless asked for."""
    first, *others = re.split(r"[\W\d_]", name.casefold())
    return bool(re.fullmatch(MARKS, first)) or bool({"sync", "vdd"} & {*others})


def sampled_variable(
    name: str,
    width: int,
    rows: Callable[[int, int], np.ndarray],
    sampling: Sampling,
    columns: tuple[str, ...] | None = None,
    is_neural: bool = False,
) -> Variable:
    """Its last row is read at once, which shows the type and whether the file is cut short."""
    return Variable(
        name,
        (sampling.rows, width),
        kind_of(rows(sampling.rows - 1, sampling.rows).dtype),
        lambda: sampling.real(rows(0, sampling.rows)),
        columns,
        time_first=True,
        times=sampling.times,
        rate_hz=sampling.rate_hz,
        is_neural=is_neural,
        block=lambda _, start, stop: rows(start, stop),
        sampling=lambda: sampling,
        is_raw=True,
    )


def stream_variables(
    stream: str,
    channels: Sequence[Channel],
    rows: Callable[[list[int], int, int], np.ndarray],
    sampling: Sampling,
) -> Iterator[Variable]:
    """`rows` reads a range of some channels of one stream, all of which share their sampling."""
    is_other = re.search(OTHER_STREAMS, stream, re.IGNORECASE)
    groups: dict[tuple[str, int], list[int]] = {}
    for index, channel in enumerate(channels):
        if channel.is_electrode and not is_other:
            kind = MUSCLES if MUSCLES in channel.name.casefold() else stream
            groups.setdefault((kind, -1), []).append(index)
        else:
            groups[channel.name, index] = [index]
    for (name, single), indices in groups.items():
        names, units, gains, offsets, _ = zip(*(channels[i] for i in indices), strict=True)
        per_unit = [MICROVOLTS.get(unit.casefold(), np.nan) for unit in units]
        step = float(np.median(np.abs(gains) * per_unit))
        scaled = replace(sampling, gain=np.array(gains), offset=np.array(offsets))
        scaled = replace(scaled, microvolts=step if step > 0 else None)
        columns = tuple(distinct(names)) if single < 0 else None
        yield sampled_variable(
            name, len(indices), partial(rows, indices), scaled, columns, is_neural=single < 0
        )


def distinct(names: Sequence[str]) -> Iterator[str]:
    """Number the repeats of a name: EEG, EEG 2."""
    seen = Counter[str]()
    for name in names:
        seen[name.casefold()] += 1
        yield name if seen[name.casefold()] == 1 else f"{name} {seen[name.casefold()]}"


def with_distinct_names(variables: Sequence[Variable]) -> list[Variable]:
    names = distinct([variable.name for variable in variables])
    return [replace(variable, name=name) for variable, name in zip(variables, names, strict=True)]
