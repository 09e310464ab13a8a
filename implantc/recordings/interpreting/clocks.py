"""Find the clock that belongs to a series, and read it in seconds past its few bad timestamps."""

import math
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from implantc.recordings.reading import AmbiguityError, Reading, ms_per_unit
from implantc.recordings.variables import Variable, named, nearest, parent, plain, words
from implantc.support.errors import InputError
from implantc.support.phrases import listed

# Patterns for plain names, and for the words in them.
UNIT = r"(in)?(s|secs?|seconds|ms|msec|milliseconds|[uμ]s|samples)?"
TIME = rf"(t|(bin)?times?|timestamps?|time(frame|vec|vector|axis|base)){UNIT}"
WIDTH = rf"(dt|bin|binsize|binwidth){UNIT}"
RATE = r"(fs|srate|sfreq|fsample|sampl(e|ing)(rate|freq|frequency))(hz)?"
START = rf"(t0|tstart|start(ing)?time){UNIT}"
# What may stand beside a role, as in t_neural or kin_fs, to say whose it is.
OF_INPUTS = r"(spike|spk|neural|neuro|unit|ephys|bin|count|rate).*"
OF_BEHAVIOR = r"(kin|beh|move|hand|cursor|analog).*"
MOST_BAD_SHARE = 0.02  # of a clock's timestamps; more mean that the samples are out of order
MOST_PASSES = 20


def stems(variables: Iterable[Variable], role: str) -> dict[Variable, str]:
    """Return the variables whose names begin or end with a role, and the rest of each name."""
    found = {}
    for variable in variables:
        parts = [part for word in words(variable.name) for part in _unglued(word)]
        for cut in range(len(parts)):
            head, tail = "".join(parts[:cut]), "".join(parts[cut:])
            if re.fullmatch(role, tail) or (head and re.fullmatch(role, head)):
                found[variable] = head if re.fullmatch(role, tail) else tail
                break
    return found


def _unglued(word: str) -> Sequence[str]:
    """Split tvel, t2 and veltime."""
    owner = r"\d+|spk|spikes?|neural|kin|beh|vel|pos|force|emg|hand|cursor"
    match = re.fullmatch(f"(t|time|fs)({owner})|({owner})(t|times?|fs)", word)
    return [part for part in match.groups() if part] if match else [word]


def named_unit(name: str) -> str | None:
    """Return the unit in a name such as "time_ms" or "Time (s)"."""
    last = re.sub(r"^(time|t|dt|bin\w*?)(?=(ms|sec)\w*$)", "", "".join(words(name)[-1:]))
    if last in ("ms", "msec", "milliseconds"):
        return "ms"
    if last in ("s", "sec", "secs", "seconds"):
        return "s"
    return "us" if last in ("us", "μs") else None


def stated_unit(variable: Variable) -> str | None:
    return variable.time_unit or named_unit(variable.name)


def constant(variable: Variable) -> float | None:
    """Return the value of a scalar, or of an array that repeats one."""
    if not variable.is_numeric:
        return None
    values = np.unique(variable.matrix)
    is_number = values.size == 1 and values.dtype.kind in "iuf" and math.isfinite(values[0])
    return float(values[0]) if is_number else None


def constant_of(
    owner: Variable, variables: Sequence[Variable], role: str, aliases: str
) -> tuple[Variable, float] | None:
    """Return the rate, width or start that belongs to a series, if the file gives just one."""
    candidates = {v: stem for v, stem in stems(variables, role).items() if constant(v) is not None}
    values = {constant(v) or 0.0: v for v in nearest(owner, candidates, aliases)}
    return next((v, value) for value, v in values.items()) if len(values) == 1 else None


def is_own(described: Variable, owner: Variable, inputs: Variable, role: str) -> bool:
    """Whether a rate or a width speaks of a behaviour, and not of the inputs just as well."""
    is_apart = parent(described.name) == parent(owner.name) != parent(inputs.name)
    return is_apart or not re.fullmatch(role, plain(described.name))


def clock_of(
    owner: Variable,
    variables: Sequence[Variable],
    fits: Callable[[Variable], bool],
    aliases: str,
    strangers: bool = False,
) -> Variable | None:
    """Return the time vector of a series, among those whose length `fits`."""
    times = {v: stem for v, stem in stems(variables, TIME).items() if v is not owner and fits(v)}
    # A time with a name of its own, such as hold_time, is a clock only if it rises.
    times = {v: stem for v, stem in times.items() if not stem or _mostly_rises(_values(v))}
    found = nearest(owner, times, aliases, strangers)
    if any(not _tick_together(found[0], other) for other in found[1:]):
        raise AmbiguityError(
            f"The clock of {owner.name} could be {listed(v.name for v in found)}, which differ. "
            f"Name its own {owner.name}_times."
        )
    return found[0] if found else None


def has_length(samples: int) -> Callable[[Variable], bool]:
    """A clock has a time for each sample, or the edges of the bins."""
    return lambda v: v.is_numeric and v.width == 1 < v.length and v.length - samples in (0, 1)


def _values(clock: Variable) -> np.ndarray:
    return np.ravel(clock.cell.matrix if clock.cell else clock.matrix)


def _mostly_rises(times: np.ndarray) -> bool:
    return times.dtype.kind in "iuf" and (times[1:] > times[:-1]).mean() > 0.9


