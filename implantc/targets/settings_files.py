"""Reads the TOML files that describe targets and budgets, ours and the user's."""

import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from implantc.support.errors import InputError
from implantc.support.limits import small_file
from implantc.support.phrases import did_you_mean
from implantc.targets.settings import Table

PRESETS = Path(__file__).parent / "presets"
MAX_FILE_BYTES = 100_000


def is_file(name: str | Path) -> bool:
    return os.path.isfile(str(name))  # noqa: PTH113 (Path.is_file raises on a name too long)


@dataclass(frozen=True)
class Shelf:
    """The presets of one kind of file, which a user's own file may copy or name as its `base`."""

    kind: str
    telling_key: str | None = None  # whose value a list of the presets shows beside each name

    @property
    def folder(self) -> Path:
        return PRESETS / f"{self.kind}s"

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.toml"))

    def find(self, name_or_path: str | Path) -> Path:
        name = str(name_or_path).strip().lower()
        if name in self.names():
            return self.folder / f"{name}.toml"
        if is_file(name_or_path):
            return Path(name_or_path)
        raise InputError(
            f"There is no {self.kind} or file named {name_or_path}."
            f"{did_you_mean(name, self.names())} "
            f"Give the path of a TOML file, or one of {', '.join(map(self._told, self.names()))}."
        )

    def _whole(self, name: str) -> Table:
        return overlay(*self.read(self.find(name)))

    def _told(self, name: str) -> str:
        return f"{name} ({self._whole(name)[self.telling_key]})" if self.telling_key else name

    def read(self, path: Path) -> tuple[Table, Table]:
        """Return what the file inherits from its `base`, and what it says itself."""
        if not (own := _parse(path)):
            raise InputError(f"{path} is empty. Start from a copy of a preset {self.kind}.")
        own.setdefault("name", path.stem)
        if "base" not in own:
            return {}, own
        base = str(own.pop("base")).strip().lower()
        if base not in self.names():
            raise InputError(f"{path}: base must be one of {', '.join(self.names())}, not {base}.")
        return self._whole(base) | {"description": ""}, own


def overlay(lower: Table, upper: Table) -> Table:
    """Lay one table over another. A figure that is replaced loses its old source."""
    sources = upper.get("sources", {})
    if isinstance(sources, dict):
        kept = {key: each for key, each in lower.get("sources", {}).items() if key not in upper}
        sources = kept | sources
    return lower | upper | {"sources": sources}


def _parse(path: Path) -> Table:
    try:
        text = small_file(path, MAX_FILE_BYTES).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    try:
        return _with_plain_keys(tomllib.loads(text), path)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().split("\n")[-1]
        raise InputError(
            f"{path} is not valid TOML: {error}, in {line.strip()[:80]!r}. Write each setting once "
            "as key = value, numbers with a decimal point and no unit, and text in straight quotes."
        ) from error


def _with_plain_keys(value: Any, path: Path) -> Any:
    """Read Clock-MHz as clock_mhz."""
    if isinstance(value, list):
        return [_with_plain_keys(item, path) for item in value]
    if not isinstance(value, dict):
        return value
    table: Table = {}
    for key, item in value.items():
        plain = re.sub(r"[-\s]+", "_", key.strip().lower())
        if plain in table:
            raise InputError(f"{path}: {plain} is given twice. Keep one.")
        table[plain] = _with_plain_keys(item, path)
    return table
