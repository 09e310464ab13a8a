"""Locks among processes, which name their file whenever they make one wait or refuse it.

The system frees a dead process's lock. A cluster's file system may not, if the node went down, and
where it has no locks a marker file stands in, which a kill leaves behind. Only the user can tell
such a lock from a live one on another machine, so each message gives the remedy.
"""

import errno
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from implantc.support.console import note, progress
from implantc.support.errors import InputError

if TYPE_CHECKING:
    from filelock import BaseFileLock

QUIET_SECONDS = 5.0
FOREVER = -1.0  # as filelock spells it
# From Lustre without its flock option, NFS without its lock daemon, and SMB or FUSE mounts.
NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL}


@contextmanager
def holding(path: Path, busy: str, *, patience: float) -> Iterator[None]:
    """Hold the lock at `path`, or give up after `patience` seconds. It is not re-entrant.

    `busy` is a sentence that says what its being held means.
    """
    try:
        lock = _lock_at(path)
        stale = f"If none is, its lock is stale: delete {lock.lock_file}"
        if not _acquired(lock, QUIET_SECONDS if patience else 0):
            if patience:
                note(f"{busy} Waiting for it. {stale}")
            with progress("Waiting for a lock"):
                if not _acquired(lock, patience):
                    raise InputError(f"{busy} Try again when it has finished. {stale}")
    except OSError as error:
        raise InputError(
            f"Cannot take the lock {path}: {error.strerror or error}. "
            "Check that you may write there and that the disk has room."
        ) from error
    try:
        yield
    finally:
        lock.release()


def _acquired(lock: "BaseFileLock", seconds: float) -> bool:
    try:
        lock.acquire(timeout=seconds)
    except TimeoutError:
        return False
    return True


def _lock_at(path: Path) -> "BaseFileLock":
    from filelock import FileLock, SoftFileLock

    # The marker has a name of its own, since the system's kind leaves its file when it is free.
    return FileLock(path) if _has_locks(path.parent) else SoftFileLock(f"{path}.held")


def _has_locks(folder: Path) -> bool:
    """filelock takes some of these refusals for a lock that is held, and would wait for ever."""
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in NO_LOCKS
    return True
