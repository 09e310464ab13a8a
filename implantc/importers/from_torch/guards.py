"""Keeps a user's code from training or from replacing their files while it builds a model."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from implantc.importers.from_torch.copies import swapped

# The files that the guarded code has made, which it may change as it likes.
_made: ContextVar[set[Path] | None] = ContextVar("made", default=None)


class Stopped(BaseException):
    """The user's `except Exception` does not catch this. Its message says what the code began."""


@contextmanager
def guarded() -> Iterator[None]:
    """The working folder and the environment are put back afterwards."""
    _listen()
    enter, environment = os.chdir, dict(os.environ)

    def enter_if_present(folder: Any) -> None:
        with suppress(FileNotFoundError):  # it was on the machine that trained the model
            enter(folder)

    with ExitStack() as stack:
        stack.callback(_made.reset, _made.set(set()))
        stack.callback(enter, Path.cwd())
        stack.callback(_restore, environment)
        stack.enter_context(swapped(os, "chdir", enter_if_present))
        stack.enter_context(register_optimizer_step_pre_hook(_refuse_training))
        stack.enter_context(swapped(torch.autograd, "backward", _refuse_training))
        # These write from outside Python, where the audit hook does not see it.
        stack.enter_context(swapped(torch, "save", _skip_saving))
        stack.enter_context(swapped(safetensors.torch, "save_file", _skip_saving))
        yield


def _restore(environment: dict[str, str]) -> None:
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)


def _refuse_training(*_: Any, **__: Any) -> None:
    raise Stopped("starts to train")


def _skip_saving(*_: Any, **__: Any) -> None:
    """A model that is being rebuilt has nothing worth saving."""


@cache
def _listen() -> None:
    sys.addaudithook(_audit)  # which cannot be taken away, and so is idle outside `guarded`


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if (made := _made.get()) is None:
        return
    if event == "open":
        writes = arguments[2] & (os.O_WRONLY | os.O_RDWR) and not arguments[2] & os.O_APPEND
        targets = arguments[:1] if writes else ()
    elif event in ("os.remove", "os.truncate", "shutil.rmtree", "os.rename"):
        targets = arguments[: 2 if event == "os.rename" else 1]
    elif event == "os.mkdir":
        targets = () if Path(os.fsdecode(arguments[0])).exists() else arguments[:1]
    else:
        return
    for path in (Path(os.fsdecode(e)).resolve() for e in targets if not isinstance(e, int)):
        is_cache = any(part in (".cache", ".config", "__pycache__") for part in path.parts)
        if not (path.is_file() or path.is_dir()):
            made.add(path)
        elif path not in made and not is_cache and (event != "open" or path.is_file()):
            raise Stopped(f"would write over {path}")
