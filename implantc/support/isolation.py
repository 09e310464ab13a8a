"""Run a reader where a crash or an endless loop in its library cannot take the caller with it.

libhdf5 and scipy's MATLAB reader trust the sizes and addresses in a file. Forking is safe for
these libraries only on Linux.
"""

import faulthandler
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from implantc.support.console import progress
from implantc.support.errors import InternalError, damaged
from implantc.support.limits import MAX_EXPANSION
from implantc.support.processes import Died, Process, Result

IS_AVAILABLE = sys.platform == "linux"
# One call into a library may take this much CPU time before it counts as an endless loop.
CALL_SECONDS, CALL_SECONDS_PER_MB, MOST_CALL_SECONDS = 3.0, 5.0, 120.0
MOST_SLOW_CALLS = 20  # all of the work may take as long as this many such calls
SPARE_BYTES = 1_000_000_000  # of memory, beyond two copies of all that a file may unpack to


def isolated(description: str, work: Callable[[], Result], file_bytes: int) -> Result:
    """Return `work()` from a forked process. It must not print."""
    try:
        with closing(Process.forked(work)) as reader, progress(description):
            return reader.call(_within_limits, file_bytes)
    except Died as death:
        raise _cause_of_death(death.status) from None


def _cause_of_death(status: int) -> Exception:
    if status >= 0:
        return InternalError("The process that read the file ended without an answer.")
    if status == -signal.SIGKILL:  # by the system, for want of memory
        return MemoryError()
    return damaged("reading it never ends" if status == -signal.SIGPROF else "its library crashes")


def _within_limits(work: Callable[[], Result], file_bytes: int) -> Result:
    faulthandler.disable()
    _limit_memory(SPARE_BYTES + 2 * MAX_EXPANSION * file_bytes)
    _limit_calls(min(CALL_SECONDS + CALL_SECONDS_PER_MB * file_bytes / 1e6, MOST_CALL_SECONDS))
    return work()


def _limit_memory(more_bytes: int) -> None:
    import resource  # which Windows lacks

    held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or held + more_bytes < soft:
        resource.setrlimit(resource.RLIMIT_DATA, (held + more_bytes, hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _limit_calls(seconds: float) -> None:
    """End this process if compiled code keeps Python from running for so many CPU seconds."""

    def postpone(*_: object) -> None:
        if time.process_time() < MOST_SLOW_CALLS * seconds:
            signal.setitimer(signal.ITIMER_PROF, seconds)

    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.signal(signal.SIGVTALRM, postpone)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds / 20, seconds / 20)
    postpone()
