"""Compiles a loop to Cortex-M0+ assembly, one element a turn.

Eight registers can compute. Each array is reached as its end plus a negative index that counts up
to zero, so pointers never move and can wait in the high registers or on the stack.
"""

import contextlib
from collections import Counter
from collections.abc import Sequence

from implantc.firmware_gen.assembly import REGISTERS, SKIP, Assembly, constant, substituted
from implantc.firmware_gen.loops import machine
from implantc.firmware_gen.loops.frame import LOADS, Frame
from implantc.firmware_gen.loops.machine import Op, OutOfRegisters
from implantc.firmware_gen.loops.selection import Selector, Sum, Term
from implantc.firmware_gen.loops.shortcuts import Shortcut
from implantc.firmware_gen.memory import Place
from implantc.firmware_gen.schedule import Loop
from implantc.firmware_gen.unit import Unit
from implantc.ir.graph import Operator
from implantc.ir.program import Operand

LOW_REGISTERS, HIGH_REGISTERS = REGISTERS[:8], ["r12", "lr", "r8", "r9", "r10", "r11"]
MOST_LINES = 800  # which a branch can span
SHORT_TURN = 64  # lines, up to which a turn is unrolled: conditional branches reach 128
SPIKE = "<spike>"  # stands for the label of the work for a spike


class Thumb1Frame(Frame):
    def constant_lines(self, value: int) -> list[str]:
        value = (value + 2**31) % 2**32 - 2**31
        return constant("{}", value) if value >= 0 else [*constant("{}", ~value), "mvns {}, {}"]

    def constant(self, value: int) -> str:
        return self.emit(f"movs {{}}, #{value}") if 0 <= value < 256 else super().constant(value)

    def offset_lines(self, register: str, offset: int) -> list[str]:
        if offset == 0:
            return [f"mov {{}}, {register}"]
        return [*self.constant_lines(offset), f"adds {{}}, {register}"]

    def fetch_lines(self, place: Place) -> list[str]:
        load = "ldrh" if place.dtype.itemsize == 2 else LOADS[place.dtype.name]
        return [f"{load} {{}}, [{{}}]", *["sxth {}, {}"] * (load == "ldrh")]

    def address(self, place: Place, offset: int, row: Operand = 0) -> tuple[str, object]:
        size, length = place.dtype.itemsize, self.loop.size * place.dtype.itemsize
        parameter, start = self.base(place)
        start += length * (1 + (row if isinstance(row, int) else 0))
        key = parameter, start, isinstance(row, str) and row
        if key not in self.lasting:
            lines = self.pointing(parameter, start)
            if isinstance(row, str):
                number = self.emit(*self.fetching(row), once=True)
                moved = self.emit(*self.constant_lines(length), f"muls {{}}, {number}", once=True)
                lines.append(f"adds {{}}, {moved}")
            self.keep(key, *lines, remark=f"an end in {self.describe(place)}")
        if ("index", size) not in self.lasting:
            self.strides[
                self.keep(("index", size), *self.constant_lines(-length), remark="counts up to 0")
            ] = size
        return f"[{self.lasting[key]}, {self.lasting['index', size]}]", place.array


class Thumb1Selector(Selector):
    def _term(self, term: Term) -> str:
        if term.factor:
            return self.emit(f"mov {{}}, {term.register}", f"muls {{}}, {term.factor}")
        if not term.shift:
            return term.register
        kind, amount = term.shift[2:].split()
        return self.emit(f"{kind}s {{}}, {term.register}, {amount}")

    def _accumulated(self, total: str, term: Term) -> str:
        return self.emit(f"{'subs' if term.negative else 'adds'} {{}}, {total}, {self._term(term)}")

    def _moved(self, total: str, amount: int) -> str:
        if abs(amount) < 256:
            mnemonic = "adds" if amount > 0 else "subs"
            return self.emit(f"mov {{}}, {total}", f"{mnemonic} {{}}, #{abs(amount)}")
        return self._accumulated(total, Term(self.frame.constant(amount)))

    def _flexible(self, operand: Operand) -> str:
        return (
            f"#{operand}"
            if isinstance(operand, int) and 0 <= operand < 256
            else self.register(operand)
        )

    def _bounded(self, register: str, limit: Operand, beyond: str) -> str:
        bound, within = self._flexible(limit), {"lt": "ge", "gt": "le"}[beyond]
        fix = f"b{within} {SKIP}f", f"movs {{}}, {bound}", f"{SKIP}:"
        return self.emit(f"mov {{}}, {register}", f"cmp {{}}, {bound}", *fix)

    def _gated(self, x: str, margin: str, *, opens: bool) -> str:
        mask = self.emit(f"asrs {{}}, {margin}, #31")
        return self.emit(f"mov {{}}, {x}", f"{'ands' if opens else 'bics'} {{}}, {mask}")

    def _rectified(self, register: str) -> str:
        return self._gated(register, register, opens=False)

    def _saturated(self, source: Operand, signed: bool, bits: int) -> str:
        x, bounds = self.register(source), self.unit.interval(source)
        if not signed:
            x = self._rectified(x) if bounds.low < 0 else x
            if bounds.high < 2**bits:
                return x
            test = [f"lsrs {self.frame.fresh()}, {{}}, #{bits}", f"beq {SKIP}f"]
            return self.emit(f"mov {{}}, {x}", *test, *constant("{}", 2**bits - 1), f"{SKIP}:")
        spare, unused = self.frame.fresh(), 32 - bits
        kept = [f"lsls {spare}, {{}}, #{unused}", f"asrs {spare}, #{unused}"]
        test = [*([f"sxth {spare}, {{}}"] if bits == 16 else kept), f"cmp {spare}, {{}}"]
        fix = ("asrs {}, #31", *constant(spare, 2 ** (bits - 1) - 1), f"eors {{}}, {spare}")
        return self.emit(f"mov {{}}, {x}", *test, f"beq {SKIP}f", *fix, f"{SKIP}:")

    def _indexed(self, place: Place, index: str) -> str:
        scale = place.dtype.itemsize.bit_length() - 1
        index = self._term(Term(index, f", lsl #{scale}" if scale else ""))
        return self.emit(f"{LOADS[place.dtype.name]} {{}}, [{self.frame.origin(place)}, {index}]")

    def _low_bits(self, register: str, bits: int) -> str:
        if bits == 8:
            return self.emit(f"uxtb {{}}, {register}")
        return self.emit(f"lsls {{}}, {register}, #{32 - bits}", f"lsrs {{}}, #{32 - bits}")

    def _halfword(self, pointer: str, offset: int) -> str:
        return self.emit(f"ldrh {{}}, [{pointer}, #{offset}]", "sxth {}, {}")

    def _choice(self, test: str, true: str, false: str, chosen: str, other: str) -> Sum:
        fix = f"b{true} {SKIP}f", f"movs {{}}, {other}", f"{SKIP}:"
        return Sum.of(self.emit(f"movs {{}}, {chosen}", test, *fix))

    def _leak(self, x: str, factor: str) -> Sum:
        sign = self._term(Term(x, ", lsr #31"))
        return Sum.of(self._term(Term(x, factor=factor)), ", asr #16").plus(Sum.of(sign))


