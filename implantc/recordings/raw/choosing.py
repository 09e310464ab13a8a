"""Decide which columns are the electrodes and how fast they were sampled."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from implantc.recordings.arrays import is_whole
from implantc.recordings.interpreting import choice, clocks, memory, names
from implantc.recordings.matching import channel_order
from implantc.recordings.raw.channels import MUSCLES, is_mark
from implantc.recordings.raw.electrodes import Columns, Electrodes
from implantc.recordings.raw.sampling import Sampling, same_rate
from implantc.recordings.reading import MS_PER_UNIT, AmbiguityError, Reading, ms_per_unit
from implantc.recordings.variables import (
    VECTORS,
    Pick,
    Variable,
    described,
    find,
    named,
    nearest,
)
from implantc.support.errors import InputError
from implantc.support.limits import MAX_CHANNELS, check_limit
from implantc.support.phrases import listed

# Patterns for plain names.
RAW = r"raw(data|samples|signals?|emg|ecog|lfp|eeg)?|(broad|wide)band.*|amplifierdata|voltages?"
OF_SAMPLES = rf"{clocks.OF_INPUTS}|raw|amp.*|adc|emg|ecog|lfp|eeg"
# A signed series is voltage, and not bins, if it is this fast, or that fast and named as raw.
SLOWEST_RAW_HZ, SLOWEST_NAMED_HZ = 500, 100
LEAST_SECONDS, MOST_COUNT, PROBE_VALUES = 2.0, 50, 1 << 18
FRONT_ENDS = "--front-end (crossings, sbp, bands or emg)"


def refuse_samples(reading: Reading, variables: Sequence[Variable], inputs: Variable) -> None:
    """Ask for a front end if these inputs are voltage, which no decoder can take as bins."""
    if not inputs.is_numeric or (reading.options.features and not inputs.is_raw):
        return
    stated = clocks.constant_of(inputs, variables, clocks.RATE, OF_SAMPLES)
    rate_hz = inputs.rate_hz or (stated and stated[1]) or reading.options.sample_hz
    if not (inputs.is_raw or reading.options.sample_hz):
        is_named = named([inputs], RAW) and (rate_hz or math.inf) >= SLOWEST_NAMED_HZ
        is_fast = rate_hz and SLOWEST_RAW_HZ <= rate_hz <= inputs.length / LEAST_SECONDS
        is_fast = is_fast and not reading.model_has_no_memory
        if named(variables, clocks.WIDTH) or not (is_named or is_fast):
            return
        probe = _probe(inputs)
        is_signed = probe.dtype.kind in "if" and (probe < 0).mean() > 0.1
        if not (is_signed or (is_named and is_whole(probe) and probe.mean() > MOST_COUNT)):
            return
    rate = f" at {rate_hz:,.6g} S/s" if rate_hz else ""
    reading.samples = {"channels": inputs.width, "samples": inputs.length, "sample_hz": rate_hz}
    raise AmbiguityError(
        f"{inputs.name} holds raw samples{rate}, and a decoder takes bins. Pass {FRONT_ENDS} with "
        "--bin-ms, which compiles the step from one to the other."
        + " If they are binned features after all, pass --features."
        * (not inputs.is_raw)
    )


def refuse_file_of_samples(reading: Reading, variables: Sequence[Variable]) -> None:
    """`refuse_samples`, before the search for binned inputs reads whole arrays."""
    if reading.options.spikes or any(
        v.kind == VECTORS or (not v.is_raw and named([v], choice.SPIKES)) for v in variables
    ):
        return
    candidates = [v for v in variables if v.is_raw] or named(variables, RAW)
    if candidates and not memory.recalled(reading, reading.remembered.spikes, variables):
        largest = max(candidates, key=lambda variable: (variable.is_neural, variable.size))
        if largest.is_raw and not largest.is_neural:
            raise AmbiguityError(
                f"There are only analogue inputs ({listed((v.name for v in candidates), 4)}). For "
                f"spikes, give the .nev file beside it. If they are electrodes, pass {FRONT_ENDS}."
            )
        if largest.is_raw or largest.size == max(variable.size for variable in variables):
            refuse_samples(reading, variables, largest)


def _probe(variable: Variable) -> np.ndarray:
    return variable.rows(0, min(variable.length, max(PROBE_VALUES // variable.width, 1)))


def choose_electrodes(
    reading: Reading, variables: Sequence[Variable], behaviors: Sequence[Variable]
) -> tuple[Electrodes, Variable, Variable | None]:
    """Return the electrodes, their first variable, and the time vector that they have, if any."""
    plan, given = reading.plan, reading.options.spikes
    picks = find(given, variables, "--spikes") if given else []
    picks = picks or memory.recalled(reading, reading.remembered.spikes, variables)
    expression = given or (reading.remembered.spikes if picks else None)
    picks = picks or _guessed(reading, variables, plan.kind)
    _check_alike(picks)
    source = picks[0].variable
    if expression is None and len(picks) == 1:
        picks = [_without_padding(reading, source)]
        index = f"[{picks[0].index}]" if picks[0].index else ""
        expression = source.name * (len(variables) > 1) + index or None
    picks = _without_behavior(reading, picks, behaviors)
    columns = [(p.variable.name, at) for p in picks for at in p.positions(p.variable.width)]
    check_limit("channels", len(columns), MAX_CHANNELS, "Pick fewer with --spikes.")
    own = names.channel_names(reading, variables, picks, [p.variable.width for p in picks])
    order, titles = _in_order(reading, own, len(columns), source.name)
    clock = None if source.sampling else _time_vector(source, variables)
    sampling = _sampling(reading, source, variables, behaviors, clock)
    factor = _factor(reading, sampling.rate_hz)
    reading.remember(spikes=expression, signal=memory.SAMPLES, electrodes=titles)
    file = Columns(plan.source, reading.options, tuple(columns[at] for at in order), source.length)
    return Electrodes((file,), titles, sampling, factor), source, clock


def _guessed(reading: Reading, variables: Sequence[Variable], kind: str) -> list[Pick]:
    series = [
        v for v in variables if v.is_numeric and v.length > 1 and not clocks.stems([v], clocks.TIME)
    ]
    neural = [variable for variable in series if variable.is_neural]
    if not neural and any(v.kind == VECTORS and v.time_unit for v in variables):
        series = []  # spike times, and the behaviour that goes with them
    if not neural and series and all(variable.is_raw for variable in series):
        inputs = [v for v in series if not is_mark(v.name)] or series
        fastest = [v for v in inputs if v.length == max(each.length for each in inputs)]
        reading.warn("There are only analogue inputs, so they are taken to be the electrodes.")
        return [*map(Pick, fastest)]
    muscles = named(neural, MUSCLES)
    neural = (muscles if kind == MUSCLES else [v for v in neural if v not in muscles]) or neural
    likely = neural or named(series, RAW) or series
    if not likely:
        raise InputError(
            f"There are no raw samples for the {kind} front end. The file holds "
            f"{described(variables)}. Give a recording of samples, or leave --front-end out."
        )
    largest = max(likely, key=lambda variable: variable.size)
    rivals = [v for v in likely if v.length == largest.length and 2 * v.size > largest.size]
    rivals = [v for v in rivals if not named([v], choice.BEHAVIOR)] or rivals
    if len(rivals) > 1:
        raise AmbiguityError(
            f"The samples could be {described(rivals)}. Choose with --spikes NAME, or join "
            f"several as in --spikes {rivals[0].name},{rivals[1].name}."
        )
    tell = reading.warn if len(likely) > 1 and (neural or not named(rivals, RAW)) else reading.note
    tell(f"Samples: {described(rivals)}.")
    if others := [v.name for v in series if v.is_raw and not v.is_neural]:
        reading.warn(f"Not taken for electrodes: {listed(others)}. --spikes can add any.")
    return [Pick(rivals[0])]


def _check_alike(picks: Sequence[Pick]) -> None:
    for variable in (pick.variable for pick in picks):
        probe = _probe(variable) if variable.is_numeric else np.zeros((1, 1), object)
        if probe.dtype.kind not in "iuf":
            raise InputError(
                f"{variable.name} is {variable.description}, and a front end takes a matrix of "
                "raw samples. Choose one with --spikes."
            )
        are_counts = is_whole(probe) and probe.min() == 0 < probe.max() and probe.mean() < 10
        if are_counts and not variable.is_raw:
            raise InputError(
                f"{variable.name} holds counts, and a front end takes raw samples. Give a "
                "recording of samples, or build from this one without --front-end."
            )
    if len({pick.variable.length for pick in picks}) > 1:
        held = described(dict.fromkeys(pick.variable for pick in picks))
        raise InputError(f"The electrodes must be sampled together, unlike {held}. Choose fewer.")


def _without_padding(reading: Reading, variable: Variable) -> Pick:
    """An amplifier with more slots than electrodes leaves its last columns at zero."""
    used = np.count_nonzero(_probe(variable), axis=0)
    if variable.columns or used[-2:].any() or not used.any():
        return Pick(variable)
    for row in np.linspace(0, variable.length - 1, 16).astype(int):
        used += variable.rows(row, min(row + 256, variable.length)).any(axis=0)
    width = np.flatnonzero(used)[-1] + 1
    if width == variable.width:
        return Pick(variable)
    reading.warn(f"Left out the last {variable.width - width} columns, which hold only zeros.")
    return Pick(variable, f"0:{width}")


def _without_behavior(
    reading: Reading, picks: Sequence[Pick], behaviors: Sequence[Variable]
) -> list[Pick]:
    known = choice.known_behavior(reading, behaviors)
    labels = {(p.variable, at) for p in known for at in p.positions(p.variable.width)}
    kept = []
    for pick in picks:
        positions = pick.positions(pick.variable.width)
        if rest := [at for at in positions if (pick.variable, at) not in labels]:
            kept.append(Pick.of(pick.variable, rest))
    if not kept:
        raise InputError("The behaviour aside, no electrodes are left. Choose with --spikes.")
    return kept


def _in_order(
    reading: Reading, titles: Sequence[str] | None, count: int, name: str
) -> tuple[Sequence[int], tuple[str, ...] | None]:
    """A model's front end needs its own electrodes, in its own order."""
    wanted, width = reading.remembered.electrodes, reading.plan.width
    titles = None if reading.options.ignore_channel_names else titles
    if width and wanted and titles:
        if len(titles) > width:
            reading.warn(f"Left out {len(titles) - width} channels that the model does not know.")
        return channel_order(titles, wanted, name), wanted
    if width and width != count:
        raise InputError(
            f"{name} has {count} channels, but the model's front end takes {width}. Use a "
            "recording from the same array, or pick its columns with --spikes."
        )
    return range(count), wanted if width else (tuple(titles) if titles else None)


