"""Runs machine code beside the integer executor, and insists on the same bits.

The executor is much the quicker, so it runs ahead and gives the state at the start of each piece of
the run. The pieces of machine code can then run on several host cores at once. Each must end in
the state that the next began with, so the result is that of one unbroken run.
"""

from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from queue import SimpleQueue
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import ArrayLike

from implantc.ir.intervals import prove
from implantc.ir.program import PUSH, Program, filter_states
from implantc.ir.state_layout import StateLayout
from implantc.simulator.cores import Fault, Firmware, Image, Run
from implantc.simulator.cores.firmware import Pushed
from implantc.simulator.executors import Executor, Trace
from implantc.support.console import progress
from implantc.support.errors import InternalError

SAMPLE_BINS = 32  # on which the cost of a bin is measured
PIECE_INSTRUCTIONS = 50_000_000  # a tenth of a second, between progress updates and Ctrl-C checks
MAX_PIECE_BINS = 8192
PIECE_SAMPLES = 5_000_000
# Each thread decodes the firmware anew, and more than this many would wait for the executor.
MAX_THREADS, PIECES_PER_THREAD = 8, 4


@dataclass(frozen=True, eq=False)
class VerifiedRun:
    outputs: np.ndarray  # int16 [bins, outputs]
    cycles: np.ndarray  # for each bin's step
    feedback_cycles: np.ndarray
    stack_bytes: int
    # Totals over the run.
    instructions: int
    loads: int
    stores: int
    cycles_by_symbol: dict[str, int]
    saturations: dict[str, int]
    mismatches: int  # always 0, since the first one raises

    @property
    def steps(self) -> int:
        return len(self.outputs)

    @property
    def bin_cycles(self) -> np.ndarray:
        """Those of each bin's step, and of its feedback call if there was one."""
        return self.cycles + self.feedback_cycles if self.feedback_cycles.any() else self.cycles


@dataclass(frozen=True, eq=False)
class PushedRun:
    outputs: np.ndarray  # int16 [bins, outputs]
    cycles: np.ndarray  # for each block, with the step's if a bin ended
    ended: np.ndarray  # for each block, whether one did
    stack_bytes: int
    # Totals over the run.
    instructions: int
    loads: int
    stores: int
    cycles_by_symbol: dict[str, int]


class _Piece(NamedTuple):
    """Bins with no reset after the first, and what the executor made of them."""

    rows: slice
    restarts: bool
    expected: Trace
    state_before: bytes
    state_after: bytes


class _UnknownLayout(Exception):
    """The firmware keeps its state in another form than `StateLayout` gives."""


def run_verified(
    program: Program,
    image: Image,
    prefix: str,
    inputs: np.ndarray,
    resets: ArrayLike = (),
    rewards: np.ndarray | None = None,
) -> VerifiedRun:
    """Run both engines from reset. A bin whose outputs differ raises InternalError."""
    try:
        verification = _Verification(program, image, prefix, inputs, resets, rewards)
        try:
            return verification.run(verification.useful_threads)
        except _UnknownLayout:
            return verification.run(threads=1)
    except Fault as fault:
        raise InternalError(f"The firmware faulted: {fault}") from fault


