"""Traces as one function of LLVM assembly, which starts at a row and returns where it stopped.

Every result is stored at once, so the interpreter can take over at any row.
"""

from collections.abc import Callable
from typing import Any

from implantc.simulator.cores.engine.integers import INT32_MAX, INT32_MIN
from implantc.simulator.cores.engine.layout import CACHE_TAGS, ROW, Control
from implantc.simulator.cores.engine.operations import (
    ACCUMULATE,
    DISCARD,
    FLAGS,
    HALFWORD,
    REGISTER_COUNT,
    SIGNED,
    Op,
)
from implantc.simulator.cores.instruction import STORES, WIDTHS
from implantc.simulator.cores.native.values import Listing, Value, arithmetic
from implantc.simulator.cores.table import Table

FUNCTION = "traces"
_ARRAYS = "rows", "registers", "memory", "counts", "control"

signed, unsigned, rotate = arithmetic.signed, arithmetic.unsigned, arithmetic.rotate
amount, clamp, noted = arithmetic.shift_amount, arithmetic.clamp, arithmetic.note_overflow


class _Registers:
    """The register file. It remembers what it has read or written."""

    def __init__(self, listing: Listing, table: Table) -> None:
        self.listing, self.constants = listing, table.registers
        self.known: dict[int, Value] = {}
        self.is_frozen: Value | None = None  # while it is 1, writes change nothing

    def __getitem__(self, register: int) -> Value:
        if register >= REGISTER_COUNT:
            return self.listing.constant(self.constants[register])
        if register not in self.known:
            self.known[register] = self.listing.load("registers", 4 * register, 32)
        return self.known[register]

    def __setitem__(self, register: int, value: Value) -> None:
        if register != DISCARD:
            if self.is_frozen is not None:
                value = self.is_frozen.choose(self[register], value)
            self.listing.store("registers", 4 * register, 32, value)
            self.known[register] = signed(value, 32)


def _with_flags(r: _Registers, value: Value, flags: Value) -> Value:
    r[FLAGS] = flags
    return value


def _carry(r: _Registers) -> Value:
    return r[FLAGS] >> 1 & 1


