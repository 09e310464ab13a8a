"""Follows a running torch module onto a tape.

It listens below the Python API, where the many spellings of an operation have become one ATen
operator. Each storage has a shadow that holds the ids of its elements, so views, `.data` and
in-place writes need no rules of their own.
"""

import inspect
import linecache
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from implantc.importers import activations
from implantc.importers.from_torch.complex_numbers import real_parts
from implantc.importers.from_torch.copies import numbers
from implantc.importers.from_torch.operators import ARITHMETIC, INDIFFERENT, MOVES, PRODUCTS, Site
from implantc.importers.problems import Obstacle, Unsupported
from implantc.importers.tracing import algebra
from implantc.importers.tracing.forms import STEP_FORM
from implantc.importers.tracing.tape import Ids, Tape
from implantc.ir.graph import Floats, Grid

UNKNOWN = -1  # in a shadow: a constant that has no id
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# Operators that run a recurrence over a whole sequence at once.
PARALLEL = ("cumprod", "cummax", "cummin", "logcumsumexp", "fft")
WEIGHT_ROUNDINGS = ("fake_quantize_per_tensor_affine", "fake_quantize_per_channel_affine")
DRAWS = (
    "it draws random numbers",
    "Add noise and dropout only when self.training is set, and start states at zero.",
)
LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]))


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _is_vector(tensor: torch.Tensor) -> bool:
    return tensor.numel() == max(tensor.shape, default=1) and not tensor.is_quantized


def _real_shape(tensor: torch.Tensor) -> tuple[int, ...]:
    """A complex number is two elements, along one more axis."""
    return (*tensor.shape, 2) if tensor.is_complex() else tuple(tensor.shape)


