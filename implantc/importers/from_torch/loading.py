"""Loads saved weights into the module that a user names."""

from pathlib import Path

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from implantc.errors import InputError
from implantc.importers.from_torch.scripts import Script
from implantc.importers.from_torch.snntorch_neurons import relabelled_neurons
from implantc.importers.from_torch.state_dicts import StateDict, read_state_dict
from implantc.importers.from_torch.states import plain_tensors
from implantc.importers.problems import Obstacle, Refusal
from implantc.phrases import listed


def load_module(weights: str | Path, module: str) -> nn.Module:
    """Build the module named by "file.py:NAME" and load a state dict into it."""
    path, script = Path(weights), Script.named(module)
    state = read_state_dict(path)
    shapes = [f"{key} {list(tensor.shape)}" for key, tensor in state.items() if tensor.ndim > 1]
    holds = f"{path.name} holds {listed(shapes or state, 6)}, with a layer's outputs first."
    network = script.build(holds)
    if plain_tensors(network) and (problems := _unsaved(network, script.build(holds))):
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


def _unsaved(network: nn.Module, again: nn.Module) -> list[Obstacle]:
    """Tensors outside the state dict that differ between two builds, as a random mask does."""
    others = plain_tensors(again)
    return [
        Obstacle(
            f"{path}.{name}".lstrip("."),
            "it is drawn at random when the module is built, and a state dict does not hold it",
            "Make it a buffer with register_buffer, or compile the trained module from Python.",
        )
        for (path, name), value in plain_tensors(network).items()
        for one, other in zip(tree_leaves(value), tree_leaves(others[path, name]), strict=False)
        if type(one) is torch.Tensor and not torch.equal(one.to_dense(), other.to_dense())
    ]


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
