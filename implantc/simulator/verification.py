"""Runs machine code beside the integer executor, and insists on the same bits."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from implantc.console import progress
from implantc.errors import InternalError
from implantc.ir.program import Program
from implantc.simulator.cores import Fault, Firmware, Image, Run
from implantc.simulator.executors import Executor

CHUNK_BINS = 8192  # between updates of the progress bar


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
    mismatches: int  # bins

    @property
    def steps(self) -> int:
        return len(self.outputs)


def run_verified(
    program: Program,
    image: Image,
    prefix: str,
    inputs: np.ndarray,
    resets: ArrayLike = (),
    rewards: np.ndarray | None = None,
) -> VerifiedRun:
    """Run both engines from reset. A bin whose outputs differ raises InternalError."""
    executor, firmware = Executor(program), Firmware(image, prefix)
    restarts = {0, *map(int, np.ravel(resets))}
    edges = sorted({*restarts, *range(0, len(inputs), CHUNK_BINS), len(inputs)})
    runs: list[Run] = []
    expected: list[np.ndarray] = []
    saturations: Counter[str] = Counter()
    by_symbol: Counter[str] = Counter()
    with progress("Simulating", len(inputs)) as advance:
        for start, stop in pairwise(edges):
            given = None if rewards is None else rewards[start:stop]
            try:
                if start in restarts:
                    executor.reset()
                    firmware.reset()
                trace = executor.run(inputs[start:stop], rewards=given)
                runs.append(firmware.run(inputs[start:stop], trace.outputs.shape[1], given))
            except Fault as fault:
                raise InternalError(f"The firmware faulted: {fault}") from fault
            expected.append(trace.outputs)
            saturations.update(trace.saturations)
            by_symbol.update(runs[-1].cycles_by_symbol)
            advance(stop - start)

    outputs, wanted = np.concatenate([run.outputs for run in runs]), np.concatenate(expected)
    wrong = np.flatnonzero((outputs != wanted).any(axis=1))
    if len(wrong):
        raise InternalError(
            f"The firmware differs from its program in {len(wrong):,} of {len(inputs):,} bins. In "
            f"bin {wrong[0]} it gives {outputs[wrong[0]][:8]}, not {wanted[wrong[0]][:8]}."
        )
    return VerifiedRun(
        outputs=outputs,
        cycles=np.concatenate([run.cycles for run in runs]),
        feedback_cycles=np.concatenate([run.feedback_cycles for run in runs]),
        stack_bytes=max(run.stack_bytes for run in runs),
        instructions=sum(run.instructions for run in runs),
        loads=sum(run.loads for run in runs),
        stores=sum(run.stores for run in runs),
        cycles_by_symbol=dict(by_symbol),
        saturations=dict(saturations),
        mismatches=len(wrong),
    )
