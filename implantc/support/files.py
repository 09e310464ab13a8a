"""implantc's own files: written whole or not at all, never over another's, and checked if read."""

import ctypes
import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from implantc.support.cache import shared_lock
from implantc.support.errors import InputError
from implantc.support.limits import MAX_MODEL_BYTES, small_file
from implantc.support.phrases import listed

# Says what kind of output a folder is, and lists the files that implantc wrote into it, with their
# checksums.
MANIFEST = ".implantc-files.json"
STAGING_PREFIX = ".implantc-writing-"
COPYING_SECONDS = 0.2  # between the files of one folder, when it is copied or checked out
AT_FDCWD, RENAME_EXCHANGE = -100, 2  # arguments of Linux's renameat2
JSON_DAMAGE = (OSError, ValueError, RecursionError)  # which covers pydantic's refusals too


def check_format_version(path: Path, found: object, known: int) -> None:
    """Refuse what a later release saved."""
    if type(found) is not int or found < 1:
        raise InputError(f"{path} is damaged: it has no valid format version. Make it again.")
    if found > known:
        raise InputError(
            f"{path} has format version {found}, and this implantc reads version {known}. "
            "Upgrade implantc."
        )


def read_saved_json(path: Path, known_version: int, limit: int = MAX_MODEL_BYTES) -> dict[str, Any]:
    """Read an object with a `format_version`. Bad bytes raise one of JSON_DAMAGE."""
    saved = json.loads(small_file(path, limit).read_bytes())
    found = saved.get("format_version") if isinstance(saved, dict) else None
    check_format_version(path, found, known_version)
    return saved


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


def is_unedited(path: Path, sha256: str) -> bool:
    """Whether a file is as it was written, but for the line endings that a checkout may give it."""
    if file_digest(path) == sha256:
        return True
    if path.stat().st_size > MAX_MODEL_BYTES:
        return False
    unix = path.read_bytes().replace(b"\r\n", b"\n")
    forms = (unix, unix.replace(b"\n", b"\r\n"))
    return any(hashlib.sha256(each).hexdigest() == sha256 for each in forms)


@contextmanager
def _staging(destination: Path, place: Path) -> Iterator[Path]:
    """Yield a private folder in `place`, from which a rename reaches the destination."""
    try:
        place.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=place) as folder:
            yield Path(folder)
    except OSError as error:
        raise InputError(
            f"Cannot write {destination}: {error.strerror or error}. "
            "Free some space or choose another place."
        ) from error


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write, which replaces `path` only if the block succeeds."""
    with _staging(path, path.parent) as staging:
        yield staging / path.name
        (staging / path.name).replace(path)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")


def check_output_file(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """Refuse to replace anything but an earlier output. Call it before long work."""
    if path.exists() and not is_ours(path):
        raise InputError(f"{path} exists and implantc did not write it. Choose another name.")


def ends_with(signature: bytes, path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            stream.seek(-len(signature), os.SEEK_END)
            return stream.read() == signature
    except OSError:  # a folder, or a file that is too short or unreadable
        return False


def _entries(folder: Path) -> list[Path]:
    return [each for each in folder.iterdir() if not each.name.startswith(STAGING_PREFIX)]


def _earlier_output(folder: Path) -> tuple[str | None, set[str]]:
    """The kind of output in a folder and its files, or (None, nothing)."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return manifest["kind"], {*map(str, manifest["files"]), MANIFEST}
    except (OSError, ValueError, TypeError, KeyError):
        return None, set()


def _checksums(record: Path) -> dict[str, str]:
    try:
        return dict(json.loads(record.read_bytes())["sha256"])
    except (*JSON_DAMAGE, TypeError, KeyError):
        return {}


def _edited(folder: Path, ours: set[str]) -> list[str]:
    """Those of our files that have changed. No one edits a model by hand: that is damage."""
    names = [name for name in ours - {MANIFEST} if not name.endswith(".safetensors")]
    present = {name: folder / name for name in names if (folder / name).is_file()}
    # The first release kept checksums only in build.json, of some of the other files. The rest
    # count as edited if they are newer than all that are known not to be.
    checksums = _checksums(folder / MANIFEST) or {
        name: each
        for name, each in _checksums(folder / "build.json").items()
        if name != "build.json"
    }
    sound = {
        name: path
        for name, path in present.items()
        if name in checksums and is_unedited(path, checksums[name])
    }
    written = max(path.stat().st_mtime for path in (folder / MANIFEST, *sound.values()))
    return sorted(
        name
        for name, path in present.items()
        if name not in sound
        and (name in checksums or path.stat().st_mtime > written + COPYING_SECONDS)
    )


