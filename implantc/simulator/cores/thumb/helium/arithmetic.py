"""Vector arithmetic, comparisons and reductions. r is a core register."""

from typing import Any, NamedTuple

from implantc.simulator.cores.encodings import Encodings
from implantc.simulator.cores.engine.lanes import EVERY_BYTE, LaneOp, Result
from implantc.simulator.cores.engine.operations import PREDICATE, SCRATCH_VECTOR, Op
from implantc.simulator.cores.instruction import (
    UNDEFINED,
    ZERO,
    Constant,
    Effect,
    Kind,
    MicroOp,
    Operand,
)
from implantc.simulator.cores.thumb.helium.lowering import (
    VPT_SHIFT,
    alternate,
    lanewise,
    limits,
    vector,
)
from implantc.simulator.cores.thumb.lowering import ALL_ONES, PC, SP, Site

encodings = Encodings(32)

_MULTIPLIES = range(LaneOp.MULTIPLY, LaneOp.DUAL_SUBTRACT + 1)


class Recipe(NamedTuple):
    """An operation on two sources of one size."""

    operation: LaneOp
    subtracts: bool = False
    saturates: bool = False
    rounds: bool = False
    halves: bool = False
    high: bool = False  # the top half of the product
    doubles: bool = False  # of twice the product; such a one is signed and saturates

    def step(self, at: Site, z: int, u: int, *operands: Any, **fields: int) -> MicroOp:
        size, signed = 1 << z, int(self.doubles or not u)
        fields.setdefault("negated", EVERY_BYTE * self.subtracts)
        if self.saturates or self.doubles:
            fields |= limits(size, signed)
        shift = 8 * size - self.doubles if self.high or self.doubles else int(self.halves)
        fields |= {"signed": signed, "shift": shift, "rounds": int(self.rounds)}
        return lanewise(at, self.operation, size, *operands, **fields)


def _effect(z: int, *steps: MicroOp) -> Effect:
    """No integer instruction has z = 3. The last step chooses the pipe."""
    lanes = steps[-1].lanes
    assert lanes
    multiplies = lanes.operation in _MULTIPLIES
    kind = Kind.VECTOR_MULTIPLY if multiplies else Kind.VECTOR
    return UNDEFINED if z == 3 else Effect(kind, list(steps))


_ADD, _SUBTRACT = Recipe(LaneOp.ADD), Recipe(LaneOp.ADD, subtracts=True)
_MULTIPLY, _SHIFT = Recipe(LaneOp.MULTIPLY), Recipe(LaneOp.SHIFT)
_BITWISE = (LaneOp.AND, LaneOp.AND_NOT, LaneOp.OR, LaneOp.OR_NOT, LaneOp.XOR)
_BY_SIGN = {  # by bits 11 to 8 and 4
    0b0000_0: _ADD._replace(halves=True),
    0b0000_1: _ADD._replace(saturates=True),
    0b0001_0: _ADD._replace(halves=True, rounds=True),
    0b0010_0: _SUBTRACT._replace(halves=True),
    0b0010_1: _SUBTRACT._replace(saturates=True),
    0b0100_0: _SHIFT,
    0b0100_1: _SHIFT._replace(saturates=True),
    0b0101_0: _SHIFT._replace(rounds=True),
    0b0101_1: _SHIFT._replace(rounds=True, saturates=True),
    0b0110_0: Recipe(LaneOp.MAXIMUM),
    0b0110_1: Recipe(LaneOp.MINIMUM),
    0b0111_0: Recipe(LaneOp.DISTANCE),
}
_SIGNLESS = {  # by those and u
    (0b1000_0, 0): _ADD,
    (0b1000_0, 1): _SUBTRACT,
    (0b1001_1, 0): _MULTIPLY,
    (0b1011_0, 0): _MULTIPLY._replace(doubles=True),
    (0b1011_0, 1): _MULTIPLY._replace(doubles=True, rounds=True),
}
_WITH_SCALAR = {  # by bits 16, 12, 8 and 5, and u
    (0b1010, 0): _ADD,
    (0b1110, 0): _SUBTRACT,
    (0b1101, 0): _MULTIPLY,
    (0b1101, 1): Recipe(LaneOp.REVERSE),
    (0b1001, 0): _SIGNLESS[0b1011_0, 0],
    (0b1001, 1): _SIGNLESS[0b1011_0, 1],
    **{(0b0010, u): _BY_SIGN[0b0000_0] for u in (0, 1)},
    **{(0b0110, u): _BY_SIGN[0b0010_0] for u in (0, 1)},
    **{(0b0011, u): _BY_SIGN[0b0000_1] for u in (0, 1)},
    **{(0b0111, u): _BY_SIGN[0b0010_1] for u in (0, 1)},
}
_COMPARISONS = (  # EQ, CS, NE, HI, GE, GT, LT and LE, and whether the operands change places
    (LaneOp.EQUAL, False),
    (LaneOp.NOT_LESS, False),
    (LaneOp.UNEQUAL, False),
    (LaneOp.LESS, True),
    (LaneOp.NOT_LESS, False),
    (LaneOp.LESS, True),
    (LaneOp.LESS, False),
    (LaneOp.NOT_LESS, True),
)


