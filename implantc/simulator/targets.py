"""Targets: a core with its memory, clock and energy figures, at one operating point."""

import functools
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from implantc.errors import InputError
from implantc.processors import Core
from implantc.simulator.settings_files import (
    AnyCase,
    Count,
    NonNegative,
    Positive,
    Settings,
    SettingsFile,
    Shelf,
    Table,
    overlay,
    validated,
    without_stale_sources,
)

DEFAULT_TARGET = "stm32l476"
TARGETS = Shelf("target")

WaitStates = Annotated[Count, Field(le=15)]
ENERGY_KEYS = {"active_ua_per_mhz", "active_pj_per_cycle"}  # two ways to say one thing


class OperatingPoint(Settings):
    """A clock, and the figures that differ from one clock to another."""

    clock_mhz: Positive
    volts: Positive | None = None
    wait_states: WaitStates | None = None
    active_ua_per_mhz: Positive | None = None
    active_pj_per_cycle: Positive | None = None


class Target(SettingsFile):
    core: Annotated[Core, AnyCase]
    # "core" says that the energy figures leave out the rest of a chip.
    scope: Annotated[Literal["chip", "core"], AnyCase] = "chip"
    flash_kb: Positive  # of 1,024 bytes
    ram_kb: Positive
    clock_mhz: Positive
    volts: Positive
    wait_states: WaitStates = 0
    cache_bytes: Annotated[Count, Field(le=2**20)] = 0  # for instructions from slow flash
    active_ua_per_mhz: Positive | None = None
    active_pj_per_cycle: Positive | None = None
    memory_pj_per_access: NonNegative = 0  # for each fetch, load and store
    sleep_ua: NonNegative
    wake_us: NonNegative = 0  # spent at the active power, once a bin
    # From the user's own board. Each replaces an estimate.
    measured_cycles: Positive | None = None  # the mean for one bin
    measured_active_ua: Positive | None = None  # while the decoder runs
    measured_average_ua: Positive | None = None  # over whole bins, sleep included
    operating_points: tuple[OperatingPoint, ...] = ()

    @model_validator(mode="after")
    def _has_one_energy_figure(self) -> Self:
        given = [key for key in ENERGY_KEYS if getattr(self, key)]
        if len(given) > 1 or not (given or self.measured_active_ua):
            raise ValueError("Give one of active_ua_per_mhz and active_pj_per_cycle")
        return self

    @property
    def label(self) -> str:
        return f"{self.name} at {self.clock_mhz:g} MHz"

    @property
    def flash_bytes(self) -> int:
        return round(self.flash_kb * 1024)

    @property
    def ram_bytes(self) -> int:
        return round(self.ram_kb * 1024)

    @property
    def pj_per_cycle(self) -> float:
        """uA/MHz x V = uW/MHz = pJ per cycle."""
        if self.measured_active_ua:
            return self.measured_active_ua / self.clock_mhz * self.volts
        return self.active_pj_per_cycle or (self.active_ua_per_mhz or 0) * self.volts

    def awake_us(self, cycles: float) -> float:
        return self.wake_us + cycles / self.clock_mhz


def load_target(name_or_path: str | Path | Target = DEFAULT_TARGET) -> Target:
    """Read a preset or a TOML file. NAME@MHZ chooses one of its operating points."""
    if isinstance(name_or_path, Target):
        return name_or_path
    name, clock_mhz = str(name_or_path), None
    chosen = re.fullmatch(r"(.+)@\s*(\d+(?:\.\d+)?)\s*(?:mhz)?", name, re.IGNORECASE)
    if chosen and not Path(name).is_file():
        name, clock_mhz = chosen[1], float(chosen[2])
    target = _read(TARGETS.find(name), clock_mhz)
    if name in TARGETS.names():
        return target
    return without_stale_sources(target, preset_operating_points())


@functools.cache
def preset_operating_points() -> tuple[Target, ...]:
    """Every preset at each of its clocks."""
    paths = [TARGETS.find(name) for name in TARGETS.names()]
    return tuple(
        _read(path, point.clock_mhz) for path in paths for point in _read(path).operating_points
    )


def _read(path: Path, clock_mhz: float | None = None) -> Target:
    """Lay the chosen operating point over the base preset, and the file's own keys over both."""
    inherited, own = TARGETS.read(path)
    merged = overlay(inherited, own)
    points = _operating_points(merged, path)
    twice = own.keys() & {key for point in points for key in point.model_fields_set} - {"clock_mhz"}
    if twice and "operating_points" in own:
        raise InputError(
            f"{path}: {min(twice)} is given at the top and in an operating point. Keep one."
        )

    def at(point: Table) -> Target:
        lower = inherited | point
        if ENERGY_KEYS & own.keys():
            lower = {key: value for key, value in lower.items() if key not in ENERGY_KEYS}
        clock = {"clock_mhz": point["clock_mhz"]} if point else {}
        return validated(Target, overlay(lower, own) | clock, path)

    tables = {point.clock_mhz: point.model_dump(exclude_none=True) for point in points}
    if clock_mhz is None:
        wanted = {"clock_mhz": merged.get("clock_mhz", next(iter(tables), 1))}
        clock_mhz = validated(OperatingPoint, wanted, path).clock_mhz
        if not tables or (clock_mhz not in tables and "wait_states" in own):
            return at({})
    if clock_mhz in tables:
        return at(tables[clock_mhz])
    clocks = list(tables) or [at({}).clock_mhz]
    if clock_mhz in clocks:
        return at({})
    raise InputError(
        f"{merged['name']} has no operating point at {clock_mhz:g} MHz. Choose "
        f"{', '.join(f'{clock:g}' for clock in clocks)} MHz, or add one to the "
        "operating_points of a target file."
    )


def _operating_points(table: Table, path: Path) -> list[OperatingPoint]:
    tables = table.get("operating_points", [])
    if not (isinstance(tables, list) and all(isinstance(each, dict) for each in tables)):
        raise InputError(f"{path}: start each operating point with [[operating_points]].")
    points = [validated(OperatingPoint, each, path, "operating_points.") for each in tables]
    if len({point.clock_mhz for point in points}) < len(points):
        raise InputError(f"{path}: two operating_points have the same clock_mhz. Keep one.")
    return points
