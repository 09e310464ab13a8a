"""Each core's timing rules, at zero wait states. docs/cores.md gives their sources.

An instruction costs `cycles(instruction, before)`, plus `refill(instruction)` if it transfers
control, or SKIPPED_CYCLES in all if its condition fails. `before` holds the instructions that ran
straight before it, latest last: at most HISTORY of them, and none after a transfer. Two costs
depend on data and come on top: up to `longest_divide` for a division, and `misaligned` for an
access.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from implantc.simulator.cores.engine.operations import FLOAT, DivideRule, Op
from implantc.simulator.cores.instruction import Condition, Constant, Instruction, Kind, MicroOp
from implantc.simulator.cores.thumb.lowering import LR
from implantc.targets import cores

HISTORY = 2
SKIPPED_CYCLES = 1
FAULT = -1

Before = tuple[Instruction, ...]


class Timing(ABC):
    # Extra cycles for a halfword and for a word at each address modulo 4.
    misaligned: tuple[tuple[int, ...], tuple[int, ...]]
    # The most that a division adds to its `cycles`, and the rules for signed and unsigned ones.
    longest_divide: int = 0
    divide_rules: tuple[DivideRule, ...] = ()

    @abstractmethod
    def cycles(self, instruction: Instruction, before: Before) -> int: ...

    @abstractmethod
    def refill(self, instruction: Instruction) -> int: ...

    # The next two only save cycles, so an upper bound may ignore them.

    def refills_early(self, instruction: Instruction, before: Before) -> bool:
        """Whether a transfer's refill costs nothing."""
        return False

    def saved_if_misaligned(
        self, access: Instruction, before: Before, following: Instruction
    ) -> int:
        """The cycles of the following instruction that a misaligned access overlaps."""
        return 0


def _straddles_on_landing(instruction: Instruction, before: Before) -> bool:
    """A 32-bit instruction at 2 mod 4 needs a second fetch when a branch lands on it."""
    return not before and instruction.size == 4 and instruction.address % 4 == 2


def _access(instruction: Instruction) -> MicroOp:
    return next(step for step in instruction.operations if Op.LOAD_BYTE <= step.op <= Op.STORE_WORD)


class CortexM4(Timing):
    misaligned = ((0, 1, 0, 1), (0, 2, 1, 2))
    longest_divide = 10
    divide_rules = (DivideRule.CORTEX_M4_SIGNED, DivideRule.CORTEX_M4_UNSIGNED)

    def cycles(self, instruction: Instruction, before: Before) -> int:
        previous = before[-1] if before else None
        stalls = self._stalls(instruction, previous) if previous else 0
        return (
            self._issue(instruction, previous) + stalls + _straddles_on_landing(instruction, before)
        )

    def refill(self, instruction: Instruction) -> int:
        returns = instruction.operations == (MicroOp(Op.JUMP, a=LR),)
        return 1 if instruction.target is not None or returns else 2

    def _issue(self, instruction: Instruction, previous: Instruction | None) -> int:
        match instruction.kind:
            case Kind.LOAD:
                is_literal = not instruction.address_registers
                return 2 - self._pairs(instruction, previous) + is_literal
            case Kind.STORE:
                store = _access(instruction)
                is_float = isinstance(store.c, int) and store.c >= FLOAT
                is_buffered = isinstance(store.b, Constant) and not is_float
                return 1 if is_buffered or self._pairs(instruction, previous) else 2
            case Kind.LOAD_MULTIPLE | Kind.STORE_MULTIPLE:
                return 1 + instruction.loads + instruction.stores
            case Kind.IF_THEN:
                return 0 if previous and previous.size == 2 else 1
            case Kind.DIVIDE | Kind.MOVE_PAIR:
                return 2
            case Kind.FLOAT_MULTIPLY_ADD:
                return 3
            case Kind.FLOAT_DIVIDE:
                return 14
        return 1

    def _pairs(self, instruction: Instruction, previous: Instruction | None) -> bool:
        """Whether its address phase overlaps the data phase of a load."""
        return (
            previous is not None
            and previous.kind is Kind.LOAD
            and previous.condition is Condition.ALWAYS
            and not instruction.transfers
            and previous.writes.isdisjoint(instruction.address_registers)
        )

    def _stalls(self, instruction: Instruction, previous: Instruction) -> bool:
        match previous.kind:
            case Kind.ALU | Kind.MULTIPLY | Kind.DIVIDE:
                return not previous.writes.isdisjoint(instruction.address_registers)
            case Kind.STORE:
                return instruction.kind is Kind.LOAD
            case Kind.FLOAT | Kind.FLOAT_MULTIPLY_ADD | Kind.FLOAT_DIVIDE:
                return not previous.writes.isdisjoint(instruction.reads)
        return False


