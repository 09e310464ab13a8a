"""A pool for the calls of a long job: processes on this machine, or a Dask cluster.

    with closing(open_workers(job, values, count, scheduler)) as pool:
        while calls or pool.running:
            for _ in range(min(pool.room(), len(calls))):
                pool.submit(*calls.popitem())
            for tag, outcome in pool.finished():
                ...  # save it, and `resuming.read_result` spares a later run that call

Each worker is sent the job once and runs `call(job)`, so it needs no file of the caller's.
"""

import errno
import logging
import os
import queue
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from typing import Any, NamedTuple

import loky
import psutil

from implantc.support.console import console, note
from implantc.support.errors import InputError, import_extra
from implantc.support.processes import Died, Process
from implantc.support.spelling import with_flags

# A worker's libraries, and the copies that training makes of each input value.
WORKER_BYTES, BYTES_PER_VALUE = 1_000_000_000, 8
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
MOST_DEATHS = 3  # of workers on one call, before that call is taken to be the cause
POLL_SECONDS, CONNECT_SECONDS = 1.0, 15
# As the system says it, and as the bundled C compiler does.
DISK_FULL = (*map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), "NoSpaceLeft")
WAITING = "Waiting for a worker to join the cluster."
# Dask's advice against a large task is to scatter its data, which dies with the workers.
NO_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": "1 PB"}

_ONE_AT_A_TIME = threading.Lock()  # torch's generator and thread count belong to the whole process

Call = Callable[[Any], Any]


class Outcome(NamedTuple):
    result: Any
    seconds: float = 0.0  # of the worker's CPU
    error: str | None = None


def perform(job: Any, call: Call, release: str) -> Outcome:
    """Run on a worker. Whatever goes wrong comes back as text, so that the job can go on."""
    with _ONE_AT_A_TIME, with_flags(), warnings.catch_warnings(action="ignore"):
        start, quiet, console.quiet = time.process_time(), console.quiet, True
        try:
            if (installed := version("implantc")) != release:
                raise InputError(f"A worker has implantc {installed}. Install {release} on it.")
            return Outcome(call(job), time.process_time() - start)
        except Exception as error:
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            return Outcome(None, time.process_time() - start, f"{kind}{error}")
        finally:
            console.quiet = quiet


class Workers(ABC):
    def __init__(self) -> None:
        self.size: int | None = None  # as `room` last found it
        self._calls: dict[Any, tuple[Any, Call, int]] = {}  # the tag, call and deaths, by future
        self._done: queue.SimpleQueue[Any] = queue.SimpleQueue()

    @property
    def running(self) -> list[Any]:
        """The tags of the calls under way."""
        return [tag for tag, *_ in self._calls.values()]

    def room(self) -> int:
        """How many more calls can start now."""
        if (size := self._count()) != self.size:
            note(f"Running on {size} worker{'s' * (size > 1)}." if size else WAITING)
            self.size = size
        return max(size - len(self._calls), 0)

    def submit(self, tag: Any, call: Call, deaths: int = 0) -> None:
        """Messages name the call by `str(tag)`."""
        future = self._start(call, version("implantc"))
        self._calls[future] = tag, call, deaths
        future.add_done_callback(self._done.put)

    def finished(self) -> Iterator[tuple[Any, Outcome]]:
        """Wait a moment, and yield the calls that are done. One whose worker died starts again."""
        try:
            first = self._done.get(timeout=POLL_SECONDS)
        except queue.Empty:
            return
        for future in [first, *(self._done.get() for _ in range(self._done.qsize()))]:
            (tag, call, deaths), outcome = self._calls.pop(future), self._outcome(future)
            if outcome is None and deaths + 1 < MOST_DEATHS:
                note(f"A worker died, so {tag} starts again.")
                self.submit(tag, call, deaths + 1)
            elif outcome is None:
                yield (
                    tag,
                    Outcome(None, error=f"{MOST_DEATHS} workers died on it. Is memory short?"),
                )
            elif outcome.error and any(words in outcome.error for words in DISK_FULL):
                raise InputError(  # it is no fault of the call's, which must not count as failed
                    f"A worker ran out of disk space ({outcome.error.splitlines()[0]}). What has "
                    "finished is saved: free some space, and run the same command to resume."
                )
            else:
                yield tag, outcome

    @abstractmethod
    def close(self) -> None:
        """Give up whatever is still running."""

    @abstractmethod
    def _count(self) -> int: ...

    @abstractmethod
    def _start(self, call: Call, release: str) -> Any:
        """Return a future of `perform`."""

    @abstractmethod
    def _outcome(self, future: Any) -> Outcome | None:
        """None says that its worker died."""