# Of the registers, a, b, c and n, as in engine.inner_loop.
_RESULTS: dict[int, Callable[[_Registers, Any, Any, Any, int], Value]] = {
    Op.MOVE: lambda r, a, b, c, n: a,
    Op.ADD: lambda r, a, b, c, n: a + b,
    Op.SUBTRACT: lambda r, a, b, c, n: a - b,
    Op.AND: lambda r, a, b, c, n: a & b,
    Op.AND_NOT: lambda r, a, b, c, n: a & ~b,
    Op.OR: lambda r, a, b, c, n: a | b,
    Op.XOR: lambda r, a, b, c, n: a ^ b,
    Op.SHIFT_LEFT: lambda r, a, b, c, n: a << amount(b),
    Op.SHIFT_RIGHT: lambda r, a, b, c, n: unsigned(a) >> amount(b),
    Op.SHIFT_RIGHT_SIGNED: lambda r, a, b, c, n: a >> amount(b),
    Op.ROTATE: lambda r, a, b, c, n: rotate(a, b),
    Op.ADD_LEFT: lambda r, a, b, c, n: a + (b << n),
    Op.ADD_RIGHT_SIGNED: lambda r, a, b, c, n: a + (b >> n),
    Op.MERGE: lambda r, a, b, c, n: a ^ (a ^ rotate(b, n)) & c,
    Op.EXTRACT_SIGNED: lambda r, a, b, c, n: signed(a >> n, b),
    Op.LESS: lambda r, a, b, c, n: a < b,
    Op.LESS_UNSIGNED: lambda r, a, b, c, n: unsigned(a) < unsigned(b),
    Op.LEADING_ZEROS: lambda r, a, b, c, n: (
        r.listing.value(f"call i64 @llvm.ctlz.i64(i64 {unsigned(a)}, i1 0)") - 32
    ),
    Op.MULTIPLY: lambda r, a, b, c, n: a * b,
    Op.MULTIPLY_ADD: lambda r, a, b, c, n: c + a * b,
    Op.MULTIPLY_SUBTRACT: lambda r, a, b, c, n: c - a * b,
    Op.MULTIPLY_HIGH: lambda r, a, b, c, n: c + (a * b + (n << 31) >> 32),
    Op.CLAMP: lambda r, a, b, c, n: clamp(r, a >> n, b, c),
    Op.CLAMP_HALVES: lambda r, a, b, c, n: arithmetic.clamp_halves(r, a, b, c),
    Op.ADD_SATURATING: lambda r, a, b, c, n: clamp(r, a + b, INT32_MIN, INT32_MAX),
    Op.SUBTRACT_SATURATING: lambda r, a, b, c, n: clamp(r, a - b, INT32_MIN, INT32_MAX),
    Op.MULTIPLY_HALVES: lambda r, a, b, c, n: noted(r, c + arithmetic.half_product(a, b, n)),
    Op.MULTIPLY_BY_HALF: lambda r, a, b, c, n: noted(r, c + (a * signed(b >> n * 16, 16) >> 16)),
    Op.DUAL_ADD: lambda r, a, b, c, n: noted(r, c + arithmetic.dual_product(a, b, 1)),
    Op.DUAL_SUBTRACT: lambda r, a, b, c, n: noted(r, c + arithmetic.dual_product(a, b, -1)),
    Op.UNPACK_SIGNED: lambda r, a, b, c, n: arithmetic.unpack_signed(a, rotate(b, n)),
    Op.UNPACK_UNSIGNED: lambda r, a, b, c, n: arithmetic.unpack_unsigned(a, rotate(b, n)),
    Op.LANES: lambda r, a, b, c, n: arithmetic.lanes(r, a, b, n, 16 if n & HALFWORD else 8),
    Op.ADD_FLAGS: lambda r, a, b, c, n: _with_flags(r, a + b, arithmetic.add_flags(a, b, 0)),
    Op.SUBTRACT_FLAGS: lambda r, a, b, c, n: _with_flags(r, a - b, arithmetic.add_flags(a, ~b, 1)),
    Op.ADD_CARRY: lambda r, a, b, c, n: a + b + _carry(r),
    Op.ADD_CARRY_FLAGS: lambda r, a, b, c, n: _with_flags(
        r, a + b + _carry(r), arithmetic.add_flags(a, b, _carry(r))
    ),
    Op.SELECT: lambda r, a, b, c, n: (n >> r[FLAGS] & 1).choose(a, b),
    Op.SET_NZ: lambda r, a, b, c, n: _with_flags(r, a, r[FLAGS] & 3 | arithmetic.nz_flags(a)),
    Op.SET_CARRY: lambda r, a, b, c, n: arithmetic.set_carry(r, a >> n),
}
_TAKEN: dict[int, Callable[[_Registers, Any, Any, int], Value]] = {
    Op.BRANCH: lambda r, a, b, n: r.listing.constant(1),
    Op.BRANCH_IF: lambda r, a, b, n: n >> r[FLAGS] & 1,
    Op.BRANCH_EQUAL: lambda r, a, b, n: a == b,
    Op.BRANCH_NOT_EQUAL: lambda r, a, b, n: a != b,
    Op.BRANCH_LESS: lambda r, a, b, n: a < b,
    Op.BRANCH_NOT_LESS: lambda r, a, b, n: a >= b,
    Op.BRANCH_LESS_UNSIGNED: lambda r, a, b, n: unsigned(a) < unsigned(b),
    Op.BRANCH_NOT_LESS_UNSIGNED: lambda r, a, b, n: unsigned(a) >= unsigned(b),
}
_CHECKS = Op.FETCH, Op.WAIT_FOR_DATA, Op.MARK_STACK
BRANCHES = [*_TAKEN, Op.JUMP]
KNOWN = [*_RESULTS, *BRANCHES, *WIDTHS, *_CHECKS, Op.SKIP_IF, Op.MULTIPLY_LONG]


def translate(table: Table, traces: list[range]) -> str:
    function = _Function(table, {trace.start for trace in traces})
    for trace in traces:
        function.add(trace)
    arrays = ", ".join(f"ptr noalias %{name}" for name in _ARRAYS)
    entries = " ".join(f"i64 {trace.start}, label %row{trace.start}" for trace in traces)
    return "\n".join(
        [
            "declare i64 @llvm.ctlz.i64(i64, i1)",
            f"define i64 @{FUNCTION}(i64 %start, {arrays}) nounwind {{",
            f"switch i64 %start, label %row{traces[0].start} [{entries}]",
            *function.listing.lines,
            *(f"stop{index}: ret i64 {index}" for index in sorted(function.stops)),
            '}\n!0 = !{!"branch_weights", i32 1000, i32 1}',
        ]
    )


