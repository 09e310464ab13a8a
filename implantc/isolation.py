"""Run a reader where a crash or an endless loop in its library cannot take the caller with it.

libhdf5 and scipy's MATLAB reader trust the sizes and addresses in a file. A forked process costs
milliseconds, since it imports nothing anew. Forking is safe for these libraries only on Linux.
"""

import faulthandler
import gc
import os
import pickle
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

from implantc.console import progress
from implantc.errors import InternalError, damaged
from implantc.limits import MAX_EXPANSION

IS_AVAILABLE = sys.platform == "linux"
# One call into a library may take this much CPU time before it counts as an endless loop.
CALL_SECONDS, CALL_SECONDS_PER_MB, MOST_CALL_SECONDS = 3.0, 5.0, 120.0
MOST_SLOW_CALLS = 20  # all of the work may take as long as this many such calls
SPARE_BYTES = 1_000_000_000  # of memory, beyond two copies of all that a file may unpack to

Result = TypeVar("Result")


def isolated(description: str, work: Callable[[], Result], file_bytes: int) -> Result:
    """Return `work()` from a child process. It must not print: another thread may hold the lock."""
    receiving, sending = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about threads
        child = os.fork()
    if child == 0:
        os.close(receiving)
        _serve(work, file_bytes, sending)
    os.close(sending)
    try:
        with os.fdopen(receiving, "rb") as pipe, progress(description):
            result, fault = pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        raise _cause_of_death(child) from None
    except BaseException:  # such as Ctrl-C
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        raise
    os.waitpid(child, 0)
    if fault:
        raise fault
    return result


def _cause_of_death(child: int) -> Exception:
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status >= 0:
        return InternalError("The process that read the file ended without an answer.")
    if status == -signal.SIGKILL:  # by the system, for want of memory
        return MemoryError()
    return damaged("reading it never ends" if status == -signal.SIGPROF else "its library crashes")


def _serve(work: Callable[[], object], file_bytes: int, sending: int) -> NoReturn:
    try:
        gc.freeze()  # the parent's garbage is not ours to finalize
        faulthandler.disable()
        _limit_memory(SPARE_BYTES + 2 * MAX_EXPANSION * file_bytes)
        _limit_calls(min(CALL_SECONDS + CALL_SECONDS_PER_MB * file_bytes / 1e6, MOST_CALL_SECONDS))
        with os.fdopen(sending, "wb") as pipe:
            try:
                outcome: tuple[object, Exception | None] = work(), None
            except Exception as fault:  # raised again in the parent
                fault.add_note(traceback.format_exc())
                outcome = None, fault
            pickle.dump(outcome, pipe, protocol=5)  # which sends arrays without copying them
    finally:
        os._exit(0)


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
