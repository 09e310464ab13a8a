"""Decide which variables are the spikes and the behaviour. Between equals, the user decides."""

import re
from collections.abc import Sequence
from contextlib import suppress

from implantc.recordings.arrays import is_whole
from implantc.recordings.interpreting import clocks, memory, names, timing, trains
from implantc.recordings.interpreting.sessions import INDICES
from implantc.recordings.reading import AmbiguityError, Reading
from implantc.recordings.selection import EVENT, RESULT
from implantc.recordings.variables import (
    CELLS,
    QUICK_VALUES,
    TEXT,
    VECTORS,
    Pick,
    Variable,
    described,
    find,
    named,
    plain,
)
from implantc.support.errors import InputError
from implantc.support.phrases import listed

# Patterns for plain names.
SPIKES = (
    r"(binned)?(spikes?|spks?)(counts?|data|binned|rates?|ratedata)?|counts|neural(data)?|inputs"
    r"|features|firingrates?|ch|chan|channel|unit|neuron|electrode"
)
BEHAVIOR = r"(?!.*(elec|chan|unit)).*(vel|pos|label|behav|kin|cursor|hand|finger|force|emg).*|y"
CLASS = r"(?!.*(elec|chan|unit)).*(target|cond|class|cue|dir|angle|stim).*"
CHANNEL_NAMES = rf"{names.CHANNEL}s?{names.ID}|{names.CHANNEL}s"
CLOCKS = (clocks.TIME, clocks.WIDTH, clocks.RATE, timing.ROW, timing.TRIAL)
BOOKKEEPING = "|".join(
    (*CLOCKS, *INDICES.values(), CHANNEL_NAMES, RESULT, EVENT, "task|notes?|comments?|remarks?")
)
# Series that mark time, and are no behaviour unless asked for.
MASK = r"evalmask"
TRIAL_NUMBER = r"trial(s|id|idx|index|num|number|no)?"
# A series wider than a hand's joint angles is not taken for behaviour unasked.
WIDEST_BEHAVIOR = 27
SPATIAL_AXES = 3
KINEMATIC_COLUMNS = 3 * SPATIAL_AXES  # position, velocity and acceleration


def bookkeeping(variables: Sequence[Variable]) -> set[Variable]:
    """Return the times, indices and other single columns that are neither input nor behaviour."""
    columns = [v for v in named(variables, BOOKKEEPING) if v.width == 1 and v.kind != VECTORS]
    return {*columns, *clocks.all_clocks(variables)}


def choose_inputs(reading: Reading, variables: Sequence[Variable]) -> list[Pick]:
    """Return what --spikes names, else what the model was trained on, else the one candidate."""
    if reading.options.spikes:
        picks = find(reading.options.spikes, variables, "--spikes")
    else:
        has_binned = any(
            v.width > 1 or v.is_stack or v.kind == CELLS for v in named(variables, SPIKES)
        )
        picks = (
            memory.recalled_inputs(reading, variables)
            or trains.guess_times(variables, has_binned)
            or [Pick(_guess_binned(reading, variables))]
        )
    memory.note_inputs(reading, variables, picks)
    return picks


def _given_behavior(reading: Reading, variables: Sequence[Variable]) -> tuple[str, list[Pick]]:
    options, before = reading.options, reading.remembered.behavior
    if options.behavior:
        picks = [] if options.unlabelled else find(options.behavior, variables, "--behavior")
        return options.behavior, picks
    found = [memory.recalled(reading, name, variables) for name in options.default_outputs or ()]
    if found and all(len(picks) == 1 for picks in found):
        return before or ",".join(options.default_outputs or ()), [picks[0] for picks in found]
    return before or "", memory.recalled(reading, before, variables)


def known_behavior(reading: Reading, variables: Sequence[Variable]) -> list[Pick]:
    """Return the behaviour if it is given and here, and leave any complaint for later."""
    with suppress(InputError):
        return _given_behavior(reading, variables)[1]
    return []


def asked_behavior(reading: Reading, variables: Sequence[Variable]) -> list[Pick]:
    """Return the columns that --behavior names, else those that the model was trained on."""
    expression, picks = _given_behavior(reading, variables)
    if picks:
        memory.note_behavior(reading, expression, picks)
    if picks and not reading.options.behavior:
        reading.note(f"Behaviour: {expression}, as the model was trained.")
    return picks


