"""What both executors share: one flat memory, named places in it, and running over bins."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from implantc.ir.graph import split_by
from implantc.support.errors import InputError

TAPE_COLUMNS = 9  # an opcode, an output address, a size and six operands
ALIGNMENT = 16  # elements: vectors start on a cache line, which SIMD loads like
# The loops take this many inputs at a time, which bounds their copies and lets Ctrl-C through.
CHUNK_VALUES, CHUNK_BINS = 1 << 18, 4096


@dataclass(frozen=True, eq=False)
class Trace:
    outputs: np.ndarray  # [bins, outputs]
    # [bins, size] for each tensor asked for, as it stood at the end of each bin.
    tensors: dict[str, np.ndarray] = field(default_factory=dict)
    # For each clip that a number format imposes, how many elements it changed.
    saturations: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Place:
    address: int
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> slice:
        return slice(self.address, self.address + self.size)


class Assembler:
    """Lays out memory and writes the tape of operations that an interpreter follows."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype = dtype
        self.places: dict[str, Place] = {}
        self.rows: list[list[int]] = []
        self._contents: list[tuple[Place, np.ndarray]] = []
        self._end = 0

    def allocate(self, values: ArrayLike, name: str | None = None) -> int:
        """Reserve memory that holds these values after reset, and return its address."""
        array = np.asarray(values)
        place = Place(self._end, array.shape)
        self._end += -(-array.size // ALIGNMENT) * ALIGNMENT
        self._contents.append((place, array))
        if name is not None:
            self.places[name] = place
        return place.address

    def write(self, *row: int) -> None:
        self.rows.append([*row, *[0] * (TAPE_COLUMNS - len(row))])

    def tape(self) -> np.ndarray:
        return np.array(self.rows, dtype=np.int64).reshape(-1, TAPE_COLUMNS)

    def image(self) -> np.ndarray:
        spare = np.zeros(self._end + ALIGNMENT, self.dtype)
        skip = -(spare.ctypes.data // spare.itemsize) % ALIGNMENT
        memory = spare[skip : skip + self._end]
        for place, array in self._contents:
            memory[place.span].reshape(place.shape)[...] = array
        return memory


class Engine:
    def __init__(self, assembler: Assembler, source: str, result: str, kept: Sequence[str]) -> None:
        """`source` and `result` name the input and the output; `kept` names all the state."""
        self._places = assembler.places
        self._tape = assembler.tape()
        self._memory = assembler.image()
        self._input, self._output = self._places[source], self._places[result]
        self._kept = kept
        self._lasting: Collection[str] = ()
        self._initial = self.state

    @property
    def state(self) -> dict[str, np.ndarray]:
        return {name: self.read(name) for name in self._kept}

    @state.setter
    def state(self, values: Mapping[str, np.ndarray]) -> None:
        for name, array in values.items():
            self._check_state(name, np.asarray(array))
        for name, array in values.items():
            self._memory[self._places[name].span] = np.ravel(array)

    def read(self, name: str) -> np.ndarray:
        place = self._places[name]
        return self._memory[place.span].reshape(place.shape).copy()

    def _check_state(self, name: str, array: np.ndarray) -> None:
        if name not in self._kept or array.size != self._places[name].size:
            raise InputError(f"This decoder has no state {name} of size {array.size}.")

    def reset(self) -> None:
        for name, array in self._initial.items():
            self._memory[self._places[name].span] = array.ravel()

    def restart(self) -> None:
        """Reset all but what outlives a trial."""
        for name, array in self._initial.items():
            if name not in self._lasting:
                self._memory[self._places[name].span] = array.ravel()

    def decode(
        self,
        inputs: np.ndarray,
        resets: ArrayLike = (),
        traces: Sequence[str] = (),
        rewards: ArrayLike | None = None,
    ) -> Trace:
        """Run [bins, channels] inputs from reset, and restart at each of these bins."""
        self.reset()
        return self.run(inputs, traces, rewards, resets)

    def run(
        self,
        inputs: np.ndarray,
        traces: Sequence[str] = (),
        rewards: ArrayLike | None = None,
        resets: ArrayLike = (),
    ) -> Trace:
        """Go on from the current state. Each step whose reward is not negative gets feedback.

        Resets outside these bins are ignored, so a piece from `start` takes `resets - start`.
        """
        records, watched = self._prepare(inputs, traces)
        feedback = np.ascontiguousarray(() if rewards is None else rewards, np.int64)
        resets = np.ravel(resets).astype(int)
        fresh = set(resets[(resets >= 0) & (resets < len(inputs))].tolist())
        chunk = min(CHUNK_BINS, 1 + CHUNK_VALUES // self._input.size)
        for start, stop in pairwise(sorted({*range(0, len(inputs), chunk), *fresh, len(inputs)})):
            if start in fresh:
                self.restart()
            self._advance(inputs[start:stop], watched, records[start:stop], feedback[start:stop])
        return self._collect(records, traces)

    def _prepare(self, inputs: np.ndarray, traces: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        if inputs.ndim != 2 or inputs.shape[1] != self._input.size:
            raise InputError(
                f"The decoder takes [bins, {self._input.size}] inputs, not {list(inputs.shape)}."
            )
        places = [self._output, *(self._places[name] for name in traces)]
        watched = np.array([(place.address, place.size) for place in places], dtype=np.uint64)
        return np.empty((len(inputs), int(watched[:, 1].sum())), self._memory.dtype), watched

    def _collect(self, records: np.ndarray, traces: Sequence[str]) -> Trace:
        sizes = [self._output.size, *(self._places[name].size for name in traces)]
        outputs, *tensors = split_by(records, sizes)
        return Trace(outputs, dict(zip(traces, tensors, strict=True)))

    def _advance(
        self, inputs: np.ndarray, watched: np.ndarray, records: np.ndarray, rewards: np.ndarray
    ) -> None:
        """Step once for each row, copying the watched (address, size) places to `records`."""
        raise NotImplementedError
