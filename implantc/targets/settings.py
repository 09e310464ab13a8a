"""What targets and budgets have in common: bounded figures, each with its source."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from implantc.support.errors import InputError
from implantc.support.phrases import did_you_mean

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

    @classmethod
    def validated(cls, table: Table, path: Path, place: str = "") -> Self:
        """Check a file's table, and name every key that is wrong in one message."""
        known, sources = [key for key in cls.model_fields if key != "version"], table.get("sources")
        # A line added at the end of a file falls under its last [heading].
        problems = [
            f"{key} stands below a [heading]: move it to the top of the file."
            if key in cls.model_fields
            else f"sources.{key} is not a known key.{did_you_mean(key, known)}"
            for key, source in (sources.items() if isinstance(sources, dict) else ())
            if key not in known or not isinstance(source, dict)
        ]
        if not problems:
            try:
                return cls.model_validate(table)
            except ValidationError as error:
                problems = [_describe(problem, known, place) for problem in error.errors()]
        raise InputError(f"{path}: {' '.join(problems)}")


def _describe(problem: Mapping[str, Any], known: list[str], place: str) -> str:
    key, value = place + ".".join(map(str, problem["loc"])), problem["input"]
    if problem["type"] == "extra_forbidden":
        if "." in key:
            return f"{key} does not belong under that [heading]: check its spelling and place."
        remedy = did_you_mean(key, known) or f" Remove it, or use {', '.join(known)}."
        return f"{f'[{key}]' if isinstance(value, dict) else key} is not a known key.{remedy}"
    subject = f"{key}: " if problem["type"] == "missing" else f"{key} cannot be {value!r}: "
    return f"{subject * bool(key)}{problem['msg'].removeprefix('Value error, ')}."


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

    def without_stale_sources(self, presets: Sequence[Self]) -> Self:
        """Take a preset's source away from each figure that the user changed in a copy of it."""
        sources = {}
        for key, source in self.sources.items():
            vouched = [getattr(each, key) for each in presets if each.sources.get(key) == source]
            if not vouched or getattr(self, key) in vouched:
                sources[key] = source
        return self.model_copy(update={"sources": sources})