def likely_behavior(
    reading: Reading, variables: Sequence[Variable], inputs: Variable
) -> list[Variable]:
    """Return the variables whose shapes may show how the inputs are laid out, best first."""
    if picks := known_behavior(reading, variables):
        return [pick.variable for pick in picks]
    lists = set(names.id_lists(variables, inputs)) - set(named(variables, "labels?"))
    taken = {inputs, *bookkeeping(variables), *lists}
    others = [v for v in variables if v not in taken and v.size > 1 and not v.is_unread]
    likely = named(others, f"{BEHAVIOR}|{CLASS}") or (others if inputs.is_stack else [])
    return sorted(likely, key=lambda variable: -variable.size)


def only_behavior(reading: Reading, candidates: Sequence[Variable]) -> list[Pick]:
    """Return the one variable that could be the behaviour, or ask which of several it is."""
    candidates = [v for v in candidates if not re.search("spike|spk", plain(v.name))]
    groups, picks = _by_quantity(candidates), [Pick(variable) for variable in candidates]
    if len(groups) == 1 and memory.is_other_behavior(reading, candidates):
        reading.behaviors = groups
        reading.ask(
            f"The model decodes {reading.remembered.behavior}, which this file lacks. If that is "
            f"{groups[0]} here, name it with --behavior. Else pass --behavior none."
        )
        return []
    if len(groups) == 1:
        reading.warn(f"Behaviour: {listed(groups)}, the only candidate.")
        memory.note_behavior(reading, groups[0], picks)
        return picks
    if groups:
        reading.behaviors = list(groups)
        reading.ask(
            f"The behaviour could be {listed(groups, 12)}. Choose with --behavior NAME, join "
            "several as in --behavior A,B, or pass --behavior none."
        )
    else:
        reading.note("No behaviour was found, so the recording has no labels.")
    return []


def _by_quantity(variables: Sequence[Variable]) -> list[str]:
    """Name the variables, with one name for vel_x and vel_y, or for emg/biceps and emg/triceps."""
    names = {variable.name for variable in variables}
    groups: dict[str, list[Variable]] = {}
    for variable in variables:
        # A container with a default name, such as BehavioralTimeSeries, may hold anything.
        stem = re.fullmatch(r"(.+)_[xyz]|(?!behavio[^/]*/[^/]+$)(.+)/[^/]+", variable.name, re.I)
        groups.setdefault((stem[1] or stem[2]) if stem else variable.name, []).append(variable)
    quantities = []
    for stem_name, group in groups.items():
        alike = {(variable.length, variable.width) for variable in group} == {(group[0].length, 1)}
        inside = sum(name.startswith(f"{stem_name}/") for name in names)
        is_one = alike and len(group) > 1 and stem_name not in names and inside in (0, len(group))
        quantities += [stem_name] if is_one else [variable.name for variable in group]
    return quantities


def _guess_binned(reading: Reading, variables: Sequence[Variable]) -> Variable:
    """Return the array that is named as spikes, else the largest if no other is as plausible."""
    behavior = known_behavior(reading, variables)
    taken = {pick.variable for pick in behavior if pick.index is None} | bookkeeping(variables)
    free = [v for v in variables if v not in taken and v.may_be_inputs]
    if any(variable.times for variable in variables):
        free = _series_of_inputs([v for v in free if v.times or v.is_unread])
    arrays = [v for v in free if v.width != 1 or v.cell or plain(v.name) == "spikes"] or free
    arrays = [v for v in arrays if v.width != 2 or not named([v], f".*{CHANNEL_NAMES}")] or arrays
    if by_name := named(arrays, SPIKES):
        alike = [v for v in named(arrays, r".*(spike|spk|count).*") if not v.is_unread]
        # A table's channels may be named in several ways, as in ch1 to ch96 and PMd1 to PMd3.
        if by_name[0].columns:
            alike += [v for v in free if _are_more_channels(v, by_name[0])]
        candidates = list(dict.fromkeys(by_name + alike))
        tell, reason = reading.note, "for its name"
    else:
        if len(variables) > 1:
            arrays = [v for v in arrays if _width(v) > SPATIAL_AXES or not named([v], BEHAVIOR)]
        if not arrays:
            raise InputError(
                f"There is no matrix of bins and channels. The file holds {described(variables)}."
            )
        largest = max(arrays, key=lambda variable: variable.size * _cell_size(variable))
        candidates = [v for v in arrays if v is largest or _rivals(v, largest)]
        tell, reason = reading.warn if len(arrays) > 1 else reading.note, "as the largest matrix"
    if len(candidates) > 1:
        joined = ",".join(variable.name for variable in candidates[:2])
        raise AmbiguityError(
            f"The spikes could be {described(candidates)}. Choose with --spikes NAME, or join "
            f"several as in --spikes {joined} or --spikes '*'."
        )
    tell(f"Spikes: {described(candidates)}, chosen {reason}.")
    return candidates[0]


