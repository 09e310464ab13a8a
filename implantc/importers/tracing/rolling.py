"""Writes one step of an aligned tape as a graph, with state wherever it reads earlier steps."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from implantc.importers import operations
from implantc.importers.problems import Obstacle, Refusal
from implantc.importers.tracing.alignment import Alignment
from implantc.importers.tracing.forms import STEP_FORM
from implantc.importers.tracing.opening import Opening
from implantc.importers.tracing.tape import ZERO, Call, Ids, Shape
from implantc.ir import graph as ir
from implantc.ir.cells import compact
from implantc.ir.graph import Floats, Graph, Operator, Pooling, Reduction, split_by
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.passes import remove_dead_nodes, rewrite

INPUT, CONSTANT = 0, -1  # owners of elements that no call computes in the step


class Unsettled(Refusal):
    """The chosen step differs from its neighbours. One further from reset may not."""

    def __init__(self, layer: str) -> None:
        reason = "it does not do the same thing in every bin"
        remedy = (
            "Remove what depends on a bin's position or on the sequence's length. If the model "
            "takes a fixed window, give its length as --window-bins. If it is a "
            f"recurrence in parallel form, {STEP_FORM}."
        )
        super().__init__([Obstacle(layer, reason, remedy)])


@dataclass
class Vector:
    """Elements of the step that become one tensor of the graph."""

    ids: Ids
    layer: str
    name: str | None = None  # once its node is written


@dataclass(frozen=True)
class Read:
    """An operand: its elements in the chosen step, and what stands for them in the first step.

    That is `initial` plus, as when a filter starts from its first sample, the element `borrowed`.
    """

    ids: Ids
    initial: Floats
    borrowed: Ids  # ZERO where there is none

    def __getitem__(self, index: Any) -> "Read":
        return Read(self.ids[index], self.initial[index], self.borrowed[index])


def _unless(builder: GraphBuilder, waiting: str, initial: Floats, source: str) -> str:
    return operations.select(builder, waiting, builder.constant(compact(initial)), source)


class Roller:
    """Builds `graph` from the operations of one step.

    With `exact_start`, a value that the model computes in another way in the first step, as a loop
    from 1 does, is switched in there. That costs nodes, and a state of zero usually does the same.
    """

    def __init__(self, alignment: Alignment, step: int, exact_start: bool = False) -> None:
        self.alignment, self.tape, self.step = alignment, alignment.tape, step
        self.exact_start = exact_start
        self.builder = GraphBuilder(self.tape.inputs.shape[1])
        self.vectors = [Vector(self.tape.inputs[-1], "input", self.builder.input)]
        # Each element is vectors[owner][position] as it was `age` steps ago; for input, bins ago.
        self.owner = np.full(len(self.tape.elements), CONSTANT)
        self.position, self.age = np.zeros_like(self.owner), np.zeros_like(self.owner)
        self.recalled: dict[tuple[int, int], list[tuple[str, Floats, np.ndarray]]] = {}
        self.gathered: dict[tuple[str, bytes], str] = {}
        self.feedback: dict[str, Vector] = {}
        self.delayed: dict[str, str] = {}  # for each Delay of a vector that begins late, `_waiting`
        self.assembled: dict[bytes, str] = {}
        self.opening = Opening(self.builder, alignment.stride)

        if (lone := (alignment.step == step) & ~alignment.repeats).any():
            culprit = self.tape.elements["call"][lone].max()  # all before it merely feed it
            if culprit >= 0:
                raise Unsettled(alignment.calls[culprit].layer)
        work = [item for call in alignment.calls for item in self._claim(call)]
        self._claim_the_past()
        for call, rows, vectors in work:
            self._write(call, rows, vectors)
        self.builder.layer = "output"
        outputs = alignment.outputs
        output = self._vector(self._read(outputs[step - alignment.delay], outputs[0]))
        self.graph: Graph = remove_dead_nodes(self._finish(self.builder.hold(output)))

    def _finish(self, output: str) -> Graph:
        """Close the loops, and keep every memory at rest until what it remembers has begun.

        A layer behind one that looks ahead begins some steps after reset. What it computes before
        that is no part of the model, and would otherwise stay in its state for good.
        """
        builder = self.builder
        for state, vector in self.feedback.items():
            builder.layer, source = vector.layer, str(vector.name)
            if waiting := self._waiting(vector.ids):
                source = _unless(builder, waiting, builder.states[state].initial, source)
            builder.set_next(state, source)
        rested: dict[tuple[str, bytes], str] = {}

        def rest(builder: GraphBuilder, node: ir.Node) -> str | None:
            if not (isinstance(node, ir.Delay) and node.output in self.delayed):
                return None
            key = (node.sources[0], node.initial.tobytes())
            if key not in rested:
                rested[key] = _unless(builder, self.delayed[node.output], node.initial, key[0])
            return builder.emit(ir.Delay, "delayed", (rested[key],), node.steps, node.initial)

        graph = builder.finish(output)
        return rewrite(graph, rest) if self.delayed else graph

    def _waiting(self, ids: Ids) -> str | None:
        """1 until each of these elements is first computed, or None if all are from the start."""
        if not self.alignment.delay:
            return None
        begins = np.full(len(ids), self.step)
        for _ in range(self.step):
            begins -= self.alignment.repeats[ids]
            ids = self.alignment.earlier(ids, 1)
        steps = np.arange(begins.max() + 1)[:, None]
        return self.opening.scheduled((steps < begins).astype(float)) if begins.any() else None

    def _constants_by_step(self, call: Call, results: Ids, operand: int) -> Floats:
        """[steps, results, width] of an operand up to the chosen step, NaN where it varies."""
        by_step = []
        for _ in range(self.step + 1):
            ids = self._operands(call, results)[operand]
            by_step.append(np.where(self.tape.varying(ids), np.nan, self.tape.values(ids)))
            results = self.alignment.earlier(results, 1)
        return np.array(by_step[::-1])

    def _operand(self, call: Call, rows: Ids, index: int, first: Ids, from_reset: Any) -> str:
        """One operand of an element-wise call.

        A constant may have other values in its first few steps, as the share of each bin in an
        average has while the window still covers padding.
        """
        ids = call.operands[index][rows]
        if not self.tape.varies(ids) and not self._agree(ids, first).all():
            values = self._constants_by_step(call, call.results[rows, 0], index)[..., 0]
            if (values[2 * self.step // 3 :] == values[-1]).all() and np.isfinite(values).all():
                return self.opening.scheduled(values)
        return self._broadcast(self._read(ids, first, from_reset)[:, 0])

    def _agree(self, ids: Ids, others: Ids) -> np.ndarray:
        return np.isclose(self.tape.values(ids), self.tape.values(others), 1e-9, 0, equal_nan=True)

    def _claim(self, call: Call) -> list[tuple[Call, Ids, list[Vector]]]:
        """Make vectors of a call's results in the step. Returns them with the rows they need."""
        results = call.results
        rows = np.flatnonzero(self.alignment.step[results[:, 0]] == self.step)
        if not len(rows):
            return []
        if call.shape is not Shape.VECTORS:
            return [(call, rows, [self._own(results[rows, 0], call.layer)])]
        return [
            (call, row, [self._own(ids, call.layer) for ids in split_by(result, call.widths)])
            for row, result in zip(rows[:, None], results[rows], strict=True)
        ]

    def _own(self, ids: Ids, layer: str) -> Vector:
        self.owner[ids], self.position[ids] = len(self.vectors), np.arange(len(ids))
        self.vectors.append(Vector(ids, layer))
        return self.vectors[-1]

    def _claim_the_past(self) -> None:
        ids = np.flatnonzero(self.owner != CONSTANT)
        inputs, stride = self.tape.inputs, self.alignment.stride
        self.owner[inputs], self.position[inputs] = INPUT, np.arange(inputs.shape[1])
        self.age[inputs] = (self.step + 1) * stride - 1 - self.tape.elements["newest"][inputs]
        while len(ids):
            before = self.alignment.earlier(ids, 1)
            new = self.tape.varying(before) & (self.owner[before] == CONSTANT)
            ids, before = ids[new], before[new]
            self.owner[before], self.position[before] = self.owner[ids], self.position[ids]
            self.age[before] = self.age[ids] + 1
            ids = before

    def _operands(self, call: Call, results: Ids) -> list[Ids]:
        """The operands of these results, which calls like `call` made."""
        makers = self.tape.elements["call"][results]
        operands = [np.empty((len(results), ids.shape[1]), np.int64) for ids in call.operands]
        for maker in np.unique(makers):
            other, made = self.alignment.calls[maker], makers == maker
            for target, ids in zip(operands, other.operands, strict=True):
                target[made] = ids[(results[made] - other.start) // other.width]
        return operands

    def _read(self, ids: Ids, first: Ids, from_reset: Any = True) -> Read:
        """`first` is the operand when first read, which was in step 0 where `from_reset`."""
        constant, values = ~self.tape.varying(ids), self.tape.values(first)
        lost = (self.owner[ids] == CONSTANT) & ~constant
        drifting = constant & ~self._agree(ids, first)
        if (lost | drifting).any():
            raise Unsettled(self.builder.layer)
        # A value that is not known at reset is taken as zero, and the replay is the judge.
        before_reset = self.tape.elements["newest"][first] < 0
        initial = np.where(constant | (before_reset & np.isfinite(values)), values, 0.0)
        borrows = from_reset & ~before_reset & (self.age[ids] > 0) & self._is_first(first)
        return Read(ids, initial, np.where(borrows, first, ZERO))

    def _is_first(self, ids: Ids) -> np.ndarray:
        """Which elements are the values that a vector has in the first bin."""
        owned = self.owner[ids] != CONSTANT
        return owned & (self.age[ids] == self.step) & (self.alignment.stride == 1)

    def _in_first_step(self, ids: Ids) -> str:
        """A tensor that holds these constants and first values, in the first step at least."""
        now = ids.copy()
        for owner in set(self.owner[ids].tolist()) - {CONSTANT}:
            owned = self.owner[ids] == owner
            latest = self.vectors[owner].ids[self.position[ids[owned]]]
            if owner == INPUT:
                latest += self.age[latest] * len(self.vectors[INPUT].ids)
            now[owned] = latest
        values = np.where(self.tape.varying(ids), 0.0, self.tape.values(ids))
        return self._vector(Read(now, values, np.full_like(ids, ZERO)))

    def _with_exact_start(self, vector: Vector, name: str) -> str:
        second = self.alignment.earlier(vector.ids, self.step - 1)
        first = self.alignment.previous[second]
        is_number = ~self.tape.varying(first) & np.isfinite(self.tape.values(first))
        usable = (first >= 0) & (self._is_first(first) | is_number)
        if self.alignment.repeats[second].any() or (self.alignment.step[second] != 1).any():
            return name
        if not usable.all():
            return name
        return operations.select(
            self.builder, self.opening.starting, self._in_first_step(first), name
        )

    def _write(self, call: Call, rows: Ids, vectors: list[Vector]) -> None:
        self.builder.layer = call.layer
        earliest = self.alignment.earlier(call.results[rows, 0], self.step)
        from_reset = self.alignment.step[earliest, None] <= self.alignment.delay
        firsts = self._operands(call, earliest)
        pairs = zip(call.operands, firsts, strict=True)
        reads = (self._read(ids[rows], first, from_reset) for ids, first in pairs)
        if call.operation is None:
            names = self._fold(call, rows, next(reads))
        elif call.operation is operations.linear:
            names = self._linear(next(reads)[0], *call.parameters)
        elif call.shape is Shape.VECTORS:
            sources = [self._vector(read[0]) for read in reads]
            names = call.operation(self.builder, *sources, *call.parameters)
        else:
            sources = [
                self._operand(call, rows, index, first, from_reset)
                for index, first in enumerate(firsts)
            ]
            names = call.operation(self.builder, *sources, *call.parameters)
        for vector, name in zip(vectors, [names] if isinstance(names, str) else names, strict=True):
            vector.name = self._with_exact_start(vector, name) if self.exact_start else name

    def _groups(self, read: Read) -> list[Ids]:
        """Split an operand's indices by the tensor that they come from, in order of appearance."""
        keys = self.owner[read.ids] * (1 << 32) + self.age[read.ids]
        order = np.argsort(keys, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
        return sorted(groups, key=lambda group: group[0])

    def _broadcast(self, read: Read) -> str:
        if (self.owner[read.ids] == CONSTANT).all():
            return self.builder.constant(compact(read.initial))
        alike = (read.ids == read.ids[0]).all() and (read.initial == read.initial[0]).all()
        return self._vector(read[:1] if alike else read)

    def _vector(self, read: Read) -> str:
        key = read.ids.tobytes() + read.initial.tobytes() + read.borrowed.tobytes()
        if key not in self.assembled:
            groups = self._groups(read)
            parts = [self._part(read[group]) for group in groups]
            joined = parts[0] if len(parts) == 1 else self.builder.join(parts)
            self.assembled[key] = self._gather(joined, np.argsort(np.concatenate(groups)))
        return self.assembled[key]

    def _part(self, read: Read) -> str:
        """Elements of one owner and age."""
        owner, age = int(self.owner[read.ids[0]]), int(self.age[read.ids[0]])
        if owner == CONSTANT:
            return self.builder.constant(read.initial)
        positions = self.position[read.ids]
        part = self._gather(self._recall(owner, age, positions, read.initial), positions)
        if (read.borrowed == ZERO).all():
            return part
        builder = self.builder
        filling = builder.multiply(
            self.opening.starting, self._in_first_step(read.borrowed), "first"
        )
        if age > 1:  # keep the first value for as long as the history is not yet full
            kept = builder.state(np.zeros(len(positions)), "first_kept")
            builder.set_next(kept, latched := builder.add(kept, filling, "first"))
            filling = builder.multiply(self.opening.countdown(age), latched, "filling")
        return builder.add(part, filling, "filled")

    def _gather(self, source: str, positions: Ids) -> str:
        if np.array_equal(positions, np.arange(self.builder.size(source))):
            return source
        key = (source, positions.tobytes())
        if key not in self.gathered:
            self.gathered[key] = self.builder.gather(source, positions)
        return self.gathered[key]

    def _recall(self, owner: int, age: int, positions: Ids, values: Floats) -> str:
        """A vector as it was `age` ago. Readers share it if they agree on its value at reset."""
        versions = self.recalled.setdefault((owner, age), [])
        for name, initial, settled in versions:
            if not age or not (settled[positions] & (initial[positions] != values)).any():
                initial[positions], settled[positions] = values, True
                return name
        initial = np.zeros(len(self.vectors[owner].ids))
        versions.append((self._remember(owner, age, initial), initial, initial != 0))
        return self._recall(owner, age, positions, values)

    def _remember(self, owner: int, age: int, initial: Floats) -> str:
        builder, vector, stride = self.builder, self.vectors[owner], self.alignment.stride
        name = vector.name
        if name is None:  # it is computed later in the step, so this is feedback
            if not age:
                raise Unsettled(builder.layer)
            name = builder.names.claim(f"{vector.layer}.state")
            builder.declare(ir.State(name, name, initial, stride))
            self.feedback[name], age = vector, age - 1
        if age:
            waiting = self._waiting(vector.ids) if owner != INPUT and vector.name else None
            name = builder.emit(ir.Delay, "delayed", (name,), age, initial)
            if waiting:
                self.delayed[name] = waiting
        return builder.pool(name, stride, Pooling.LAST) if owner == INPUT else name

    def _linear(self, read: Read, weight: Floats, bias: Floats, grid: ir.Grid | None) -> str:
        """Reorder the matrix rather than its operand, and fold constant elements into the bias."""
        sources, blocks = [], []
        for group in self._groups(read):
            if self.owner[read.ids[group[0]]] == CONSTANT:
                bias = bias + weight[:, group] @ read.initial[group]
                continue
            ordered = group[np.argsort(self.position[read.ids[group]], kind="stable")]
            sources.append(self._part(read[ordered]))
            blocks.append(weight[:, ordered])
        copied = grid and replace(grid, step=np.array(grid.step))
        return operations.linear(self.builder, sources, np.hstack(blocks), bias, copied)

    def _fold(self, call: Call, rows: Ids, read: Read) -> str:
        """Combine each row of a [results, terms] operand."""
        (reduction,) = call.parameters
        if reduction is Reduction.MAXIMUM:
            # No firmware number is as low as a maximum's padding. A repeated term does as well.
            real = read.initial > -np.inf
            kept = np.where(real, np.arange(real.shape[1]), real.argmax(axis=1, keepdims=True))
            read = read[np.arange(len(kept))[:, None], kept]
            if self.exact_start:
                padded = np.isneginf(self._constants_by_step(call, call.results[rows, 0], 0))
                if (padded := padded & real).any():
                    return self._maximum_after_padding(read, padded)
        results, terms = read.ids.shape
        ages = self.age[read.ids]
        if reduction is Reduction.SUM and (
            window := self._window_sum(read[:, np.argsort(ages[0])])
        ):
            return window
        if results < terms and (ages == ages[:, :1]).all():
            parts = [
                self.builder.reduce(reduction, self._vector(read[row])) for row in range(results)
            ]
            return parts[0] if results == 1 else self.builder.join(parts)
        operator = Operator.ADD if reduction is Reduction.SUM else Operator.MAXIMUM
        columns = (self._vector(read[:, term]) for term in range(terms))
        return reduce(lambda left, right: self.builder.binary(operator, left, right), columns)

    def _maximum_after_padding(self, read: Read, padded: np.ndarray) -> str:
        """While a term is still padding, as [steps, results, terms] say, another stands for it."""
        builder = self.builder
        first_real = (~padded.any(axis=0)).argmax(axis=1)
        largest = substitute = self._vector(read[np.arange(len(first_real)), first_real])
        for term in range(padded.shape[2]):
            column = self._vector(read[:, term])
            if padded[..., term].any():
                is_padding = self.opening.scheduled(padded[..., term].astype(float))
                column = operations.select(builder, is_padding, substitute, column)
            if column != substitute:
                largest = builder.binary(Operator.MAXIMUM, largest, column)
        return largest

    def _window_sum(self, read: Read) -> str | None:
        """A running sum, if the terms are one vector at consecutive ages, youngest first."""
        owner, age = int(self.owner[read.ids[0, 0]]), int(self.age[read.ids[0, 0]])
        positions, terms = self.position[read.ids], read.ids.shape[1]
        if (
            owner == CONSTANT
            or (self.owner[read.ids] != owner).any()
            or (self.age[read.ids] != age + np.arange(terms)).any()
            or (positions != positions[:, :1]).any()
            or read.initial.any()
            or (read.borrowed != ZERO).any()
        ):
            return None
        builder, stride = self.builder, self.alignment.stride
        if owner != INPUT:
            youngest = self._part(read[:, 0])
            if not age and (waiting := self._waiting(read.ids[:, 0])):
                youngest = _unless(builder, waiting, np.zeros(1), youngest)
            return builder.window_sum(youngest, terms)
        source = builder.delay(self._gather(builder.input, positions[:, 0]), age)
        if terms == stride:
            return builder.pool(source, stride)
        return builder.pool(builder.window_sum(source, terms), stride, Pooling.LAST)
