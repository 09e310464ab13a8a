"""The cued gestures of the flexemg recordings (Moin et al. 2018), whose files hold a timetable."""

from collections.abc import Sequence

import numpy as np

from implantc.recordings.arrays import spelled
from implantc.recordings.reading import Reading
from implantc.recordings.variables import TEXT, Variable
from implantc.support.errors import InputError

FIELDS = ("raw", "p.sequence", "p.labelnames", "p.timerest", "p.timegest", "p.reps")
RATE_HZ = 1000  # so that the timetable's milliseconds are samples
REACTION_MS = 1000  # after a cue, the hand is still on its way


def with_cues(reading: Reading, variables: Sequence[Variable]) -> list[Variable]:
    """Give such a file its rate and a gesture for each sample. Each round starts with a rest."""
    held = {variable.name: variable for variable in variables}
    if not held.keys() >= set(FIELDS) or "fs" in held:
        return list(variables)
    rows, (order, titles, *numbers) = (
        held["raw"].length,
        (held[f].matrix.ravel() for f in FIELDS[1:]),
    )
    rest_ms, gesture_ms, rounds = (int(number[0]) for number in numbers)
    if not np.isin(order, range(1, len(titles) + 1)).all() or not 0 < rounds < rows:
        raise InputError("p.sequence or p.reps does not fit p.labelnames. Correct it.")
    cues = ["Rest", *(spelled(titles[int(number) - 1]) for number in order)] * rounds
    ends = np.cumsum([rest_ms, *[gesture_ms] * len(order)] * rounds)
    gestures = np.full(rows, "", object)
    for cue, start, stop in zip(cues, [0, *ends], ends, strict=False):
        gestures[start + REACTION_MS : stop] = cue
    reading.note("Gestures: as p cues them, with no label in the second after each cue.")
    return [
        *variables,
        Variable.of("fs", np.array(RATE_HZ)),
        Variable("gesture", gestures.shape, TEXT, lambda: gestures),
    ]