def run_pushed(
    program: Program, image: Image, prefix: str, samples: np.ndarray, misalignment: int = 0
) -> PushedRun:
    """Push each whole block of int16 [samples, channels] to both engines, from reset.

    A block after which their outputs differ raises InternalError. So do filters that end in
    different states, which outputs such as counts could hide.
    """
    size, width = program.entry(PUSH).input.size, samples.shape[1]
    blocks = samples[: samples.size // size * size // width].reshape(-1, size)
    executor, count = Executor(program), prove(program)[program.output].size
    totals, by_symbol, runs = Counter(instructions=0, loads=0, stores=0), Counter[str](), []
    piece = max(PIECE_SAMPLES // size, 1)
    try:
        firmware = Firmware(image, prefix, misalignment)
        with progress("Simulating the front end", len(blocks)) as advance:
            for start in range(0, max(len(blocks), 1), piece):
                runs.append(run := firmware.push(blocks[start : start + piece], count))
                _compare_blocks(executor, blocks, start, run)
                totals.update(instructions=run.instructions, loads=run.loads, stores=run.stores)
                by_symbol.update(run.cycles_by_symbol)
                advance(len(run.ended))
    except Fault as fault:
        raise InternalError(f"The firmware faulted: {fault}") from fault
    _compare_filters(program, executor, firmware)
    return PushedRun(
        np.concatenate([run.outputs for run in runs]),
        np.concatenate([run.cycles for run in runs]),
        np.concatenate([run.ended for run in runs]),
        max(run.stack_bytes for run in runs),
        **totals,
        cycles_by_symbol=dict(by_symbol),
    )


def _compare_blocks(executor: Executor, blocks: np.ndarray, start: int, run: Pushed) -> None:
    outputs = iter(run.outputs)
    for index, ended in enumerate(run.ended, start):
        wanted, output = executor.call(PUSH, blocks[index]), next(outputs) if ended else None
        if not np.array_equal(np.array(wanted), np.array(output)):
            raise InternalError(
                f"The firmware differs from its program. After block {index:,} it gives "
                f"{output!s:.80}, not {wanted!s:.80}."
            )


def _compare_filters(program: Program, executor: Executor, firmware: Firmware) -> None:
    filters, wanted, found, start = filter_states(program), executor.state, firmware.state, 0
    for member in StateLayout(program.registers).members:
        name = member.register.name
        if name in filters and found[start : start + member.byte_count] != wanted[name].tobytes():
            raise InternalError(f"The firmware differs from its program, in {name}.")
        start += member.byte_count


class _Verification:
    def __init__(
        self,
        program: Program,
        image: Image,
        prefix: str,
        inputs: np.ndarray,
        resets: ArrayLike,
        rewards: np.ndarray | None,
    ) -> None:
        self.executor, self.layout = Executor(program), StateLayout(program.registers)
        self.firmware, self.inputs, self.rewards = Firmware(image, prefix), inputs, rewards
        sample = slice(SAMPLE_BINS)
        self.output_count = self.executor.run(inputs[sample]).outputs.shape[1]
        run = self._run_firmware(self.firmware, sample)
        affordable = PIECE_INSTRUCTIONS * len(run.outputs) // max(run.instructions, 1)
        starts = range(0, len(inputs), min(max(affordable, 1), MAX_PIECE_BINS))
        self.restarts = {0, *map(int, np.ravel(resets))}
        self.edges = sorted({*self.restarts, *starts, len(inputs)})

        self.useful_threads = 1
        fits = self.layout.byte_count == len(self.firmware.state)
        if fits and not image.wait_states:  # the flash's cache is state that the executor lacks
            cores = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
            self.useful_threads = max(min(cores, MAX_THREADS, len(starts) // PIECES_PER_THREAD), 1)

    def run(self, threads: int) -> VerifiedRun:
        bins = len(self.inputs)
        outputs = np.empty((bins, self.output_count), np.int16)
        cycles, feedback_cycles = np.zeros(bins, np.int64), np.zeros(bins, np.int64)
        totals, by_symbol, saturations = Counter[str](), Counter[str](), Counter[str]()
        stack_bytes = 0
        with progress("Simulating", bins) as advance:
            for piece, run in self._runs(threads):
                outputs[piece.rows], cycles[piece.rows] = run.outputs, run.cycles
                if self.rewards is not None:  # pages that stay zero take no memory
                    feedback_cycles[piece.rows] = run.feedback_cycles
                totals.update(instructions=run.instructions, loads=run.loads, stores=run.stores)
                by_symbol.update(run.cycles_by_symbol)
                saturations.update(piece.expected.saturations)
                stack_bytes = max(stack_bytes, run.stack_bytes)
                advance(len(run.outputs))
        return VerifiedRun(
            outputs,
            cycles,
            feedback_cycles,
            stack_bytes,
            **totals,
            cycles_by_symbol=dict(by_symbol),
            saturations=dict(saturations),
            mismatches=0,
        )

    def _pieces(self) -> Iterator[_Piece]:
        state = b""
        for start, stop in pairwise(self.edges):
            rows, restarts = slice(start, stop), start in self.restarts
            if restarts:
                (self.executor.restart if start else self.executor.reset)()
            expected = self.executor.run(self.inputs[rows], rewards=self._rewards(rows))
            before, state = state, self.layout.pack(self.executor.state)
            yield _Piece(rows, restarts, expected, before, state)

    def _runs(self, threads: int) -> Iterator[tuple[_Piece, Run]]:
        """The pieces in order. One thread takes them in turn, and keeps its own state."""
        idle: SimpleQueue[Firmware] = SimpleQueue()
        for index in range(threads):
            idle.put(
                Firmware(self.firmware.image, self.firmware.prefix) if index else self.firmware
            )
        self.firmware.empty_cache()

        def verified(piece: _Piece) -> tuple[_Piece, Run]:
            firmware = idle.get()
            try:
                return piece, self._verify(firmware, piece, in_turn=threads == 1)
            finally:
                idle.put(firmware)

        pool, waiting = ThreadPoolExecutor(threads), deque[Future[tuple[_Piece, Run]]]()
        try:
            for piece in self._pieces():
                waiting.append(pool.submit(verified, piece))
                if len(waiting) > 2 * threads:
                    yield waiting.popleft().result()
            yield from (each.result() for each in waiting)
        finally:
            pool.shutdown(cancel_futures=True)

    def _verify(self, firmware: Firmware, piece: _Piece, in_turn: bool) -> Run:
        if piece.rows.start and not in_turn:
            firmware.state = piece.state_before
        if piece.restarts:
            (firmware.restart if piece.rows.start else firmware.reset)()
        run, wanted = self._run_firmware(firmware, piece.rows), piece.expected.outputs
        if len(wrong := np.flatnonzero((run.outputs != wanted).any(axis=1))):
            raise InternalError(
                f"The firmware differs from its program. In bin {piece.rows.start + wrong[0]:,} it "
                f"gives {run.outputs[wrong[0]][:8]}, not {wanted[wrong[0]][:8]}."
            )
        if not in_turn and firmware.state != piece.state_after:
            raise _UnknownLayout
        return run

    def _run_firmware(self, firmware: Firmware, rows: slice) -> Run:
        return firmware.run(self.inputs[rows], self.output_count, self._rewards(rows))

    def _rewards(self, rows: slice) -> np.ndarray | None:
        return None if self.rewards is None else self.rewards[rows]
