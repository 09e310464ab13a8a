"""A function's basic blocks with their fixed cycles, nested into loops."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain
from typing import NamedTuple

from implantc.simulator.bound.state import Unbounded
from implantc.simulator.cores.engine.operations import Op
from implantc.simulator.cores.image import Image
from implantc.simulator.cores.instruction import Constant, Instruction, Kind
from implantc.simulator.cores.timing import HISTORY, TIMINGS, Before


class Ending(Enum):
    """Where a block's last instruction can send control."""

    NOWHERE = auto()
    TARGET = auto()
    CALL = auto()
    TABLE = auto()  # TBB and TBH
    JUMPS = auto()  # ADD to the PC, before a row of short branches
    REGISTER = auto()  # a return, or a call that the function ends with


class Priced(NamedTuple):
    instruction: Instruction
    cycles: int  # if it runs, and does not branch; 0 for the first of a block


@dataclass(frozen=True, eq=False)
class Block:
    """The first instruction's cycles depend on how it is reached, so they go with the way in."""

    address: int
    steps: tuple[Priced, ...]
    ending: Ending
    landings: frozenset[int]  # where its last instruction can lead, other than in sequence
    landing_cycles: int
    entering_cycles: int  # from the instruction before it
    taken_cycles: int  # that its last instruction adds by transferring control

    @property
    def last(self) -> Instruction:
        return self.steps[-1].instruction


@dataclass(frozen=True, eq=False)
class Loop:
    header: int
    members: frozenset[int]
    body: "Nest"  # starts with the header


Nest = tuple[Block | Loop, ...]  # control only goes forward in it, except to a loop's header


class Flow(NamedTuple):
    blocks: dict[int, Block]
    nest: Nest
    headers: frozenset[int]  # of its loops


def _table_entry_bytes(instruction: Instruction) -> int:
    """Of a table of jumps that follows the instruction, or 0."""
    widths = {Op.LOAD_BYTE: 1, Op.LOAD_HALF: 2}
    table = Constant(instruction.end)
    return sum(widths.get(step.op, 0) for step in instruction.operations if step.a == table)


def _table_targets(image: Image, instruction: Instruction) -> list[int]:
    """A table ends where the first code that it leads to begins. Its entries count halfwords."""
    width, region = _table_entry_bytes(instruction), image.region_at(instruction.address)
    assert region is not None
    targets: list[int] = []
    for at in range(instruction.end - region.address, len(region.data), width):
        target = instruction.end + 2 * int.from_bytes(region.data[at : at + width], "little")
        if region.address + at >= min([target, *targets]):
            break
        targets.append(target)
    return targets


def _jumps_after(image: Image, instruction: Instruction) -> list[int]:
    """The 2-byte branches in a row from the PC on, if the instruction adds a register to the PC."""
    start = address = instruction.address + 4
    if any(Constant(start) in (step.a, step.b) for step in instruction.operations):
        while (each := image.instruction_at(address, 0)) and each.end == address + 2:
            if each.target is None or each.falls_through:
                break
            address = each.end
    return list(range(start, address, 2))


def _ending(image: Image, instruction: Instruction) -> Ending:
    if not instruction.transfers:
        return Ending.NOWHERE
    if _table_entry_bytes(instruction):
        return Ending.TABLE
    links = instruction.kind in (Kind.CALL, Kind.JUMP) and bool(instruction.writes)
    if instruction.target is None:
        if not links and _jumps_after(image, instruction):
            return Ending.JUMPS
        return Ending.CALL if links else Ending.REGISTER
    # ARMv6-M code reaches the far end of a long function with BL.
    start = image.label_at(instruction.address)[0]
    is_within = instruction.target != start == image.label_at(instruction.target)[0]
    return Ending.CALL if links and not is_within else Ending.TARGET


def _ways_on(image: Image, instruction: Instruction) -> tuple[list[int], list[int]]:
    """The addresses that follow it: in sequence, and by landing from a branch or a return."""
    ending = _ending(image, instruction)
    landings = [instruction.end] if ending is Ending.CALL else []
    if ending is Ending.TARGET and instruction.target is not None:
        landings = [instruction.target]
    if ending is Ending.TABLE:
        landings = _table_targets(image, instruction)
    if ending is Ending.JUMPS:
        landings = _jumps_after(image, instruction)
    return [instruction.end] * instruction.falls_through, landings