def open_workers(job: Any, values: int, count: int | None, scheduler: str | None) -> Workers:
    """By default one for each core, or as many as have memory for the job's input `values`."""
    if scheduler is not None:
        return ClusterWorkers(job, scheduler, count)
    fitting = psutil.virtual_memory().available // (WORKER_BYTES + BYTES_PER_VALUE * values)
    return LocalWorkers(job, count or min(loky.cpu_count(), max(fitting, 1)))


class LocalWorkers(Workers):
    def __init__(self, job: Any, count: int) -> None:
        super().__init__()
        self._job, self._most, self._threads = job, count, ThreadPoolExecutor(count)
        self._idle: list[Process] = []
        self._busy: dict[Any, Process] = {}  # by future

    def _count(self) -> int:
        return self._most

    def _start(self, call: Call, release: str) -> Any:
        while self._idle and not self._idle[-1].is_alive:  # which is no call's fault
            self._idle.pop().close()
        process = self._idle.pop() if self._idle else Process.spawned(self._job, ONE_THREAD)
        future = self._threads.submit(process.call, perform, call, release)
        self._busy[future] = process
        return future

    def _outcome(self, future: Any) -> Outcome | None:
        process = self._busy.pop(future)
        if isinstance(future.exception(), Died):
            return None
        self._idle.append(process)
        return future.result()

    def close(self) -> None:
        for process in filter(lambda each: each.is_alive, self._busy.values()):
            with suppress(psutil.Error):
                worker = psutil.Process(process.pid)
                for each in (worker, *worker.children(recursive=True)):  # such as a C compiler
                    each.kill()
        self._threads.shutdown()
        for process in (*self._idle, *self._busy.values()):
            process.close()


class ClusterWorkers(Workers):
    """Workers may come and go."""

    def __init__(self, job: Any, address: str, most: int | None) -> None:
        super().__init__()
        self._dask, self._address, self._most = import_extra("distributed", "dask"), address, most
        try:
            self._client = self._dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"Cannot reach a Dask scheduler at {address} ({error}). Start one with "
                "`dask scheduler`, and give the address that it prints."
            ) from error
        self._job = self._submit(lambda: job)  # the scheduler hands it to each new worker

    def _lost(self) -> InputError:
        return InputError(
            f"Lost the Dask scheduler at {self._address}. What has finished is saved: run the "
            "same command to resume."
        )

    def _submit(self, *task: Any) -> Any:
        with import_extra("dask", "dask").config.set(NO_SIZE_WARNING):
            return self._client.submit(*task, pure=False)

    def _count(self) -> int:
        if self._client.status != "running":
            raise self._lost()
        try:
            count = len(self._client.nthreads())
        except OSError as error:
            raise self._lost() from error
        return min(count, self._most or count)

    def _start(self, call: Call, release: str) -> Any:
        return self._submit(perform, self._job, call, release)

    def _outcome(self, future: Any) -> Outcome | None:
        try:
            return future.result()
        except self._dask.KilledWorker:
            return None
        except (CancelledError, OSError) as error:
            raise self._lost() from error
        except Exception as error:  # as from a worker that lacks implantc
            return Outcome(None, error=f"A worker could not start it: {error!r}")

    def close(self) -> None:
        # A client that is closed while it tries to reconnect logs a traceback.
        log = logging.getLogger("distributed.client")
        disabled, log.disabled = log.disabled, True
        self._client.close()
        log.disabled = disabled
