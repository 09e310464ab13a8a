"""Vector loads and stores.

o loads, y is log2 of an element's bytes in memory, a adds the offset, p applies it before the
access and w writes the address back.
"""

from implantc.simulator.cores.encodings import Encodings
from implantc.simulator.cores.engine.lanes import VECTOR_BYTES, LaneOp, Lanes
from implantc.simulator.cores.engine.operations import DISCARD, Op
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
    alternate,
    insert,
    lanewise,
    predicates,
    vector,
)
from implantc.simulator.cores.thumb.lowering import FIRST, Site, access

encodings = Encodings(32)

# The words of memory that each instruction of a VLD2 or VLD4 moves, and likewise for stores.
_INTERLEAVED_WORDS = {
    2: ((0, 1, 6, 7), (2, 3, 4, 5)),
    4: ((0, 1, 10, 11), (2, 3, 12, 13), (4, 5, 14, 15), (6, 7, 8, 9)),
}


def _move(op: Op, q: int, base: Operand, offset: Operand, lanes: Lanes) -> MicroOp:
    d, c = (vector(q), ZERO) if op in (Op.LOAD_VECTOR, Op.GATHER) else (DISCARD, vector(q))
    return MicroOp(op, d, base, offset, c, lanes=lanes)


@encodings("111u1100 100o nnnn qqq0 111z zy0y mmms")
def gather(at: Site, u: int, o: int, n: int, q: int, z: int, y: int, m: int, s: int) -> Effect:
    """s scales the offsets."""
    is_legal = (q != m and (u or y < z)) if o else not u
    if not is_legal or y > z or (s and not y) or (z == 3 and y < 3):
        return UNDEFINED
    lanes = Lanes(1 << y, 1 << z, 1 - u, s * y, predicates(at))
    return Effect(Kind.GATHER, [_move(Op.GATHER if o else Op.SCATTER, q, n, vector(m), lanes)])


@encodings("111u110p a0wo ynnn qqq0 111z ziii iiii")
def resizing(at: Site, u: int, y: int, z: int, o: int, **fields: int) -> Effect:
    if not y < z < 3 or (u and not o):
        return UNDEFINED
    return _contiguous(Lanes(1 << y, 1 << z, 1 - u, 0, predicates(at)), o, **fields)


@encodings("1110110p a0wo nnnn qqq1 111z ziii iiii")
def whole(at: Site, z: int, o: int, **fields: int) -> Effect:
    lanes = Lanes(1 << z, 1 << z, predicates=predicates(at))
    return UNDEFINED if z == 3 else _contiguous(lanes, o, **fields)


def _contiguous(lanes: Lanes, o: int, p: int, a: int, w: int, n: int, q: int, i: int) -> Effect:
    offset = Constant((i if a else -i) * lanes.size)
    step = _move(Op.LOAD_VECTOR if o else Op.STORE_VECTOR, q, n, offset if p else ZERO, lanes)
    steps = [step, *[MicroOp(Op.ADD, n, n, offset)] * w]
    return Effect(Kind.VECTOR_ACCESS, steps) if p or w else UNDEFINED


@encodings("11111101 a0wo mmm0 qqq1 111z 0iii iiii")
def gather_from_vector(at: Site, a: int, w: int, o: int, m: int, q: int, z: int, i: int) -> Effect:
    """Each lane of m is an address. z moves doublewords."""
    size, m = 4 << z, vector(m)
    offset = Constant((i if a else -i) * size)
    step = _move(
        Op.GATHER if o else Op.SCATTER, q, offset, m, Lanes(size, size, 0, 0, predicates(at))
    )
    stepped = {"written": alternate(4, 0)} if z else {}
    write_back = lanewise(at, LaneOp.ADD, 4, m, m, offset, predicates=0, **stepped)
    return UNDEFINED if step.d == m else Effect(Kind.GATHER, [step, *[write_back] * w])


@encodings("11111100 10wo nnnn qqq1 111z zkk0 000f")
def interleaved(at: Site, w: int, o: int, n: int, q: int, z: int, k: int, f: int) -> Effect:
    """Part k of a transfer of two vectors, or with f of four. Nothing predicates it."""
    ways, size = 2 << f, 1 << z
    if z == 3 or k >= ways or q + ways > 8 or at.in_vpt:
        return UNDEFINED
    steps = []
    for word in _INTERLEAVED_WORDS[ways][k]:
        moves = []
        for byte in range(0, 4, size):
            lane, way = divmod((4 * word + byte) // size, ways)
            first, place = vector(q + way), lane * size
            if o:
                moves.append(insert(first, place, size, FIRST, byte))
            else:
                moves.append(insert(FIRST, byte, size, first + place // 4, place % 4))
        move = access(Op.LOAD_WORD if o else Op.STORE_WORD, FIRST, n, Constant(4 * word))
        steps += [move, *moves] if o else [*moves, move]
    write_back = MicroOp(Op.ADD, n, n, Constant(ways * VECTOR_BYTES))
    return Effect(Kind.VECTOR_ACCESS, [*steps, *[write_back] * w])