def _tick_together(first: Variable, second: Variable) -> bool:
    """`time` and `timestamp` side by side are one clock, in two units or from two origins."""
    is_generic = all(re.fullmatch(TIME, plain(clock.name)) for clock in (first, second))
    is_one = is_generic and parent(first.name) == parent(second.name)
    return is_one or np.array_equal(_values(first), _values(second), equal_nan=True)


def seconds_per_tick(clock: Variable, times: np.ndarray, unit: str | None) -> float:
    """Steps below 1 are seconds unless the file says otherwise, and longer ones are in `unit`."""
    is_slow = len(times) > 1 and np.nanmedian(np.diff(times.astype(np.float64))) >= 1
    return ms_per_unit(stated_unit(clock) or (unit if is_slow else None) or "s") / 1000


def in_seconds(clock: Variable, times: np.ndarray, unit: str | None) -> np.ndarray:
    if times.dtype.kind not in "iuf":
        raise InputError(f"{clock.name} holds no numbers. Give every sample its time.")
    return times / (1 / seconds_per_tick(clock, times, unit))


def regular_times(
    owner: Variable, variables: Sequence[Variable], samples: int, inputs: Variable | None
) -> np.ndarray | None:
    """Return a behaviour's times from its rate or step, which must not be those of `inputs`."""
    for role in (WIDTH, RATE):
        stated = constant_of(owner, variables, role, OF_BEHAVIOR)
        if stated and stated[1] > 0 and (not inputs or is_own(stated[0], owner, inputs, role)):
            variable, value = stated
            unit = stated_unit(variable) or ("s" if value < 1 else "ms")
            step = 1 / value if role == RATE else value * ms_per_unit(unit) / 1000
            return start_of(owner, variables, OF_BEHAVIOR) + step * np.arange(samples)
    return None


def start_of(owner: Variable, variables: Sequence[Variable], aliases: str) -> float:
    start = constant_of(owner, variables, START, aliases)
    return start[1] * ms_per_unit(stated_unit(start[0]) or "s") / 1000 if start else 0.0


def sound_samples(reading: Reading, times: np.ndarray, name: str) -> np.ndarray | slice:
    """Return the samples whose times rise, if only a few are missing, repeated or stray."""
    if times.dtype.kind not in "iuf":
        raise InputError(f"{name} holds no numbers. Give every sample its time.")
    if np.isfinite(times).all() and (times[1:] > times[:-1]).all():
        return slice(None)
    rows, fewest = np.flatnonzero(np.isfinite(times)), (1 - MOST_BAD_SHARE) * len(times)
    if len(rows) < fewest:
        raise InputError(
            f"{name} holds no number at sample {np.isfinite(times).argmin()}, nor at "
            f"{len(times) - len(rows) - 1:,} others. Give every sample its time."
        )
    finite = rows
    for _ in range(MOST_PASSES):
        kept = np.r_[-np.inf, times[rows]]
        falls = np.flatnonzero(kept[2:] <= kept[1:-1])
        if not falls.size and len(rows) >= fewest:
            bad = len(times) - len(rows)
            reading.warn(f"{name} has {bad:,} missing, repeated or stray timestamps.")
            return rows
        # Of the two samples at a fall, the first is astray if the clock rises without it.
        is_first = (kept[falls + 2] > kept[falls]) & (kept[falls + 2] < kept[falls + 1])
        rows = np.delete(rows, falls + ~is_first)
    fall = (times[finite[1:]] <= times[finite[:-1]]).argmax()
    before, after = finite[fall], finite[fall + 1]
    raise InputError(
        f"{name} is not sorted: sample {after} is at {times[after]:.10g}, after one at "
        f"{times[before]:.10g}. Sort the samples by time and remove repeated ones."
    )


def mended(
    reading: Reading, times: np.ndarray, name: str, trial_starts: np.ndarray | None = None
) -> np.ndarray:
    """Return rising times for all bins. A bad one is put between its neighbours.

    A clock that starts again with a trial is moved on, so that it shows a gap there.
    """
    if trial_starts is not None and times.dtype.kind in "iuf":
        joins = trial_starts[trial_starts > 0]
        if (restarts := joins[~(times[joins] > times[joins - 1])]).size:
            finite = times[np.isfinite(times)].astype(np.float64)
            span = np.ptp(finite) if finite.size else 0
            times = times + 3 * span * np.searchsorted(restarts, np.arange(len(times)), "right")
    rows = sound_samples(reading, times, name)
    if isinstance(rows, slice):
        return times
    every, step = np.arange(len(times)), np.median(np.diff(times[rows]) / np.diff(rows))
    return np.interp(every, rows, times[rows] - step * rows) + step * every


def all_clocks(variables: Sequence[Variable]) -> list[Variable]:
    """Return the time vectors, and the rates and widths."""
    vectors = [v for v in variables if v.is_numeric and v.width == 1]
    rising = [v for v in stems(vectors, TIME) if v.length > 1 and _mostly_rises(_values(v))]
    cells = [v for v in stems(variables, TIME) if v.cell and v.cell.width == 1]
    cells = [
        v for v in cells if any(w.cell and w.size == v.size and w not in cells for w in variables)
    ]
    return [*rising, *cells, *named(vectors, f"{TIME}|{WIDTH}|{RATE}")]
