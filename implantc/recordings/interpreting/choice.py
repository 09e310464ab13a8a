"""Decide which variables are the spikes and the behaviour. Between equals, the user decides."""

import math
import re
from collections.abc import Sequence

from implantc.errors import InputError
from implantc.phrases import listed
from implantc.recordings.arrays import is_whole
from implantc.recordings.interpreting import timing
from implantc.recordings.interpreting.sessions import INDICES
from implantc.recordings.reading import AmbiguityError, Reading
from implantc.recordings.selection import EVENT, RESULT
from implantc.recordings.variables import (
    TEXT,
    Pick,
    Variable,
    described,
    find,
    lookup,
    named,
    plain,
)

# Patterns for plain names.
SPIKES = (
    r"(binned)?(spikes?|spks?)(counts?|data|binned)?|counts|neural(data)?|inputs|features"
    r"|ch|chan|channel|unit|neuron|electrode"
)
BEHAVIOR = r"(?!.*(elec|chan|unit)).*(vel|pos|label|behav|kin|cursor|hand|finger|force).*|y"
CHANNEL_NAMES = r"(chan|channel|unit|neuron|electrode)(names|labels)"
CLOCKS = (timing.TIME, timing.WIDTH, timing.RATE, timing.ROW, timing.TRIAL)
BOOKKEEPING = "|".join(
    (*CLOCKS, *INDICES.values(), CHANNEL_NAMES, RESULT, EVENT, "task|notes?|comments?|remarks?")
)
# A series wider than a hand's joint angles is not taken for behaviour unasked.
WIDEST_BEHAVIOR = 27
SPATIAL_AXES = 3
KINEMATIC_COLUMNS = 3 * SPATIAL_AXES  # position, velocity and acceleration


def bookkeeping(variables: Sequence[Variable]) -> set[Variable]:
    """Return the times, indices and other single columns that are neither input nor behaviour."""
    return {variable for variable in named(variables, BOOKKEEPING) if variable.width == 1}


def asked_behavior(reading: Reading, variables: Sequence[Variable]) -> list[Pick]:
    """Return the columns that --behavior names, else those that the model was trained on."""
    options = reading.options
    if options.behavior:
        return [] if options.unlabelled else find(options.behavior, variables, "--behavior")
    found = [lookup(name, variables) for name in options.default_outputs or ()]
    if not found or any(len(picks) != 1 for picks in found):
        return []
    reading.note(f"Behaviour: {listed(options.default_outputs or ())}, as the model was trained.")
    return [picks[0] for picks in found]


def only_behavior(reading: Reading, candidates: Sequence[Variable]) -> list[Pick]:
    """Return the one variable that could be the behaviour, or ask which of several it is."""
    groups = _by_quantity(candidates)
    if len(groups) == 1:
        reading.warn(f"Behaviour: {listed(groups)}, the only candidate.")
        return [Pick(variable) for variable in candidates]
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


def guess_spikes(reading: Reading, variables: Sequence[Variable], behavior: list[Pick]) -> Variable:
    """Return the matrix that is named as spikes, else the largest if no other is as plausible."""
    taken = {pick.variable for pick in behavior if pick.index is None} | bookkeeping(variables)
    free = [v for v in variables if v not in taken and v.kind != TEXT and math.prod(v.shape) > 1]
    matrices = [v for v in free if v.width != 1 or plain(v.name) == "spikes"] or free
    if by_name := named(matrices, SPIKES):
        alike = named(matrices, r".*(spike|spk|count).*")
        # A table's channels may be named in several ways, as in ch1 to ch96 and PMd1 to PMd96.
        alike += [v for v in matrices if v.columns and _rivals(v, by_name[0])]
        candidates = list(dict.fromkeys(by_name + alike))
        tell, reason = reading.note, "for its name"
    else:
        numeric = [v for v in matrices if v.is_numeric]
        if len(variables) > 1:
            numeric = [v for v in numeric if v.width > SPATIAL_AXES or not named([v], BEHAVIOR)]
        if not numeric:
            raise InputError(
                f"There is no matrix of bins and channels. The file holds {described(variables)}."
            )
        largest = max(numeric, key=lambda variable: math.prod(variable.shape))
        candidates = [v for v in numeric if v is largest or _rivals(v, largest)]
        tell, reason = reading.warn if len(numeric) > 1 else reading.note, "as the largest matrix"
    if len(candidates) > 1:
        raise AmbiguityError(
            f"The spikes could be {described(candidates)}. Choose with --spikes NAME, or join "
            "several as in --spikes A,B or --spikes '*'."
        )
    tell(f"Spikes: {described(candidates)}, chosen {reason}.")
    return candidates[0]


def _rivals(other: Variable, largest: Variable) -> bool:
    if 2 * other.length < largest.length or named([other], BEHAVIOR):
        return False
    if is_whole(other.matrix):
        return other.width > SPATIAL_AXES or other.width == largest.width
    return not is_whole(largest.matrix) and other.width > min(KINEMATIC_COLUMNS, largest.width // 2)


def channel_names(variables: Sequence[Variable], spikes: Pick, width: int) -> list[str] | None:
    """Return the picked channels' names, if a variable lists one for each of `width` channels."""
    for variable in named(variables, CHANNEL_NAMES):
        if (variable.length, variable.width) == (width, 1):
            names = variable.matrix.ravel().astype(str)
            return [names[position].strip() for position in spikes.positions(width)]
    return None
