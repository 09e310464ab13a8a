"""Runs onnxruntime in a process of its own, where a damaged file cannot crash or hang implantc."""

import atexit
import os
import pickle
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from implantc.errors import InputError

MAX_RUNTIME_BYTES = 600_000_000  # of the tensors that one call computes
MAX_RUNTIME_SECONDS = 60  # for one call

_lock = threading.Lock()
_idle: dict[int, "subprocess.Popen[bytes]"] = {}  # by our own process id, which a fork changes


class OnnxRuntimeError(Exception):
    """onnxruntime refused a model or an input."""


class Runtime:
    """Calls the methods of worker.Sessions for the file of this name."""

    def __init__(self, process: "subprocess.Popen[bytes]", name: str) -> None:
        self.process, self.name = process, name

    def call(self, method: str, *arguments: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump((method, arguments), self.process.stdin, pickle.HIGHEST_PROTOCOL)
            self.process.stdin.flush()
            error, result = pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            _stop(self.process)
            raise InputError(
                f"onnxruntime crashed on {self.name}, or spent over {MAX_RUNTIME_SECONDS} s on one "
                "call. The file is probably damaged: export it again."
            ) from None
        except BaseException:  # after Ctrl-C, its reply would be taken for the next request's
            _stop(self.process)
            raise
        if error is None:
            return result
        if "is smaller than requested bytes" in error:
            raise InputError(
                f"The tensors that {self.name} computes are past the limit of "
                f"{MAX_RUNTIME_BYTES:,} bytes. Export a smaller model, with a batch of one."
            )
        # Its messages begin with a status code, and often with a place in its own source.
        raise OnnxRuntimeError(re.sub(r"\[ONNXRuntimeError\] : \d+ : |/\S+:\d+ .*?\) ", "", error))


@contextmanager
def runtime(name: str) -> Iterator[Runtime]:
    """Lend the process, which is kept for the next file because it takes 0.2 s to start."""
    with _lock:
        process = _idle.get(os.getpid())
        if process is None or process.poll() is not None:
            process = _idle[os.getpid()] = _started()
        lent = Runtime(process, name)
        try:
            yield lent
        finally:
            if process.poll() is None:
                lent.call("close")


def _started() -> "subprocess.Popen[bytes]":
    limits = map(str, (MAX_RUNTIME_BYTES, MAX_RUNTIME_SECONDS))
    process = subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("worker.py"), *limits],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
    )
    atexit.register(_stop, process)
    return process


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), process:  # which closes its pipes and waits
        process.kill()
