"""Writes the tape rows of the instructions that work on blocks of samples."""

import numpy as np

from implantc.ir import program as ir
from implantc.ir.filters import LOOKING_BACK, MOST_POWER, Statistic
from implantc.ir.program import Integers
from implantc.simulator.executors import block_loop as loop
from implantc.simulator.executors import vectors
from implantc.simulator.executors.assembly import VectorAssembler
from implantc.simulator.executors.engine import ALIGNMENT


class BlockAssembler(VectorAssembler):
    constants: dict[str, Integers]

    def __init__(self) -> None:
        super().__init__(np.int32)
        self._spare_blocks: dict[tuple[str, int, int], int] = {}

    def settle(self, settle: ir.Settle) -> None:
        state, gains = self.places[settle.output], settle.filter.steady_gains
        channels, words = state.shape
        inputs, chosen = (self.spread(source, channels) for source in settle.sources)
        for word in range(words):
            gain = gains[word // 2] if word < 2 * len(gains) else 0
            self.write(loop.SETTLE, state.address + word, channels, inputs, words, chosen, gain)

    def over_block(self, instruction: ir.OverBlock, out: int) -> None:
        block, width = self.places[str(instruction.sources[0])], instruction.width
        columns, rows = self.constants[instruction.indices], block.size // width
        channels, source = len(columns), block.address
        is_whole = np.array_equal(columns, np.arange(width))
        listed = loop.EVERY_COLUMN if is_whole else self.places[instruction.indices].address
        if isinstance(instruction, ir.Decimate):
            factor = instruction.factor
            self.write(loop.TAKE, out, channels, source, rows // factor, width, factor, listed)
            return
        if not is_whole:
            source = self._spare_block("y", rows, channels)
            self.write(loop.TAKE, source, channels, block.address, rows, width, 1, listed)
        if isinstance(instruction, ir.Scan):
            self._scan(instruction, out, source, rows, channels)
        else:
            self.write(loop.ROW_SUMS, out, channels, source, rows)

    def _spare_block(self, name: str, rows: int, channels: int) -> int:
        """Instructions share it, so it stays in the cache. Two rows of past lie before it."""
        if (key := (name, rows, channels)) not in self._spare_blocks:
            before = 2 * channels + -2 * channels % ALIGNMENT
            self._spare_blocks[key] = self.allocate(np.zeros(before + rows * channels)) + before
        return self._spare_blocks[key]

    def _scan(self, scan: ir.Scan, out: int, source: int, rows: int, channels: int) -> None:
        """The state has a row for each channel, so it is worked on transposed, in `kept`."""
        w, y, words = *(self._spare_block(n, rows, channels) for n in "wy"), len(scan.memory)
        past, size = 2 * channels, rows * channels
        order = [
            k ^ 1 if name != "wait" else k for k, name in enumerate(scan.memory)
        ]  # older first
        transposed = np.arange(channels * words).reshape(channels, words).T[order].ravel()
        kept = next_kept = self.allocate(np.zeros(channels * words))
        if scan.state:
            self.gather(kept, scan.state, transposed)

        def with_past(block: int, *operation: int) -> None:
            """Put two rows of the state before a block, run an operation, and keep its last two."""
            nonlocal next_kept
            self.write(vectors.COPY, block - past, past, next_kept)
            self.write(*operation)
            self.write(vectors.COPY, next_kept, past, block + size - past)
            next_kept += past

        if scan.fraction_bits or scan.sources[1]:
            reference = self.spread(scan.sources[1], rows)
            self.write(loop.REREFERENCE, y, channels, source, rows, scan.fraction_bits, reference)
            source = y
        for each in scan.filter.sections:
            with_past(w, loop.POLES, w, channels, source, rows, each.shift, each.a1, each.a2)
            self.write(loop.ZEROS, y, channels, w, rows, each.b1, each.b2)
            source = y
        if scan.statistics & LOOKING_BACK:
            with_past(y, vectors.COPY, y, size * (source != y), source)
            source = y
        self._measure(scan, out, source, rows, channels, next_kept)
        if scan.state:
            state, order_back = self.places[scan.state], self.allocate(np.argsort(transposed))
            self.write(vectors.GATHER, state.address, state.size, kept, order_back)

    def _measure(
        self, scan: ir.Scan, out: int, y: int, rows: int, channels: int, waits: int
    ) -> None:
        levels, earlier = self.spread(scan.sources[2], channels), y - channels
        if Statistic.POWER in scan.statistics:
            squares = self.allocate(np.zeros(2 * channels))
            self.write(loop.SQUARES, squares, channels, y, rows)
        for index, measure in enumerate(scan.measures):
            to, bits = (out + index * channels, channels), measure.bits
            match measure.statistic:
                case Statistic.SUM:
                    self.write(loop.SHIFTED_SUMS, *to, y, rows, bits)
                case Statistic.MAGNITUDE:
                    self.write(loop.MAGNITUDES, *to, y, rows, bits, levels)
                case Statistic.LENGTH:
                    self.write(loop.MAGNITUDES, *to, y, rows, bits, earlier, channels)
                case Statistic.POWER:
                    self.write(loop.NARROW_SQUARES, *to, squares, 0, bits, MOST_POWER)
                case Statistic.ZERO_CROSSINGS:
                    self.write(loop.SIGN_CHANGES, *to, y, rows, 0, earlier, channels)
                case Statistic.TURNS:
                    slopes, size = self._spare_block("w", rows, channels), (rows + 1) * channels
                    before = slopes - channels
                    self.write(vectors.SUBTRACT, before, size, earlier, earlier - channels)
                    self.write(loop.SIGN_CHANGES, *to, slopes, rows, 0, before, channels)
                case Statistic.CROSSINGS:
                    self.write(loop.CROSSINGS, *to, y, rows, measure.dead, levels, 0, waits)
                case Statistic.LAST:
                    self.write(vectors.COPY, *to, y + (rows - 1) * channels)
