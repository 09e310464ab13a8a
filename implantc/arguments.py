"""Checks the arguments of the Python API's verbs against their annotations, before any work."""

import functools
import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, get_args

import numpy as np
from typeguard import CollectionCheckStrategy, TypeCheckError, check_type

from implantc.errors import InputError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

MAX_SEED = 2**63 - 1  # torch takes no more
MAX_LISTED = 64  # an array of up to this many numbers may stand for a list


def verb(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Refuse a wrong type or seed, expand ~ in paths, and make NumPy's numbers Python's own.

    The last lets `for seed in np.arange(3)` reach a JSON file. A quoted annotation is not checked.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        bound = signature.bind(*args, **{name: _plain(value) for name, value in kwargs.items()})
        for name, value in bound.arguments.items():
            parameter = signature.parameters[name]
            if parameter.kind is not parameter.VAR_KEYWORD:
                bound.arguments[name] = _accepted(function.__name__, parameter, _plain(value))
        if not 0 <= (seed := bound.arguments.get("seed", 0)) <= MAX_SEED:
            raise InputError(f"The seed {seed} is out of range. Give one from 0 to 2^63 - 1.")
        return function(*bound.args, **bound.kwargs)

    return checked


def has_type(value: Any, hint: Any) -> bool:
    try:
        check_type(value, hint, collection_check_strategy=CollectionCheckStrategy.ALL_ITEMS)
    except TypeCheckError:
        return False
    return True


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _accepted(function: str, parameter: inspect.Parameter, value: Any) -> Any:
    hint = parameter.annotation
    if hint is parameter.empty or isinstance(hint, str):
        return value
    if isinstance(value, str | Path) and Path in (hint, *get_args(hint)):
        value = type(value)(os.path.expanduser(value))  # noqa: PTH111 - text stays text
    forms = [value]
    if isinstance(value, np.ndarray) and value.size <= MAX_LISTED:
        forms.append(value.tolist())
    if isinstance(value, Path):
        forms.append(str(value))
    for form in forms:
        if has_type(form, hint):
            return form
    wanted = re.sub(r"\w+\.", "", inspect.formatannotation(hint))
    remedy = "Make one with implantc.load_recording or implantc.from_arrays."
    raise InputError(
        f"`{parameter.name}` of {function} must be {wanted}, not {type(value).__name__}. "
        + (remedy if "Recording" in wanted else f"See help({function}).")
    )
