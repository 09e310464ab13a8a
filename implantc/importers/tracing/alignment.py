"""Finds the one step that a tape repeats.

The outputs of neighbouring bins must come from the same operations. Following both back in
parallel pairs each element with its counterpart one step earlier, which is all that is needed to
tell state from constants and to give each operation its bin.
"""

from dataclasses import replace

import numpy as np

from implantc.importers import operations
from implantc.importers.problems import Obstacle
from implantc.importers.tracing.forms import STEP_FORM
from implantc.importers.tracing.tape import NEVER, Call, Ids, Tape, fingerprints
from implantc.ir.graph import Operator

UNPAIRED = -1
COMMUTATIVE = (Operator.ADD, Operator.MULTIPLY)


def steps_ahead(tape: Tape, outputs: Ids, stride: int, first: int = 0) -> int:
    """The most steps by which any of [steps, outputs], from `first` on, reads beyond its own."""
    needed = tape.elements["newest"][outputs].max(axis=1) // stride
    return max(0, int((needed - np.arange(len(needed)))[first:].max()))


class Alignment:
    """`outputs` are [steps, outputs]. A step is `stride` bins.

    Output n is due in step n + `delay`, which lets it read that many steps ahead.
    """

    def __init__(self, tape: Tape, outputs: Ids, stride: int, delay: int = 0) -> None:
        self.tape, self.stride, self.delay = tape, stride, delay
        # A computation that is repeated, as in overlapping windows, counts only the first time.
        first = np.arange(len(tape.elements))
        varying = first[tape.varying(first)]
        self._prints, earliest, inverse = np.unique(
            tape.elements["fingerprint"][varying], return_index=True, return_inverse=True
        )
        self._firsts = varying[earliest]
        first[varying] = self._firsts[inverse]
        self.outputs = first[outputs]
        self.calls = [
            replace(call, operands=tuple(first[ids] for ids in call.operands))
            for call in tape.calls
        ]
        count = len(tape.elements)
        self.previous = np.full(count, UNPAIRED)  # an element's counterpart one step earlier
        self.repeats = np.zeros(count, bool)  # whether the same operation made both
        self.deadline = np.full(count, NEVER)  # the first step whose output needs the element

        steps = np.arange(len(outputs))[:, None] + delay
        np.minimum.at(self.deadline, self.outputs, np.broadcast_to(steps, outputs.shape))
        self.previous[self.outputs[1:]] = self.outputs[:-1]
        for call in reversed(self.calls):
            self._follow_back(call)
        self.previous[tape.inputs[stride:]] = tape.inputs[:-stride]
        for call in self.calls:
            self._pair_by_operands(call)
        self.step = self._schedule()

    def _computed(self, prints: np.ndarray) -> Ids:
        """The first element with each fingerprint, or UNPAIRED."""
        found = np.searchsorted(self._prints, prints) % len(self._prints)
        return np.where(self._prints[found] == prints, self._firsts[found], UNPAIRED)

    def _follow_back(self, call: Call) -> None:
        results = call.results
        deadlines = self.deadline[results].min(axis=1, keepdims=True)
        if deadlines.min(initial=NEVER) == NEVER:
            return
        self.deadline[results] = deadlines
        for ids in call.operands:
            np.minimum.at(self.deadline, ids.ravel(), np.repeat(deadlines, ids.shape[1]))

        rows = np.flatnonzero((self.previous[results] != UNPAIRED).any(axis=1))
        columns = self.previous[results[rows]].argmax(axis=1)
        partners = self.previous[results[rows, columns]]
        makers = self.tape.elements["call"][partners]
        for maker in np.unique(makers[makers >= 0]):
            other = self.calls[maker]
            if other.signature == call.signature:
                other_rows, other_columns = np.divmod(partners - other.start, other.width)
                alike = (makers == maker) & (other_columns == columns)
                self._pair(call, rows[alike], other, other_rows[alike])

    def _pair(self, call: Call, rows: Ids, other: Call, other_rows: Ids) -> None:
        if call.operation is operations.binary and call.parameters[0] in COMMUTATIVE:
            self._unswap(call, rows, other, other_rows)
        results = call.results[rows]
        self.previous[results] = other.results[other_rows]
        self.repeats[results] = True
        for ids, other_ids in zip(call.operands, other.operands, strict=True):
            later, earlier = ids[rows], other_ids[other_rows]
            free = self.previous[later] == UNPAIRED
            self.previous[later[free]] = earlier[free]

    def _unswap(self, call: Call, rows: Ids, other: Call, other_rows: Ids) -> None:
        """While a state is still a Python number, torch computes `state + x` as `x + state`."""
        newest = self.tape.elements["newest"]
        left, right = (newest[ids[rows, 0]] - self.stride for ids in call.operands)
        first, second = other.operands
        expected = newest[first[other_rows, 0]]
        swapped = (
            (right == expected) & (left != expected) & (newest[second[other_rows, 0]] == -NEVER)
        )
        where = other_rows[swapped]
        first[where], second[where] = second[where], first[where]

    def _pair_by_operands(self, call: Call) -> None:
        """Pair what the outputs could not, because the first step reads it in another way."""
        results = call.results
        lone = ~self.repeats[results[:, 0]] & (self.deadline[results[:, 0]] < NEVER)
        if not lone.any():
            return
        operands = np.hstack([ids[lone] for ids in call.operands])
        shifted = np.where(self.tape.varying(operands), self.previous[operands], operands)
        partners = self._computed(
            fingerprints(call.signature, self.tape.elements[shifted], call.width)
        )
        found = (shifted != UNPAIRED).all(axis=1) & (partners != UNPAIRED).all(axis=1)
        self.previous[results[lone][found]] = partners[found]
        self.repeats[results[lone][found]] = True

    def _schedule(self) -> Ids:
        """Give each element its step: the n-th time that an operation runs is step n.

        That keeps the model's own timing, and so its own states. It is moved only to be no later
        than an output needs it, and no earlier than its operands.
        """
        everything = np.arange(len(self.previous))
        link = np.where(self.repeats, self.previous, everything)
        occurrence = self.repeats.astype(np.int64)
        for _ in range(len(self.tape.inputs).bit_length() + 1):  # by pointer doubling
            occurrence, link = occurrence + occurrence[link], link[link]

        step = np.full(len(everything), -NEVER)
        step[self.tape.inputs] = self.tape.elements["newest"][self.tape.inputs] // self.stride
        for call in self.calls:
            results = call.results
            ready = np.max([step[ids].max(axis=1) for ids in call.operands], axis=0)[:, None]
            natural = np.minimum(occurrence[results], self.deadline[results])
            step[results] = np.where(ready > -NEVER, np.maximum(natural, ready), -NEVER)
        return np.where(self.deadline < NEVER, step, NEVER)

    def earlier(self, ids: Ids, steps: int) -> Ids:
        """The same operations' results some steps before, or the first that there are."""
        for _ in range(steps):
            ids = np.where(self.repeats[ids], self.previous[ids], ids)
        return ids

    def problems(self) -> list[Obstacle]:
        """The operations that the outputs need and that could not be followed."""
        stand_ins = (call for call in self.calls if call.stands_in)
        blocked = any(self.deadline[call.results].min(initial=NEVER) < NEVER for call in stand_ins)
        return self.tape.problems + (self.tape.untranslated if blocked else [])

    def look_ahead(self, model: str) -> list[Obstacle]:
        """The layer through which an output depends on the last bin, however far off that is."""
        return [
            Obstacle(
                self._first_to_mix() or model,
                "its output depends on bins that have not arrived",
                "Look only a fixed number of bins ahead, with fixed statistics for any scaling. "
                "If it does, name its input's axes with --layout. If it is a recurrence "
                f"in parallel form, {STEP_FORM}.",
            )
        ]

    def _first_to_mix(self) -> str | None:
        """The first layer that joins the first step's values with the last bin's, for that step."""
        newest = self.tape.elements["newest"]
        last = newest[self.tape.inputs[-1, 0]]
        for call in self.calls:
            results, bins = call.results[:, 0], newest[np.hstack(call.operands)]
            reads_first = ((bins >= 0) & (bins < self.stride)).any(axis=1)
            if (reads_first & (newest[results] == last) & (self.deadline[results] == 0)).any():
                return call.layer
        return None
