"""Reads saved weights without unpickling code, and loads them into the module that a user names."""

import argparse
import importlib.util
import inspect
import sys
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from implantc.errors import InputError
from implantc.importers.from_torch.snntorch_neurons import relabelled_neurons
from implantc.importers.problems import Refusal, first_line
from implantc.limits import MAX_MODEL_BYTES, check_limit
from implantc.recordings.recording import listed

StateDict = dict[str, torch.Tensor]

# Where training scripts put the weights in a checkpoint, the likeliest first.
USUAL_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "weights")
# Plain data that checkpoints keep beside their weights, such as scores and arguments.
HARMLESS: list[Any] = [
    argparse.Namespace,
    np.ndarray,
    np.dtype,
    np.float64(0).__reduce__()[0],
    np.zeros(0).__reduce__()[0],
    *{type(np.dtype(code)) for code in "?bBhHiIlLefd"},
]


def read_state_dict(path: Path) -> StateDict:
    """The tensors of a torch or safetensors file, wherever a checkpoint has nested them."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give the path of a state dict.")
    check_limit(f"bytes in {path}", path.stat().st_size, MAX_MODEL_BYTES, "Use a smaller model.")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(HARMLESS), warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # each format fails in its own ways
        holds_code = "Unsupported global" in str(error) or "TorchScript" in str(error)
        if holds_code or (zipfile.is_zipfile(path) and "Unsupported" in str(error)):
            raise InputError(
                f"{path.name} holds Python objects or code, as a whole saved module does, and "
                "implantc never unpickles those. Save it with torch.save(model.state_dict(), ...), "
                "or load it yourself and pass the module to implantc.compile."
            ) from error
        raise InputError(
            f"{path.name} is damaged or is not a torch state dict. Save it again with "
            "torch.save(model.state_dict(), ...)."
        ) from error
    return _weights_in(content, path)


def _is_state_dict(content: Any) -> bool:
    tensors = isinstance(content, Mapping) and [torch.is_tensor(v) for v in content.values()]
    return bool(tensors) and all(tensors) and all(isinstance(key, str) for key in content)  # type: ignore[arg-type]


def _weights_in(content: Any, path: Path) -> StateDict:
    if _is_state_dict(content):
        return dict(content)
    parts = content if isinstance(content, Mapping) else {}
    found = [key for key, part in parts.items() if _is_state_dict(part)]
    chosen = [key for key in USUAL_KEYS if key in found][:1] or found
    if len(chosen) == 1:
        return dict(parts[chosen[0]])
    holds = f"several sets of weights ({listed(found)})" if found else "no state dict"
    raise InputError(
        f"{path.name} holds {holds}. Save the model's alone, with "
        "torch.save(model.state_dict(), ...)."
    )


def load_module(weights: str | Path, module: str) -> nn.Module:
    """Build the module named by "file.py:NAME" and load a state dict into it."""
    path = Path(weights)
    state = read_state_dict(path)
    network = _build(module)
    own = network.state_dict()
    state = _with_masks_applied(_without_prefix(state, own), own)
    try:
        missing, unexpected = network.load_state_dict(state, strict=False)
    except RuntimeError as error:
        details = " ".join(str(error).split("\n\t")[1:3])
        raise InputError(
            f"{path.name} does not fit {module}: {details} Build the module with the sizes that "
            "it was trained with."
        ) from error
    faults = [f"lacks {listed(missing, 4)}"] * bool(missing)
    faults += [f"has {listed(unexpected, 4)}, which the module lacks"] * bool(unexpected)
    if faults:
        raise InputError(
            f"{path.name} does not fit {module}: it {' and '.join(faults)}. Name the class that "
            "it was saved from."
        )
    if problems := relabelled_neurons(network):
        raise Refusal(problems)
    return network


def _without_prefix(state: StateDict, own: StateDict) -> StateDict:
    """Drop what DataParallel, torch.compile or a Lightning module put before every key."""
    parts = next(iter(state)).split(".")
    prefixes = ["".join(f"{part}." for part in parts[:count]) for count in range(len(parts))]
    prefix = max(prefixes, key=lambda each: sum(each + key in state for key in own))
    return {key.removeprefix(prefix): tensor for key, tensor in state.items()}


def _with_masks_applied(state: StateDict, own: StateDict) -> StateDict:
    """Turn what torch.nn.utils.prune saves into plain weights, for a module that is not pruned."""
    state = dict(state)
    for key in own:
        if key not in state and f"{key}_orig" in state and f"{key}_mask" in state:
            state[key] = state.pop(f"{key}_orig") * state.pop(f"{key}_mask")
    return state


def _build(module: str) -> nn.Module:
    """Run the user's file, which is the one place where implantc executes one."""
    file, _, name = module.rpartition(":")
    path = Path(file)
    if not name.isidentifier() or path.suffix != ".py":
        raise InputError(f"Cannot use the module {module}. Give it as file.py:NAME.")
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give the module as file.py:NAME.")
    specification: Any = importlib.util.spec_from_file_location(f"implantc_user_{path.stem}", path)
    script = sys.modules[specification.name] = importlib.util.module_from_spec(specification)
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)  # as Python does for a script, so that it finds its neighbours
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(script))
        network = _made_by(script, name, path)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Running {module} failed ({first_line(error)}). Keep its training code under "
            'if __name__ == "__main__".'
        ) from error
    finally:
        sys.path.remove(folder)
    if not isinstance(network, nn.Module):
        raise InputError(f"{module} gives {type(network).__name__}. Name a torch module's class.")
    return network


def _made_by(script: Any, name: str, path: Path) -> Any:
    if not hasattr(script, name):
        own = [
            k for k, v in vars(script).items() if getattr(v, "__module__", "") == script.__name__
        ]
        raise InputError(f"{path} does not define {name}. It has {listed(own) or 'no class'}.")
    maker = getattr(script, name)
    if isinstance(maker, nn.Module) or not callable(maker):
        return maker
    try:
        inspect.signature(maker).bind()
    except TypeError as error:
        raise InputError(
            f"{name} cannot be built without arguments ({error}). Add a function to {path.name} "
            f"that returns {name}(...), and name that function."
        ) from None
    return maker()
