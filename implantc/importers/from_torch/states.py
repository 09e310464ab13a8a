"""Finds a module's state at reset, whether it is kept inside or passed to forward."""

import inspect
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from implantc.importers.from_torch.copies import fresh_copy, isolated

RESET_METHOD = re.compile(
    r"reset|(reset|clear|zero|init|initialize|initialise|initial|get_initial|get_init|begin|default)_?"
    r"(hidden|hiddens|hidden_states?|states?|mems?|memory|membranes?|neurons|net)",
    re.IGNORECASE,
)
LENGTHS = re.compile(r"(\w+_)?(lengths?|lens)")
# Arguments of forward that are not state.
NOT_STATE = re.compile(r"mask|target|label|return|train|noise|day|session|weight|device|^(dt|y)$")
MOST_GUESSES = 400
LIBRARIES = ("torch.", "snntorch", "brevitas")  # whose layers are not the user's own code

# Given what forward returned and the state that it was passed, the state for the next call.
Threading = Callable[[Any, tuple[Any, ...]], tuple[Any, ...]]


def forward_parameters(module: nn.Module) -> list[inspect.Parameter]:
    """The parameters of forward after the input."""
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())[1:]
    except ValueError:  # TorchScript
        return []
    return [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def state_names(module: nn.Module) -> list[str]:
    return [
        each.name
        for each in forward_parameters(module)
        if not LENGTHS.fullmatch(each.name)
        and (
            each.default is each.empty or (each.default is None and not NOT_STATE.search(each.name))
        )
    ]


def required_settings(module: nn.Module) -> list[str]:
    """Arguments of forward that have no default and, by their names, are not state."""
    return [name for name in state_names(module) if NOT_STATE.search(name)]


def reset(twin: nn.Module, batch: int) -> tuple[nn.Module, Any]:
    """Return a copy on which each module's own reset method has run, and what the outermost gave.

    A method that fails or changes a parameter, as one that draws new weights does, is passed over.
    """
    twin, returned = fresh_copy(twin), None
    for path, module in reversed(list(twin.named_modules())):
        names = [name for name in dir(type(module)) if RESET_METHOD.fullmatch(name)]
        for name in names:
            if type(module).__module__.startswith("snntorch"):
                if name == "reset_mem":
                    getattr(twin.get_submodule(path), name)()
            elif attempt := _try_reset(twin, path, name, batch):
                twin = attempt[0]
                returned = attempt[1] if not path and attempt[1] is not None else returned
    return twin, returned


def _try_reset(twin: nn.Module, path: str, name: str, batch: int) -> tuple[nn.Module, Any] | None:
    trial = fresh_copy(twin, share_parameters=False)
    method = getattr(trial.get_submodule(path), name)
    try:
        arguments = {
            each.name: "cpu"
            if "dev" in each.name
            else torch.float64
            if "type" in each.name
            else batch
            for each in inspect.signature(method).parameters.values()
            if (each.default is each.empty or "batch" in each.name)
            and each.kind is each.POSITIONAL_OR_KEYWORD
        }
        with isolated(trial):
            returned = method(**arguments)
    except Exception:  # it is not a reset that can be called blind
        return None
    pairs = zip(twin.parameters(), trial.parameters(), strict=False)
    return (trial, returned) if all(torch.equal(*pair) for pair in pairs) else None


def plain_tensors(module: nn.Module) -> dict[tuple[str, str], Any]:
    """Attributes that hold tensors but are neither parameters nor buffers, by path and name."""
    return {
        (path, name): value
        for path, child in module.named_modules()
        if not type(child).__module__.startswith(LIBRARIES)
        for name, value in vars(child).items()
        if name not in ("_parameters", "_buffers")
        and any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(value))
    }


def starts(twin: nn.Module, offered: Any, batch: int) -> Iterator[tuple[Any, ...]]:
    """Values to try for forward's state arguments, the likeliest first."""
    count = len(state_names(twin))
    if offered is not None and count:
        several = count > 1 and isinstance(offered, tuple | list)
        yield tuple(offered) if several else (offered,)
    yield (None,) * count
    if count:
        options = list(_zero_states(twin, batch))
        yield from itertools.islice(itertools.product(options, repeat=count), MOST_GUESSES)


def _zero_states(twin: nn.Module, batch: int) -> Iterator[Any]:
    """Zeros in the shapes that the module's layers suggest."""
    layers = [each for each in twin.modules() if isinstance(each, nn.RNNBase | nn.RNNCellBase)]
    states = []
    for layer in layers:
        stacked = (layer.num_layers,) if isinstance(layer, nn.RNNBase) else ()
        zeros = torch.zeros(*stacked, batch, layer.hidden_size, dtype=torch.float64)
        states.append((zeros, zeros.clone()) if isinstance(layer, nn.LSTM | nn.LSTMCell) else zeros)
    yield from states
    yield from (state[0] for state in states if isinstance(state, tuple))
    sizes = dict.fromkeys(size for each in twin.parameters() for size in each.shape)
    yield from (torch.zeros(batch, size, dtype=torch.float64) for size in sizes)
    if len(states) > 1:
        yield states
    # A diagonal recurrence has a state for each of its poles, which may be a matrix of them.
    held = [*twin.parameters(), *twin.buffers()]
    for shape in dict.fromkeys(each.shape for each in held if each.is_complex()):
        yield torch.zeros(batch, *shape, dtype=torch.complex128)


def threadings(result: Any, state: tuple[Any, ...]) -> Iterator[Threading]:
    """Ways in which a result may hold the next state. By convention it comes last."""
    given, structure = tree_flatten(state)
    if all(isinstance(leaf, torch.Tensor) for leaf in given):
        leaves = tree_leaves(result)
        for first in range(len(leaves) - len(given), -1, -1):
            span = slice(first, first + len(given))
            if all(_replaces(new, old) for new, old in zip(leaves[span], given, strict=True)):
                yield lambda result, _, span=span: tree_unflatten(
                    tree_leaves(result)[span], structure
                )  # type: ignore[misc]
        return
    for count in range(len(state), 0, -1):
        for first in range(len(_parts(result)) - count, -1, -1):
            span = slice(first, first + count)
            yield lambda result, old, span=span: (
                *_parts(result)[span],
                *old[span.stop - span.start :],
            )  # type: ignore[misc]
    if len(state) == 1 and len(_parts(result)) > 1:
        yield lambda result, _: (_parts(result)[1:],)
        yield lambda result, _: (result,)
    elif len(state) > 1:
        yield lambda result, _: tuple(_parts(result)[-1])


def _parts(result: Any) -> tuple[Any, ...]:
    if isinstance(result, dict):
        return tuple(result.values())
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def _replaces(new: Any, old: torch.Tensor) -> bool:
    """An empty tensor is snntorch's state before it knows its shape."""
    return isinstance(new, torch.Tensor) and (not old.numel() or new.shape[-1:] == old.shape[-1:])
