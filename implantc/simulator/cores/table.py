"""The table of micro-operations that the interpreter runs. It grows as new code is reached."""

import numpy as np
from numpy.typing import NDArray

from implantc.simulator.cores.engine.lanes import Lanes
from implantc.simulator.cores.engine.layout import FORM, FORM_SHIFT, RETURN_ROW, ROW
from implantc.simulator.cores.engine.operations import DISCARD, REGISTER_COUNT, Op
from implantc.simulator.cores.image import Image
from implantc.simulator.cores.instruction import TRANSFERS, Constant, MicroOp, Operand, is_vector
from implantc.simulator.cores.steps import Start, Step
from implantc.simulator.cores.traces import build_trace


def _append(array: NDArray, used: int, items: list) -> NDArray:
    """Write items after the first `used`, doubling the array when it is full."""
    end = used + len(items)
    if end > len(array):
        array = np.concatenate([array, np.zeros((end, *array.shape[1:]), array.dtype)])
    if items:
        array[used:end] = items
    return array


class Table:
    def __init__(self, image: Image, return_address: int) -> None:
        self.image = image
        self.rows = np.zeros(RETURN_ROW + 1, ROW)
        self.rows["op"] = Op.RETURN
        self.counts = np.zeros(len(self.rows), np.int64)
        self.registers = np.zeros(REGISTER_COUNT, np.int32)  # the constants follow them
        self.landings = np.array([[return_address, RETURN_ROW]], np.int64)
        self.forms = np.zeros(0, FORM) if image.encoding.has_vectors else None
        self.addresses = [return_address] * len(self.rows)  # of each row's instruction
        self.symbols: dict[str, int] = {}
        self.traces: list[range] = []  # the rows of each
        self._ledger = np.zeros((0, 6), np.int64)
        self._ledger_size = 0
        self._constants: dict[int, int] = {}
        self._forms: dict[Lanes, int] = {}
        self._starts: dict[Start, int] = {}
        self._destinations: dict[int, Start] = {}

    @property
    def ledger(self) -> NDArray[np.int64]:
        return self._ledger[: self._ledger_size]

    def row_of(self, start: Start) -> int:
        if start not in self._starts:
            first = len(self.addresses)
            self._add(build_trace(self.image, start), self.image.label_at(start.address)[1])
            self._starts[start] = first
            self.traces.append(range(first, len(self.addresses)))
        return self._starts[start]

    def follow_branch(self, row: int) -> int:
        """Link a direct branch to its destination, and return the row that it leads to."""
        following = self.row_of(self._destinations[row])
        self.rows["offset"][row] = following
        return following

    def add_landing(self, pointer: int) -> None:
        """Let indirect jumps reach the code that a pointer names."""
        landing = (pointer, self.row_of(Start(pointer & ~1)))
        position = np.searchsorted(self.landings[:, 0], pointer)
        self.landings = np.insert(self.landings, position, landing, axis=0)

    def divert(self, first: int, function: int) -> None:
        """Send whatever branches to a trace into the host's function at that address."""
        row = len(self.addresses)
        translated = (Op.TRANSLATED, 0, DISCARD, 0, 0, 0, function % 2**32, function >> 32, first)
        self.rows = _append(self.rows, row, [translated])
        self.counts = _append(self.counts, row, [0])
        self.addresses.append(self.addresses[first])
        is_branch = np.isin(self.rows["op"], [*TRANSFERS, Op.BRANCH_IF])
        self.rows["offset"][is_branch & (self.rows["offset"] == first)] = row
        self.landings[self.landings[:, 1] == first, 1] = row
        self._starts |= {start: row for start, each in self._starts.items() if each == first}

    def _add(self, steps: list[Step], symbol: str) -> None:
        first = len(self.addresses)
        symbol_index = self.symbols.setdefault(symbol, len(self.symbols))
        rows, ledger = [], []
        for index, step in enumerate(steps):
            op, d, a, b, c, n, lanes = step.micro
            n = self._form(step.micro, lanes) if lanes else n
            cycles = following = 0
            if step.worth:
                ledger.append((first + index, symbol_index, *step.worth))
                if op in TRANSFERS or op in (Op.BRANCH_IF, Op.SKIP_IF):
                    cycles = step.worth[0]
            if op is Op.SKIP_IF:
                later = range(index + 1, len(steps))
                following = first + next(i for i in later if steps[i].address != step.address)
            elif step.destination:
                self._destinations[first + index] = step.destination
            operands = (self._slot(a), self._slot(b), self._slot(c))
            rows.append((op, n, d, *operands, 0, cycles, following))
        self.addresses += [step.address for step in steps]
        self.rows = _append(self.rows, first, rows)
        self.counts = _append(self.counts, first, [0] * len(rows))
        self._ledger = _append(self._ledger, self._ledger_size, ledger)
        self._ledger_size += len(ledger)

    def _form(self, micro: MicroOp, lanes: Lanes) -> int:
        if lanes not in self._forms:
            assert self.forms is not None
            self.forms = _append(self.forms, len(self._forms), [tuple(lanes)])
            self._forms[lanes] = len(self._forms)
        marks = (is_vector(each) << bit for bit, each in enumerate((micro.a, micro.b, micro.c)))
        return self._forms[lanes] << FORM_SHIFT | sum(marks)

    def _slot(self, operand: Operand) -> int:
        if not isinstance(operand, Constant):
            return operand
        value = (operand.value + 2**31) % 2**32 - 2**31
        if value not in self._constants:
            slot = REGISTER_COUNT + len(self._constants)
            self.registers = _append(self.registers, slot, [value])
            self._constants[value] = slot
        return self._constants[value]
