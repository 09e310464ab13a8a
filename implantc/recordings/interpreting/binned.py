"""Make a Recording from arrays that have one row for each bin."""

from collections.abc import Sequence

import numpy as np

from implantc.blocks import row_blocks
from implantc.errors import InputError
from implantc.phrases import listed
from implantc.recordings.arrays import check_equal_lengths, is_whole
from implantc.recordings.assembling import assemble
from implantc.recordings.interpreting import choice, timing
from implantc.recordings.reading import AmbiguityError, Reading
from implantc.recordings.recording import Recording
from implantc.recordings.selection import select_trials
from implantc.recordings.variables import Pick, Variable, find, gather, named

# The feature_mat files of Ghosh, Shaikh, Basu et al. hold a 500 ms count every 100 ms.
FEATURE_MAT_MS = 100.0
FEATURE_MAT_CLASSES = (0, 90, 180, 270)


def read_binned(
    reading: Reading, variables: Sequence[Variable], behaviors: Sequence[Variable]
) -> Recording:
    """`behaviors` are the variables among which the behaviour is sought."""
    options = reading.options
    table = named(variables, "featuremat")
    if table and not options.spikes and (options.unlabelled or not options.behavior):
        return select_trials(reading, _read_feature_mat(reading, table[0]), [])
    behavior = choice.asked_behavior(reading, behaviors)
    if options.spikes:
        spikes = find(options.spikes, variables, "--spikes")
    else:
        spikes = [Pick(choice.guess_spikes(reading, variables, behavior))]
    bins = _count_bins(reading, spikes[0].variable, [*variables, *behaviors], behavior)
    bookkeeping = choice.bookkeeping([*variables, *behaviors])
    spikes = _without([pick for pick in spikes if pick.variable not in bookkeeping], behavior, bins)
    inputs, input_names = gather(spikes, bins)
    if not (options.spikes or options.features):
        _check_one_kind(inputs, spikes[0].variable.name)
    if not behavior and not options.unlabelled:
        used = {pick.variable for pick in spikes} | bookkeeping
        behavior = _guess_behavior(reading, [v for v in behaviors if v not in used], inputs.shape)
    labels, output_names = gather(behavior, bins) if behavior else (None, None)
    if labels is not None:
        check_equal_lengths(behavior[0].variable.name, len(labels), bins)
    if options.behavior_file:
        variables = _joined(variables, behaviors)
    moving = [v for v in named(variables, "(?!.*target).*(vel|pos).*") if v.length == bins]
    moving += [pick.variable for pick in behavior]
    clock = timing.read_clock(reading, variables, bins, moving[0] if moving else None)
    if not all(pick.variable.columns for pick in spikes):
        width = spikes[0].variable.along(bins).shape[1]
        input_names = (len(spikes) == 1 and choice.channel_names(variables, spikes[0], width)) or []
    recording = assemble(
        reading,
        inputs,
        labels,
        clock.bin_ms,
        channel_names=input_names or None,
        output_names=output_names,
        trial_starts=clock.trial_starts,
        resets=clock.gaps,
    )
    return select_trials(reading, recording, variables)


def _count_bins(
    reading: Reading, spikes: Variable, variables: Sequence[Variable], behavior: list[Pick]
) -> int:
    """Time is the longer axis, unless only the other matches the model, clock or behaviour."""
    rows, columns = spikes.matrix.shape
    if spikes.time_first or rows == columns:
        return rows
    longer, shorter = max(rows, columns), min(rows, columns)
    witnesses = [pick.variable for pick in behavior] or named(variables, choice.BEHAVIOR)
    lengths = {v.length for v in witnesses + named(variables, timing.TIME) if v is not spikes}
    model_says_so = reading.options.default_channels == longer
    short_is_time = model_says_so or (shorter > 1 and shorter in lengths)
    bins = shorter if short_is_time and longer not in lengths else longer
    reading.note(f"Time runs along the {'rows' if bins == rows else 'columns'} of {spikes.name}.")
    return bins


def _without(spikes: list[Pick], behavior: list[Pick], bins: int) -> list[Pick]:
    """Leave the behaviour out of the inputs, where it would give the answer away."""
    kept = []
    for pick in spikes:
        width = pick.variable.along(bins).shape[1]
        labels = {i for b in behavior if b.variable is pick.variable for i in b.positions(width)}
        if rest := [position for position in pick.positions(width) if position not in labels]:
            kept.append(Pick.of(pick.variable, rest) if labels else pick)
    if not kept:
        raise InputError(
            "Time and behaviour aside, no inputs are left. Choose others with --spikes."
        )
    return kept


def _check_one_kind(inputs: np.ndarray, name: str) -> None:
    """Counts beside fractions are more likely a table with its time or behaviour than features."""
    if inputs.dtype.kind != "f" or is_whole(inputs):
        return
    fractional = np.zeros(inputs.shape[1], bool)
    for rows in row_blocks(*inputs.shape):
        fractional |= (np.floor(inputs[rows]) < inputs[rows]).any(axis=0)
    odd = np.flatnonzero(fractional)
    if (
        len(odd) <= max(choice.KINEMATIC_COLUMNS, len(fractional) // 2)
        and (np.ptp(inputs, axis=0)[~fractional] > 0).any()
    ):
        raise AmbiguityError(
            f"Columns {listed(odd)} of {name} hold fractions, and the others whole counts. Pick "
            f"the inputs as in --spikes '{name}[0:96]' and the behaviour likewise, or pass "
            "--features if all are continuous features."
        )


def _guess_behavior(reading: Reading, others: list[Variable], shape: tuple[int, ...]) -> list[Pick]:
    bins, channels = shape
    fitting = [v for v in others if bins in (v.sides or ())]
    # A series that is some samples short is a fault to report, not a reason to go unlabelled.
    long = [v for v in others if v not in fitting and v.length > min(channels, bins // 2)]
    misfits = [v for v in long if channels not in v.shape or named([v], choice.BEHAVIOR)]
    candidates = fitting + (named(misfits, choice.BEHAVIOR) if fitting else misfits[:1])
    return choice.only_behavior(reading, candidates)


def _joined(variables: Sequence[Variable], second_file: Sequence[Variable]) -> list[Variable]:
    """Two files are paired row by row, so their clocks have to agree."""
    for first in named(variables, timing.TIME)[:1]:
        for second in named(second_file, timing.TIME)[:1]:
            ours, theirs = (timing.in_seconds(clock, None) for clock in (first, second))
            check_equal_lengths(second.name, len(theirs), len(ours))
            if len(ours) > 1 and np.abs(ours - theirs).max() > np.median(np.diff(ours)):
                raise InputError(
                    "The behaviour file's times are not the bins' times. Resample it to the bins."
                )
    return [*variables, *second_file]


def _read_feature_mat(reading: Reading, table: Variable) -> Recording:
    reading.note(f"{table.name} holds counts, with a class label in its last column.")
    labels, unlabelled = table.matrix[:, -1], reading.options.unlabelled
    # A file may lack a direction, so the four are numbered by angle and not by what occurs.
    angles = (
        FEATURE_MAT_CLASSES if np.isin(labels, FEATURE_MAT_CLASSES).all() else np.unique(labels)
    )
    return assemble(
        reading,
        table.matrix[:, :-1],
        None if unlabelled else np.searchsorted(angles, labels),
        reading.options.bin_ms or FEATURE_MAT_MS,
        class_names=() if unlabelled else [f"{angle:g}" for angle in angles],
        output_names=["direction"],
    )
