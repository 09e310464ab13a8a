"""Record how a file was read, and read a later one the same way. The user's own options win."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from implantc.recordings.arrays import is_whole, narrowed
from implantc.recordings.interpreting.names import IDS
from implantc.recordings.reading import AmbiguityError, Reading, Request
from implantc.recordings.recording import same_bin_width
from implantc.recordings.variables import Pick, Variable, find, plain
from implantc.support.blocks import row_blocks
from implantc.support.errors import InputError
from implantc.support.phrases import listed

COUNTS, RATES, FRACTIONS, SAMPLES = "counts", "rates", "fractions", "samples"
# Patterns for plain names.
FIRING_RATE = r".*(spike|spk|firing).?rate.*|(rates?|fr)(hz)?|.*hz"
ANY_INPUTS = (
    r"(binned)?(spikes?|spks?)?(counts?|data|binned|times?|ts|rates?|ratedata)?|neural(data)?"
    rf"|inputs|features|columns|.|(spike)?{IDS}|thresholdcrossings|tx|fr|firingrates?|sig\d+.?"
)
OTHER_SIGNAL = r".*(sbp|lfp|pow|band|emg|ecog|eeg|raw|mua|smooth|zscore|norm).*"
QUANTITIES = r"vel|pos|acc|force|emg"
SLOWEST_RATE_MS = 500  # in wider bins, a rate in Hz looks too much like a count
MOST_OTHERS = 64


def with_defaults(options: Request) -> Request:
    """Fill in what does not depend on the file."""
    if (before := options.default_read_as) is None:
        return options
    return replace(
        options,
        features=options.features or bool(before.features),
        default_bin_ms=before.file_bin_ms or options.default_bin_ms,
    )


def rebin_width(reading: Reading, bin_ms: float) -> float | None:
    """Return the user's width, else the model's if this file's bins can be joined into it."""
    before = reading.remembered.rebin_ms
    fits = before is not None and same_bin_width(round(before / bin_ms) * bin_ms, before)
    return reading.options.rebin_ms or (before if fits else None)


def recalled(reading: Reading, expression: str | None, variables: Sequence[Variable]) -> list[Pick]:
    """Return what a remembered expression picks here, unless that was another series then."""
    with suppress(InputError):
        picks = find(expression, variables, "") if expression else []
        return [] if _passed_over_before(reading, picks) else picks
    return []


def recalled_inputs(reading: Reading, variables: Sequence[Variable]) -> list[Pick]:
    expression = None if reading.options.spikes else reading.remembered.spikes
    if picks := recalled(reading, expression, variables):
        reading.is_recalled = True
        reading.note(f"Spikes: {expression}, as the model was trained.")
    return picks


def _passed_over_before(reading: Reading, picks: Sequence[Pick]) -> bool:
    others = (reading.remembered.others or "").split(",")
    return any(pick.variable.name in others for pick in picks)


def note_inputs(reading: Reading, variables: Sequence[Variable], picks: Sequence[Pick]) -> None:
    """Record the inputs, and refuse a guess that may be another signal than the model's."""
    used = list(dict.fromkeys(pick.variable for pick in picks))
    given = reading.remembered.spikes if reading.is_recalled else reading.options.spikes
    is_lone = len(variables) == 1  # and so named after its file
    expression = given or ",".join(variable.name for variable in used)
    if not given:
        _check_stand_in(reading, picks, is_lone)
        reading.passed_over = tuple(v.name for v in variables if v not in used)
    size = sum(map(_values, used))
    others = [v for v in variables if v not in used and v.may_be_inputs and 50 * _values(v) > size]
    rivals = [v for v in others if 3 * _values(v) > size and not re.search(QUANTITIES, v.name)]
    reading.remember(
        spikes=re.sub(r"^[^\[]*", "", expression) or None if is_lone else expression,
        others=",".join(v.name for v in others[:MOST_OTHERS]) or None,
        had_rivals=any(v.width != 1 or v.cell is not None for v in rivals),
    )


def _values(variable: Variable) -> int:
    return variable.size * (variable.cell.size if variable.cell else 1)


