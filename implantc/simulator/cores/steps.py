"""What a trace is made of."""

from dataclasses import dataclass
from typing import NamedTuple

from implantc.simulator.cores.instruction import MicroOp
from implantc.simulator.cores.timing import Before


class Start(NamedTuple):
    """Where a trace starts, and what ran straight before."""

    address: int
    before: Before = ()
    head_start: int = 0  # the cycles that the prefetcher has had for the next line of flash


@dataclass(slots=True)
class Step:
    """A micro-operation on its way into the table."""

    micro: MicroOp
    address: int
    conditional: bool = False  # a SKIP_IF may pass over it
    # What one count of its row is worth: cycles, instructions, loads and stores.
    worth: tuple[int, int, int, int] | None = None
    destination: Start | None = None  # of a direct branch
