"""Saves the IR's frozen dataclasses as safetensors files: arrays, and their structure as JSON.

Loading checks the file's checksum, then each field against its annotated type, and then calls the
value's own `verify`, if it has one. A file can name no class outside those types.

A class whose format has changed says so in FORMAT_VERSION. Its `migrated(fields, version)` turns
the JSON of that version into that of the next.
"""

import dataclasses
import functools
import hashlib
import json
from enum import Enum
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialize

from implantc.ir import cells, tracking  # noqa: F401 - their nodes must be known as subclasses of Node
from implantc.ir.graph import MalformedGraph
from implantc.ir.program import MAX_INSTRUCTIONS
from implantc.support.errors import InputError
from implantc.support.files import atomic_file, check_format_version
from implantc.support.limits import MAX_MODEL_BYTES, check_limit, small_file

FORMAT_VERSION = 1  # of a class that has none of its own
METADATA_KEY = "implantc"
MAX_STRUCTURE_BYTES = 50_000_000  # of JSON, which takes up to 30 times that once it is parsed
LARGEST_INTEGER = 2**53

Arrays = dict[str, np.ndarray]
Saved = TypeVar("Saved")

# What reading a file raises if its bytes or its structure are wrong.
DAMAGE = (OSError, SafetensorError, LookupError, ValueError, TypeError, RecursionError)


def save(value: Any, path: Path) -> None:
    check_destination(path)
    arrays: Arrays = {}
    content = _encode(value, arrays)
    version = _version_of(type(value))
    header = {"version": version, "sha256": _checksum(content, arrays), "content": content}
    structure = json.dumps(header)
    check_limit("bytes of structure", len(structure), MAX_STRUCTURE_BYTES, "Use a smaller model.")
    data = serialize(arrays, {METADATA_KEY: structure})
    check_limit(f"bytes in {path.name}", len(data), MAX_MODEL_BYTES, "Use a smaller model.")
    with atomic_file(path) as temporary:
        temporary.write_bytes(data)


def load(kind: type[Saved], path: Path) -> Saved:
    what = kind.__name__.lower()
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give the path of a saved {what}.")
    try:
        value = _read(kind, small_file(path))
    except (*DAMAGE, AttributeError) as error:  # numpy lacks the attribute for an exotic type
        raise InputError(
            f"{path} is damaged or is not a saved implantc {what} ({error}). Save it again."
        ) from error
    try:
        if hasattr(value, "verify"):
            value.verify()
    except MalformedGraph as error:
        raise InputError(f"{path} is damaged ({str(error).rstrip('.')}). Save it again.") from error
    return value


def digest(value: Any) -> str:
    """The SHA-256 of a value's structure and arrays."""
    arrays: Arrays = {}
    return _checksum(_encode(value, arrays), arrays)


def is_saved(path: Path) -> bool:
    """Whether `save` wrote this file."""
    try:
        with safe_open(path, "numpy") as stream:
            return METADATA_KEY in (stream.metadata() or {})
    except (OSError, SafetensorError):
        return False


def check_destination(path: Path) -> None:
    """Refuse to replace anything but an earlier save. Call it before long work."""
    if path.exists() and not is_saved(path):
        raise InputError(f"{path} exists and is not a saved implantc model. Choose another name.")


def _read(kind: type[Saved], path: Path) -> Saved:
    with safe_open(path, "numpy") as stream:
        structure = (stream.metadata() or {})[METADATA_KEY]
        remedy = "Check that it is the right file."
        check_limit(f"bytes of structure in {path}", len(structure), MAX_STRUCTURE_BYTES, remedy)
        header = _expect(dict, json.loads(structure))
        check_format_version(path, header.get("version"), _version_of(kind))
        arrays = {key: stream.get_tensor(key) for key in stream.keys()}  # noqa: SIM118
    content = header["content"]
    # The first files of this version had no checksum.
    if header.keys() != {"version", "content"} and header["sha256"] != _checksum(content, arrays):
        raise ValueError("its checksum does not match")
    for version in range(header["version"], _version_of(kind)):
        content = kind.migrated(content, version)  # type: ignore[attr-defined]
    return _decode(kind, content, arrays)


def _version_of(kind: type) -> int:
    return getattr(kind, "FORMAT_VERSION", FORMAT_VERSION)


def _checksum(content: Any, arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(content).encode())
    for key, array in sorted(arrays.items()):
        digest.update(f"{key} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()


def _encode(value: Any, arrays: Arrays) -> Any:
    """Plain data for JSON, in which each array is its key in `arrays`."""
    if isinstance(value, np.ndarray):
        key = str(len(arrays))
        arrays[key] = np.asarray(value, order="C")
        return key
    if dataclasses.is_dataclass(value):
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        return {"type": type(value).__name__, **_encode(fields, arrays)}
    if isinstance(value, dict):
        return {str(key): _encode(item, arrays) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(hint: Any, data: Any, arrays: Arrays) -> Any:
    """Rebuild a value of the annotated type."""
    kind, arguments = get_origin(hint) or hint, get_args(hint)
    if hint is Any:
        return data
    if kind is np.ndarray:
        array = arrays[data]
        if arguments and array.dtype != get_args(arguments[1])[0]:
            raise TypeError(f"an array is {array.dtype}")
        return array
    if kind is tuple:
        items = _expect(list, data)
        check_limit("entries of one list", len(items), MAX_INSTRUCTIONS, "Use a smaller model.")
        return tuple(_decode(arguments[0], item, arrays) for item in items)
    if kind is dict:
        return {key: _decode(arguments[1], data[key], arrays) for key in _expect(dict, data)}
    options = arguments if kind is UnionType else (kind,)
    if isinstance(data, dict):
        chosen = _class_named(data["type"], options)
        hints = _field_types(chosen)
        return chosen(**{k: _decode(hints[k], data[k], arrays) for k in data if k != "type"})
    if type(data) is int and abs(data) > LARGEST_INTEGER:
        raise ValueError("a whole number is far too large")
    if type(data) in options:
        return data
    if kind is UnionType:
        return _decode(options[0], data, arrays)
    if issubclass(kind, Enum) or (kind is float and type(data) is int):
        return kind(data)
    return _expect(kind, data)


def _expect(kind: type, data: Any) -> Any:
    if type(data) is not kind:
        raise TypeError(f"found {type(data).__name__} in place of {kind.__name__}")
    return data


def _class_named(name: str, bases: tuple[Any, ...]) -> type:
    known: list[Any] = [base for base in bases if dataclasses.is_dataclass(base)]
    for each in known:
        known += each.__subclasses__()
    # Of a class that was defined twice, as in a notebook, the later one counts.
    if matches := [each for each in known if each.__name__ == name]:
        return matches[-1]
    raise TypeError(f"it holds a {name!s:.40}, which is not known here")


_field_types = functools.cache(get_type_hints)
