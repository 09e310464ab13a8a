"""Private float64 copies of a user's module, and a setting in which running them leaves no mark."""

import copy
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import CellType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from implantc.importers.from_torch.quantization import QuantizedInFloat, is_quantized
from implantc.importers.problems import first_line
from implantc.ir.graph import Floats
from implantc.support.errors import InputError
from implantc.support.limits import MAX_WEIGHTS, check_limit

# Each precision that a private copy does not use, and the one that takes its place.
WIDER = {
    **dict.fromkeys((torch.float32, torch.float16, torch.bfloat16), torch.float64),
    torch.complex64: torch.complex128,
}
CASTS = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)


def numbers(tensor: torch.Tensor) -> Floats:
    """A complex tensor gains a last axis, for its real and imaginary parts."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.detach().resolve_conj())
    return np.array(tensor.detach().resolve_neg().cpu().double().numpy())


def widened_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", WIDER.get(tensor.dtype, tensor.dtype), copy=True)


class _WidenedCopies(TorchFunctionMode):
    """Makes deepcopy detach tensors, as a used network's state and pruned weights need."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is not torch.Tensor.__deepcopy__:
            return function(*args, **(kwargs or {}))
        return widened_copy(args[0])


def private_copy(module: nn.Module) -> nn.Module:
    """Copy a module to the CPU in float64 and evaluation mode.

    In float32 a membrane within rounding of its threshold would now and then fire in the source
    and not in the graph, and the two could not be compared over a stream.
    """
    weights = sum(parameter.numel() for parameter in module.parameters())
    check_limit("weights", weights, MAX_WEIGHTS, "Use a smaller model.")
    try:
        twin = _copied(module, {})
    except Exception as error:  # whatever the user's attributes raise
        raise InputError(
            f"{type(module).__name__} cannot be copied ({first_line(error)}), and implantc runs "
            "only a copy. Remove attributes such as open files or locks before compiling it."
        ) from error
    return twin._apply(widened_copy).eval()


def _copied(module: nn.Module, memo: dict[int, Any]) -> nn.Module:
    with _WidenedCopies(), torch.no_grad():
        twin = copy.deepcopy(module, memo)
    # deepcopy shares functions, so a lambda or a hook would still reach into the original.
    for child in twin.modules():
        tables: list[dict[Any, Any]] = [vars(child), child._forward_hooks, child._forward_pre_hooks]
        for table in tables:
            for key, value in table.items():
                if isinstance(value, FunctionType) and value.__closure__:
                    table[key] = _rebound(value, memo)
    return twin


def _rebound(function: FunctionType, memo: dict[int, Any]) -> FunctionType:
    """The function, with the copy in place of each thing that it captured and that was copied."""

    def cell_for(cell: CellType) -> CellType:
        copied = cell != CellType() and id(cell.cell_contents) in memo
        return CellType(memo[id(cell.cell_contents)]) if copied else cell

    cells = tuple(map(cell_for, function.__closure__ or ()))
    rebound = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, cells
    )
    rebound.__kwdefaults__ = function.__kwdefaults__
    return rebound


def fresh_copy(twin: nn.Module, share_parameters: bool = True) -> nn.Module:
    """Copy a private copy, so that a run changes none of its state."""
    shared = {id(each): each for each in twin.parameters()} if share_parameters else {}
    return _copied(twin, shared)


def _widened(argument: Any) -> Any:
    if isinstance(argument, torch.dtype):
        return WIDER.get(argument, argument)
    if isinstance(argument, torch.device) or (type(argument) is str and argument[:4] == "cuda"):
        return torch.device("cpu")
    return torch.DoubleTensor if argument is torch.FloatTensor else argument


class _Float64OnCpu(TorchFunctionMode):
    """Overrides the precisions and devices that a forward method spells out."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.Tensor.cuda:
            return args[0]
        if function in CASTS:
            return args[0].double()
        if function is torch.Tensor.cfloat:  # type: ignore[attr-defined]
            return args[0].cdouble()
        keywords = {name: _widened(value) for name, value in (kwargs or {}).items()}
        try:
            return function(*map(_widened, args), **keywords)
        except RuntimeError:  # a product of float64 and a float32 tensor from outside the module
            if not any(map(_is_narrow, args)):
                raise
        widened = (each.to(WIDER[each.dtype]) if _is_narrow(each) else each for each in args)
        return function(*widened, **keywords)


def _is_narrow(argument: Any) -> bool:
    return isinstance(argument, torch.Tensor) and argument.dtype in WIDER


@contextmanager
def swapped(owner: object, attribute: str, value: object) -> Iterator[None]:
    original = getattr(owner, attribute)
    setattr(owner, attribute, value)
    try:
        yield
    finally:
        setattr(owner, attribute, original)


@contextmanager
def isolated(twin: nn.Module, seed: int = 0) -> Iterator[None]:
    """Run a private copy in float64, and restore every process-wide setting afterwards."""
    with unseen(twin, seed), ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)
        stack.enter_context(_Float64OnCpu())
        if is_quantized(twin):
            stack.enter_context(QuantizedInFloat())
        yield


@contextmanager
def unseen(twin: nn.Module, seed: int = 0) -> Iterator[None]:
    """Run a copy without touching the user's random numbers, neurons or warnings."""
    with ExitStack() as stack:
        if snntorch := sys.modules.get("snntorch"):
            # snntorch resets the neurons on one process-wide list, so show it only the copy's.
            neurons = [each for each in twin.modules() if isinstance(each, snntorch.SpikingNeuron)]
            stack.enter_context(swapped(snntorch.SpikingNeuron, "instances", neurons))
        stack.enter_context(swapped(torch.distributions.Distribution, "_validate_args", False))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        torch.default_generator.manual_seed(seed)
        stack.enter_context(torch.inference_mode())
        yield
