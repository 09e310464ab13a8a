"""Locks exclude, and name their file, on file systems with locks of their own and without."""

import errno
import fcntl
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from implantc.support import cache, locks
from implantc.support.errors import InputError
from implantc.support.resuming import resumable_folder


@pytest.fixture(params=[None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], autouse=True)
def file_system(request, monkeypatch, tmp_path):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    if request.param:
        monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setenv("IMPLANTC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(locks, "QUIET_SECONDS", 0.01)


def named_in(message):
    return Path(str(message).rpartition("delete ")[2].strip())


def test_a_refusal_names_the_file_whose_deletion_frees_the_folder(tmp_path):
    def sweep():
        return resumable_folder(tmp_path / "out", "sweep", {"format_version": 1}, started=False)

    with sweep():  # as a node that went down would hold it
        with (
            pytest.raises(InputError, match=r"Another sweep is running.*stale") as refusal,
            sweep(),
        ):
            pass
        assert named_in(refusal.value).parent == tmp_path / "out"
        named_in(refusal.value).unlink()
        with sweep():
            pass
    with sweep():
        pass


def enter_shared_lock():
    with cache.shared_lock("outputs"):
        return "entered"


def test_a_wait_names_the_file_and_ends_when_it_is_deleted(monkeypatch):
    notes, told = [], threading.Event()
    monkeypatch.setattr(locks, "note", lambda text: (notes.append(text), told.set()))
    with ThreadPoolExecutor(1) as thread, cache.shared_lock("outputs"):
        assert enter_shared_lock() == "entered"  # its holder may enter again
        other = thread.submit(enter_shared_lock)
        assert told.wait(30) and not other.done()
        named_in(notes[0]).unlink()
        assert other.result(30) == "entered"


def test_no_wait_for_the_cache_is_endless(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "PATIENCE_SECONDS", 0.01)
    with ThreadPoolExecutor(1) as thread, cache.shared_lock("outputs"):
        error = thread.submit(enter_shared_lock).exception(30)
        assert isinstance(error, InputError) and named_in(error).is_file()


def test_a_lock_that_cannot_be_made_is_named(tmp_path):
    lock = locks.holding(tmp_path / "gone" / "lock", "Busy.", patience=0)
    with pytest.raises(InputError, match=r"Cannot take the lock .*gone"), lock:
        pass
