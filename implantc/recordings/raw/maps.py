"""Gives back the pages of a library's memory maps, which count as a process's own once touched."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np


def maps_in(holder: Any, depth: int = 3) -> Iterator[mmap.mmap]:
    """Yield the maps behind an array, or behind those in nested lists and dictionaries."""
    while isinstance(holder, np.ndarray):
        holder = holder.base
    if isinstance(holder, mmap.mmap):
        yield holder
    elif depth and isinstance(holder, dict | list):
        for inner in holder.values() if isinstance(holder, dict) else holder:
            yield from maps_in(inner, depth - 1)


def released(values: np.ndarray, maps: list[mmap.mmap]) -> np.ndarray:
    """Return a copy of what was read through these maps, which are all read-only."""
    values = np.array(values, order="C")
    for each in maps if hasattr(mmap, "MADV_DONTNEED") else ():  # which Windows lacks
        each.madvise(mmap.MADV_DONTNEED)
    return values