@encodings("111u1111 00zz nnn0 qqq0 oooo 010o mmm0")
def two_vectors(at: Site, u: int, z: int, n: int, q: int, o: int, m: int) -> Effect:
    d, a, b = vector(q), vector(n), vector(m)
    if o == 0b0001_1 and not (u and z):
        return _effect(2, lanewise(at, _BITWISE[4 * u + z], 4, d, a, b))
    recipe = _BY_SIGN.get(o) or _SIGNLESS.get((o, u))
    if recipe is None:
        return UNDEFINED
    a, b = (b, a) if recipe.operation is LaneOp.SHIFT else (a, b)
    return _effect(z, recipe.step(at, z, u, d, a, b))


@encodings("11111111 1011 zz0o qqq0 0ooo o100 mmm0")
def one_vector(at: Site, z: int, o: int, q: int, m: int) -> Effect:
    size, d, a = 1 << z, vector(q), vector(m)
    if o < 3 and size < 8 >> o and (o or q != m):  # VREV64, VREV32 and VREV16
        return _effect(z, lanewise(at, LaneOp.MOVE, size, d, a, flip_a=(8 >> o) - size))
    if o in (8, 9):  # VCLS and VCLZ
        spare = Constant(64 - 8 * size + (o == 8))
        return _effect(z, lanewise(at, LaneOp.LEADING, size, d, a, spare, signed=int(o == 8)))
    if o == 11 and not z:
        return _effect(2, lanewise(at, LaneOp.XOR, 4, d, a, ALL_ONES))
    if o not in (14, 15, 22, 23):
        return UNDEFINED
    recipe = (_SUBTRACT if o & 1 else Recipe(LaneOp.DISTANCE))._replace(saturates=o < 16)
    return _effect(z, recipe.step(at, z, 0, d, ZERO, a))


def _size_and_bits(i: int) -> tuple[int, int]:
    """A shift's constant starts with a one that gives z."""
    z = i.bit_length() - 4
    return z, i - (8 << z)


