"""Judges each line of a budget. A line that fails says by how much, and what would mend it."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from implantc.report import units
from implantc.report.figures.footprint import Memory
from implantc.report.figures.latency import Latency
from implantc.report.records import (
    Amount,
    Count,
    Record,
)
from implantc.simulator.power import ChipPower, ImplantPower, chip_power
from implantc.targets.budgets import Budget
from implantc.targets.chips import Target, preset_operating_points

SHRINK = "a smaller decoder or --sparsity"


Unit = Literal["uW", "ms", "bytes", "days"]


class Line(Record):
    name: Annotated[str, Field(min_length=1)]
    value: Count | Amount
    limit: Count | Amount
    unit: Unit
    rule: str
    used: Amount  # the share of the limit that is taken
    passed: bool
    miss: Count | Amount
    advice: str | None


class SourcedFigure(Record):
    key: str
    value: int | float
    grade: str
    source: str


class Verdict(Record):
    name: str
    description: str
    passed: bool
    lines: Annotated[list[Line], Field(min_length=1)]
    figures: list[SourcedFigure]


@dataclass(frozen=True)
class Demand:
    """What the build asks of the implant."""

    chip: ChipPower
    implant: ImplantPower
    worst_cycles: float
    slowest_ms: float  # of the bins that were run
    latency: Latency
    memory: Memory
    weight_bits: int | None  # of the widest matrix, if --weight-bits applies


def judge(demand: Demand, target: Target, budget: Budget) -> Verdict:
    kinds = (_power_lines, _time_lines, _memory_lines)
    lines = [line for kind in kinds for line in kind(demand, target, budget)]
    return Verdict(
        name=budget.name,
        description=budget.description,
        passed=all(line.passed for line in lines),
        lines=lines,
        figures=[SourcedFigure(**each) for each in budget.figures()],
    )


def _line(name: str, value: float, limit: float, unit: Unit, rule: str, mends: list[str]) -> Line:
    """Battery life is the one lower limit."""
    used = limit / value if unit == "days" else value / limit
    passed, miss = used <= 1, abs(value - limit)
    by = f"{'Short' if unit == 'days' else 'Over'} by {units.BY_UNIT[unit](miss)}"
    advice = f"{by} ({units.percent(miss / limit)}). To mend it, {'; or '.join(mends)}."
    return Line(
        name=name,
        value=value,
        limit=limit,
        unit=unit,
        rule=rule,
        used=used,
        passed=passed,
        miss=0 if passed else miss,
        advice=None if passed else advice,
    )


def _power_lines(demand: Demand, target: Target, budget: Budget) -> list[Line]:
    drawn, life, lines = demand.implant.implant_uw, demand.implant.battery_life_days, []
    if (heat := budget.heat_limit_uw) and budget.area_mm2:
        rule = f"{budget.heat_flux_mw_per_cm2:g} mW/cm² over {budget.area_mm2:g} mm²"
        area = math.ceil(budget.area_mm2 * drawn / heat)
        mends = [*_savings(demand, target, heat), f"spread the heat over {area:,} mm²"]
        lines.append(_line("heat", drawn, heat, "uW", rule, mends))
    if budget.power_mw:
        allowed = budget.power_mw * 1000
        mends = [*_savings(demand, target, allowed), f"supply {units.power(drawn)}"]
        lines.append(_line("power", drawn, allowed, "uW", "the whole implant", mends))
    if (wanted := budget.battery_life_days) and budget.battery_mah and life:
        rule = f"{budget.battery_mah:,g} mAh at {budget.battery_volts:g} V"
        cell = f"fit {math.ceil(budget.battery_mah * wanted / life):,} mAh"
        mends = [*_savings(demand, target, drawn * life / wanted), cell]
        lines.append(_line("battery life", life, wanted, "days", rule, mends))
    return lines


def _savings(demand: Demand, target: Target, allowed_uw: float) -> list[str]:
    """The changes that would each bring the implant's power down to what is allowed."""
    chip, implant = demand.chip, demand.implant
    excess, working = implant.implant_uw - allowed_uw, chip.compute_uw + chip.memory_uw
    if excess <= 0:
        return []
    mends = []
    if excess < working:
        cycles = math.floor(chip.cycles * (1 - excess / working))
        mends.append(f"cut the mean from {chip.cycles:,.0f} to {cycles:,} cycles with {SHRINK}")
    others = [
        (chip_power(other, demand.latency.bin_ms, chip.cycles).average_uw, other.name)
        for other in _other_chips(target)
        if other.core == target.core and other.wait_states <= target.wait_states
    ]
    if others and min(others)[0] <= chip.average_uw - excess:
        average_uw, name = min(others)
        mends.append(f"use --target {name}, on which it draws about {units.power(average_uw)}")
    if excess < implant.front_end_uw:
        spare = math.ceil(excess / implant.front_end_uw * implant.electrodes)
        if spare < implant.electrodes:
            mends.append(f"switch off {spare} of the {implant.electrodes} electrodes")
    if excess < implant.radio_uw:
        mends.append(f"cut the radio to {units.power(implant.radio_uw - excess)}")
    return mends or [
        f"shrink the decoder ({units.power(chip.average_uw)}), the front end "
        f"({units.power(implant.front_end_uw)}) and the radio ({units.power(implant.radio_uw)}) "
        "together, as no one of them is enough"
    ]


