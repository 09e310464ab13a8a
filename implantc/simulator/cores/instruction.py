"""A decoded instruction: what it computes, and what the timing rules need to know about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from implantc.simulator.cores.engine.operations import ACCUMULATE, DISCARD, FLAGS, Op

LOADS = frozenset(
    {Op.LOAD_BYTE, Op.LOAD_SIGNED_BYTE, Op.LOAD_HALF, Op.LOAD_SIGNED_HALF, Op.LOAD_WORD}
)
STORES = frozenset({Op.STORE_BYTE, Op.STORE_HALF, Op.STORE_WORD})
ACCESSES = LOADS | STORES
TRANSFERS = frozenset(op for op in Op if Op.BRANCH <= op <= Op.JUMP)


class Constant(NamedTuple):
    """An operand known at decoding. Only its low 32 bits count."""

    value: int


Operand = int | Constant  # an int is a register, numbered as in engine.operations
ZERO, ONE = Constant(0), Constant(1)


class MicroOp(NamedTuple):
    """One step of an instruction. engine.operations.Op says what each computes."""

    op: Op
    d: int = DISCARD
    a: Operand = ZERO
    b: Operand = ZERO
    c: Operand = ZERO
    n: int = 0

    @property
    def sources(self) -> tuple[Operand, ...]:
        if self.op is not Op.MULTIPLY_LONG:
            return self.a, self.b, self.c
        return (self.a, self.b, self.c, self.d) if self.n & ACCUMULATE else (self.a, self.b)

    @property
    def destinations(self) -> tuple[Operand, ...]:
        return (self.d, self.c) if self.op is Op.MULTIPLY_LONG else (self.d,)


class Kind(Enum):
    """The classes that timing tables distinguish."""

    ALU = auto()
    MULTIPLY = auto()
    MULTIPLY_HIGH = auto()  # RISC-V's MULH family
    DIVIDE = auto()
    LOAD = auto()
    STORE = auto()
    LOAD_MULTIPLE = auto()  # LDRD too
    STORE_MULTIPLE = auto()
    BRANCH = auto()  # direct; on RISC-V, only the conditional ones
    CALL = auto()  # BL and JAL, whether or not JAL keeps the link
    JUMP = auto()  # to the address in a register
    IF_THEN = auto()
    SYSTEM = auto()  # barriers and special registers
    FLOAT = auto()  # add, subtract, multiply and convert
    FLOAT_MULTIPLY_ADD = auto()
    FLOAT_DIVIDE = auto()  # square root too
    MOVE_PAIR = auto()  # two core registers to or from the FPU
    UNDEFINED = auto()  # running it is a fault; data decodes to this or to harmless nonsense


class Condition(IntEnum):
    """Arm's condition codes. Each odd one is the opposite of the one before."""

    EQ, NE, CS, CC, MI, PL, VS, VC, HI, LS, GE, LT, GT, LE, ALWAYS = range(15)

    def holds(self, flags: int) -> bool:
        n, z, c, v = (bool(flags >> bit & 1) for bit in (3, 2, 1, 0))
        even = (z, c, n, v, c and not z, n == v, n == v and not z, True)[self >> 1]
        return even != bool(self & 1)


@dataclass(frozen=True, slots=True)
class Instruction:
    """The register sets leave out flags and temporaries."""

    address: int
    size: int
    kind: Kind
    operations: tuple[MicroOp, ...]  # a transfer of control, if any, is the last
    condition: Condition  # if it fails, none of the operations runs
    target: int | None  # of a direct branch
    next_it_state: int  # Arm's ITSTATE for the instruction that follows; 0 outside IT blocks
    reads: frozenset[int]
    writes: frozenset[int]
    address_registers: frozenset[int]  # those that its first memory address is made from
    loads: int
    stores: int

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def transfers(self) -> bool:
        """Whether it can send control elsewhere."""
        return bool(self.operations) and self.operations[-1].op in TRANSFERS

    @property
    def falls_through(self) -> bool:
        """Whether the next instruction can run straight after it. A call does not count."""
        if self.condition is not Condition.ALWAYS or not self.operations:
            return True
        return self.kind is not Kind.UNDEFINED and self.operations[-1].op not in (
            Op.BRANCH,
            Op.JUMP,
        )


class Effect(NamedTuple):
    """What a decoder makes of one encoding."""

    kind: Kind
    operations: list[MicroOp]
    target: int | None = None
    condition: Condition | None = None  # of a conditional Arm branch
    it_state: int | None = None  # set by IT


UNDEFINED = Effect(Kind.UNDEFINED, [MicroOp(Op.TRAP, a=ONE)])


def _registers(operands: Iterable[Operand]) -> frozenset[int]:
    return frozenset(each for each in operands if isinstance(each, int) and each < FLAGS)


def _address_registers(operations: list[MicroOp]) -> frozenset[int]:
    for index, access in enumerate(operations):
        if access.op in ACCESSES:
            sources = {access.a, access.b}
            for earlier in reversed(operations[:index]):
                if earlier.d in sources:
                    sources |= {earlier.a, earlier.b}
            return _registers(sources)
    return frozenset()


def assemble(
    address: int,
    size: int,
    effect: Effect,
    condition: Condition = Condition.ALWAYS,
    next_it_state: int = 0,
) -> Instruction:
    steps = effect.operations
    return Instruction(
        address=address,
        size=size,
        kind=effect.kind,
        operations=tuple(steps),
        condition=condition,
        target=None if effect.target is None else effect.target & 0xFFFFFFFF,
        next_it_state=next_it_state,
        reads=_registers(operand for step in steps for operand in step.sources),
        writes=_registers(register for step in steps for register in step.destinations),
        address_registers=_address_registers(steps),
        loads=sum(step.op in LOADS for step in steps),
        stores=sum(step.op in STORES for step in steps),
    )
