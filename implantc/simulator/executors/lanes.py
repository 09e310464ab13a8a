"""Sixteen 32-bit integers at once, in LLVM's vector type, which it maps to any processor.

A loop that numba vectorises by itself first tests its arrays for overlap and ends on single
elements. For the few dozen elements of a layer, that costs more than the work.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

WIDTH = 16
intrinsic: Any = extending.intrinsic  # its stubs count the typing context as an argument

_WORD, _LONG = ir.IntType(32), ir.IntType(64)
_WORDS, _HALVES = ir.VectorType(_WORD, WIDTH), ir.VectorType(ir.IntType(16), 2 * WIDTH)


class _LanesType(types.Type):
    pass


@extending.register_model(_LanesType)
class _LanesModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _WORDS)


_LANES = _LanesType("lanes")


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    memory = context.make_array(signature.args[0])(context, builder, arguments[0])
    if context.enable_boundscheck:  # under NUMBA_BOUNDSCHECK, as for any other index
        last = builder.add(arguments[1], _LONG(WIDTH - 1))
        cgutils.do_boundscheck(context, builder, last, memory.nitems)
    return builder.bitcast(builder.gep(memory.data, [arguments[1]]), _WORDS.as_pointer())


def _picked(builder: Any, first: Any, second: Any, indexes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_WORD, len(indexes))(indexes))


@intrinsic
def load(_: Any, memory: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments), align=4)

    return _LANES(memory, types.uint64), generate


@intrinsic
def store(_: Any, memory: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments), align=4)

    return types.none(memory, types.uint64, _LANES), generate


@intrinsic
def picked(_: Any, memory: Any, address: Any, indexes: Any) -> Any:
    """memory[address + index] for each lane's index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        table, result = builder.gep(array.data, [arguments[1]]), _WORDS(None)
        for lane in map(_WORD, range(WIDTH)):
            index = builder.zext(builder.extract_element(arguments[2], lane), _LONG)
            result = builder.insert_element(result, builder.load(builder.gep(table, [index])), lane)
        return result

    return _LANES(memory, types.uint64, _LANES), generate


def _of_one(result: Any, operand: Any, build: Callable[[Any, Any], Any]) -> Any:
    return intrinsic(
        lambda _, a: (result(operand), lambda _, builder, __, values: build(builder, *values))
    )


def _of_two(build: Callable[[Any, Any, Any], Any]) -> Any:
    signature = _LANES(_LANES, _LANES)
    return intrinsic(
        lambda _, a, b: (signature, lambda _, builder, __, values: build(builder, *values))
    )


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_WORDS(None), number, _WORD(0))
    return _picked(builder, first, first, [0] * WIDTH)


def _nonzero(builder: Any, value: Any) -> Any:
    bits = builder.bitcast(builder.icmp_signed("!=", value, _WORDS(None)), ir.IntType(WIDTH))
    return builder.zext(bits, _LONG)


def _halves(builder: Any, first: Any, second: Any) -> Any:
    both = _picked(builder, first, second, list(range(2 * WIDTH)))
    return builder.bitcast(builder.trunc(both, _HALVES), _WORDS)


def _dot_halves(builder: Any, a: Any, b: Any) -> Any:
    wide = ir.VectorType(_WORD, 2 * WIDTH)
    products = builder.mul(*(builder.sext(builder.bitcast(each, _HALVES), wide) for each in (a, b)))
    parts = (_picked(builder, products, products, list(range(k, 2 * WIDTH, 2))) for k in (0, 1))
    return builder.add(*parts)


def _compared(relation: str) -> Any:
    return _of_two(lambda builder, a, b: builder.zext(builder.icmp_signed(relation, a, b), _WORDS))


def _extreme(relation: str) -> Any:
    return _of_two(lambda builder, a, b: builder.select(builder.icmp_signed(relation, a, b), a, b))


spread = _of_one(_LANES, types.int32, _spread)
nonzero = _of_one(types.uint64, _LANES, _nonzero)  # a bit for each lane
count_bits = _of_one(types.int64, types.uint64, ir.IRBuilder.ctpop)
lowest_bit = _of_one(types.uint64, types.uint64, lambda b, bits: b.cttz(bits, ir.IntType(1)(1)))
add, subtract, multiply = map(_of_two, (ir.IRBuilder.add, ir.IRBuilder.sub, ir.IRBuilder.mul))
shift, masked = _of_two(ir.IRBuilder.ashr), _of_two(ir.IRBuilder.and_)
greater, equal = _compared(">"), _compared("==")
larger, smaller = _extreme(">"), _extreme("<")
halves = _of_two(_halves)  # of 32 elements that fit 16 bits, two to a lane
dot_halves = _of_two(_dot_halves)  # in each lane, the sum of its two halves' products
