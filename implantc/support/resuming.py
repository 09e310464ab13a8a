"""The output folder of a long job, which the same command can take up again after a kill."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from implantc.support.errors import InputError
from implantc.support.files import (
    JSON_DAMAGE,
    atomic_folder,
    check_output_folder,
    read_saved_json,
    write_text,
)
from implantc.support.limits import small_file
from implantc.support.locks import holding

OPTIONS_NAME, LOCK_NAME = "options.json", ".implantc-lock"
MAX_JSON_BYTES = 10_000_000

Saved = TypeVar("Saved", bound=BaseModel)


@contextmanager
def resumable_folder(
    folder: Path,
    kind: str,
    options: Mapping[str, Any],
    *,
    started: bool,
    ignoring: Collection[str] = (),
) -> Iterator[None]:
    """Hold the folder for one run, whose `options` are all that decides its results.

    They are plain JSON, with a `format_version`. If the folder has results, it is `started`, and
    other options are refused, so that two jobs are never mixed. Keys named in `ignoring` may
    differ, at any depth.
    """
    check_output_folder(folder, kind)
    if not (folder.is_dir() and any(folder.iterdir())):
        with atomic_folder(folder, kind):
            pass  # it now says what kind of output it is
    with holding(folder / LOCK_NAME, f"Another {kind} is running in {folder}.", patience=0):
        if started:
            _check_same(folder / OPTIONS_NAME, options, ignoring)
        else:
            write_text(folder / OPTIONS_NAME, json.dumps(options, indent=1))
        yield


def read_result(path: Path, kind: type[Saved]) -> Saved:
    """One of the results that a job saves as each ends, in a JSON file of its own."""
    try:
        return kind.model_validate_json(small_file(path, MAX_JSON_BYTES).read_bytes())
    except JSON_DAMAGE as error:
        raise damaged_result(path) from error


def damaged_result(path: Path) -> InputError:
    return InputError(f"{path} is damaged. Delete it, and run the same command again.")


def _check_same(path: Path, options: Mapping[str, Any], ignoring: Collection[str]) -> None:
    def settled(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """An option that a later release added, and that is not set, changes nothing."""
        return {key: value for key, value in pairs if value is not None and key not in ignoring}

    try:
        saved = read_saved_json(path, options["format_version"], MAX_JSON_BYTES)
        earlier = json.loads(json.dumps(saved), object_pairs_hook=settled)
    except JSON_DAMAGE as error:
        raise InputError(
            f"{path} is missing or damaged ({error}). Restore it, or choose another folder."
        ) from error
    wanted = json.loads(json.dumps(options), object_pairs_hook=settled)
    if changed := [key for key in wanted | earlier if earlier.get(key) != wanted.get(key)]:
        raise InputError(
            f"{path.parent} holds a run with another {' and '.join(changed)}. Give the same "
            "options to resume it, or choose another folder."
        )
