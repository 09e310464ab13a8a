"""Orders a body's statements into stages, fusing element-wise chains into single loops.

Element-wise work is done as late as possible, in the loop of whatever needs it, so that
intermediate values stay in processor registers. Work that nothing needs is dropped.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from implantc.ir import program as ir
from implantc.ir.graph import Operator
from implantc.ir.intervals import Interval


@dataclass(frozen=True, eq=False)
class Piece(ir.Instruction):
    """Copy the source into `output` from element `start` on. A Join is one Piece a source."""

    start: int


@dataclass(frozen=True, eq=False)
class Loop:
    size: int
    body: tuple[ir.Instruction, ...]

    @cached_property
    def readers(self) -> dict[str, list[ir.Instruction]]:
        """Of each value, once for each time that they read it."""
        readers = defaultdict(list)
        for instruction in self.body:
            for name in reads(instruction):
                readers[name].append(instruction)
        return readers


@dataclass(frozen=True, eq=False)
class Conditional:
    condition: str
    stages: tuple["Stage", ...]
    # It is the `else` of the stage before, so the cycle bound charges only the longer of them.
    is_alternative: bool = False


# An instruction that stands alone is a product, a reduction, an update, a random draw, or a
# Slice of something that never changes, which is only a view and costs nothing.
Stage = Loop | Conditional | ir.Instruction


def reads(item: ir.Statement | Stage) -> list[str]:
    match item:
        case Conditional(condition, inner):
            return [condition, *(name for each in inner for name in reads(each))]
        case Loop(body=body):
            return [name for each in body for name in reads(each)]
    return ir.names_read(item)


def writes(item: ir.Statement | Stage) -> list[str]:
    match item:
        case Conditional(stages=inner) | Loop(body=inner):
            return [name for each in inner for name in writes(each)]
    return ir.names_written(item)


def flattened(stages: Iterable[Stage]) -> list[Stage]:
    """Stages in running order. A Conditional is listed, empty, before those under it."""
    flat: list[Stage] = []
    for stage in stages:
        if isinstance(stage, Conditional):
            flat += [Conditional(stage.condition, ()), *flattened(stage.stages)]
        else:
            flat.append(stage)
    return flat


def _split_joins(body: Sequence[ir.Statement], bounds: dict[str, Interval]) -> list[ir.Statement]:
    statements: list[ir.Statement] = []
    for statement in body:
        if not isinstance(statement, ir.Join):
            statements.append(statement)
            continue
        start = 0
        for source in ir.names_read(statement):
            statements.append(Piece(statement.output, (source,), statement.layer, start))
            start += bounds[source].size
    return statements


def _cases(body: Sequence[ir.Statement], mutable: Collection[str]) -> dict[str, tuple[str, int]]:
    """For each flag that says whether a value equals a literal, those two."""
    cases = {}
    for statement in body:
        match statement:
            case ir.Binary(operator=Operator.EQUAL, sources=(str(value), int(literal))):
                if value not in mutable:
                    cases[statement.output] = value, literal
    return cases


class _Scheduler:
    """`before[i]` maps each statement that must precede i to whether they may share a loop."""

    def __init__(
        self, body: Sequence[ir.Statement], bounds: dict[str, Interval], mutable: Collection[str]
    ) -> None:
        self.bounds, self.mutable = bounds, mutable
        self.statements = _split_joins(body, bounds)
        self.cases = _cases(body, mutable)
        self.sizes = [self._loop_size(statement) for statement in self.statements]
        self.before: list[dict[int, bool]] = [{} for _ in self.statements]
        self.after: list[dict[int, bool]] = [{} for _ in self.statements]
        self.done: set[int] = set()
        self.stages: list[Stage] = []
        self._find_dependencies()

    def _loop_size(self, statement: ir.Statement) -> int:
        """The length of the loop that the statement can be part of, or 0."""
        match statement:
            case ir.Slice(sources=(source,)) if source not in self.mutable:
                return 0
            case Piece(sources=(str(source),)):
                return self.bounds[source].size
            case ir.Elementwise() | ir.Store() | ir.Row() | ir.Slice() | ir.Gather():
                return self.bounds[statement.output].shape[-1]
        return 0

    def _order(self, first: int, second: int, reader: int | None = None) -> None:
        """Two statements may share a loop if element i of one meets only element i of the other."""
        crosses = isinstance(self.statements[first], Piece) or (
            reader is not None and isinstance(self.statements[reader], ir.Slice | ir.Gather)
        )
        fusable = 0 < self.sizes[first] == self.sizes[second] and not crosses
        if first != second:
            fusable &= self.before[second].get(first, True)
            self.before[second][first] = self.after[first][second] = fusable

    def _find_dependencies(self) -> None:
        writers: dict[str, list[int]] = defaultdict(list)
        readers: dict[str, list[int]] = defaultdict(list)
        for index, statement in enumerate(self.statements):
            for name in reads(statement):
                for writer in writers[name]:
                    self._order(writer, index, reader=index)
                readers[name].append(index)
            for name in writes(statement):
                if name in self.mutable:
                    for reader in readers.pop(name, []):
                        self._order(reader, index, reader=reader)
                    for writer in writers.pop(name, []):
                        self._order(writer, index)
                writers[name].append(index)

    def _reach(self, start: Iterable[int], edges: list[dict[int, bool]]) -> set[int]:
        """The waiting statements that are joined to `start` by edges that allow one loop."""
        found, frontier = set(start), list(start)
        while frontier:
            for other, fusable in edges[frontier.pop()].items():
                if fusable and other not in found and other not in self.done:
                    found.add(other)
                    frontier.append(other)
        return found

    def _blockers(self, group: set[int]) -> list[int]:
        edges = (edge for member in group for edge in self.before[member].items())
        return sorted({other for other, fusable in edges if not fusable and other not in self.done})

    def _ends_in_memory(self, index: int) -> bool:
        stores = isinstance(self.statements[index], ir.Store | Piece)
        return stores or not all(self.after[index].values())

    def _place(self, index: int) -> None:
        while index not in self.done:
            group = self._reach([index], self.before)
            if blockers := self._blockers(group):
                for blocker in blockers:
                    self._place(blocker)
                continue
            for follower in sorted(self._reach(group, self.after) - group):
                if self._ends_in_memory(follower):
                    extra = self._reach([follower], self.before)
                    group |= set() if self._blockers(extra) else extra
            self.done |= group
            self.stages.append(self._stage(sorted(group)))

    def _stage(self, group: list[int]) -> Stage:
        members = [self.statements[index] for index in group]
        if self.sizes[group[0]]:
            return Loop(self.sizes[group[0]], tuple(ir.instructions(members)))
        if isinstance(members[0], ir.When):
            inner = schedule(members[0].body, self.bounds, self.mutable)
            condition = members[0].condition
            return Conditional(condition, inner, self._is_alternative(condition))
        return members[0]

    def _is_alternative(self, condition: str) -> bool:
        """Whether the last stage ends a chain of cases of one value, and this is a later case."""
        last = self.stages[-1] if self.stages else None
        if not isinstance(last, Conditional) or not {last.condition, condition} <= set(self.cases):
            return False
        (tested, earlier), (value, literal) = self.cases[last.condition], self.cases[condition]
        return value == tested and literal > earlier

    def run(self) -> tuple[Stage, ...]:
        for index, statement in enumerate(self.statements):
            if not self.sizes[index] or isinstance(statement, ir.Store):
                self._place(index)
        return tuple(self.stages)


def schedule(
    body: Sequence[ir.Statement], bounds: dict[str, Interval], mutable: Collection[str]
) -> tuple[Stage, ...]:
    """`mutable` names the registers. The body must hold no dead instruction."""
    return _Scheduler(body, bounds, mutable).run()
