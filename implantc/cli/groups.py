"""Lets several commands share a group of options that is declared once."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., Any]


def option_group(parameter: str) -> Callable[[Command], Callable[[Command], Command]]:
    """Turn a function whose parameters are Typer options into a decorator for commands.

    A decorated command gains those options, and gets the function's result as `parameter`.
    """

    def declare(group: Command) -> Callable[[Command], Command]:
        options = {
            f"{parameter}_{name}": each
            for name, each in inspect.signature(group).parameters.items()
        }

        def decorate(command: Command) -> Command:
            @functools.wraps(command)
            def with_options(**arguments: Any) -> Any:
                values = {each.name: arguments.pop(key) for key, each in options.items()}
                return command(**arguments, **{parameter: group(**values)})

            signature = inspect.signature(command, eval_str=True)
            parameters = [each for each in signature.parameters.values() if each.name != parameter]
            parameters += [p.replace(name=key, kind=p.KEYWORD_ONLY) for key, p in options.items()]
            with_options.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
            with_options.__annotations__ = {each.name: each.annotation for each in parameters}
            return with_options

        return decorate

    return declare


def given(**values: Any) -> dict[str, Any]:
    """The options that the user typed, so that the Python API's defaults apply to the rest."""
    return {name: value for name, value in values.items() if value is not None}