def _other_chips(target: Target) -> list[Target]:
    """Whole chips, which are never offered in place of a bare core."""
    presets = preset_operating_points() if target.scope == "chip" else ()
    return [other for other in presets if other.scope == "chip" and other.name != target.name]


def _time_lines(demand: Demand, target: Target, budget: Budget) -> list[Line]:
    latency = demand.latency
    bin_ms, compute_ms, total_ms = latency.bin_ms, latency.compute_ms, latency.total_ms
    deadline = min(budget.deadline_ms or math.inf, bin_ms)
    rule = "worst-case compute" + (" within one bin" if deadline == bin_ms else "")
    mends = _speedups(demand, target, deadline) or ["allow longer than the chip takes to wake"]
    lines = [_line("deadline", compute_ms, deadline, "ms", rule, mends)]
    if demand.slowest_ms <= deadline < compute_ms and lines[0].advice:
        lines[0].advice += (
            f" The slowest bin of this run took only {units.duration(demand.slowest_ms)}, but the "
            "deadline must hold for any input."
        )
    if budget.latency_ms:
        excess = total_ms - budget.latency_ms
        mends = _speedups(demand, target, compute_ms - excess)
        if excess <= latency.lookahead_ms:
            mends.append(f"look ahead at most {latency.lookahead_ms - excess:.3g} ms")
        if excess <= latency.waiting_ms:
            period_ms = bin_ms + latency.waiting_ms - excess
            mends.append(f"step every layer at least once in {period_ms:.3g} ms")
        if excess < bin_ms:
            mends.append(f"train on bins of at most {bin_ms - excess:.3g} ms")
        mends = mends or ["use narrower bins, a quicker decoder and a faster clock together"]
        lines.append(_line("latency", total_ms, budget.latency_ms, "ms", "end to end", mends))
    return lines


def _speedups(demand: Demand, target: Target, allowed_ms: float) -> list[str]:
    running_us = allowed_ms * 1000 - target.wake_us
    if running_us <= 0:
        return []
    needed_mhz = demand.worst_cycles / running_us
    clock = f"use a chip that runs at {math.ceil(needed_mhz):,} MHz or more"
    if faster := [point for point in target.operating_points if point.clock_mhz >= needed_mhz]:
        point = min(faster, key=lambda each: each.clock_mhz)
        clock = f"run at {point.clock_mhz:g} MHz, as in --target {target.name}@{point.clock_mhz:g}"
        if (point.wait_states or 0) > target.wait_states:
            clock += ", where wait states will add some cycles"
    cycles = math.floor(running_us * target.clock_mhz)
    return [
        f"cut the worst case from {demand.worst_cycles:,.0f} to {cycles:,} cycles with {SHRINK}",
        clock,
    ]


def _memory_lines(demand: Demand, target: Target, budget: Budget) -> list[Line]:
    lines = []
    for name, key, needed, mend in (
        ("flash", "flash_kb", demand.memory.flash_bytes, f"use {SHRINK}"),
        ("RAM", "ram_kb", demand.memory.ram_bytes, "use fewer units or shorter windows"),
    ):
        has_kb, allowed_kb = getattr(target, key), getattr(budget, key) or math.inf
        limit, mends = max(round(min(has_kb, allowed_kb) * 1024), 1), [mend]
        if name == "flash" and needed * 4 / (demand.weight_bits or 4) <= limit:
            mends.insert(0, "try --weight-bits 4")  # enough, if the flash is nearly all weights
        if has_kb * 1024 < needed <= allowed_kb * 1024:
            roomy = {
                each.name for each in _other_chips(target) if getattr(each, key) * 1024 >= needed
            }
            chip = f"--target {' or '.join(sorted(roomy))}"
            mends.append(f"use {chip}" if roomy else f"use a chip with {units.size(needed)}")
        rule = "set by the budget" if allowed_kb < has_kb else "all that the target has"
        lines.append(_line(name, needed, limit, "bytes", rule, mends))
    return lines
