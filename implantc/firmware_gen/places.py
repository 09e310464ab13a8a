"""Decides where each value lives: in the state, in shared scratch memory, or in no memory at all.

Scratch memory is one array for each element type, so that no byte is ever read as two types.
A buffer's space is reused as soon as the last stage that reads it has run.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from implantc.firmware_gen.schedule import Conditional, Loop, Piece, Stage, flattened, reads, writes
from implantc.firmware_gen.text import plus
from implantc.ir import program as ir
from implantc.ir.intervals import Interval
from implantc.ir.state_layout import vector_type, whole_words

POOLS: dict[np.dtype, str] = {
    np.dtype(np.int32): "words",
    np.dtype(np.int16): "halves",
    np.dtype(np.uint8): "bytes",
}


@dataclass(frozen=True)
class Place:
    """Elements of the C array `array` from `offset` on."""

    array: str
    dtype: np.dtype
    offset: int = 0
    # Whether the array starts on a word boundary, as all do but the caller's buffers.
    word_aligned: bool = True

    @property
    def aligned(self) -> bool:
        return self.word_aligned and self.offset * self.dtype.itemsize % 4 == 0

    @property
    def pointer(self) -> str:
        return f"&{self.at('0')}" if self.offset else self.array

    def at(self, index: str) -> str:
        return f"{self.array}[{plus(index, self.offset)}]"

    def moved(self, elements: int) -> "Place":
        return replace(self, offset=self.offset + elements)


@dataclass(frozen=True)
class Buffer:
    dtype: np.dtype
    size: int


def _held_by_registers(stages: list[Stage], bounds: dict[str, Interval]) -> dict[str, str]:
    """The results that their own loop leaves in a register for the rest of the call."""
    last_writes: dict[str, tuple[Stage, Stage]] = {}
    for stage in stages:
        for each in stage.body if isinstance(stage, Loop) else (stage,):
            last_writes |= dict.fromkeys(writes(each), (each, stage))
    return {
        value: register
        for register, (each, stage) in last_writes.items()
        if isinstance(each, ir.Store)
        and len(each.sources) == 1
        and isinstance(value := each.sources[0], str)
        and value in writes(stage)
        and vector_type(bounds[value]) == vector_type(bounds[register])
    }


def _lifetimes(stages: list[Stage], placed: Collection[str]) -> dict[str, tuple[int, int]]:
    """The first and last stage of each result that has to be kept in memory."""
    born: dict[str, int] = {}
    spans: dict[str, tuple[int, int]] = {}
    owners: dict[str, str] = {}  # of a view, the value that it looks into
    for time, stage in enumerate(stages):
        if isinstance(stage, ir.Slice):
            (source,) = reads(stage)
            owners[stage.output] = owners.get(source, source)
            continue
        for name in writes(stage):
            born.setdefault(name, time)
        members = stage.body if isinstance(stage, Loop) else ()
        kept = [each.output for each in members if isinstance(each, Piece)]
        kept += [] if isinstance(stage, Loop | Conditional) else writes(stage)
        kept += [owners.get(name, name) for name in reads(stage) if born.get(name) != time]
        spans |= {name: (born[name], time) for name in kept if name in born and name not in placed}
    return spans


def allocate(
    stages: Sequence[Stage],
    bounds: dict[str, Interval],
    fixed: dict[str, Place],
    buffers: dict[str, Buffer],
) -> tuple[dict[str, Place], dict[np.dtype, int]]:
    """Return the places of an entry point's results, and the length of each scratch array.

    `fixed` places the registers. `buffers` gives the types and padded sizes that kernels need.
    """
    flat = flattened(stages)
    places = {
        value: fixed[register]
        for value, register in _held_by_registers(flat, bounds).items()
        if fixed[register].word_aligned and value not in buffers and value not in fixed
    }
    lengths: dict[np.dtype, int] = {}
    live: list[tuple[int, int, np.dtype, int]] = []  # start, stop, type, last stage
    spans = _lifetimes(flat, {*fixed, *places})
    for name, (first, last) in sorted(spans.items(), key=lambda item: item[1]):
        buffer = buffers.get(name, Buffer(vector_type(bounds[name]), bounds[name].size))
        size, start = whole_words(buffer.size, buffer.dtype), 0
        live = sorted(each for each in live if each[3] >= first)
        for begin, end, dtype, _ in live:
            if dtype == buffer.dtype and begin < start + size:
                start = max(start, end)
        live.append((start, start + size, buffer.dtype, last))
        lengths[buffer.dtype] = max(lengths.get(buffer.dtype, 0), start + size)
        places[name] = Place(f"scratch->{POOLS[buffer.dtype]}", buffer.dtype, start)
    return places, lengths