@encodings("111u1111 10ii iiii qqq0 0ooo 0101 mmm0")
def shift_by_constant(at: Site, u: int, i: int, q: int, o: int, m: int) -> Effect:
    if i < 8 or o in (1, 3) or (o in (4, 6) and not u):
        return UNDEFINED
    (z, bits), d, a = _size_and_bits(i), vector(q), vector(m)
    size, right = 1 << z, (8 << z) - bits
    if o < 4:
        return _effect(
            z, lanewise(at, LaneOp.MOVE, size, d, a, signed=1 - u, shift=right, rounds=o // 2)
        )
    if u and o < 6:  # VSRI and VSLI
        amount, mask = (-right, (1 << bits) - 1) if o == 4 else (bits, -1 << bits)
        shift = lanewise(at, LaneOp.SHIFT, size, SCRATCH_VECTOR, a, Constant(amount))
        return _effect(
            z, shift, lanewise(at, LaneOp.MERGE, size, d, d, SCRATCH_VECTOR, Constant(mask))
        )
    fields = {"signed": int(o == 6 or not u), **(limits(size, not u) if o > 5 else {})}
    return _effect(z, lanewise(at, LaneOp.SHIFT, size, d, a, Constant(bits), **fields))


def _widening(size: int, t: int) -> dict[str, int]:
    return {"pitch": 2 * size, "flip_a": t * size, "flip_b": t * size}


def _shift_long(at: Site, u: int, z: int, q: int, t: int, m: int, bits: int) -> Effect:
    operands = vector(q), vector(m), Constant(bits)
    operation = LaneOp.SHIFT if bits else LaneOp.MOVE
    step = lanewise(at, operation, 1 << z, *operands, signed=1 - u, **_widening(1 << z, t))
    return _effect(z, step)


def _narrow(
    at: Site, z: int, q: int, t: int, m: int, signs: tuple[int, ...], **fields: int
) -> Effect:
    """`signs` say whether the source and the result are signed, if it saturates."""
    if signs:
        fields |= {"signed": signs[0], **limits(1 << z, signs[1])}
    fields |= {"narrows": 1, "written": alternate(1 << z, t)}
    return _effect(z, lanewise(at, LaneOp.MOVE, 2 << z, vector(q), vector(m), **fields))


@encodings("111u1110 101i iiii qqqt 1111 0100 mmm0")
def widen(at: Site, u: int, i: int, q: int, t: int, m: int) -> Effect:
    if i < 8:
        return UNDEFINED
    z, bits = _size_and_bits(i)
    return _shift_long(at, u, z, q, t, m, bits)


@encodings("111u1110 100i iiii qqqt 1111 o100 mmmo")
def shift_and_narrow(at: Site, u: int, i: int, q: int, t: int, o: int, m: int) -> Effect:
    if i < 8:
        return UNDEFINED
    z, bits = _size_and_bits(i)
    signs, rounds = ((1 - u, 1 - u), o) if o < 2 else ((1, 0) if o == 2 else (), u)
    return _narrow(at, z, q, t, m, signs, shift=(8 << z) - bits, rounds=rounds)


@encodings("111u1110 0011 zzo1 qqqt 1110 o000 mmm1")
def resize(at: Site, u: int, z: int, o: int, q: int, t: int, m: int) -> Effect:
    if o == 3 and not u:  # VMAXA and VMINA
        d, size = vector(q), 1 << z
        magnitude = lanewise(at, LaneOp.DISTANCE, size, SCRATCH_VECTOR, vector(m), signed=1)
        extreme = lanewise(at, LaneOp.MINIMUM if t else LaneOp.MAXIMUM, size, d, d, SCRATCH_VECTOR)
        return _effect(z, magnitude, extreme)
    if z > 1 or o == 3:
        return UNDEFINED
    if o == 0:
        return _shift_long(at, u, z, q, t, m, 8 << z)
    return _narrow(at, z, q, t, m, (1 - u, 1 - u) if o == 2 else () if u else (1, 0))


@encodings("111u1110 00zz nnn1 qqqt 1110 0000 mmmh")
def multiply_wide(at: Site, u: int, z: int, n: int, q: int, t: int, m: int, h: int) -> Effect:
    """VMULL, or with h VMULH, which t then rounds."""
    operands = vector(q), vector(n), vector(m)
    if h:
        return _effect(z, _MULTIPLY._replace(high=True, rounds=bool(t)).step(at, z, u, *operands))
    return _effect(z, _MULTIPLY.step(at, z, u, *operands, **_widening(1 << z, t)))


@encodings("111o1110 00zz nnn0 qqqx 1110 0000 mmmr")
def multiply_dual(at: Site, o: int, z: int, n: int, q: int, x: int, m: int, r: int) -> Effect:
    """VQDMLADH and VQDMLSDH. r rounds."""
    recipe = Recipe(LaneOp.DUAL_SUBTRACT if o else LaneOp.DUAL_ADD, doubles=True, rounds=bool(r))
    fields = {"flip_b": x << z, "written": alternate(1 << z, x)}
    return _effect(z, recipe.step(at, z, 0, vector(q), vector(n), vector(m), **fields))


@encodings("111z1110 0011 nnn0 qqqt 1111 0110 rrrr")
@encodings("111z1110 0011 nnn0 qqqt 1111 0000 mmm1")
def double_wide(at: Site, z: int, n: int, q: int, t: int, m: int = -1, r: int = PC) -> Effect:
    size, operands = 2 << z, (vector(q), vector(n), r if m < 0 else vector(m))
    if z and operands[0] in operands[1:]:
        return UNDEFINED
    fields = {"signed": 1, **_widening(size, t), **limits(2 * size, 1)}
    return _effect(z, lanewise(at, LaneOp.DOUBLE_PRODUCT, size, *operands, **fields))


@encodings("111o1110 00zz nnn0 qqqt 1111 0000 mmm0")
def add_complex(at: Site, o: int, z: int, n: int, q: int, t: int, m: int) -> Effect:
    """VHCADD and VCADD, by 90 degrees or with t by 270."""
    fields = {"flip_b": 1 << z, "negated": alternate(1 << z, t)}
    step = _ADD._replace(halves=not o).step(at, z, 0, vector(q), vector(n), vector(m), **fields)
    return UNDEFINED if z == 2 and q == m else _effect(z, step)


@encodings("11111110 0011 nnn1 qqq0 1111 0000 mmm1")
def select(at: Site, n: int, q: int, m: int) -> Effect:
    return _effect(0, lanewise(at, LaneOp.SELECT, 1, vector(q), vector(n), vector(m)))


@encodings("11111110 0kzz nnn1 kkko 1111 o1o0 rrrr")
@encodings("11111110 0kzz nnn1 kkko 1111 o000 mmmo")
def compare(at: Site, k: int, z: int, n: int, o: int, m: int = -1, r: int = PC) -> Effect:
    """VCMP, or VPT if it has a mask. The PC reads as zero."""
    operation, swaps = _COMPARISONS[o]
    operands: list[Operand] = [vector(n), vector(m) if m >= 0 else ZERO if r == PC else r]
    fields = {"signed": o >> 2, "result": Result.PREDICATE}
    step = lanewise(at, operation, 1 << z, PREDICATE, *operands[:: -1 if swaps else 1], **fields)
    if z == 3 or (k and at.in_vpt):
        return UNDEFINED
    return Effect(Kind.VECTOR_MULTIPLY, [step], it_state=k << VPT_SHIFT or None)


@encodings("111u1110 0011 zzo1 qqq1 1110 s110 rrrr")
def shift_by_scalar(at: Site, u: int, z: int, o: int, q: int, s: int, r: int) -> Effect:
    recipe = _SHIFT._replace(rounds=bool(o), saturates=bool(s))
    return _effect(z, recipe.step(at, z, u, vector(q), vector(q), r))


@encodings("111u1110 00zz nnno qqqo 111o 01o0 rrrr")
def with_scalar(at: Site, u: int, z: int, n: int, o: int, q: int, r: int) -> Effect:
    d, a = vector(q), vector(n)
    if recipe := _WITH_SCALAR.get((o, u)):
        return _effect(z, recipe.step(at, z, u, d, a, r))
    if o & 2 or (u and o < 8):
        return UNDEFINED
    # VMLA, VQDMLAH and VQRDMLAH, or the forms of them that add the scalar.
    recipe = Recipe(LaneOp.MULTIPLY_ADD, doubles=o < 8, rounds=o & 9 == 0)
    return _effect(z, recipe.step(at, z, 0, d, a, *((d, r) if o & 4 else (r, d))))


@encodings("111u1110 10zz nnn0 rrrr 1111 0000 mmm1")
def sum_distances(at: Site, u: int, z: int, n: int, r: int, m: int) -> Effect:
    step = Recipe(LaneOp.DISTANCE).step(at, z, u, r, vector(n), vector(m), r, result=Result.SUM)
    return _effect(z, step)


@encodings("111u1110 1110 zzs0 rrrr 1111 o000 mmm0")
def extreme(at: Site, u: int, z: int, s: int, r: int, o: int, m: int) -> Effect:
    """VMAXV and VMINV, or without s those of the magnitudes."""
    size, result = 1 << z, Result.LEAST if o else Result.MOST
    if s:
        return _effect(
            z, lanewise(at, LaneOp.MOVE, size, r, vector(m), r, signed=1 - u, result=result)
        )
    magnitude = lanewise(at, LaneOp.DISTANCE, size, SCRATCH_VECTOR, vector(m), signed=1)
    step = lanewise(at, LaneOp.MOVE, size, r, SCRATCH_VECTOR, r, result=result)
    return UNDEFINED if u else _effect(z, magnitude, step)


def _sum(step: MicroOp, r: int, h: int, a: int) -> Effect:
    """Into even register r, and odd register h unless that is the PC. a adds to what they hold."""
    low, high = 2 * r, 2 * h + 1
    assert step.lanes
    lanes = step.lanes._replace(result=Result.SUM if high == PC else Result.LONG_SUM)
    clear = [] if a or high == PC else [MicroOp(Op.MOVE, low), MicroOp(Op.MOVE, high)]
    step = step._replace(d=low, c=high if high != PC else low if a else ZERO, lanes=lanes)
    return UNDEFINED if high == SP else Effect(Kind.VECTOR_MULTIPLY, [*clear, step])


@encodings("111u1110 1hhh zz01 rrr0 1111 00a0 mmm0")
def sum_lanes(at: Site, u: int, h: int, z: int, r: int, a: int, m: int) -> Effect:
    step = lanewise(at, LaneOp.MOVE, 1 << z, 0, vector(m), signed=1 - u)
    return _sum(step, r, h, a) if z == 2 or (z < 2 and h == 7) else UNDEFINED


@encodings("111u1110 1hhh nnnz rrrx 111b 00a0 mmms")
def sum_products(
    at: Site, u: int, h: int, n: int, z: int, r: int, x: int, b: int, a: int, m: int, s: int
) -> Effect:
    """s subtracts the odd products. b means bytes in a word's sum, and in a pair's it means words
    whose products are rounded to 56 bits. u stands for b when s is set.
    """
    if s and b:
        return UNDEFINED
    u, b = (0, u) if s else (u, b)
    if (b and z) or (u and x):
        return UNDEFINED
    size = (1 if h == 7 else 4) if b else 2 << z
    fields = {"signed": 1 - u, "flip_a": x * size, "negated": s * alternate(size, 1)}
    fields |= {"shift": 8, "rounds": 1} if b and h != 7 else {}
    return _sum(lanewise(at, LaneOp.MULTIPLY, size, 0, vector(n), vector(m), **fields), r, h, a)
