"""Budgets: an implant's limits, and what its front end and radio draw."""

from pathlib import Path
from typing import Self

from pydantic import model_validator

from implantc.options.shared import DEFAULT_BUDGET
from implantc.targets.settings import Count, NonNegative, Positive, SettingsFile
from implantc.targets.settings_files import Shelf, overlay

BUDGETS = Shelf("budget")

# A key that means nothing without another.
NEEDS = (
    ("heat_flux_mw_per_cm2", "area_mm2"),
    ("battery_mah", "battery_volts"),
    ("battery_life_days", "battery_mah"),
)
# Keys that describe the rest of the implant. A file that leaves one out gets the default budget's.
HARDWARE_KEYS = (
    "front_end_uw_per_electrode",
    "radio_pj_per_bit",
    "radio_mbps",
    "radio_packet_overhead_bits",
    "raw_sample_khz",
    "raw_sample_bits",
)


class Budget(SettingsFile):
    """A limit that is None is not judged, but the target's memory and one bin always are."""

    heat_flux_mw_per_cm2: Positive | None = None
    area_mm2: Positive | None = None
    power_mw: Positive | None = None
    battery_mah: Positive | None = None
    battery_volts: Positive | None = None
    battery_life_days: Positive | None = None
    deadline_ms: Positive | None = None
    latency_ms: Positive | None = None
    flash_kb: Positive | None = None  # of 1,024 bytes
    ram_kb: Positive | None = None

    electrodes: Count | None = None  # by default, one for each input that the decoder uses
    front_end_uw_per_electrode: NonNegative
    # The part of that which detects spikes. A build with a front end of its own is spared it.
    detection_uw_per_electrode: NonNegative | None = None
    amplifier_nj_per_sample: NonNegative | None = None  # these two add to each electrode's power
    amplifier_uw_per_khz: NonNegative | None = None  # of bandwidth
    radio_uj_per_event: NonNegative | None = None  # starting, listening and stopping, once a bin
    radio_pj_per_bit: NonNegative
    radio_mbps: Positive
    radio_packet_overhead_bits: Count  # one packet is sent in each bin
    raw_sample_khz: Positive  # a build with a front end has its own rate
    raw_sample_bits: Count  # only for the comparison with streaming

    @model_validator(mode="after")
    def _has_whole_limits(self) -> Self:
        for key, needed in NEEDS:
            if getattr(self, key) and not getattr(self, needed):
                raise ValueError(f"{key} needs {needed} beside it")
        if (self.detection_uw_per_electrode or 0) > self.front_end_uw_per_electrode:
            raise ValueError(
                "detection_uw_per_electrode is a part of front_end_uw_per_electrode, so it cannot "
                "be the larger"
            )
        return self

    @property
    def heat_limit_uw(self) -> float | None:
        """mW/cm2 x mm2 / (100 mm2/cm2) x 1,000 uW/mW."""
        if not (self.heat_flux_mw_per_cm2 and self.area_mm2):
            return None
        return self.heat_flux_mw_per_cm2 * self.area_mm2 * 10

    @property
    def battery_uwh(self) -> float | None:
        if not (self.battery_mah and self.battery_volts):
            return None
        return self.battery_mah * self.battery_volts * 1000


def load_budget(name_or_path: str | Path | Budget = DEFAULT_BUDGET) -> Budget:
    """Read a preset or a TOML file."""
    if isinstance(name_or_path, Budget):
        return name_or_path
    budget = _read(BUDGETS.find(name_or_path))
    if name_or_path in BUDGETS.names():
        return budget
    return budget.without_stale_sources([load_budget(name) for name in BUDGETS.names()])


def _read(path: Path) -> Budget:
    _, default = BUDGETS.read(BUDGETS.find(DEFAULT_BUDGET))
    table = overlay(*BUDGETS.read(path))
    fallbacks = HARDWARE_KEYS + (("heat_flux_mw_per_cm2",) if "area_mm2" in table else ())
    hardware = {key: default[key] for key in fallbacks}
    sources = {key: default["sources"][key] for key in fallbacks}
    return Budget.validated(overlay(hardware | {"sources": sources}, table), path)
