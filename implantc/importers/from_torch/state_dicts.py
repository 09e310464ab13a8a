"""Reads saved weights without running any code that the file names."""

import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from implantc.support.errors import InputError
from implantc.support.limits import MAX_MODEL_BYTES, MAX_NODES, MAX_WEIGHTS, check_limit, small_file
from implantc.support.phrases import listed

StateDict = dict[str, torch.Tensor]

# Where training scripts put the weights in a checkpoint, the likeliest first.
USUAL_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "weights")
DEEPEST_NESTING = 3
# What checkpoints often keep beside their weights. A file of torch's older format lists no names.
USUAL_OBJECTS = (
    "argparse.Namespace",
    "numpy.ndarray",
    "numpy.dtype",
    *(f"numpy.{c}.multiarray.{n}" for c in ("core", "_core") for n in ("scalar", "_reconstruct")),
)
SAVE_AGAIN = "torch.save(model.state_dict(), ...)"


class _Record:
    """Stands in for a class or function that a file names. Its result only holds what is put in."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


class _Ignored:
    """Stands in for numpy's objects, whose state is not a dict."""

    def __init__(self, *_: Any) -> None:
        pass

    __setstate__ = __init__


def read_state_dict(path: Path) -> StateDict:
    """The tensors of a torch or safetensors file, wherever a checkpoint has nested them."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give the path of a state dict.")
    small_file(path)
    try:
        is_plain = path.suffix.lower() == ".safetensors"
        found = _state_dicts(safetensors.torch.load_file(path) if is_plain else _unpickled(path))
    except InputError:
        raise
    except Exception as error:  # each format fails in its own ways, and may hold anything
        raise InputError(
            f"{path.name} is damaged or is not a torch state dict, or it needs code that implantc "
            f"never unpickles. Save it again with {SAVE_AGAIN}."
        ) from error
    chosen = [key for key in USUAL_KEYS if key in found][:1] or list(found)
    if len(chosen) != 1:
        holds = f"several sets of weights ({listed(found)})" if found else "no state dict"
        raise InputError(f"{path.name} holds {holds}. Save the model's alone, with {SAVE_AGAIN}.")
    state = found[chosen[0]]
    weights = sum(tensor.numel() for tensor in state.values())
    check_limit(f"weights in {path.name}", weights, MAX_WEIGHTS, "Use a smaller model.")
    return state


def _unpickled(path: Path) -> Any:
    """torch's restricted unpickler, with an inert stand-in for everything but tensors."""
    names = list(USUAL_OBJECTS)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
        size = sum(each.file_size for each in members)
        check_limit(f"unpacked bytes in {path}", size, MAX_MODEL_BYTES, "Use a smaller model.")
        if any(each.filename.endswith(("/constants.pkl", "/archive_format")) for each in members):
            raise InputError(
                f"{path.name} is a TorchScript or torch.export program, and implantc never runs "
                f"those from a file. Save its weights with {SAVE_AGAIN}, or export it as ONNX."
            )
        names += torch.serialization.get_unsafe_globals_in_checkpoint(path)
    stand_ins: Any = [(_Ignored if name.startswith("numpy") else _Record, name) for name in names]
    with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
        return torch.load(path, map_location="cpu", weights_only=True)


def _state_dicts(content: Any) -> dict[str, StateDict]:
    """The least deeply nested sets of weights, by their keys."""
    level = {"": content}
    for _ in range(DEEPEST_NESTING):
        if found := {key: state for key, part in level.items() if (state := _as_state_dict(part))}:
            return found
        inner = ((str(key), part) for each in level.values() for key, part in _items(each))
        level = dict(islice(inner, MAX_NODES))
    return {}


def _items(content: Any) -> Any:
    if isinstance(content, tuple | list):
        return enumerate(content)
    return content.items() if isinstance(content, Mapping) else ()


def _as_state_dict(content: Any) -> StateDict:
    """Its tensors, if it is a state dict or the record of a whole module."""
    if hasattr(content, "_modules"):
        return {k: v for k, v in islice(_held(content), 5 * MAX_NODES) if torch.is_tensor(v)}
    entries = content if isinstance(content, Mapping) else {}
    is_state = all(isinstance(k, str) and torch.is_tensor(v) for k, v in entries.items())
    return dict(entries) if is_state else {}


def _held(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, each in {**module._parameters, **module._buffers, **module._modules}.items():
        yield prefix + name, each
        if hasattr(each, "_modules"):
            yield from _held(each, f"{prefix}{name}.")