def check_output_folder(folder: Path, kind: str = "build") -> None:
    """Refuse a destination that is not new, empty or an earlier, unedited output of this kind.

    Call it before long work.
    """
    _check_place(folder, kind)
    if (folder / MANIFEST).exists():
        with shared_lock("outputs"):  # another job may be replacing it
            _check_unedited(folder)


def _check_place(folder: Path, kind: str) -> None:
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. Give the name of a new or empty folder.")
    if not os.access(nearest, os.R_OK | os.W_OK | os.X_OK):
        raise InputError(f"You may not write in {nearest}. Choose another place.")
    found, _ = _earlier_output(folder)
    if nearest == folder and _entries(folder) and found != kind:
        content = f"a {found}, not a {kind}" if found else "files that implantc did not write"
        raise InputError(f"{folder} holds {content}. Choose a new or empty folder.")


def _check_unedited(folder: Path) -> None:
    found, ours = _earlier_output(folder)
    if found and (edited := _edited(folder, ours)):
        raise InputError(
            f"In {folder}, {listed(edited)} was edited after implantc wrote it, and would be "
            "replaced. Move or delete what was edited, or choose another folder."
        )


@contextmanager
def atomic_folder(folder: Path, kind: str = "build") -> Iterator[Path]:
    """Yield a folder to fill, which replaces `folder` only if the block succeeds.

    What the user added to an earlier output is carried over.
    """
    check_output_folder(folder, kind)
    folder = folder.resolve()
    # Some folders cannot be renamed, and a shell in a renamed folder would see it empty.
    stuck = os.path.ismount(folder) or not os.access(folder.parent, os.W_OK)
    pinned = folder.exists() and (stuck or Path.cwd() == folder)
    with _staging(folder, folder if pinned else folder.parent) as staging:
        fresh = staging / "new"
        fresh.mkdir()
        yield fresh
        paths = (path for path in fresh.rglob("*") if path.is_file())
        written = sorted(path.relative_to(fresh).as_posix() for path in paths)
        checksums = {name: file_digest(fresh / name) for name in written}
        manifest = {"kind": kind, "files": written, "sha256": checksums}
        (fresh / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        with shared_lock("outputs"):  # another job may have the same folder
            if not folder.exists():
                fresh.rename(folder)
                return
            _check_place(folder, kind)
            _check_unedited(folder)
            _carry_over(folder, fresh, {folder / name for name in _earlier_output(folder)[1]})
            if pinned or not _exchange(fresh, folder):
                _exchange_entries(fresh, folder, staging / "earlier")


def _carry_over(folder: Path, fresh: Path, ours: set[Path]) -> None:
    """Copy all that is not `ours`, and keep private folders private."""
    for path in set(_entries(folder)) - ours:
        copy = fresh / path.name
        if path.is_dir() and not path.is_symlink() and not copy.is_file():
            copy.mkdir(exist_ok=True)
            _carry_over(path, copy, ours)
            if _entries(path) and not _entries(copy):
                copy.rmdir()  # it held only our files, which the new output lacks
        elif copy.exists():
            raise InputError(
                f"{path} was not written by implantc and is in the way. "
                "Move it or choose another folder."
            )
        else:
            shutil.copy2(path, copy, follow_symlinks=False)
    shutil.copymode(folder, fresh)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, which no kill can interrupt, if the system is able to."""
    if sys.platform != "linux" or not hasattr(libc := ctypes.CDLL(None), "renameat2"):
        return False
    return libc.renameat2(AT_FDCWD, bytes(first), AT_FDCWD, bytes(second), RENAME_EXCHANGE) == 0


def _exchange_entries(fresh: Path, folder: Path, earlier: Path) -> None:
    """Move the old entries out and then the new ones in, so that the two are never mixed."""
    earlier.mkdir()
    moves = [(path, earlier / path.name) for path in _entries(folder)]
    moves += [(path, folder / path.name) for path in _entries(fresh)]
    with ExitStack() as undo:
        for source, destination in moves:
            undo.callback(_move_back, source, destination)
            source.rename(destination)
        undo.pop_all()


def _move_back(source: Path, destination: Path) -> None:
    if os.path.lexists(destination):
        destination.rename(source)
