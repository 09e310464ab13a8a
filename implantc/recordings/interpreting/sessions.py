"""Choose one session from a table that holds several, as NeuroTask's do."""

from collections.abc import Iterable, Mapping

import numpy as np

from implantc.recordings.arrays import changes, spelled
from implantc.recordings.reading import AmbiguityError, Reading
from implantc.support.errors import InputError
from implantc.support.phrases import listed

# Option: pattern for the plain name of the column that it matches.
INDICES = {
    "dataset": r"dataset(id)?",
    "animal": r"(animal|subject|monkey)(id)?",
    "session": r"session(id)?",
}


def choose_session(
    reading: Reading, indices: Mapping[str, Iterable[np.ndarray]]
) -> np.ndarray | None:
    """Return the rows of the session that was asked for, or None if there are no such columns.

    Each index column comes in blocks and is kept as runs of equal values, so that choosing from
    a long file takes little memory.
    """
    wanted = {
        name: str(value)
        for name in INDICES
        if (value := getattr(reading.options, name)) is not None
    }
    if absent := [name for name in wanted if name not in indices]:
        raise InputError(f"There is no {absent[0]} column to choose by. Leave --{absent[0]} out.")
    if not indices:
        return None
    runs: dict[str, list[tuple[int, int]]] = {}
    matching, offset = set(), 0
    for blocks in zip(*indices.values(), strict=True):
        starts = np.unique(np.concatenate([changes(block) for block in blocks]))
        for start, stop in zip(starts, [*starts[1:], len(blocks[0])], strict=True):
            key = {name: spelled(block[start]) for name, block in zip(indices, blocks, strict=True)}
            flags = " ".join(f"--{name} {value}" for name, value in key.items())
            runs.setdefault(flags, []).append((offset + start, offset + stop))
            if all(key[name].casefold() == value.casefold() for name, value in wanted.items()):
                matching.add(flags)
        offset += len(blocks[0])
    rows = {flags: sum(stop - start for start, stop in spans) for flags, spans in runs.items()}
    if len(runs) > 1:
        reading.sessions.update({flags: int(count) for flags, count in rows.items()})
    choices = [flags for flags in runs if flags in matching]
    if not choices:
        asked = " ".join(f"--{name} {value}" for name, value in wanted.items())
        raise InputError(f"No session matches {asked}. The file holds: {listed(runs, 6)}.")
    if len(choices) > 1:
        raise AmbiguityError(
            f"There are {len(choices)} sessions. Choose one: {listed(choices, 6)}."
        )
    reading.note(f"Session: {choices[0]}.")
    return np.concatenate([np.arange(start, stop) for start, stop in runs[choices[0]]])
