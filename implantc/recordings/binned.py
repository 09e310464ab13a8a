"""Make a Recording from named arrays of bins: decide which are the spikes, behaviour and time."""

from collections.abc import Sequence

import numpy as np

from implantc.errors import InputError
from implantc.recordings import timing
from implantc.recordings.arrays import assemble, check_equal_lengths, is_whole
from implantc.recordings.reading import AmbiguityError, Reading
from implantc.recordings.recording import Recording, listed
from implantc.recordings.variables import Pick, Variable, find, gather, lookup, named

# Patterns for plain names.
SPIKES = (
    r"(binned)?(spikes?|spks?)(counts?|data|binned)?|counts|neural(data)?|inputs|features"
    r"|ch|chan|channel|unit|neuron|electrode"
)
BEHAVIOR = r"(?!.*(elec|chan|unit)).*(vel|pos|label|behav|kin|cursor|hand|finger|force).*|y"
CHANNEL_NAMES = r"(chan|channel|unit|neuron|electrode)(names|labels)"
BOOKKEEPING = "|".join((timing.TIME, timing.WIDTH, timing.RATE, timing.TRIAL, CHANNEL_NAMES))
# Position, velocity and acceleration in three dimensions. A wider matrix is probably neural.
WIDEST_BEHAVIOR = 9
# The feature_mat files of Ghosh, Shaikh, Basu et al. hold a 500 ms count every 100 ms.
FEATURE_MAT_MS = 100.0
FEATURE_MAT_CLASSES = (0, 90, 180, 270)


def read_variables(reading: Reading, variables: Sequence[Variable]) -> Recording:
    """Read the spikes and behaviour that were asked for, or the only ones that fit."""
    options = reading.options
    reading.contents.update({variable.name: variable.description for variable in variables})
    table = named(variables, "featuremat")
    if table and not options.spikes and (options.unlabelled or not options.behavior):
        return _read_feature_mat(reading, table[0])
    behavior = asked_behavior(reading, variables)
    spikes = (
        find(options.spikes, variables, "--spikes")
        if options.spikes
        else [Pick(_guess_spikes(reading, variables, behavior))]
    )
    bins = _count_bins(reading, spikes[0].variable, variables, behavior)
    if not options.spikes:
        spikes = [_without(spikes[0].variable, behavior, bins)]
    inputs, input_names = gather(spikes, bins)
    trial_starts = timing.read_trials(reading, variables, bins)
    if not behavior and not options.unlabelled:
        used = {pick.variable for pick in spikes} | set(named(variables, BOOKKEEPING))
        behavior = _guess_behavior(reading, [v for v in variables if v not in used], inputs.shape)
    labels, output_names = gather(behavior, bins) if behavior else (None, None)
    if labels is not None:
        check_equal_lengths(behavior[0].variable.name, len(labels), bins)
    bin_ms, gaps = timing.read_clock(reading, variables, bins, trial_starts)
    is_table = all(pick.variable.columns for pick in spikes)
    return assemble(
        reading,
        inputs,
        labels,
        bin_ms,
        channel_names=input_names if is_table else _channel_names(variables, spikes, bins),
        output_names=output_names,
        trial_starts=trial_starts,
        resets=gaps,
    )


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


def only_behavior(reading: Reading, names: Sequence[str]) -> str | None:
    """Return the one name that could be the behaviour, or ask which of several it is."""
    if len(names) > 1:
        reading.ask(
            f"The behaviour could be {listed(names, 12)}. Choose with --behavior NAME, "
            "or pass --behavior none."
        )
    elif names:
        reading.warn(f"Behaviour: {names[0]}, the only candidate.")
        return names[0]
    else:
        reading.note("No behaviour was found, so the recording has no labels.")
    return None


