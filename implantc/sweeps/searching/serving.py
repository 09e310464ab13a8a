"""What a local worker process runs. It imports nothing heavy, so that `serve` acts at once."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_kept: dict[str, Any] = {}


def serve(lifeline: Any) -> None:
    """Leave Ctrl-C to the sweep, and never outlive it.

    `lifeline` reads a pipe whose other end the sweep alone holds. Every system closes that end
    however the sweep dies, whereas a process id may be reused, and on Windows stays the parent's.
    """

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()  # nothing is ever sent
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def run(call: Callable[[Any], Any], job: Any = None) -> Any:
    """The job holds the whole recording, so it comes with the first call alone."""
    return call(_kept.setdefault("job", job))