def _housed(ops: Sequence[Op], frame: Frame, homes: dict[str, str]) -> list[Op]:
    """Fetch each use of a value from its home, a high register or a stack slot, and store it."""
    result = []
    for op in ops:
        copies = {each: frame.fresh() for each in op.registers if each in homes}
        renamed = [substituted(machine.VIRTUAL, copies, line) for line in op.lines]
        moves = {
            each: f"{'ldr' if homes[each][0] == '[' else 'mov'} {copy}, {homes[each]}"
            for each, copy in copies.items()
        }
        result += [Op([move]) for each, move in moves.items() if each != op.result]
        result.append(Op(renamed, remark=op.remark))
        if op.result is not None and op.result in homes:
            home, copy = homes[op.result], copies[op.result]
            result.append(Op([f"str {copy}, {home}" if home[0] == "[" else f"mov {home}, {copy}"]))
    return result


def _blocks(frame: Frame, shortcut: Shortcut | None) -> list[list[Op]]:
    """The head of a turn with any branch, the work for a spike, and the rest of the turn."""
    selector = Thumb1Selector(frame, 0)
    selector.run(shortcut.before if shortcut else frame.loop.body)
    if shortcut is None:
        return [machine.scheduled(frame.take(), 0), [], []]
    comparison = selector.test(shortcut.spike)
    head = [*machine.scheduled(frame.take(), 0), Op([comparison, f"bgt {SPIKE}"])]
    with frame.rarely():
        selector.copy().run(shortcut.spiking)
    spiking = frame.take()
    selector.run(shortcut.quiet)
    return [head, spiking, frame.take()]


def _assembled(frame: Frame, blocks: list[list[Op]], in_low: int) -> list[str]:
    """Keep the indexes and the `in_low` most used other values in low registers."""
    uses = Counter(each for op in (*blocks[0], *blocks[2]) for each in op.registers)
    others = sorted(set(frame.lasting.values()) - set(frame.strides), key=lambda v: (-uses[v], v))
    slots = [f"[sp, #{4 * k}]" for k in range(len(others) - in_low - len(HIGH_REGISTERS))]
    homes = dict(zip(others[in_low:], [*HIGH_REGISTERS, *slots], strict=False))
    setup, head, spiking, quiet = (_housed(ops, frame, homes) for ops in (frame.setup, *blocks))
    ending = [Op([f"adds {index}, #{size}"]) for index, size in frame.strides.items()]
    lasting = set(frame.lasting.values()) - set(homes)
    linear = [*setup, *head, *spiking, *quiet, *ending]
    assigned = machine.allocated(linear, frame.fixed, lasting, LOW_REGISTERS)
    code, rare = Assembly(machine.rendered(setup, assigned)), []
    turn = machine.rendered([*head, *quiet], assigned)
    short = [n for n in (4, 2) if n * len(turn) <= SHORT_TURN and frame.loop.size % n == 0]
    code.place(first := code.label("turn"))
    for _ in range(1 if frame.unit.goal.small else max(short, default=1)):
        spike, join = code.label("spike"), code.label("rejoin")
        code(*(line.replace(SPIKE, spike) for line in turn), *[f"{join}:"] * bool(spiking))
        code(*machine.rendered(ending, assigned))
        rare += [f"{spike}:", *machine.rendered(spiking, assigned), f"b {join}"] if spiking else []
    code.repeat_unless_equal(first)
    code("return", *rare)
    return code.as_function(4 * len(slots), thumb2=False)


def compile_loop(
    unit: Unit, loop: Loop, shortcut: Shortcut | None, parameters: list[str]
) -> list[str] | None:
    """Return the body of a naked function, or None where C has to do."""
    if any(getattr(each, "operator", None) is Operator.DIVIDE for each in loop.body):
        return None
    frame = Thumb1Frame(unit, loop, parameters, hoists=len(REGISTERS))
    # A conditional branch has to reach past the quiet part.
    blocks = _blocks(frame, shortcut if shortcut and len(shortcut.quiet) <= 5 else None)
    if 2 * sum(len(op.lines) for block in blocks for op in block) > MOST_LINES:
        return None
    for in_low in reversed(range(len(LOW_REGISTERS) - len(frame.strides))):
        with contextlib.suppress(OutOfRegisters):
            return _assembled(frame, blocks, in_low)
    return None
