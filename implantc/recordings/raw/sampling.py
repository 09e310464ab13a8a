"""When the rows of a sampled series were taken, and what its stored values stand for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from implantc.support.blocks import row_blocks
from implantc.support.errors import InputError

# Timestamps jitter, so a step has to be longer than usual by this much, and by half, to be a pause.
LEAST_PAUSE_S = 0.002
MOST_PAUSES = 100_000


def same_rate(first_hz: float, second_hz: float) -> bool:
    """Two crystals differ by far less than this, and a filter does not notice it."""
    return abs(first_hz - second_hz) <= 0.005 * second_hz


@dataclass(frozen=True, eq=False)
class Sampling:
    """Stretches of evenly spaced samples, with pauses between them. Times are in seconds."""

    rate_hz: float
    edges: np.ndarray  # the row at which each stretch begins, and then the number of rows
    starts: np.ndarray
    stops: np.ndarray  # one step after each stretch's last sample
    # The share of the samples whose times were moved, because the file's clock started again.
    moved_share: float = 0.0
    gain: Any = 1.0  # real value = stored * gain + offset, with one of each or one for each column
    offset: Any = 0.0
    microvolts: float | None = None  # in a stored step, if the file says

    @classmethod
    def of(
        cls,
        rate_hz: float,
        lengths: Sequence[int] | np.ndarray,
        starts: Sequence[float] | np.ndarray = (0.0,),
        durations: np.ndarray | None = None,
    ) -> "Sampling":
        """Join the pieces that follow on. If the clock starts again, its longest run keeps it."""
        if not 0 < rate_hz < np.inf or not np.isfinite(starts).all():
            raise InputError(f"A rate of {rate_hz:g} S/s or its start is no time. Correct it.")
        filled = np.asarray(lengths) > 0
        if not filled.any():
            raise InputError("The file holds no samples. Copy or export it again.")
        rows, begins = np.asarray(lengths, np.int64)[filled], np.asarray(starts, float)[filled]
        ends = begins + (rows / rate_hz if durations is None else durations[filled])
        gaps = begins[1:] - ends[:-1]
        restarts = np.r_[False, gaps < -1.5 / rate_hz]
        run = np.cumsum(restarts)
        longest = run == np.bincount(run, rows).argmax()
        shifts = np.cumsum(np.where(restarts, np.r_[0, -gaps], 0))
        shifts -= shifts[longest][0]
        opens = np.r_[True, np.abs(gaps) > 1.5 / rate_hz]
        edges = np.r_[0, np.cumsum(rows)][np.r_[opens, True]]
        stops = (ends + shifts)[np.r_[opens[1:], True]]
        moved = float(rows[~longest].sum() / rows.sum())
        return cls(float(rate_hz), edges, (begins + shifts)[opens], stops, moved)

    @classmethod
    def scanned(cls, name: str, times: Callable[[int, int], np.ndarray], rows: int) -> "Sampling":
        """Find the rate and the pauses in a time for each sample. `times` reads a range of them."""
        head = times(0, min(rows, 10_000)).astype(np.float64)
        lag = min(100, len(head) // 2)  # over which rounding and jitter average out
        step = np.median(head[lag:] - head[:-lag]) / lag if lag else 0
        firsts, starts, lasts = [0], [head[0]], []
        for block in row_blocks(rows, 1):
            before = max(block.start - 1, 0)
            ticks = times(before, block.stop).astype(np.float64)
            breaks = np.flatnonzero(np.abs(np.diff(ticks) - step) > max(step / 2, LEAST_PAUSE_S))
            firsts += list(before + 1 + breaks)
            starts += list(ticks[breaks + 1])
            lasts += list(ticks[breaks])
            if not (step > 0 and np.isfinite(ticks).all()) or len(firsts) > min(
                MOST_PAUSES, 1 + rows / 10
            ):
                raise InputError(
                    f"The times of {name} are missing or do not rise in even steps. Correct them, "
                    "or save the sampling rate in their place."
                )
        lengths, spans = np.diff([*firsts, rows]), np.r_[lasts, ticks[-1]] - starts
        rate_hz = (rows - len(firsts)) / spans.sum()
        if abs(round(rate_hz) - rate_hz) < 1e-5 * rate_hz:
            rate_hz = round(rate_hz)
        return cls.of(rate_hz, lengths, starts, spans + 1 / rate_hz)

    @property
    def rows(self) -> int:
        return int(self.edges[-1])

    @property
    def span(self) -> tuple[float, float]:
        return float(self.starts[0]), float(self.stops[-1])

    def cut_to(self, rows: int) -> "Sampling":
        """The first rows, at the times that they have here."""
        if rows >= self.rows:
            return self
        last = self.stretch_of(rows - 1)
        stop = self.times(np.array([rows - 1])) + 1 / self.rate_hz
        edges, stops = np.r_[self.edges[: last + 1], rows], np.r_[self.stops[:last], stop]
        return replace(self, edges=edges, starts=self.starts[: last + 1], stops=stops)

    def stretch_of(self, rows: Any) -> Any:
        return np.searchsorted(self.edges, rows, "right") - 1

    def times(self, rows: np.ndarray | None = None) -> np.ndarray:
        rows = np.arange(self.rows) if rows is None else rows
        stretch = self.stretch_of(rows)
        steps = (self.stops - self.starts) / np.diff(self.edges)
        return self.starts[stretch] + (rows - self.edges[stretch]) * steps[stretch]

    def row_at(self, time: float) -> int:
        """The last row at or before a time, or the nearest end."""
        moments = np.column_stack([self.starts, self.stops]).ravel()
        return int(np.interp(time, moments, np.repeat(self.edges, 2)[1:-1]))

    def real(self, stored: np.ndarray) -> np.ndarray:
        if np.all(self.gain == 1) and np.all(self.offset == 0):
            return stored
        return stored * np.float32(self.gain) + np.float32(self.offset)


def joined_rows(
    edges: np.ndarray, read: Callable[[int, int, int], np.ndarray], start: int, stop: int
) -> np.ndarray:
    """Rows [start, stop) of pieces that begin at `edges`, from `read(piece, start, stop)`."""
    first, last = np.searchsorted(edges, [start, stop - 1], "right") - 1
    parts = [
        read(piece, int(max(start - low, 0)), int(min(stop, high) - low))
        for piece in range(first, min(last + 1, len(edges) - 1))
        if (low := edges[piece]) < (high := edges[piece + 1])
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