def _series_of_inputs(series: list[Variable]) -> list[Variable]:
    """A raw signal is the largest matrix by far, but the inputs only for want of any other."""
    raw = [v for v in series if (v.rate_hz or 0) * timing.RAW_SIGNAL_MS > 1000]
    series = [v for v in series if v not in raw and not named([v], f"{MASK}|{TRIAL_NUMBER}")]
    neural = [v for v in series if v.is_neural or v.width > KINEMATIC_COLUMNS]
    return raw[:1] if raw and not (neural or named(series, SPIKES)) else series


def _cell_size(variable: Variable) -> int:
    return variable.cell.size if variable.cell else 1


def _width(variable: Variable) -> int:
    inner = variable.cell or variable
    return min(inner.axes) if inner.is_stack else inner.width


def _is_whole(variable: Variable) -> bool:
    """Whether the values of an array, or of one of its cells, are whole."""
    inner = variable.cell or variable
    return is_whole(inner.stack[0] if inner.is_stack else inner.matrix)


def _rivals(other: Variable, largest: Variable) -> bool:
    if other.is_unread or largest.is_unread:
        return True
    if named([other], BEHAVIOR) or not (other.sides or other.cell or other.is_stack):
        return False
    if other.kind == VECTORS and other.size != largest.size:  # it may be each unit's spike times
        return _cell_size(other) > KINEMATIC_COLUMNS
    if not (largest.sides or largest.cell or largest.is_stack):
        return True
    samples = [v.size * _cell_size(v) / _width(v) for v in (other, largest)]
    if 2 * samples[0] < samples[1] and (other.is_numeric or not largest.is_numeric):
        return False
    if _is_whole(other):
        return _width(other) > SPATIAL_AXES or _width(other) == _width(largest)
    return not _is_whole(largest) and _width(other) > min(KINEMATIC_COLUMNS, _width(largest) // 2)


def _are_more_channels(other: Variable, inputs: Variable) -> bool:
    if not other.columns or not other.is_numeric or named([other], f"{BEHAVIOR}|{CLASS}"):
        return False
    is_numbered = all(re.search(r"\d", column) for column in other.columns)
    return _rivals(other, inputs) or (is_numbered and _could_be_counts(other))


def _could_be_counts(variable: Variable) -> bool:
    if variable.size > QUICK_VALUES:  # too large to read only to mention it
        return True
    with suppress(InputError):
        values = variable.matrix
        return is_whole(values) and values.min() >= 0 and values.max() > values.min()
    return False


def name_unused_counts(
    reading: Reading, variables: Sequence[Variable], used: Sequence[Pick], bins: int
) -> None:
    """Say which other series of whole numbers are not among the inputs."""
    skipped = bookkeeping(variables) | set(named(variables, BEHAVIOR))
    skipped |= {pick.variable for pick in used}
    for column in variables if used[0].variable.columns and not reading.options.spikes else ():
        if column.kind == TEXT and re.fullmatch(
            rf"{plain(used[0].variable.name)}\d+", plain(column.name)
        ):
            raise InputError(
                f"The channel {column.name} holds text, such as {column.matrix[0, 0]!r}. "
                "Write its counts as bare numbers."
            )
    series = [v for v in variables if v not in skipped and v.is_numeric]
    unused = [v for v in series if v.length == bins and _could_be_counts(v)]
    unused = [v for v in unused if v.name not in reading.behaviors]
    if titles := [title for v in unused for title in v.columns or [v.name]]:
        reading.warn(f"Not among the inputs: {listed(titles, 12)}. --spikes can add any counts.")