def _is_random(operator: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags


def _calling_line() -> tuple[str, str]:
    """Where in the model's own code the current operation is, and that line's text."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(LIBRARIES):
        if frame.f_code.co_name == "_call_impl":  # a layer of torch's own, whose name says enough
            return "", ""
        frame = frame.f_back
    if frame is None:
        return "", ""
    path, number = frame.f_code.co_filename, frame.f_lineno
    return f" ({Path(path).name} line {number})", linecache.getline(path, number).strip()


class Tracer(TorchDispatchMode):
    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape = tape
        self.listening = True
        self.shadows: WeakKeyDictionary[torch.UntypedStorage, Ids] = WeakKeyDictionary()
        self.grids: WeakKeyDictionary[torch.UntypedStorage, Grid] = WeakKeyDictionary()
        # The layer names of products written as functions of a parameter.
        self.matrix_names: WeakKeyDictionary[torch.UntypedStorage, str] = WeakKeyDictionary()
        self.draws: list[Obstacle] = []  # which matter unless the noise is scaled to nothing
        self.calling: list[str] = []  # the operators being decomposed, outermost first

    @contextmanager
    def paused(self) -> Iterator[None]:
        listening, self.listening = self.listening, False
        try:
            yield
        finally:
            self.listening = listening

    def _shadow(self, tensor: torch.Tensor, create: bool = False) -> Ids | None:
        if tensor.layout is not torch.strided:
            return None
        storage, parts = tensor.untyped_storage(), 1 + tensor.is_complex()
        size, whole = parts * storage.nbytes() // tensor.element_size(), self.shadows.get(storage)
        if whole is None or len(whole) != size:  # a storage that was resized starts afresh
            if not create:
                return None
            whole = self.shadows[storage] = np.full(size, UNKNOWN)
        strides = [parts * stride for stride in tensor.stride()] + [1] * tensor.is_complex()
        start, shape = parts * tensor.storage_offset(), _real_shape(tensor)
        return as_strided(whole[start:], shape, [whole.itemsize * each for each in strides])

    def varies(self, tensor: torch.Tensor) -> bool:
        shadow = self._shadow(tensor)
        return shadow is not None and self.tape.varies(shadow[shadow != UNKNOWN])

    def read(self, tensor: torch.Tensor) -> np.ndarray:
        """A tensor's ids, or its numbers if it has none."""
        with self.paused():
            shadow = self._shadow(tensor)
            if shadow is None or (unknown := shadow == UNKNOWN).all():
                return numbers(tensor.to_dense())
            ids = shadow.copy()
            if unknown.any():
                ids[unknown] = self.tape.ids(numbers(tensor)[unknown])
            # The imaginary part of a conjugate is a view that torch has yet to negate.
            return algebra.subtract(self.tape, 0.0, ids) if tensor.is_neg() else ids

    def write(self, tensor: torch.Tensor, operand: np.ndarray) -> None:
        with self.paused():
            ids = self.tape.ids(operand).reshape(_real_shape(tensor))
            self._shadow(tensor, create=True)[...] = ids  # type: ignore[index]
            self.tape.observe(ids, numbers(tensor))

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = operator.overloadpacket.__name__.removesuffix("_")
        if not self.listening or name in INDIFFERENT:
            return operator(*args, **kwargs)
        tensors = _tensors((args, kwargs))
        varying = [tensor for tensor in tensors if self.varies(tensor)]
        # Vectors of constants are followed too: at reset a state is one, and so its first update.
        is_complex = any(isinstance(each, complex) for each in args) or any(
            tensor.is_complex() for tensor in tensors
        )
        followed = varying or (
            not is_complex and (name in PRODUCTS or all(map(_is_vector, tensors)))
        )
        translated = name in ARITHMETIC or name in MOVES
        if followed and not translated and operator.has_kernel_for_dispatch_key(COMPOSITE):
            self.calling.append(name)
            try:
                with self:
                    return operator.decompose(*args, **kwargs)
            finally:
                self.calling.pop()
        if operator.is_view or torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        if not translated and _is_random(operator) and (not varying or name.endswith("_like")):
            self.draws.append(self.problem(*DRAWS))
            return operator(*args, **kwargs)

        if varying and (is_complex or name in ("complex", "_to_copy")):
            with self:
                parts = real_parts(name, args, kwargs)
            if parts is not None:
                return self._run_as(operator, args, kwargs, parts)

        given = (
            dict(zip((each.name for each in operator._schema.arguments), args, strict=False))
            | kwargs
        )
        operands = tree_map_only(torch.Tensor, self.read, given) if followed else {}
        result = operator(*args, **kwargs)
        outputs = _tensors(result)
        made: list[np.ndarray] = []
        if name in WEIGHT_ROUNDINGS and not varying and outputs[0].ndim > 1:
            bits = (given["quant_max"] - given["quant_min"]).bit_length()
            self._keep_grid(outputs[0], numbers(torch.as_tensor(given["scale"])), bits)
        if varying and not outputs:
            self.branch()
        elif varying or (
            followed and outputs and _is_vector(outputs[0]) and outputs[0].numel() > 1
        ):
            try:
                if is_complex or outputs[0].is_complex():
                    raise self._unknown(operator, name, " on complex numbers")
                made = self._translate(operator, name, given, operands, outputs)
            except Unsupported as problem:
                if varying:
                    problem.reason += _calling_line()[0]
                    source = next(each for each in tree_leaves(operands) if self.tape.varies(each))
                    made = self.tape.refuse(problem, source, list(map(_real_shape, outputs)))
        for index, output in enumerate(outputs):
            if index < len(made):
                self.write(output, made[index])
            elif (shadow := self._shadow(output)) is not None:
                shadow[...] = UNKNOWN
        return result

    def _run_as(self, operator: Any, args: Any, kwargs: Any, parts: list[torch.Tensor]) -> Any:
        """Run an operator whose result is known as its real part and any imaginary one."""
        ids = [self.tape.ids(self.read(part)) for part in parts]
        result = operator(*args, **kwargs)
        whole = np.stack([np.broadcast_to(each, result.shape) for each in ids], -1)
        self.write(result, whole if result.is_complex() else whole[..., 0])
        return result

    def _unknown(self, operator: Any, name: str, operands: str = "") -> Unsupported:
        outermost = next(iter(self.calling), name).strip("_")
        if any(word in outermost for word in PARALLEL):
            remedy = f"If it runs a recurrence or a filter over the whole sequence, {STEP_FORM}."
            return Unsupported(f"it calls {outermost}, which cannot run as bins arrive", remedy)
        if _is_random(operator):
            return Unsupported(*DRAWS)
        return Unsupported(f"it calls {outermost}{operands}, which is not supported")

    def _translate(
        self, operator: Any, name: str, given: dict, operands: dict, outputs: list[torch.Tensor]
    ) -> list[np.ndarray]:
        if name in ("_to_copy", "nan_to_num"):
            return [self._cast(operands["self"], given["self"].dtype, outputs[0])]
        if name == "index_put" and self.tape.varies(mask := operands["indices"][0]):
            value = operands["values"]
            if np.shape(mask) == outputs[0].shape and value.size == 1:  # x[x > limit] = value
                return [algebra.select(self.tape, mask, value, operands["self"])]
        if name in MOVES and not given.get("accumulate"):
            return self._move(operator, given, operands, MOVES[name])
        if name not in ARITHMETIC:
            raise self._unknown(operator, name)
        defaults = {each.name: each.default_value for each in operator._schema.arguments}
        matrices = [
            each.untyped_storage() for each in _tensors(given) if each.layout is torch.strided
        ]
        grid = next((self.grids[each] for each in matrices if each in self.grids), None)
        booleans = {key for key, each in given.items() if getattr(each, "dtype", 0) is torch.bool}
        outer = self.tape.layer
        if name in PRODUCTS:
            self.tape.layer = next(filter(None, map(self.matrix_names.get, matrices)), outer)
        try:
            made = ARITHMETIC[name](Site(self.tape, defaults | operands, grid, booleans))
        finally:
            self.tape.layer = outer
        return made if isinstance(made, list) else [made]

    def _cast(self, operand: np.ndarray, before: torch.dtype, output: torch.Tensor) -> np.ndarray:
        """The types decide, since a value that is whole in a few traced bins may not stay so."""
        is_kept = np.array_equal(self.tape.values(operand), numbers(output))
        if output.is_floating_point() or (is_kept and not self.tape.varies(operand)):
            return operand
        if output.dtype is torch.bool != before:
            return algebra.unequal(self.tape, operand, 0.0)
        truncates = before.is_floating_point
        return self.tape.elementwise(activations.truncation, [operand]) if truncates else operand

    def _move(
        self, operator: Any, given: dict, operands: dict, moved: tuple[str, ...]
    ) -> list[Ids]:
        """Run the operator itself on the ids, which float64 holds exactly."""

        def as_ids(operand: Any) -> Any:
            if isinstance(operand, list):
                return [as_ids(each) for each in operand]
            ids = self.tape.ids(operand)
            return (
                torch.tensor(ids, dtype=torch.float64)
                if isinstance(operand, np.ndarray)
                else float(ids)
            )

        for name in operands.keys() - set(moved):
            for operand in tree_leaves(operands[name]):
                if self.tape.varies(operand):
                    self.tape.fixed(operand, "indices")
        arguments = given | {name: as_ids(operands[name]) for name in moved if name in given}
        positional = [each.name for each in operator._schema.arguments if not each.kwarg_only]
        args = [arguments.pop(name) for name in positional if name in arguments]
        results = _tensors(operator(*args, **arguments))
        return [each.numpy().astype(np.int64) for each in results if each.is_floating_point()]

    def problem(self, reason: str, remedy: str) -> Obstacle:
        return Obstacle(self.tape.layer, reason + _calling_line()[0], remedy)

    def branch(self) -> None:
        """Python has taken a number that depends on the input, and may act on it."""
        if not _calling_line()[1].startswith("assert "):
            reason = "it takes a value that depends on the input into Python"
            self.tape.problems.append(
                self.problem(reason, "Use torch.where or torch.clamp instead.")
            )

    def name_layers(self, twin: nn.Module) -> None:
        """Keep the tape's layer at the innermost module that is running."""
        self.tape.layer = type(twin).__name__
        for path, module in twin.named_modules():
            if path and not isinstance(module, torch.jit.ScriptModule):
                module.forward = self._named(module.forward, path)
            if not type(module).__module__.startswith(("torch.nn", "brevitas")):
                for name, matrix in module.named_parameters(path, recurse=False):
                    if matrix.ndim > 1 and name.rpartition(".")[2] != "weight":
                        self.matrix_names[matrix.untyped_storage()] = name

    def _named(self, forward: Callable[..., Any], path: str) -> Callable[..., Any]:
        # A Brevitas layer's quantizers are parts of it, and go by its name.
        owner = path.partition("_quant.")[0].rpartition(".")[0] if "_quant." in path else path

        def named_forward(*args: Any, **kwargs: Any) -> Any:
            outer, self.tape.layer = self.tape.layer, owner or path
            try:
                result = forward(*args, **kwargs)
            finally:
                self.tape.layer = outer
            if path.endswith("weight_quant") and hasattr(result, "bit_width"):
                with self.paused():
                    self._keep_grid(result.value, numbers(result.scale), int(result.bit_width))
            return result

        return named_forward

    def _keep_grid(self, weight: torch.Tensor, scale: Floats, declared: int) -> None:
        """Remember the steps and bits that training rounded a matrix to, if they go by row."""
        rows, steps = numbers(weight).reshape(len(weight), -1), scale.reshape(-1, 1)
        if len(steps) in (1, len(rows)) and np.allclose(
            rows / steps, np.round(rows / steps), 0, 1e-3
        ):
            levels = np.round(rows / steps)  # a zero point or a binary code needs one bit more
            needed = int(max(levels.max(), -levels.min() - 1, 0)).bit_length() + 1
            step = np.broadcast_to(steps[:, 0], len(rows)).copy()
            self.grids[weight.untyped_storage()] = Grid(max(declared, needed), step)


class Escapes(TorchFunctionMode):
    """Watches numbers leave torch. Logging them is harmless, and deciding by them is not."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        tracer, name = self.tracer, getattr(function, "__name__", "")
        leaves = name in ("item", "numpy", "tolist", "__array__") and tracer.listening
        if not (leaves and tracer.varies(args[0])):
            return function(*args, **(kwargs or {}))
        reason = "it computes outside torch, where it cannot be followed"
        tracer.tape.suspects.append(tracer.problem(reason, "Use torch operations throughout."))
        with tracer.paused():
            result = function(*args, **(kwargs or {}))
        if type(result) is float:
            return _watched(result, tracer)
        if name == "item":
            tracer.branch()
        return result


def _watched(value: float, tracer: Tracer) -> float:
    def watch(name: str) -> Callable[..., Any]:
        def compare(*operands: Any) -> Any:
            tracer.branch()
            return getattr(float, name)(*operands)

        return compare

    tests = ("__lt__", "__le__", "__gt__", "__ge__", "__eq__", "__ne__", "__bool__")
    return type("Watched", (float,), {name: watch(name) for name in tests})(value)