def _check_stand_in(reading: Reading, picks: Sequence[Pick], is_lone: bool) -> None:
    """Formats name the same counts differently, but M1_spikes is not PMd_spikes, nor sbp spikes."""
    before = reading.remembered
    if not before.spikes:
        return
    old, new = plain(re.split(r"[,\[]", before.spikes)[0]), plain(picks[0].variable.name)
    old_is_any, new_is_any = (bool(re.fullmatch(ANY_INPUTS, name)) for name in (old, new))
    is_other_signal = before.signal != FRACTIONS and any(
        re.fullmatch(OTHER_SIGNAL, name) for name in (old, new * (not is_lone))
    )
    had_twin = old in map(plain, (before.others or "").split(","))  # M1.spikes beside PMd.spikes
    is_alike = (old_is_any and not had_twin) or (not before.had_rivals and (new_is_any or is_lone))
    if is_other_signal or not is_alike or _passed_over_before(reading, picks):
        held = listed(dict.fromkeys(pick.variable.name for pick in picks), 4)
        raise AmbiguityError(
            f"The model was trained on {before.spikes}, which this file lacks. If its {held} is "
            "the same signal, name it with --spikes."
        )


def is_other_behavior(reading: Reading, candidates: Sequence[Variable]) -> bool:
    """Whether the names show that this is not what the model decodes."""
    before = reading.remembered.behavior or ""
    old, new = (
        set(re.findall(QUANTITIES, name.casefold())) for name in (before, candidates[0].name)
    )
    was_beside = _passed_over_before(reading, [*map(Pick, candidates)])
    return bool(before) and (was_beside or bool(old and new and old.isdisjoint(new)))


def note_behavior(reading: Reading, expression: str, picks: Sequence[Pick]) -> None:
    used = {pick.variable.name for pick in picks}
    others = [name for name in (reading.read_as.others or "").split(",") if name not in used]
    reading.remember(behavior=expression, others=",".join(others) or None)


def settled_inputs(reading: Reading, inputs: np.ndarray, name: str, bin_ms: float) -> np.ndarray:
    """Turn rates in Hz into counts, and refuse inputs of another kind than the model's."""
    if inputs.dtype.kind not in "biuf" or not inputs.size:
        return inputs
    is_named = bool(re.fullmatch(FIRING_RATE, plain(name)))
    are_rates = bin_ms <= SLOWEST_RATE_MS and _are_whole_counts(inputs, bin_ms, is_named)
    signal = RATES if are_rates else COUNTS if is_whole(inputs) and not is_named else FRACTIONS
    reading.remember(signal=signal)
    _check_signal(reading, signal, name, bin_ms)
    if signal == RATES and reading.model_has_no_memory and not reading.options.features:
        reading.warn(
            f"{name} holds rates in Hz. The model does not say how its inputs were read, so it "
            f"gets them as they are. If it takes counts, divide them by {1000 / bin_ms:g}."
        )
    elif signal == RATES and not reading.options.features:
        reading.warn(f"{name} holds rates in Hz, which are read as counts in {bin_ms:g} ms.")
        return narrowed(np.rint(inputs * np.float32(bin_ms / 1000)))
    elif signal == FRACTIONS and is_named and not reading.model_has_no_memory:
        reading.options = replace(reading.options, features=True)
    return inputs


def _are_whole_counts(rates: np.ndarray, bin_ms: float, is_named: bool) -> bool:
    """Whether every value is a count divided by the width. A named rate may have been rounded."""
    slack, has_one = max(0.01, is_named * min(0.51 * bin_ms / 1000, 0.05)), False
    for rows in row_blocks(len(rates), rates.shape[1], 1 << 16):
        counts = rates[rows] * (bin_ms / 1000)
        whole = np.rint(counts)
        is_near = np.abs(counts - whole) <= np.where(
            whole, slack + np.minimum(1e-3 * whole, 0.02), 0
        )
        if not (is_near & (whole >= 0)).all():
            return False
        has_one = has_one or bool(whole.any())
    return has_one


def _check_signal(reading: Reading, signal: str, name: str, bin_ms: float) -> None:
    before, options = reading.remembered, reading.options
    if before.signal is None:
        return
    # A feature is a mean where a count is a sum, so its size depends on the width it was read at.
    width = options.default_bin_ms or bin_ms
    if before.features and signal == before.signal == COUNTS and not same_bin_width(bin_ms, width):
        raise InputError(
            f"The model takes the mean of counts in {width:g} ms bins as its features, but these "
            f"bins are {bin_ms:g} ms wide. Bin the recording at {width:g} ms."
        )
    is_same = signal == before.signal or (before.signal == FRACTIONS and reading.is_recalled)
    are_counts = not before.features and signal != FRACTIONS
    if not (is_same or are_counts or options.spikes):
        raise AmbiguityError(
            f"{name} holds {signal}, but the model was trained on {before.signal} in "
            f"{before.spikes or 'its file'}. Use a file with the same signal, or insist with "
            f"--spikes {name}."
        )