def _time_vector(source: Variable, variables: Sequence[Variable]) -> Variable | None:
    fitting = [v for v in variables if v.is_numeric and (v.length, v.width) == (source.length, 1)]
    stems = {v: stem for v, stem in clocks.stems(fitting, clocks.TIME).items() if v is not source}
    return next(iter(nearest(source, stems, OF_SAMPLES)), None)


def _sampling(
    reading: Reading,
    source: Variable,
    variables: Sequence[Variable],
    behaviors: Sequence[Variable],
    clock: Variable | None,
) -> Sampling:
    """Take the format's word, else a time vector's, a stated rate, the user's or the model's."""
    if source.sampling:
        return source.sampling()
    given, rows = reading.options.sample_hz, source.length
    stated = clocks.constant_of(source, variables, clocks.RATE, OF_SAMPLES)
    rate_hz = stated[1] if stated and stated[1] > 0 else None
    if stated and re.search("khz$", stated[0].name.casefold()):
        rate_hz = 1000 * stated[1]
    if clock is not None:
        return _from_times(reading, clock, rate_hz, given)
    if given and rate_hz and not same_rate(given, rate_hz):
        # The user overrules the file if that gives kilohertz, or if the behaviour's clock sides so.
        vectors = [v for v in clocks.all_clocks(behaviors) if v.is_numeric and v.length > 1]
        spans = [np.ptp(clocks.in_seconds(v, v.matrix.ravel(), None)) for v in vectors]
        if same_rate(given, 1000 * rate_hz) or any(abs(s * given / rows - 1) < 0.02 for s in spans):
            reading.warn(f"The file's rate of {rate_hz:g} is overruled by --sample-hz {given:g}.")
            rate_hz = None
    if not (rate_hz or given) and reading.plan.sample_hz:
        given = reading.remembered.file_sample_hz or reading.plan.sample_hz
        reading.warn(f"Taking the rate to be {given:,g} S/s, as in the model's recording.")
    if not (rate_hz or given):
        raise AmbiguityError(
            f"The file does not say how fast {source.name} was sampled. Pass --sample-hz."
        )
    start = clocks.start_of(source, variables, OF_SAMPLES)
    return Sampling.of(rate_hz or given or 0, [rows], [start])