class CortexM0Plus(Timing):
    """With the single-cycle multiplier."""

    misaligned = ((0, FAULT, 0, FAULT), (0, FAULT, FAULT, FAULT))

    def cycles(self, instruction: Instruction, before: Before) -> int:
        base = {Kind.CALL: 2, Kind.SYSTEM: 3}.get(instruction.kind, 1)
        return base + instruction.loads + instruction.stores

    def refill(self, instruction: Instruction) -> int:
        return 2 if instruction.loads else 1


@dataclass(frozen=True)
class RiscV(Timing):
    access: int
    multiply: int
    multiply_high: int
    shortest_divide: int
    taken_branch: int
    load_use: int  # when the next instruction reads the loaded register

    misaligned = ((0, 0, 0, 1), (0, 1, 1, 1))  # an access that crosses a word takes two

    def cycles(self, instruction: Instruction, before: Before) -> int:
        issue = {
            Kind.LOAD: self.access,
            Kind.STORE: self.access,
            Kind.MULTIPLY: self.multiply,
            Kind.MULTIPLY_HIGH: self.multiply_high,
            Kind.DIVIDE: self.shortest_divide,
        }.get(instruction.kind, 1)
        return (
            issue + self._stalls(instruction, before) + _straddles_on_landing(instruction, before)
        )

    def refill(self, instruction: Instruction) -> int:
        return self.taken_branch - 1 if instruction.kind is Kind.BRANCH else 1

    def _stalls(self, instruction: Instruction, before: Before) -> int:
        waits = before and before[-1].loads and not before[-1].writes.isdisjoint(instruction.reads)
        return self.load_use if waits else 0


class Ibex(RiscV):
    longest_divide = 35
    divide_rules = (DivideRule.IBEX, DivideRule.IBEX)


class CV32E40P(RiscV):
    longest_divide = 32
    divide_rules = (DivideRule.CV32E40P_SIGNED, DivideRule.CV32E40P_UNSIGNED)

    def cycles(self, instruction: Instruction, before: Before) -> int:
        # FENCE empties the pipeline, and what follows is fetched again.
        flushed = bool(before) and before[-1].kind is Kind.SYSTEM
        flush = 3 if instruction.kind is Kind.SYSTEM else 0
        return super().cycles(instruction, () if flushed else before) + flush

    def refill(self, instruction: Instruction) -> int:
        # A JALR that links to its own base, as after AUIPC, holds up decoding for its own result.
        links_to_base = instruction.kind is Kind.JUMP and instruction.writes & instruction.reads
        return super().refill(instruction) + bool(links_to_base)

    def refills_early(self, instruction: Instruction, before: Before) -> bool:
        return (
            bool(before)
            and before[-1].kind in (Kind.DIVIDE, Kind.MULTIPLY_HIGH)
            and self._jumps_past(before[-1], instruction)
        )

    def saved_if_misaligned(
        self, access: Instruction, before: Before, following: Instruction
    ) -> int:
        if not self._jumps_past(access, following):
            return 0
        if self._stalls(following, (*before, access)[-HISTORY:]):
            return 1
        overwrites = access.loads and access.writes == following.writes
        return 0 if overwrites else self.refill(following)

    def _jumps_past(self, slow: Instruction, following: Instruction) -> bool:
        """Jumps are made in the decode stage, while a slow instruction is still executing."""
        return following.kind in (Kind.CALL, Kind.JUMP) and slow.writes.isdisjoint(following.reads)

    def _stalls(self, instruction: Instruction, before: Before) -> int:
        if not before or self.refills_early(instruction, before):
            return 0
        if instruction.kind is Kind.JUMP:
            # Nothing is forwarded to the decode stage, so JALR waits for the register file.
            for distance, earlier in enumerate(reversed(before)):
                if not earlier.writes.isdisjoint(instruction.reads):
                    return 1 + earlier.loads - distance
        # A result waits to overwrite a register that is being loaded, even if that is x0.
        computes = instruction.kind in (Kind.ALU, Kind.MULTIPLY, Kind.MULTIPLY_HIGH, Kind.DIVIDE)
        overwrites = computes and before[-1].loads and before[-1].writes == instruction.writes
        return 1 if overwrites else super()._stalls(instruction, before)


TIMINGS: dict[cores.Core, Timing] = {
    cores.CORTEX_M4: CortexM4(),
    cores.CORTEX_M0PLUS: CortexM0Plus(),
    cores.IBEX_SMALL: Ibex(
        access=2, multiply=3, multiply_high=4, shortest_divide=2, taken_branch=3, load_use=0
    ),
    cores.IBEX_MAXPERF: Ibex(
        access=1, multiply=1, multiply_high=2, shortest_divide=2, taken_branch=2, load_use=1
    ),
    cores.CV32E40P: CV32E40P(
        access=1, multiply=1, multiply_high=5, shortest_divide=3, taken_branch=3, load_use=1
    ),
}
