"""The self-test's vectors: a few recorded bins, and patterns that the board generates itself.

A pattern costs a few bytes of flash however many channels there are. Its outputs are checked by
their checksum. `_scramble`, `_draw` and `_checksum` mirror the self-test's C.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from implantc.ir.program import Input, Program
from implantc.simulator.executors import Executor

RECORDED_BYTES = 3072
MAX_RECORDED_BINS = 64
PATTERN_STEPS = 32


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


def _draw(pattern: Pattern, index: int, program: Program) -> tuple[np.ndarray, np.ndarray | None]:
    """A pattern's inputs, and a learner's rewards, which are negative where it gets none."""
    port, learns = program.input, program.learns
    count = PATTERN_STEPS * (port.size + learns)
    serials = np.arange(index * count, (index + 1) * count, dtype=np.uint32)
    draws = _scramble(serials).astype(np.int64).reshape(PATTERN_STEPS, -1)
    values = pattern.low + ((draws >> 16) * (pattern.high - pattern.low + 1) >> 16)
    inputs = np.where(draws & 255 < pattern.share, values, resting_value(port))
    rewards = np.where(draws[:, -1] >> 31, -1, draws[:, -1] >> 30)
    return inputs[:, : port.size].astype(port.dtype), rewards if learns else None


def _checksum(outputs: np.ndarray) -> int:
    checksum = 0
    for value in (outputs.astype(np.int64).ravel() & 0xFFFF).tolist():
        checksum = (checksum ^ checksum >> 15 ^ value) * 0x01000193 & 0xFFFFFFFF
    return checksum


def checked_patterns(program: Program) -> list[tuple[Pattern, int]]:
    """Each pattern with the checksum of its outputs, when they are run in turn from reset."""
    executor, results = Executor(program), []
    for index, pattern in enumerate(_patterns(program.input)):
        inputs, rewards = _draw(pattern, index, program)
        results.append((pattern, _checksum(executor.run(inputs, rewards=rewards).outputs)))
    return results