def _from_times(
    reading: Reading, clock: Variable, stated_hz: float | None, given_hz: float | None
) -> Sampling:
    """The unit is the one that is named, else the one that gives the rate, else seconds."""
    head = clock.rows(0, min(clock.length, 1000)).ravel().astype(np.float64)
    step, rate_hz = np.median(np.diff(head)), stated_hz or given_hz
    unit = reading.options.time_unit or clocks.stated_unit(clock)
    ticks = [ms_per_unit(unit) / 1000] if unit else [ms / 1000 for ms in MS_PER_UNIT.values()]
    if rate_hz and not unit:
        fitting = [
            t for t in (*ticks, 1 / rate_hz) if math.isclose(step * t * rate_hz, 1, rel_tol=0.2)
        ]
        ticks = fitting or ticks
    if step >= 1 and not unit and not rate_hz:
        raise AmbiguityError(f"{clock.name} steps by {step:g} and has no unit. Pass --sample-hz.")
    sampling = Sampling.scanned(
        clock.name,
        lambda start, stop: clock.rows(start, stop).ravel() * np.float64(ticks[0]),
        clock.length,
    )
    if stated_hz and not same_rate(stated_hz, sampling.rate_hz):
        raise InputError(
            f"The file gives a rate of {stated_hz:,g} S/s, but {clock.name} steps at "
            f"{sampling.rate_hz:,.6g}. Correct one of them."
        )
    is_nominal = rate_hz and same_rate(rate_hz, sampling.rate_hz)
    return replace(sampling, rate_hz=rate_hz) if rate_hz and is_nominal else sampling


def _factor(reading: Reading, rate_hz: float) -> int:
    """A file can stand in for an amplifier that is slower by a whole factor, and for no other."""
    wanted = reading.plan.sample_hz or reading.options.sample_hz or rate_hz
    factor = max(round(rate_hz / wanted), 1)
    if not same_rate(factor * wanted, rate_hz):
        other, remedy = "--sample-hz says", "Leave it out, or give a rate that divides the file's."
        if reading.plan.sample_hz:
            other, remedy = "the model's front end takes", "Record at that rate, or build anew."
        raise InputError(
            f"The samples are at {rate_hz:,.6g} S/s, but {other} {wanted:,.6g}. {remedy}"
        )
    if factor > 1:
        reading.warn(
            f"The file is at {rate_hz:,.6g} S/s. It is low-passed and brought down to "
            f"{wanted:,.6g} S/s, at which the firmware will take its samples."
        )
    reading.remember(file_sample_hz=rate_hz)
    return factor
