"""Loads saved weights into the module that a user names."""

import inspect
from numbers import Number
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from implantc.importers.from_torch.copies import numbers
from implantc.importers.from_torch.scripts import Script
from implantc.importers.from_torch.snntorch_neurons import relabelled_neurons
from implantc.importers.from_torch.state_dicts import StateDict, read_state_dict
from implantc.importers.from_torch.states import LIBRARIES
from implantc.importers.problems import Obstacle, Refusal
from implantc.support.errors import InputError
from implantc.support.phrases import listed

NUMBERS = (torch.Tensor, np.ndarray, Number)


def load_module(weights: str | Path, module: str) -> nn.Module:
    """Build the module named by "file.py:NAME" and load a state dict into it."""
    path, script = Path(weights), Script.named(module)
    state = read_state_dict(path)
    shapes = [f"{key} {list(tensor.shape)}" for key, tensor in state.items() if tensor.ndim > 1]
    holds = f"{path.name} holds {listed(shapes or state, 6)}, with a layer's outputs first."
    network = script.build(holds)
    if _unsaved(network) and (problems := _drawn(network, script.build(holds))):
        raise Refusal(problems)
    try:
        missing, unexpected = network.load_state_dict(_fitted(state, network), strict=False)
    except RuntimeError as error:
        details = " ".join(str(error).split("\n\t")[1:3]) or str(error)
        raise InputError(
            f"{path.name} does not fit {script}: {details} Give the sizes that it was trained "
            f'with, as in --module "{script.path}:NAME(96, 48)".'
        ) from error
    faults = [f"lacks {listed(missing, 4)}"] * bool(missing)
    faults += [f"has {listed(unexpected, 4)}, which the module lacks"] * bool(unexpected)
    if faults:
        raise InputError(
            f"{path.name} does not fit {script}: it {' and '.join(faults)}. Name the class that "
            "it was saved from, with the arguments that it had."
        )
    if problems := relabelled_neurons(network):
        raise Refusal(problems)
    return network


def _unsaved(network: nn.Module) -> dict[str, list[bytes]]:
    """Arrays and lists that a state dict lacks: attributes, and the globals that methods read."""
    found, saved = {}, network.state_dict()
    for path, child in network.named_modules():
        if not type(child).__module__.startswith(LIBRARIES):
            own = vars(child) | child._buffers
            for name in own.keys() - vars(nn.Module()).keys():
                found[f"{path}.{name}".lstrip(".")] = own[name]
            methods = inspect.getmembers(type(child), inspect.isfunction)
            found |= _globals([method for name, method in methods if name != "__init__"])
    return {
        name: [
            (numbers(e.to_dense()) if torch.is_tensor(e) else np.array(e)).tobytes() for e in held
        ]
        for name, value in sorted(found.items())
        if name not in saved and not isinstance(value, Number)
        if (held := [each for each in tree_leaves(value) if isinstance(each, NUMBERS)])
    }


def _globals(functions: list[FunctionType]) -> dict[str, Any]:
    """What these functions read from their files, and what those that they call there do."""
    found: dict[str, Any] = {}
    while functions:
        if str((function := functions.pop()).__module__).startswith(LIBRARIES):
            continue
        for name in (function.__globals__.keys() - found.keys()) & set(function.__code__.co_names):
            found[name] = function.__globals__[name]
            if getattr(found[name], "__globals__", None) is function.__globals__:
                functions.append(found[name])
    return found


def _drawn(network: nn.Module, again: nn.Module) -> list[Obstacle]:
    """Those that differ between two builds, as a random mask does."""
    reason = "it is drawn at random when the module is built, and a state dict does not hold it"
    remedy = "Make it a buffer with register_buffer, or compile the trained module from Python."
    first, second = _unsaved(network), _unsaved(again)
    return [Obstacle(name, reason, remedy) for name in first if first[name] != second.get(name)]


def _fitted(state: StateDict, network: nn.Module) -> StateDict:
    """The saved tensors under the module's own names."""
    own = network.state_dict()
    state = _with_masks_applied(_without_prefix(state, own), own)
    # Membranes and the like, which a whole saved module holds as its last batch left them.
    transient = dict(network.named_buffers(remove_duplicate=False)).keys() - own.keys()
    return {key: tensor for key, tensor in state.items() if key not in transient}


def _without_prefix(state: StateDict, own: StateDict) -> StateDict:
    """Drop what DataParallel, torch.compile or a Lightning module put before every key."""
    parts = next(iter(state)).split(".")
    prefixes = ["".join(f"{part}." for part in parts[:count]) for count in range(len(parts))]
    prefix = max(prefixes, key=lambda each: sum(each + key in state for key in own))
    return {key.removeprefix(prefix).replace("_orig_mod.", ""): each for key, each in state.items()}


def _with_masks_applied(state: StateDict, own: StateDict) -> StateDict:
    """Turn what torch.nn.utils.prune saves into plain weights, for a module that is not pruned."""
    state = dict(state)
    for key in own:
        if key not in state and f"{key}_orig" in state and f"{key}_mask" in state:
            state[key] = state.pop(f"{key}_orig") * state.pop(f"{key}_mask")
    return state
