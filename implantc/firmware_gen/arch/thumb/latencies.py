"""Orders arithmetic so that a result is seldom needed by the very next instruction.

On the Cortex-M33 a load, a multiplication, a SIMD instruction or a shifted operand gives its result
a cycle late. The Cortex-M4 does not mind the order, so one listing serves both.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from implantc.firmware_gen.assembler.instructions import Instruction, Physical, ShiftBy

# None of these touches memory or a flag that is read, and each writes only its first operand.
CHAINING = re.compile(r"ml[as]|smla(d|[wbt][bt])")  # their last operand may come a cycle late
EXTENDING = re.compile(r"[su]xtab16")  # and so may their second
SLOW = re.compile(r"mul|smuad|smul[wbt][bt]|pkh(bt|tb)|(q|sh)(add|sub)16|[su]xtb16|[su]sat(16)?")
QUICK = re.compile(r"add|sub|rsb|and|orr|eor|bic|ls[lr]|asr|[su]bfx|[su]xt[bh]")
WINDOW = 8  # how far an instruction may move up


@dataclass(frozen=True)
class _Use:
    line: Instruction
    result: str
    reads: frozenset[str]
    needed_first: frozenset[str]
    is_slow: bool

    def waits_for(self, earlier: "_Use | None") -> bool:
        return earlier is not None and earlier.is_slow and earlier.result in self.needed_first

    def must_follow(self, earlier: "_Use") -> bool:
        return earlier.result in self.reads or self.result in (earlier.result, *earlier.reads)


def _registers(line: Instruction) -> list[str]:
    return [each.register for each in line.leaves if isinstance(each, Physical)]


def _is_movable(line: Instruction) -> bool:
    known = any(each.fullmatch(line.mnemonic) for each in (CHAINING, EXTENDING, SLOW, QUICK))
    return known and not any(isinstance(each, str) for each in line.leaves)  # such as sp


def _use(line: Instruction) -> _Use:
    result, *sources = _registers(line)
    sources += [result] * (sum(not isinstance(each, ShiftBy) for each in line.operands) < 3)
    early = sources[:-1] if CHAINING.fullmatch(line.mnemonic) else sources
    early = sources[1:] if EXTENDING.fullmatch(line.mnemonic) else early
    is_quick = QUICK.fullmatch(line.mnemonic) and not isinstance(line.operands[-1], ShiftBy)
    return _Use(line, result, frozenset(sources), frozenset(early), not is_quick)


def _spaced(lines: Sequence[Instruction], last: _Use | None) -> list[Instruction]:
    """Of those that need not wait, take the one with the most waiting still to come after it."""
    uses = list(map(_use, lines))
    urgency = [0] * len(uses)
    for index in reversed(range(len(uses))):
        later = range(index + 1, min(index + WINDOW, len(uses)))
        delays = (
            urgency[k] + uses[k].waits_for(uses[index])
            for k in later
            if uses[k].must_follow(uses[index])
        )
        urgency[index] = max(delays, default=0)
    waiting, order = list(range(len(uses))), []
    while waiting:
        ready = [
            index
            for place, index in enumerate(waiting[:WINDOW])
            if not any(uses[index].must_follow(uses[k]) for k in waiting[:place])
        ]
        chosen = min((uses[k].waits_for(last), -urgency[k], k) for k in ready)[-1]
        waiting.remove(chosen)
        order.append((last := uses[chosen]).line)
    return order


def spaced(lines: Sequence[Instruction]) -> list[Instruction]:
    """Only runs of arithmetic change, so loads stay side by side."""
    result: list[Instruction] = []
    for is_movable, members in groupby(lines, _is_movable):
        run = list(members)
        loaded = _use(result[-1]) if result and result[-1].is_load else None
        result += _spaced(run, loaded) if is_movable else run
    return result
