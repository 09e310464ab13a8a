"""Runs the models of torch.ao's quantization tools as float64 arithmetic that can be followed.

A quantized tensor becomes the floats that it stands for, and each quantized operator becomes its
float form followed by the same rounding. Weights keep their steps, which the tracer notes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

from implantc.importers.problems import Obstacle, Refusal
from implantc.support.console import note

USE_FLOAT = "Compile the model as it was before quantization: implantc does the quantizing."


def _from_ao(module: nn.Module, part: str = "") -> bool:
    homes = (kind.__module__ for kind in type(module).__mro__)
    return any(home.startswith(("torch.ao.", "torchao.")) and part in home for home in homes)


def is_quantized(twin: nn.Module) -> bool:
    return any(map(_from_ao, twin.modules()))


def freeze_observers(twin: nn.Module) -> None:
    """Fix every range where it stands. An observer goes on moving it, even in evaluation."""
    if not is_quantized(twin):
        return
    layers: dict[str, Any] = dict(twin.named_modules())
    rounding = {path: each for path, each in layers.items() if hasattr(each, "fake_quant_enabled")}
    reason = "its quantization has seen no data, so it has no range yet"
    if unready := [
        Obstacle(path, reason, "Train or calibrate it first, or compile the model without it.")
        for path, each in rounding.items()
        if each.fake_quant_enabled.any() and (each.scale == 1).all() and _is_unused(each)
    ]:
        raise Refusal(unready)
    for layer in layers.values():
        if _from_ao(layer, "observer"):
            layer.forward = _unchanged
    if watching := [each for each in rounding.values() if each.observer_enabled.any()]:
        note("The model's quantization observers are still on. Their present ranges are kept.")
    for layer in watching:
        layer.disable_observer()
    if any(_from_ao(each, "quantized.dynamic") for each in layers.values()):
        note(
            "The model is dynamically quantized. Its weights are kept, and its activations are "
            "rounded to the firmware's formats rather than to each call's range."
        )


def _is_unused(fake_quantize: Any) -> bool:
    lowest = getattr(fake_quantize.activation_post_process, "min_val", torch.zeros(1))
    return not lowest.numel() or bool(lowest.isinf().any())


def _unchanged(x: Any) -> Any:
    return x


def _rounded(x: torch.Tensor, scale: Any, zero_point: Any, low: int, high: int) -> Any:
    """In float64 throughout, or a value near half a step would round two ways in two runs."""
    step, zero = float(scale), int(zero_point)
    return (x / step).round().clamp(low - zero, high - zero) * step


def _quantize(
    x: torch.Tensor, scale: Any, zero_point: Any, dtype: torch.dtype = torch.quint8
) -> Any:
    """What stands for a quantized tensor carries its `levels`, as the real one would."""
    result = _rounded(x, scale, zero_point, torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    result.levels = (scale, zero_point, dtype)
    return result


def _per_tensor(x: torch.Tensor, scale: Any, zero_point: Any, low: int, high: int) -> Any:
    if isinstance(x, nn.Parameter):
        return torch.fake_quantize_per_tensor_affine(x, float(scale), int(zero_point), low, high)
    return _rounded(x, scale, zero_point, low, high)


def _per_channel(x: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor, *rest: int) -> Any:
    with torch._C.DisableTorchFunction():  # it insists on steps in float32
        return torch.fake_quantize_per_channel_affine(x, scale.float(), zero_point.int(), *rest)


def _observed(x: torch.Tensor, _: Any, is_on: torch.Tensor, *settings: Any) -> Any:
    scale, zero_point, _, low, high, axis, is_per_channel = settings[2:9]
    if not is_on.any():
        return x
    if is_per_channel:
        return _per_channel(x, scale, zero_point, axis, low, high)
    return _per_tensor(x, scale, zero_point, low, high)


def _unpacked(weight: torch.Tensor, bias: torch.Tensor | None) -> tuple[torch.Tensor, Any]:
    bias = None if bias is None else bias.double()
    if not weight.is_quantized:  # float16
        return weight.double(), bias
    values = weight.dequantize().double()
    if weight.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        levels = (weight.q_scale(), weight.q_zero_point(), -128, 127)
        return torch.fake_quantize_per_tensor_affine(values, *levels), bias
    steps, zero_points = weight.q_per_channel_scales(), weight.q_per_channel_zero_points()
    return _per_channel(values, steps, zero_points, weight.q_per_channel_axis(), -128, 127), bias


def _matrix(packed: Any) -> tuple[torch.Tensor, Any]:
    return _unpacked(*torch.ops.quantized.linear_unpack(packed))


def _linear(x: torch.Tensor, packed: Any, *_: Any, **__: Any) -> torch.Tensor:
    return F.linear(x, *_matrix(packed))


def _convolution(rank: int, x: torch.Tensor, packed: Any) -> torch.Tensor:
    """A kernel of one axis is packed as an image of one row."""
    weight, bias = packed.unpack()
    settings = [each()[-rank:] for each in (packed.stride, packed.padding, packed.dilation)]
    weight, bias = _unpacked(weight, bias)
    convolve: Any = F.conv1d if rank == 1 else F.conv2d
    return convolve(x, weight.flatten(2) if rank == 1 else weight, bias, *settings, packed.groups())


def _batch_norm(
    x: torch.Tensor, gain: Any, offset: Any, mean: Any, variance: Any, eps: float
) -> Any:
    return F.batch_norm(x, mean, variance, gain, offset, eps=eps)


def _layers(run: Any, x: torch.Tensor, state: Any, cells: Any, *settings: Any, **_: Any) -> Any:
    weights = []
    for cell in cells:
        matrices, biases = zip(*map(_matrix, cell.__getstate__()[0][4]), strict=True)
        weights += [*matrices, *(bias for bias in biases if bias is not None)]
    return run(x, state, weights, *settings)


def _cell(run: Any, x: torch.Tensor, state: Any, *packed: Any) -> Any:
    matrices, biases = zip(*map(_matrix, packed[:2]), strict=True)
    return run(x, state, *matrices, *biases)


def _then_rounded(run: Any, *args: Any, **keywords: Any) -> Any:
    """The last two arguments of a static operator are the scale and zero point of its result."""
    *operands, scale, zero_point = (*args, *keywords.values())
    return _quantize(run(*operands), scale, zero_point)


def _then_relu(run: Any, *args: Any, **keywords: Any) -> Any:
    return run(*args, **keywords).relu_()  # in place, so that it keeps its levels


STATIC: dict[str, Callable[..., Any]] = {
    "linear": _linear,
    "conv1d": partial(_convolution, 1),
    "conv2d": partial(_convolution, 2),
    "add": torch.add,
    "mul": torch.mul,
    "cat": torch.cat,
    "matmul": torch.matmul,
    "layer_norm": F.layer_norm,
    "leaky_relu": F.leaky_relu,
    "hardswish": F.hardswish,
    "sigmoid": torch.sigmoid,
    "softmax": torch.softmax,
    **dict.fromkeys(("batch_norm", "batch_norm1d", "batch_norm2d"), _batch_norm),
}

# The operators in torch.ops.quantized.
QUANTIZED: dict[str, Callable[..., Any]] = {
    **{name: partial(_then_rounded, run) for name, run in STATIC.items()},
    **dict.fromkeys(("linear_dynamic", "linear_dynamic_fp16"), _linear),
    "quantized_gru_cell_dynamic": partial(_cell, torch.gru_cell),
    "quantized_lstm_cell_dynamic": partial(_cell, torch.lstm_cell),
    "quantized_rnn_tanh_cell_dynamic": partial(_cell, torch.rnn_tanh_cell),
    "quantized_rnn_relu_cell_dynamic": partial(_cell, torch.rnn_relu_cell),
    "elu": lambda x, scale, zero_point, alpha=1: _quantize(F.elu(x, alpha), scale, zero_point),
    "relu6": lambda x, *_: F.relu6(x),
    "add_scalar": torch.add,
    "mul_scalar": torch.mul,
    "dropout": lambda x, *_: x,
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "quantize_per_tensor": _quantize,
    "dequantize": torch.clone,
    "fake_quantize_per_tensor_affine": _per_tensor,
    "fake_quantize_per_channel_affine": _per_channel,
    "fused_moving_avg_obs_fake_quant": _observed,
    "quantized_gru": partial(_layers, torch.gru),
    "quantized_lstm": partial(_layers, torch.lstm),
}

# Functions that round their result when they are given a quantized tensor: to this scale and zero
# point, or else to the tensor's own.
ROUNDING = {
    "tanh": (1 / 128, 128),
    "sigmoid": (1 / 256, 0),
    "hardsigmoid": (1 / 256, 0),
    "gelu": (),
}


class QuantizedInFloat(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if not (args and _is_float(args[0])):
            return function(*args, **kwargs)
        if function == torch.Tensor.is_quantized.__get__:  # type: ignore[attr-defined]
            return True  # some layers check their input
        is_operator = str(getattr(function, "_qualified_op_name", "")).startswith("quantized::")
        result = (_operator(name) if is_operator else FUNCTIONS.get(name, function))(
            *args, **kwargs
        )
        levels = getattr(args[0], "levels", None)
        if not levels or name == "dequantize" or not torch.is_tensor(result):
            return result
        if name in ROUNDING and not is_operator:
            return _quantize(result, *(ROUNDING[name] or levels))
        vars(result).setdefault("levels", levels)
        return result


def _operator(name: str) -> Callable[..., Any]:
    if name in QUANTIZED:
        return QUANTIZED[name]
    if (unfused := name.replace("_relu", "")) in QUANTIZED:
        return partial(_then_relu, QUANTIZED[unfused])
    reason = "this operator of torch.ao's quantization is not supported"
    raise Refusal([Obstacle(f"quantized.{name}", reason, USE_FLOAT)])


def _is_float(operand: Any) -> bool:
    if isinstance(operand, list | tuple):
        return any(map(_is_float, operand))
    return isinstance(operand, torch.Tensor) and operand.is_floating_point()
