"""Saves the IR's frozen dataclasses as safetensors files: arrays, and their structure as JSON."""

import dataclasses
import json
from enum import Enum
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialize

from implantc.errors import InputError
from implantc.files import atomic_file
from implantc.ir import cells  # noqa: F401 - its nodes must be known as subclasses of Node
from implantc.limits import MAX_MODEL_BYTES, check_limit

FORMAT_VERSION = 1
METADATA_KEY = "implantc"

Saved = TypeVar("Saved")


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        key = str(len(arrays))
        arrays[key] = np.asarray(value, order="C")
        return key
    if dataclasses.is_dataclass(value):
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        return {"type": type(value).__name__, **_encode(fields, arrays)}
    if isinstance(value, dict):
        return {key: _encode(item, arrays) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _with_subclasses(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [kind, *(each for child in children for each in _with_subclasses(child))]


def _decode(hint: Any, data: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Rebuild a value of the annotated type. A file can name no class outside those types."""
    kind, arguments = get_origin(hint) or hint, get_args(hint)
    if hint is Any:
        return data
    if kind is np.ndarray:
        array = arrays[data]
        if arguments and array.dtype != get_args(arguments[1])[0]:
            raise TypeError(f"an array is {array.dtype}")
        return array
    if kind is tuple:
        return tuple(_decode(arguments[0], item, arrays) for item in data)
    if kind is dict:
        return {key: _decode(arguments[1], item, arrays) for key, item in data.items()}
    options = arguments if kind is UnionType else (kind,)
    if isinstance(data, dict):
        classes = (each for option in options for each in _with_subclasses(option))
        chosen = {each.__name__: each for each in classes if dataclasses.is_dataclass(each)}
        hints = get_type_hints(chosen[data["type"]])
        fields = {key: _decode(hints[key], data[key], arrays) for key in data.keys() - {"type"}}
        return chosen[data["type"]](**fields)
    if type(data) in options:
        return data
    if kind is UnionType:
        return _decode(options[0], data, arrays)
    if issubclass(kind, Enum) or (kind is float and type(data) is int):
        return kind(data)
    raise TypeError(f"{data!r} is not of type {kind.__name__}")


def _header(path: Path) -> dict[str, Any]:
    with safe_open(path, "numpy") as stream:
        return json.loads((stream.metadata() or {})[METADATA_KEY])


def is_saved(path: Path) -> bool:
    """Whether `save` wrote this file."""
    try:
        return "version" in _header(path)
    except (OSError, SafetensorError, KeyError, ValueError, TypeError):
        return False


def check_destination(path: Path) -> None:
    """Refuse to replace anything but an earlier save. Call it before long work."""
    if path.exists() and not is_saved(path):
        raise InputError(f"{path} exists and is not a saved implantc model. Choose another name.")


def save(value: Any, path: Path) -> None:
    check_destination(path)
    arrays: dict[str, np.ndarray] = {}
    header = {"version": FORMAT_VERSION, "content": _encode(value, arrays)}
    with atomic_file(path) as temporary:
        temporary.write_bytes(serialize(arrays, {METADATA_KEY: json.dumps(header)}))


def load(kind: type[Saved], path: Path) -> Saved:
    what = kind.__name__.lower()
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give the path of a saved {what}.")
    check_limit(f"bytes in {path}", path.stat().st_size, MAX_MODEL_BYTES, "Use a smaller model.")
    try:
        header = _header(path)
        if header["version"] != FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {header['version']}, and this implantc reads "
                f"version {FORMAT_VERSION}. Upgrade implantc."
            )
        with safe_open(path, "numpy") as stream:
            arrays = {key: stream.get_tensor(key) for key in stream.keys()}  # noqa: SIM118
        return _decode(kind, header["content"], arrays)
    except (OSError, SafetensorError, LookupError, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is damaged or is not a saved implantc {what} ({error}). Save it again."
        ) from error