class _Function:
    def __init__(self, table: Table, starts: set[int]) -> None:
        self.table, self.starts = table, starts
        self.listing, self.stops = Listing(), set[int]()
        self.r = _Registers(self.listing, table)
        self.index = 0  # of the row in hand

    def add(self, trace: range) -> None:
        self.r.known = {}
        self.listing.lines.append(f"row{trace.start}:")
        self._rows(trace)
        self.listing.lines.append(f"ret i64 {trace.stop}")

    def _rows(self, rows: range) -> None:
        after = rows.start
        for self.index in rows:
            row = self.table.rows[self.index]
            if self.index < after:
                continue
            if row["op"] != Op.SKIP_IF:
                self._row(*(int(row[field]) for field in ("op", "d", "a", "b", "c", "n")))
                continue
            after = int(row["offset"])
            self._skip(_TAKEN[Op.BRANCH_IF](self.r, 0, 0, int(row["n"])), after, rows.stop)

    def _skip(self, skips: Value, after: int, stop: int) -> None:
        """Arithmetic that costs the same either way needs no branch for data to mispredict."""
        r, rows, zone = self.r, self.table.rows, range(self.index + 1, min(after, stop))
        if after >= stop:
            self._branch(skips, None)
            self._rows(zone)
        elif not rows["span"][self.index] and all(rows["op"][each] in _RESULTS for each in zone):
            r.is_frozen = skips
            self._rows(zone)
            r.is_frozen = None
        else:
            before = r.known.copy()
            self._branch(skips, after)
            self._rows(zone)
            r.known = {at: was for at, was in before.items() if r.known[at] is was}
            self.listing.lines += [f"br label %row{after}", f"row{after}:"]

    def _row(self, op: int, d: int, first: int, second: int, third: int, n: int) -> None:
        r, row = self.r, self.table.rows[self.index]
        a, b = r[first], r[second]
        if op in _RESULTS:
            r[d] = _RESULTS[op](r, a, b, r[third], n)
        elif op in _TAKEN:
            target = int(row["offset"])
            self._branch(_TAKEN[op](r, a, b, n), target if target in self.starts else None)
        elif op == Op.JUMP:
            for address, target in self.table.landings.tolist():
                if target in self.starts:
                    self._branch(unsigned(a) == address, target)
            self._require(self.listing.constant(0))
        elif op == Op.MULTIPLY_LONG:
            value = a * b if n & SIGNED else unsigned(a) * unsigned(b)
            value = value + (r[third] << 32 | unsigned(r[d])) if n & ACCUMULATE else value
            r[third], r[d] = value >> 32, value
        elif op == Op.FETCH:
            self._require(self._control(int(self.table.registers[second])) == a)
        elif op == Op.WAIT_FOR_DATA:
            self._position(a + b, 1)
            ends = (unsigned(a + b) + byte for byte in {0, n - 1})
            hit, *other = map(self._is_cached, ends)
            self._require((self._field("offset") == 0) | (hit & other[0] if other else hit))
        elif op == Op.MARK_STACK:
            depth = unsigned(self._control(Control.STACK_TOP) - a)
            self._require(self._control(Control.STACK_DEPTH) >= depth)
        else:
            width = WIDTHS[Op(op)]
            offset = self._position(a + b, width) + self._field("offset")
            if op in STORES:
                self.listing.store("memory", offset, 8 * width, r[third])
            else:
                extension = "zext" if op in (Op.LOAD_BYTE, Op.LOAD_HALF) else "sext"
                r[d] = self.listing.load("memory", offset, 8 * width, extension)

    def _control(self, slot: Any) -> Value:
        return self.listing.load("control", slot * 8, 64)

    def _field(self, name: str) -> Value:
        """Of this row, as the interpreter last left it."""
        offset = self.index * ROW.itemsize + ROW.fields[name][1]  # type: ignore[index]
        return self.listing.load("rows", offset, 32, "sext" if name == "span" else "zext")

    def _position(self, address: Value, width: int) -> Value:
        """The distance of an address into the row's region, where it must lie and be aligned."""
        position: Value = unsigned(address - self._field("first"))
        self._require(position | (address & width - 1) << 32 < self._field("span"))
        return position

    def _is_cached(self, address: Value) -> Any:
        line = address >> self._control(Control.LINE_SHIFT)
        return self._control((line & self._control(Control.DATA_LINE_MASK)) + CACHE_TAGS) == line

    def _require(self, holds: Value) -> None:
        """Go on if it holds, and else leave this row to the interpreter."""
        self.stops.add(self.index)
        test, on = holds.test(), self.listing.name()
        self.listing.lines += [f"br i1 {test}, label %{on}, label %stop{self.index}, !prof !0"]
        self.listing.lines += [f"{on}:"]

    def _branch(self, is_taken: Value, target: int | None) -> None:
        listing = self.listing
        if target is None:
            self._require(is_taken == 0)
            return
        test, taken, on = is_taken.test(), listing.name(), listing.name()
        listing.lines += [f"br i1 {test}, label %{taken}, label %{on}", f"{taken}:"]
        cycles = self._control(Control.CYCLES) + int(self.table.rows["span"][self.index])
        self._require(self._control(Control.CYCLE_LIMIT) >= cycles)
        listing.store("control", 8 * Control.CYCLES, 64, cycles)
        listing.store("counts", 8 * self.index, 64, listing.load("counts", 8 * self.index, 64) + 1)
        listing.lines += [f"br label %row{target}", f"{on}:"]
