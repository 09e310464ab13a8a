"""The self-test's vectors: a few recorded bins, and patterns that the board generates itself.

A pattern costs a few bytes of flash however many channels there are. Its outputs are checked by
their checksum. `_scramble`, `_draw` and `_checksum` mirror the self-test's C.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from implantc.ir.front_end import FrontEnd
from implantc.ir.program import PUSH, Input, Program, filter_states
from implantc.simulator.executors import Executor

RECORDED_BYTES = 3072
MAX_RECORDED_BINS = 64
PATTERN_STEPS = 32
FEWEST_BLOCKS, MOST_BLOCKS = 4, 32  # in a pattern of samples


class Pattern(NamedTuple):
    """Bins in which `share` channels out of 256 take a value from `low` to `high`."""

    share: int
    low: int
    high: int
    purpose: str


def recorded_bins(inputs: np.ndarray, outputs: np.ndarray) -> int:
    """How many of the bins the self-test stores."""
    fitting = RECORDED_BYTES // (inputs[0].nbytes + 2 * outputs.shape[1])
    return min(max(fitting, 1), MAX_RECORDED_BINS, len(inputs))


def resting_value(port: Input) -> int:
    return min(max(port.low, 0), port.high)


def _patterns(port: Input) -> list[Pattern]:
    """Mild inputs show a wrong weight, and extreme ones reach saturation and the slower kernels."""
    rest, reach = resting_value(port), max((port.high - port.low) // 64, 3)
    mild = max(rest - reach, port.low), min(rest + reach, port.high)
    return [
        Pattern(8, *mild, "very sparse"),
        Pattern(32, *mild, "sparse"),
        Pattern(128, *mild, "busy"),
        Pattern(256, *mild, "dense"),
        Pattern(4, port.low, port.high, "bursts"),
        Pattern(256, port.low, port.high, "the whole range"),
        Pattern(256, port.high, port.high, "every input at its highest"),
        Pattern(256, port.low, port.low, "every input at its lowest"),
    ]


def _scramble(numbers: NDArray[np.uint32]) -> NDArray[np.uint32]:
    for _ in range(2):
        numbers = numbers * np.uint32(0x9E3779B1)
        numbers ^= numbers >> np.uint32(15)
    return numbers


def _values(
    pattern: Pattern, first: int, count: int, resting: int
) -> tuple[np.ndarray, np.ndarray]:
    """So many of a pattern's values, from the draw `first` on, and the draws themselves."""
    draws = _scramble(np.arange(first, first + count, dtype=np.uint32)).astype(np.int64)
    values = pattern.low + ((draws >> 16) * (pattern.high - pattern.low + 1) >> 16)
    return np.where(draws & 255 < pattern.share, values, resting), draws


def _draw(pattern: Pattern, index: int, program: Program) -> tuple[np.ndarray, np.ndarray | None]:
    """A pattern's inputs, and a learner's rewards, which are negative where it gets none."""
    port, learns = program.input, program.learns
    count = PATTERN_STEPS * (port.size + learns)
    drawn = _values(pattern, index * count, count, resting_value(port))
    inputs, draws = (each.reshape(PATTERN_STEPS, -1) for each in drawn)
    rewards = np.where(draws[:, -1] >> 31, -1, draws[:, -1] >> 30)
    return inputs[:, : port.size].astype(port.dtype), rewards if learns else None


def _checksum(values: np.ndarray) -> int:
    """Of the values' bits, as unsigned integers of their own size."""
    checksum = 0
    for value in values.ravel().view(f"u{values.itemsize}").tolist():
        checksum = (checksum ^ checksum >> 15 ^ value) * 0x01000193 & 0xFFFFFFFF
    return checksum


def checked_patterns(program: Program) -> list[tuple[Pattern, int]]:
    """Each pattern with the checksum of its outputs, when they are run in turn from reset."""
    executor, results = Executor(program), []
    for index, pattern in enumerate(_patterns(program.input)):
        inputs, rewards = _draw(pattern, index, program)
        results.append((pattern, _checksum(executor.run(inputs, rewards=rewards).outputs)))
    return results


def pattern_blocks(front_end: FrontEnd) -> int:
    return min(max(front_end.recipe.blocks_per_bin, FEWEST_BLOCKS), MOST_BLOCKS)


def checked_sample_patterns(program: Program, front_end: FrontEnd) -> list[tuple[Pattern, int]]:
    """The same for pushes. Counts could hide a wrong filter, so its state is in the checksum."""
    noise = int(np.clip(2 * np.median(front_end.rms), 4, 2000))
    patterns = [
        Pattern(256, -noise, noise, "noise"),
        Pattern(2, -16 * noise, 0, "spikes"),
        Pattern(256, -32768, 32767, "the whole range"),
        Pattern(128, -32768, -32768, "clipping"),
        Pattern(0, 0, 0, "silence"),
    ]
    executor, size, results = Executor(program), program.entry(PUSH).input.size, []
    blocks = pattern_blocks(front_end)
    for index, pattern in enumerate(patterns):
        seen = []
        for block in range(index * blocks, (index + 1) * blocks):
            output = executor.call(PUSH, _values(pattern, block * size, size, 0)[0])
            seen += [] if output is None else [output.view(np.uint16)]
        state = executor.state
        seen += [state[name].ravel().view(np.uint32) for name in filter_states(program)]
        results.append((pattern, _checksum(np.concatenate([np.zeros(0, np.uint32), *seen]))))
    return results
