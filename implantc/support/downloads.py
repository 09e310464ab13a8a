"""Fetch a large file of known checksum, over as many connections and runs as it takes.

The checksum alone says whether the pieces belong together, so they may come from different mirrors.
"""

import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import requests

from implantc.support.console import note, progress
from implantc.support.errors import InputError
from implantc.support.files import file_digest
from implantc.support.locks import FOREVER, holding

PARTIAL_SUFFIX = ".implantc-partial"
CHUNK_BYTES, SILENCE_SECONDS = 1 << 16, 60
WAITS = (0, 1, 2, 4, 8, 15, 30, 60)  # seconds before each further try that gains nothing
UNANSWERED_WAITS = 3  # of those, if no server has answered at all: the address may be wrong
LONGEST_WAIT = 300  # seconds, whatever the server asks for
PASSING_STATUSES = {408, 425, 429, 500, 502, 503, 504}


class _Setback(Exception):
    """A failure that another try may not meet."""

    def __init__(self, reason: str, wait: int = 0) -> None:
        super().__init__(reason)
        self.wait = wait


class _Failure(Exception):
    """One that trying again at once would only repeat."""


def fetch(url: str, path: Path, checksum: str) -> None:
    """Make `path` the file whose checksum is `algorithm:digest`. Nothing is ever replaced."""
    if _is_there(path, checksum):
        return
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    lock = path.with_name(f".{path.name}.implantc-lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with holding(lock, f"Another process is downloading {path}.", patience=FOREVER):
            try:
                if not _is_there(path, checksum):
                    with progress(path.name, 1) as advance:
                        _Transfer(url, partial, advance).finish(checksum)
                    _publish(partial, path, checksum)
            finally:
                if not _size(partial):  # nothing is left to guard
                    with suppress(OSError):  # Windows cannot delete it while it is held
                        partial.unlink(missing_ok=True)
                        lock.unlink()
    except _Failure as failure:
        raise InputError(
            f"Could not download {url}: {failure}. {_kept(partial)} Try again, or pass --mirror."
        ) from failure
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. {_kept(partial)} "
            "Free some space or choose another folder."
        ) from error


def has_checksum(path: Path, checksum: str) -> bool:
    algorithm, digest = checksum.split(":")
    return file_digest(path, algorithm) == digest


def _is_there(path: Path, checksum: str) -> bool:
    if not os.path.lexists(path):
        return False
    if path.is_file() and has_checksum(path, checksum):
        return True
    raise InputError(f"{path} exists but is not the published file. Move or delete it first.")


def _publish(partial: Path, path: Path, checksum: str) -> None:
    try:
        path.hardlink_to(partial)  # unlike a rename, it fails if the name was taken meanwhile
    except OSError:  # or if the file system has no hard links
        if not _is_there(path, checksum):
            partial.rename(path)
    partial.unlink(missing_ok=True)


def _size(partial: Path) -> int:
    return partial.stat().st_size if os.path.isfile(partial) else 0  # noqa: PTH113 (never raises)


def _kept(partial: Path) -> str:
    if size := _size(partial):
        return f"The same command resumes from the {size / 1e6:,.1f} MB in {partial}."
    return "Nothing was kept."


class _Transfer:
    def __init__(self, url: str, partial: Path, advance: Callable[[float], None]) -> None:
        self._url, self._partial, self._advance = url, partial, advance
        self._shown = 0.0  # the share of the file that the bar shows
        self._answered = False
        self._pieced = False  # whether the partial file may hold bytes of several replies

    def finish(self, checksum: str) -> None:
        if self._fill(checksum):
            return
        self._partial.unlink()
        if self._pieced:
            note(f"The pieces of {self._partial.name} fail its checksum. Starting afresh.")
            if self._fill(checksum):
                return
            self._partial.unlink()
        raise _Failure("what arrived fails its checksum, so it is not the published file")

    def _fill(self, checksum: str) -> bool:
        """Fetch until the server has no more, and say whether the result is right."""
        furthest, failures = _size(self._partial), 0
        while True:
            try:
                has_ended = self._append()
                if has_checksum(self._partial, checksum):
                    return True
                if has_ended:
                    return False
                raise _Setback("the connection closed early")
            except _Setback as setback:
                if _size(self._partial) > furthest:
                    furthest, failures = _size(self._partial), 0
                if failures >= (len(WAITS) if self._answered else UNANSWERED_WAITS):
                    raise _Failure(f"{setback}, in {failures + 1} tries") from setback
                if wait := max(WAITS[failures], setback.wait):
                    note(f"{self._url}: {setback}. Trying again in {wait} s.")
                time.sleep(wait)
                failures += 1

    def _append(self) -> bool:
        """Make one request. False says that it gave no length, so its end may have been a drop."""
        held = _size(self._partial)
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={held}-"} if held else {})
        try:
            with requests.get(
                self._url, headers=headers, stream=True, timeout=SILENCE_SECONDS
            ) as reply:
                self._answered = True
                if held and reply.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    self._pieced = True
                    return True
                _check(reply)
                return self._write(reply, *_extent(reply, held))
        except requests.Timeout as error:
            raise _Setback("the server does not answer") from error
        except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError) as error:
            raise _Setback(f"the connection failed ({_first_cause(error)})") from error
        except requests.RequestException as error:  # such as an address that is not one
            raise _Failure(str(error)[:200]) from error

    def _write(self, reply: requests.Response, start: int, total: int | None) -> bool:
        self._pieced = start > 0
        with self._partial.open("ab") as stream:
            needed, disk = (total or 0) - stream.tell(), shutil.disk_usage(self._partial.parent)
            if disk.total and needed > disk.free:  # some network mounts give no figures
                raise OSError(
                    f"it needs {needed / 1e6:,.1f} MB, and {disk.free / 1e6:,.1f} are free"
                )
            stream.truncate(start)
            for chunk in reply.iter_content(CHUNK_BYTES):
                start += stream.write(chunk)
                if total:
                    self._advance(start / total - self._shown)
                    self._shown = start / total
            stream.flush()
            os.fsync(stream.fileno())  # or a power cut could leave the final name on wrong bytes
        if total and start < total:
            raise _Setback("the connection closed early")
        return total is not None


def _check(reply: requests.Response) -> None:
    if reply.status_code not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
        reason = f"the server answered {reply.status_code}"
        if reply.status_code not in PASSING_STATUSES:
            raise _Failure(reason)
        asked = reply.headers.get("Retry-After", "")
        raise _Setback(reason, min(int(asked), LONGEST_WAIT) if asked.isdecimal() else 0)
    if reply.headers.get("Content-Type", "").startswith("text/html"):
        raise _Failure("a web page came in its place, as from a network that wants a login")


def _extent(reply: requests.Response, held: int) -> tuple[int, int | None]:
    """Where in the file a reply starts, and the file's length if it says."""
    if reply.status_code == HTTPStatus.OK:  # all of it, whatever range was asked for
        length = reply.headers.get("Content-Length", "")
        return 0, int(length) if length.isdecimal() else None
    found = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", reply.headers.get("Content-Range", ""))
    if not found or int(found[1]) > held:
        raise _Failure("the server sent another part of it than was asked for")
    return int(found[1]), None if found[2] == "*" else int(found[2])


def _first_cause(error: BaseException) -> str:
    """requests wraps the system's own words in three layers of reprs."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(getattr(error, "strerror", None) or error)[:200]
