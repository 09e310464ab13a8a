"""Where steps run: in processes on this machine, or on a Dask cluster."""

import logging
import multiprocessing
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, Protocol

import loky
import psutil

from implantc.errors import InputError, import_extra
from implantc.sweeps.searching import serving
from implantc.sweeps.searching.steps import Job, Outcome

# A worker's libraries, and the copies that training makes of each input value.
WORKER_BYTES, BYTES_PER_VALUE = 1_000_000_000, 8
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
CONNECT_SECONDS = 15
# Dask's advice against a large task is to scatter its data, which dies with the workers.
NO_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": "1 PB"}

Call = Callable[[Job], Outcome]


class Workers(Protocol):
    def count(self) -> int:
        """How many steps can run at once, for now."""

    def submit(self, call: Call) -> Any:
        """Start the call, and return a future that has `add_done_callback`."""

    def outcome(self, future: Any) -> Outcome | None:
        """Take what a future that is done holds. None says that its worker died."""

    def close(self) -> None:
        """Give up whatever is still running."""


class LocalWorkers:
    """Each process is a pool of its own, because one death breaks a whole pool."""

    def __init__(self, job: Job, count: int | None) -> None:
        needed = WORKER_BYTES + BYTES_PER_VALUE * job.recording.inputs.size
        fitting = max(psutil.virtual_memory().available // needed, 1)
        self._job, self._count = job, count or min(loky.cpu_count(), fitting)
        self._idle: list[Any] = []
        self._busy: dict[Any, Any] = {}  # pools, by future
        self._lifeline, self._held_end = multiprocessing.Pipe(duplex=False)

    def count(self) -> int:
        return self._count

    def submit(self, call: Call) -> Any:
        pool, job = (self._idle.pop(), None) if self._idle else (self._new_pool(), self._job)
        try:
            future = pool.submit(serving.run, call, job)
        except loky.BrokenProcessPool:  # it died while it was idle
            return self.submit(call)
        self._busy[future] = pool
        return future

    def outcome(self, future: Any) -> Outcome | None:
        pool = self._busy.pop(future)
        if isinstance(future.exception(), loky.BrokenProcessPool):
            return None
        self._idle.append(pool)
        return future.result()

    def close(self) -> None:
        for pool in (*self._idle, *self._busy.values()):
            pool.shutdown(kill_workers=True)
        self._held_end.close()
        self._lifeline.close()

    def _new_pool(self) -> Any:
        return loky.ProcessPoolExecutor(
            max_workers=1, env=ONE_THREAD, initializer=serving.serve, initargs=(self._lifeline,)
        )


class ClusterWorkers:
    """Workers may come and go, and need share no file system with the sweep."""

    def __init__(self, job: Job, address: str, most: int | None) -> None:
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
            f"Lost the Dask scheduler at {self._address}. The finished trials are saved: run the "
            "same command to resume."
        )

    def _submit(self, *task: Any) -> Any:
        with import_extra("dask", "dask").config.set(NO_SIZE_WARNING):
            return self._client.submit(*task, pure=False)

    def count(self) -> int:
        if self._client.status != "running":
            raise self._lost()
        try:
            count = len(self._client.nthreads())
        except OSError as error:
            raise self._lost() from error
        return min(count, self._most or count)

    def submit(self, call: Call) -> Any:
        return self._submit(call, self._job)

    def outcome(self, future: Any) -> Outcome | None:
        try:
            return future.result()
        except self._dask.KilledWorker:
            return None
        except (CancelledError, OSError) as error:
            raise self._lost() from error
        except Exception as error:  # as from a worker that lacks implantc
            return Outcome(None, error=f"A worker could not start the step: {error!r}")

    def close(self) -> None:
        # A client that is closed while it tries to reconnect logs a traceback.
        log = logging.getLogger("distributed.client")
        disabled, log.disabled = log.disabled, True
        self._client.close()
        log.disabled = disabled
