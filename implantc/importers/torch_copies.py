"""Private float64 copies of a user's module, and a setting in which running them leaves no mark."""

import copy
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from implantc.errors import InputError
from implantc.importers.problems import first_line
from implantc.ir.graph import Floats
from implantc.limits import MAX_WEIGHTS, check_limit

NARROW = (torch.float32, torch.float16, torch.bfloat16)
CASTS = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)


def numbers(tensor: torch.Tensor) -> Floats:
    return np.array(tensor.detach().cpu().double().numpy())


class _WidenedCopies(TorchFunctionMode):
    """Makes deepcopy detach tensors, as a used network's state and pruned weights need."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is not torch.Tensor.__deepcopy__:
            return function(*args, **(kwargs or {}))
        tensor = args[0].detach()
        dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
        return tensor.to("cpu", dtype, copy=True)


def private_copy(module: nn.Module) -> nn.Module:
    """Copy a module to the CPU in float64 and evaluation mode.

    In float32 a membrane within rounding of its threshold would now and then fire in the source
    and not in the graph, and the two could not be compared over a stream.
    """
    weights = sum(parameter.numel() for parameter in module.parameters())
    check_limit("weights", weights, MAX_WEIGHTS, "Use a smaller model.")
    try:
        with _WidenedCopies():
            twin = copy.deepcopy(module)
    except Exception as error:  # whatever the user's attributes raise
        raise InputError(
            f"{type(module).__name__} cannot be copied ({first_line(error)}), and implantc runs "
            "only a copy. Remove attributes such as open files or locks before compiling it."
        ) from error
    return twin.to("cpu", torch.float64).eval().requires_grad_(False)


def fresh_copy(twin: nn.Module, share_parameters: bool = True) -> nn.Module:
    """Copy a private copy, so that a run changes none of its state."""
    shared = {id(each): each for each in twin.parameters()} if share_parameters else {}
    with _WidenedCopies():
        return copy.deepcopy(twin, shared)


def _widened(argument: Any) -> Any:
    if isinstance(argument, torch.dtype) and argument in NARROW:
        return torch.float64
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
        keywords = {name: _widened(value) for name, value in (kwargs or {}).items()}
        result = function(*map(_widened, args), **keywords)
        narrow = isinstance(result, torch.Tensor) and result.dtype in NARROW
        return result.double() if narrow else result


@contextmanager
def _swapped(owner: object, attribute: str, value: object) -> Iterator[None]:
    original = getattr(owner, attribute)
    setattr(owner, attribute, value)
    try:
        yield
    finally:
        setattr(owner, attribute, original)


@contextmanager
def isolated(twin: nn.Module) -> Iterator[None]:
    """Run a private copy in float64, and restore every process-wide setting afterwards."""
    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)
        if snntorch := sys.modules.get("snntorch"):
            # snntorch resets the neurons on one process-wide list, so show it only the copy's.
            neurons = [each for each in twin.modules() if isinstance(each, snntorch.SpikingNeuron)]
            stack.enter_context(_swapped(snntorch.SpikingNeuron, "instances", neurons))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        torch.default_generator.manual_seed(0)
        stack.enter_context(torch.inference_mode())
        stack.enter_context(_Float64OnCpu())
        yield
