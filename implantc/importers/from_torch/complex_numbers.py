"""ATen's operators on complex tensors, spelt as operators on their real and imaginary parts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

# The real and the imaginary part, each a tensor or a number. None is a part that is always zero,
# so that a real input times a complex matrix costs two products and not four.
Pair = tuple[Any, Any]

# Operators that are linear in all their floating-point tensors together, so act on each part alone.
BY_PART = {
    *("cat", "stack", "clone", "flip", "repeat", "roll", "_unsafe_view", "constant_pad_nd"),
    *("gather", "index", "index_select", "index_copy", "index_put"),
    *("neg", "sum", "mean", "cumsum"),
}
# Those that are linear in each of their two operands.
PRODUCTS = {"mul", "mm", "bmm", "mv", "dot", "matmul", "linear"}


def _split(value: Any) -> Pair:
    if isinstance(value, complex):
        return value.real, value.imag
    if not (isinstance(value, torch.Tensor) and value.is_complex()):
        return value, None
    if value.is_conj():
        real, imaginary = _split(value.conj())
        return real, -imaginary
    return value.real, value.imag


def _part(index: int, tensor: torch.Tensor) -> torch.Tensor:
    if not (tensor.is_complex() or tensor.is_floating_point()):  # indices
        return tensor
    part = _split(tensor)[index]
    return torch.zeros_like(tensor) if part is None else part


def _plus(left: Any, right: Any, factor: float = 1) -> Any:
    if right is None or left is None:
        return left if right is None else right * factor
    return left - right if factor == -1 else left + (right if factor == 1 else right * factor)


def _sum(left: Pair, right: Pair, factor: float = 1) -> Pair:
    """Zero is added too: it may be a state at reset, and every step must do the same."""
    first, second = (0.0 if part is None else part for part in (left[1], right[1]))
    return _plus(left[0], right[0], factor), _plus(first, second, factor)


def _product(multiply: Callable[[Any, Any], Any], left: Pair, right: Pair) -> Pair:
    """(a + bi)(c + di) = (ac - bd) + (ad + bc)i"""

    def times(first: Any, second: Any) -> Any:
        return None if first is None or second is None else multiply(first, second)

    (a, b), (c, d) = left, right
    return _plus(times(a, c), times(b, d), -1), _plus(times(a, d), times(b, c))


def _energy(pair: Pair) -> Any:
    real, imaginary = pair
    return real * real if imaginary is None else real * real + imaginary * imaginary


def _quotient(left: Pair, right: Pair) -> Pair:
    real, imaginary = right
    if imaginary is not None:
        left, real = _product(torch.mul, left, (real, -imaginary)), _energy(right)
    return left[0] / real, None if left[1] is None else left[1] / real


def _pair(name: str, args: Any, kwargs: dict[str, Any]) -> Pair | None:
    if name in BY_PART:
        operator = getattr(torch.ops.aten, name)
        real, imaginary = (
            operator(*tree_map_only(torch.Tensor, partial(_part, index), args), **kwargs)
            for index in (0, 1)
        )
        return real, imaginary
    pairs = [_split(each) for each in args]
    if name in PRODUCTS:
        product = _product(getattr(torch.ops.aten, name), *pairs[:2])
        return _sum(product, pairs[2]) if len(pairs) > 2 else product
    match name:
        case "add" | "sub":
            return _sum(pairs[0], pairs[1], kwargs.get("alpha", 1) * (1 if name == "add" else -1))
        case "rsub" if len(args) == 2:
            return _sum(pairs[1], pairs[0], -kwargs.get("alpha", 1))
        case "addmm" | "addcmul" if not kwargs:
            multiply = torch.mm if name == "addmm" else torch.mul
            return _sum(pairs[0], _product(multiply, pairs[1], pairs[2]))
        case "div":
            return _quotient(pairs[0], pairs[1])
        case "abs":
            return _energy(pairs[0]).sqrt(), None
        case "complex":
            return args[0], args[1]
        case "copy":
            return pairs[1]
        case "_conj_physical":
            return pairs[0][0], -pairs[0][1]
        case "_to_copy" if args[0].is_complex() or getattr(kwargs.get("dtype"), "is_complex", 0):
            return pairs[0]
    return None


def real_parts(name: str, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor] | None:
    """The real and imaginary parts of an operator's result, or None if it has no rule here."""
    pair = _pair(name, args, kwargs)
    if pair is None:
        return None
    return [torch.as_tensor(0.0 if part is None else part) for part in pair]