def _explore(image: Image, entry: int) -> tuple[dict[int, Instruction], set[int]]:
    instructions: dict[int, Instruction] = {}
    landed, waiting = {entry}, [(entry, 0)]
    while waiting:
        address, it_state = waiting.pop()
        if address in instructions:
            continue
        instruction = image.instruction_at(address, it_state)
        if instruction is None:
            raise Unbounded(f"control can reach {address:#010x}, which is not code")
        instructions[address] = instruction
        following, landings = _ways_on(image, instruction)
        landed.update(landings if instruction.kind is not Kind.LOOP_END else ())
        waiting += [(each, 0) for each in landings]
        waiting += [(each, instruction.next_it_state) for each in following]
    return instructions, landed


class _Histories:
    """What can have run straight before an instruction, as the timing rules see it."""

    def __init__(self, instructions: dict[int, Instruction], landed: set[int]) -> None:
        self.landed = landed
        self.previous = {each.end: each for each in instructions.values() if each.falls_through}
        self.loop_ends = defaultdict[int, list[Instruction]](list)
        for each in instructions.values():
            if each.kind is Kind.LOOP_END and each.target is not None:
                self.loop_ends[each.target].append(each)

    def of(self, address: int, length: int = HISTORY) -> Iterator[Before]:
        if not length or address in self.landed:
            yield ()
        if length:
            yield from self.in_sequence(address, length)
            for end in self.loop_ends.get(address, ()):
                if end.address > address:
                    yield from self.of(end.address, length)

    def in_sequence(self, address: int, length: int = HISTORY) -> Iterator[Before]:
        if previous := self.previous.get(address):
            yield from ((*earlier, previous) for earlier in self.of(previous.address, length - 1))


def _blocks(image: Image, entry: int) -> dict[int, Block]:
    instructions, landed = _explore(image, entry)
    timing, histories = TIMINGS[image.core], _Histories(instructions, landed)
    starts = landed | {end for end, each in histories.previous.items() if each.transfers}
    starts |= histories.loop_ends.keys()

    def cycles_in_sequence(instruction: Instruction) -> int:
        befores = histories.in_sequence(instruction.address)
        return max((timing.cycles(instruction, before) for before in befores), default=0)

    def cycles_taken(last: Instruction, before: Before) -> int:
        if last.kind is not Kind.LOOP_END or last.target is None:
            return timing.taken(last, before)
        first = instructions[last.target]  # which will be charged as for a landing, and is none
        return timing.taken(last, before) + timing.cycles(first, before) - timing.cycles(first, ())

    blocks = {}
    for start in starts:
        first = last = instructions[start]
        steps = [Priced(first, 0)]
        while last.falls_through and last.end not in starts:
            last = instructions[last.end]
            steps.append(Priced(last, cycles_in_sequence(last)))
        ways_in = timing.cycles(first, ()), cycles_in_sequence(first)
        befores = histories.of(last.address) if last.transfers else ()
        taken = max((cycles_taken(last, before) for before in befores), default=0)
        landings = frozenset(_ways_on(image, last)[1])
        blocks[start] = Block(start, tuple(steps), _ending(image, last), landings, *ways_in, taken)
    return blocks


def _reverse_postorder(entry: int, successors: dict[int, list[int]]) -> list[int]:
    order, seen, path = [], {entry}, [(entry, iter(successors[entry]))]
    while path:
        following = next((each for each in path[-1][1] if each not in seen), None)
        if following is None:
            order.append(path.pop()[0])
        else:
            seen.add(following)
            path.append((following, iter(successors[following])))
    return order[::-1]


def _nest(order: list[int], blocks: dict[int, Block], sources: dict[int, list[int]]) -> Nest:
    """Kosaraju's strong components, and then those of each without its first block."""
    left, nest = set(order), list[Block | Loop]()
    for header in order:
        if header not in left:
            continue
        members, waiting = set[int](), [header]
        while waiting:
            found = left.intersection(sources[waiting.pop()]) - members
            members |= found
            waiting += found
        left -= members | {header}
        if members:
            inner = [each for each in order if each in members and each != header]
            body = (blocks[header], *_nest(inner, blocks, sources))
            nest.append(Loop(header, frozenset(members), body))
        else:
            nest.append(blocks[header])
    return tuple(nest)


def _headers(nest: Nest) -> Iterator[int]:
    for part in nest:
        if isinstance(part, Loop):
            yield part.header
            yield from _headers(part.body)


def flow_of(image: Image, entry: int) -> Flow:
    blocks = _blocks(image, entry)
    successors = {at: [*chain(*_ways_on(image, block.last))] for at, block in blocks.items()}
    sources = defaultdict(list)
    for address, following in successors.items():
        for each in following:
            sources[each].append(address)
    nest = _nest(_reverse_postorder(entry, successors), blocks, sources)
    return Flow(blocks, nest, frozenset(_headers(nest)))