def _guess_spikes(
    reading: Reading, variables: Sequence[Variable], behavior: list[Pick]
) -> Variable:
    taken = {pick.variable for pick in behavior if pick.index is None}
    taken.update(named(variables, BOOKKEEPING))
    numeric = [v for v in variables if v not in taken and v.kind != "text" and v.length > 1]
    if not numeric:
        held = listed(f"{v.name} ({v.description})" for v in variables) or "nothing"
        raise InputError(f"No matrix of bins and channels was found. The file holds {held}.")
    matrices = sorted((v for v in numeric if v.width > 1), key=lambda v: -v.width) or numeric
    if by_name := named(matrices, SPIKES):
        widest = by_name[0].width
        rivals = [v for v in matrices if v.width > max(WIDEST_BEHAVIOR, widest)]
        rivals += [
            v for v in named(matrices, r".*(spike|spk|count).*") if v not in by_name + rivals
        ]
        candidates, reason = by_name + rivals, "its name"
    else:
        widest, counts = matrices[0].width, is_whole(matrices[0].matrix)
        candidates = [
            v
            for v in matrices
            if v is matrices[0]
            or (is_whole(v.matrix) if counts and v.width > 3 else False)
            or (not counts and v.width > min(WIDEST_BEHAVIOR, widest // 2))
            or (v.width >= widest and is_whole(v.matrix))
        ]
        reason = "being the only wide matrix" + " of whole numbers" * counts
    if len(candidates) > 1:
        raise AmbiguityError(
            f"The spikes could be {listed(f'{v.name} ({v.description})' for v in candidates)}. "
            "Choose with --spikes NAME."
        )
    reading.note(f"Spikes: {candidates[0].name}, chosen for {reason}.")
    return candidates[0]


def _count_bins(
    reading: Reading, spikes: Variable, variables: Sequence[Variable], behavior: list[Pick]
) -> int:
    """Time is the longer axis, unless only the other matches the model, clock or behaviour."""
    rows, columns = spikes.matrix.shape
    if spikes.time_first or rows == columns:
        return rows
    longer, shorter = max(rows, columns), min(rows, columns)
    witnesses = [pick.variable for pick in behavior] or named(variables, BEHAVIOR)
    lengths = {v.length for v in witnesses + named(variables, timing.TIME) if v is not spikes}
    short_is_time = shorter in lengths or reading.options.default_channels == longer
    bins = shorter if short_is_time and shorter > 1 and longer not in lengths else longer
    reading.note(f"Time runs along the {'rows' if bins == rows else 'columns'} of {spikes.name}.")
    return bins


def _without(spikes: Variable, behavior: list[Pick], bins: int) -> Pick:
    """Leave out of the inputs any of their columns that are the behaviour."""
    width = spikes.along(bins).shape[1]
    labels = {i for pick in behavior if pick.variable is spikes for i in pick.positions(width)}
    if not labels:
        return Pick(spikes)
    if len(labels) == width:
        raise InputError(f"--behavior takes every column of {spikes.name}, leaving no inputs.")
    return Pick(spikes, ",".join(str(i) for i in range(width) if i not in labels))


def _guess_behavior(reading: Reading, others: list[Variable], shape: tuple[int, ...]) -> list[Pick]:
    bins, channels = shape
    fitting = {v.name: v for v in others if bins in (v.sides or ())}
    # A series that is a few samples short is a fault to report, not a reason to go unlabelled.
    misfits = [v for v in others if v.length > min(channels, bins // 2) and v.length != channels]
    if not fitting and misfits:
        check_equal_lengths(misfits[0].name, misfits[0].length, bins)
    name = only_behavior(reading, list(fitting))
    return [Pick(fitting[name])] if name else []


def _channel_names(
    variables: Sequence[Variable], spikes: list[Pick], bins: int
) -> list[str] | None:
    width = spikes[0].variable.along(bins).shape[1]
    for variable in named(variables, CHANNEL_NAMES):
        if len(spikes) == 1 and (variable.length, variable.width) == (width, 1):
            names = variable.matrix.ravel().astype(str)
            return [names[position].strip() for position in spikes[0].positions(width)]
    return None


def _read_feature_mat(reading: Reading, table: Variable) -> Recording:
    reading.note(f"{table.name} holds counts, with a class label in its last column.")
    labels, classes = table.matrix[:, -1], []
    # A file may lack a direction, so the four are numbered by angle and not by what occurs.
    if np.isin(labels, FEATURE_MAT_CLASSES).all():
        labels, classes = labels // 90, [str(angle) for angle in FEATURE_MAT_CLASSES]
    elif not reading.options.unlabelled:
        labels = np.array([f"{label:g}" for label in labels.tolist()])
    return assemble(
        reading,
        table.matrix[:, :-1],
        None if reading.options.unlabelled else labels,
        reading.options.bin_ms or FEATURE_MAT_MS,
        class_names=() if reading.options.unlabelled else classes,
        output_names=["direction"],
    )
