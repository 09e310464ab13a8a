"""Translates the hottest traces to the host's machine code, which changes speed and no result.

Translated code takes only the usual way through each row. At anything else (another region, a miss
in flash, a branch to cold code) it returns that row, and the interpreter goes on from there.
"""

from typing import Any

import numpy as np
from llvmlite import binding

from implantc.simulator.cores.native.translation import BRANCHES, FUNCTION, KNOWN, translate
from implantc.simulator.cores.table import Table

# Translating a row takes about as long as interpreting it this often. Traces wait until their mean
# has reached it, so short runs pay nothing, and none takes much more than twice its best time.
HOT_RUNS = 300_000
WARM_SHARE = 16  # a trace this many times cooler goes along, to keep the loops around it whole
REVIEW_CYCLES = 2_000_000


class Translator:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._heat = np.zeros(0, np.int64)  # the table's counts, from the start
        self._settled: set[int] = set()  # traces that are translated, or cannot be
        self._engines: list[Any] = []  # they own the code
        self._cycles = 0

    def remember_counts(self) -> None:
        """Call it before the table's counts are cleared."""
        if len(self._heat) < len(self._table.counts):
            self._heat = np.pad(self._heat, (0, len(self._table.counts) - len(self._heat)))
        self._heat += self._table.counts

    def review(self, cycles: int) -> None:
        """Note the cycles since the last review, and translate whatever has become hot."""
        self._cycles += cycles
        if self._cycles < REVIEW_CYCLES:
            return
        self._cycles, table = 0, self._table
        heat = table.counts.copy()
        heat[: len(self._heat)] += self._heat
        heat[~np.isin(table.rows["op"], BRANCHES)] = 0
        total = np.concatenate([[0], np.cumsum(heat)])
        warm = {}
        for trace in table.traces:
            runs = total[trace.stop] - total[trace.start]
            if runs * WARM_SHARE >= HOT_RUNS and trace.start not in self._settled:
                last = np.searchsorted(total, total[trace.stop] - runs // 100)  # 99 % leave by it
                if np.isin(table.rows["op"][trace.start : last], KNOWN).all():
                    warm[range(trace.start, last)] = runs
                else:
                    self._settled.add(trace.start)
        if sum(len(trace) * (runs - HOT_RUNS) for trace, runs in warm.items()) > 0:
            self._engines.append(engine := _compiled(translate(table, list(warm))))
            for trace in warm:
                self._settled.add(trace.start)
                table.divert(trace.start, engine.get_function_address(FUNCTION))


def _compiled(text: str) -> Any:
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(text), machine)
    engine.finalize_object()
    return engine
