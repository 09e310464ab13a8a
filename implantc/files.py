"""Atomic outputs that never replace a file which implantc did not write."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from implantc.errors import InputError

# Says what kind of output a folder is, and lists the files that implantc wrote into it.
MANIFEST = ".implantc-files.json"


@contextmanager
def _staging(destination: Path) -> Iterator[Path]:
    """Yield a private folder on the destination's file system, so that renames are atomic."""
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".implantc-", dir=destination.parent) as folder:
            yield Path(folder)
    except OSError as error:
        raise InputError(
            f"Cannot write {destination}: {error.strerror or error}. "
            "Free some space or choose another place."
        ) from error


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write, which replaces `path` only if the block succeeds."""
    with _staging(path) as staging:
        yield staging / path.name
        (staging / path.name).replace(path)


def _files_in(folder: Path) -> set[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {path.relative_to(folder).as_posix() for path in paths}


def _earlier_output(folder: Path) -> tuple[str | None, set[str]]:
    """The kind of output in a folder and its files, or (None, nothing)."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return manifest["kind"], {*manifest["files"], MANIFEST}
    except (OSError, ValueError, TypeError, KeyError):
        return None, set()


def check_output_folder(folder: Path, kind: str = "build") -> None:
    """Refuse a destination that is not new, empty or an earlier output of this kind."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give the name of a new or empty folder.")
    found, _ = _earlier_output(folder)
    if folder.is_dir() and any(folder.iterdir()) and found != kind:
        content = f"a {found}, not a {kind}" if found else "files that implantc did not write"
        raise InputError(f"{folder} holds {content}. Choose a new or empty folder.")


@contextmanager
def atomic_folder(folder: Path, kind: str = "build") -> Iterator[Path]:
    """Yield a folder to fill, which replaces `folder` only if the block succeeds.

    Files that the user added to an earlier output are carried over.
    """
    check_output_folder(folder, kind)
    folder = folder.resolve()
    with _staging(folder) as staging:
        fresh, earlier = staging / "new", staging / "earlier"
        fresh.mkdir()
        yield fresh
        written = _files_in(fresh)
        manifest = json.dumps({"kind": kind, "files": sorted(written)}, indent=1)
        (fresh / MANIFEST).write_text(manifest, encoding="utf-8")
        for name in sorted(_files_in(folder) - _earlier_output(folder)[1]):
            if name in written:
                raise InputError(
                    f"{folder / name} was not written by implantc and is in the way. "
                    "Move it or choose another folder."
                )
            (fresh / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(folder / name, fresh / name, follow_symlinks=False)
        inside = Path.cwd()
        try:
            if folder.exists():
                folder.rename(earlier)
            fresh.rename(folder)
        finally:
            if earlier.exists() and not folder.exists():
                earlier.rename(folder)
        if inside.is_relative_to(folder):
            os.chdir(inside if inside.exists() else folder)
