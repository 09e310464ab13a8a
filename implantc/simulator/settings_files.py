"""Reads the TOML files that describe targets and budgets, ours and the user's."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from implantc.errors import InputError
from implantc.limits import small_file
from implantc.phrases import did_you_mean

PRESETS = Path(__file__).parent / "presets"
MAX_FILE_BYTES = 100_000

Table = dict[str, Any]


def _plain_number(value: Any) -> Any:
    """Refuse `true`, which pydantic would read as 1."""
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


# The outer bounds lie far from any real figure, and keep products and quotients of them finite.
Positive = Annotated[float, BeforeValidator(_plain_number), Field(gt=1e-9, le=1e12)]
NonNegative = Annotated[float, BeforeValidator(_plain_number), Field(ge=0, le=1e12)]
Count = Annotated[int, BeforeValidator(_plain_number), Field(ge=0, le=10**9)]
AnyCase = BeforeValidator(_lower_case)

Grade = Literal["primary", "second-hand", "measured", "derived", "unverified", "assumed", "user"]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Source(Settings):
    """Where a figure comes from, and how far it can be trusted."""

    grade: Annotated[Grade, AnyCase] = "user"
    source: str = "Given in your file."


class SettingsFile(Settings):
    version: Annotated[Count, Field(ge=1, le=1)] = 1
    name: str
    description: str = ""
    sources: dict[str, Source] = Field(default_factory=dict)

    def figures(self) -> list[Table]:
        """Every number that is set, with its grade and source."""
        numbers = {key: value for key, value in self if type(value) in (int, float)}
        return [
            {"key": key, "value": value, **self.sources.get(key, Source()).model_dump()}
            for key, value in numbers.items()
            if key != "version" and (value or key in self.sources)
        ]


Loaded = TypeVar("Loaded", bound=BaseModel)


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

    def _told(self, name: str) -> str:
        if self.telling_key is None:
            return name
        return f"{name} ({overlay(*self.read(self.find(name)))[self.telling_key]})"

    def read(self, path: Path) -> tuple[Table, Table]:
        """Return what the file inherits from its `base`, and what it says itself."""
        if not (own := _parse(path)):
            raise InputError(f"{path} is empty. Start from a copy of a preset {self.kind}.")
        own.setdefault("name", path.stem)
        base = _lower_case(own.pop("base", None))
        if base is None:
            return {}, own
        if base not in self.names():
            raise InputError(f"{path}: base must be one of {', '.join(self.names())}, not {base}.")
        return overlay(*self.read(self.find(base))) | {"description": ""}, own


def overlay(lower: Table, upper: Table) -> Table:
    """Lay one table over another. A figure that is replaced loses its old source."""
    sources = upper.get("sources", {})
    if isinstance(sources, dict):
        kept = {key: each for key, each in lower.get("sources", {}).items() if key not in upper}
        sources = kept | sources
    return lower | upper | {"sources": sources}


Copied = TypeVar("Copied", bound=SettingsFile)


def without_stale_sources(copy: Copied, presets: Iterable[SettingsFile]) -> Copied:
    """Take a preset's source away from each figure that the user changed in a copy of it."""
    vouched: dict[tuple[str, Source], set[Any]] = {}
    for preset in presets:
        for key, source in preset.sources.items():
            vouched.setdefault((key, source), set()).add(getattr(preset, key))
    sources = {
        key: source
        for key, source in copy.sources.items()
        if (key, source) not in vouched or getattr(copy, key) in vouched[key, source]
    }
    return copy.model_copy(update={"sources": sources})


def validated(kind: type[Loaded], table: Table, path: Path, place: str = "") -> Loaded:
    """Check a table, and name every key that is wrong in one message."""
    sources = table.get("sources")
    cited = sources if isinstance(sources, dict) else {}
    known = list(kind.model_fields)
    # A line added at the end of a file falls under its last [heading].
    problems = [
        f"{key} stands below a [heading]: move it to the top of the file."
        if key in known
        else f"sources.{key} is not a known key.{did_you_mean(key, known)}"
        for key, source in cited.items()
        if key not in known or not isinstance(source, dict)
    ]
    if not problems:
        try:
            return kind.model_validate(table)
        except ValidationError as error:
            problems = [_describe(problem, known, place) for problem in error.errors()]
    raise InputError(f"{path}: {' '.join(problems)}")


def _describe(problem: Mapping[str, Any], known: list[str], place: str) -> str:
    key = place + ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        if place or len(problem["loc"]) > 1:
            return f"{key} does not belong under that [heading]: check its spelling and place."
        if isinstance(problem["input"], dict) and not did_you_mean(key, known):
            return f"[{key}] is not a known heading: remove that line."
        return f"{key} is not a known key.{did_you_mean(key, known) or f' Use {_listed(known)}.'}"
    if problem["type"] == "missing":
        return f"{key} is missing."
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if problem["type"] == "greater_than":
        reason = "it should be greater than 0"
    return f"{key} cannot be {problem['input']!r}: {reason}." if key else f"{reason}."


def _listed(keys: list[str]) -> str:
    return ", ".join(key for key in keys if key != "version")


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
