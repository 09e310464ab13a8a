"""Sixteen 64-bit lanes as one numba value, which LLVM keeps in the host's vector registers.

Python's operators work lane by lane, and an integer operand stands for itself in every lane. A
comparison gives -1 or 0. Shifts use the low six bits of their amount.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, datamodel, imputils, typing

from implantc.simulator.cores.engine.primitives import intrinsic

COUNT = 16
_INDEX, _LONG = ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_LONG, COUNT)


class _Lanes(types.Type):
    pass


LANES = _Lanes("lanes")
_numba: Any = datamodel, imputils, typing.templates  # none of them has usable stubs
_models, _lowering, _templates = _numba


@_models.register_default(_Lanes)
class _Model(_models.models.PrimitiveModel):  # type: ignore[name-defined]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _from_words(builder: Any, words: list[Any]) -> Any:
    """Each word fills an equal share of the lanes."""
    short = ir.VectorType(_LONG, len(words))(None)
    for index, word in enumerate(words):
        short = builder.insert_element(short, word, _INDEX(index))
    choice = ir.VectorType(_INDEX, COUNT)([lane * len(words) // COUNT for lane in range(COUNT)])
    return builder.shuffle_vector(short, short, choice)


def _operands(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        each
        if kind == LANES
        else _from_words(builder, [context.cast(builder, each, kind, types.int64)])
        for each, kind in zip(arguments, signature.args, strict=True)
    ]


def _amount(builder: Any, lanes: Any) -> Any:
    return builder.and_(lanes, _VECTOR([63] * COUNT))


def _define(function: Any, build: Callable[[Any, Any, Any], Any]) -> None:
    @_templates.infer_global(function)
    class Template(_templates.AbstractTemplate):  # type: ignore[name-defined]
        def generic(self, arguments: Any, keywords: Any) -> Any:
            return LANES(*arguments) if LANES in arguments else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return build(builder, *_operands(context, builder, signature, arguments))

    for kinds in (_Lanes, _Lanes), (_Lanes, types.Integer), (types.Integer, _Lanes):
        _lowering.lower_builtin(function, *kinds)(generate)


_define(operator.add, ir.IRBuilder.add)
_define(operator.sub, ir.IRBuilder.sub)
_define(operator.mul, ir.IRBuilder.mul)
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.or_, ir.IRBuilder.or_)
_define(operator.xor, ir.IRBuilder.xor)
_define(operator.lshift, lambda builder, a, b: builder.shl(a, _amount(builder, b)))
_define(operator.rshift, lambda builder, a, b: builder.ashr(a, _amount(builder, b)))
_define(operator.lt, lambda builder, a, b: builder.sext(builder.icmp_signed("<", a, b), _VECTOR))
_define(operator.eq, lambda builder, a, b: builder.sext(builder.icmp_signed("==", a, b), _VECTOR))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{COUNT}i64")
    return builder.call(function, arguments)


def _function(result: Any, build: Callable[..., Any]) -> Any:
    """A function whose operands `build` gets as lanes."""

    def typed(*kinds: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return build(builder, *_operands(context, builder, signature, arguments))

        return result(*kinds), generate

    # numba reads the number of operands from the signature.
    by_count = (
        lambda _, a: typed(a),
        lambda _, a, b: typed(a, b),
        lambda _, a, b, c: typed(a, b, c),
    )
    return intrinsic(by_count[build.__code__.co_argcount - 2])


def _is_negative(builder: Any, lanes: Any) -> Any:
    return builder.icmp_signed("<", lanes, _VECTOR(None))


def _signs(builder: Any, lanes: Any) -> Any:
    return builder.zext(builder.bitcast(_is_negative(builder, lanes), ir.IntType(COUNT)), _LONG)


def _low_bytes(builder: Any, lanes: Any) -> Any:
    narrow = builder.trunc(lanes, ir.VectorType(ir.IntType(8), COUNT))
    words = builder.bitcast(narrow, ir.VectorType(_LONG, 2))
    return cgutils.pack_array(builder, [builder.extract_element(words, _INDEX(i)) for i in (0, 1)])


# pick(test, a, b) is a where the test is negative, and b elsewhere.
pick = _function(
    LANES, lambda builder, test, a, b: builder.select(_is_negative(builder, test), a, b)
)
least = _function(LANES, lambda builder, a, b: _call(builder, "smin", _VECTOR, a, b))
most = _function(LANES, lambda builder, a, b: _call(builder, "smax", _VECTOR, a, b))
leading = _function(LANES, lambda builder, a: _call(builder, "ctlz", _VECTOR, a, ir.IntType(1)(0)))
mirrored = _function(LANES, lambda builder, a: _call(builder, "bitreverse", _VECTOR, a))
total = _function(types.int64, lambda builder, a: _call(builder, "vector.reduce.add", _LONG, a))
greatest = _function(types.int64, lambda builder, a: _call(builder, "vector.reduce.smax", _LONG, a))
signs = _function(types.int64, _signs)  # a bit for each lane
low_bytes = _function(types.UniTuple(types.int64, 2), _low_bytes)  # as two 64-bit words


@intrinsic
def spread(_: Any, low: Any, high: Any) -> Any:
    """`low` in the first eight lanes, and `high` in the rest."""
    return LANES(types.int64, types.int64), lambda _, builder, __, words: _from_words(
        builder, words
    )


@intrinsic
def numbers(_: Any) -> Any:
    """0 to 15."""
    return LANES(), lambda *_: _VECTOR(list(range(COUNT)))
