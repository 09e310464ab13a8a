"""What a local worker process runs. It imports nothing heavy, so that `serve` acts at once."""

import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

_kept: dict[str, Any] = {}


def serve(sweep_pid: int) -> None:
    """Leave Ctrl-C to the sweep, and never outlive it."""

    def watch() -> None:
        while os.getppid() == sweep_pid:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def run(call: Callable[[Any], Any], job: Any = None) -> Any:
    """The job holds the whole recording, so it comes with the first call alone."""
    return call(_kept.setdefault("job", job))
