"""The output folder of a long job, which the same command can take up again after a kill."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from implantc.errors import InputError
from implantc.files import atomic_file, atomic_folder, check_output_folder

OPTIONS_NAME, LOCK_NAME = "options.json", ".implantc-lock"


@contextmanager
def resumable_folder(
    folder: Path, kind: str, options: Mapping[str, Any], *, started: bool
) -> Iterator[None]:
    """Hold the folder for one run, whose `options` are all that decides its results.

    They are plain JSON, with a `format_version`. If the folder has results, it is `started`, and
    other options are refused, so that two jobs are never mixed.
    """
    check_output_folder(folder, kind)
    if not (folder.is_dir() and any(folder.iterdir())):
        with atomic_folder(folder, kind):
            pass  # it now says what kind of output it is
    try:
        lock = FileLock(folder / LOCK_NAME, timeout=0).acquire()
    except Timeout:
        raise InputError(
            f"Another {kind} is running in {folder}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror or error}.") from error
    with lock:
        if started:
            _check_same(folder / OPTIONS_NAME, options)
        else:
            with atomic_file(folder / OPTIONS_NAME) as temporary:
                temporary.write_text(json.dumps(options, indent=1), encoding="utf-8")
        yield


def _check_same(path: Path, wanted: Mapping[str, Any]) -> None:
    try:
        earlier = dict(json.loads(path.read_text(encoding="utf-8")))
        found = earlier["format_version"]
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} is damaged ({error}). Choose another folder.") from error
    if found != wanted["format_version"]:
        raise InputError(
            f"{path} has format version {found}, and this implantc reads version "
            f"{wanted['format_version']}. Upgrade implantc, or choose another folder."
        )
    if changed := [key for key in {**wanted, **earlier} if earlier.get(key) != wanted.get(key)]:
        raise InputError(
            f"{path.parent} holds a run with another {' and '.join(changed)}. Give the same "
            "options to resume it, or choose another folder."
        )
