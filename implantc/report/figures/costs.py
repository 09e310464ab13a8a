"""What a run costs: cycles, memory, latency and power, and the verdict on them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from implantc.ir.quantized import Quantized
from implantc.recordings import Recording
from implantc.report.figures.verdict import Demand, judge
from implantc.simulator.power import ChipPower, chip_power, dedicated_power, implant_power
from implantc.simulator.verification import VerifiedRun
from implantc.targets.budgets import Budget
from implantc.targets.chips import Target

ACTIVATION_BYTES = 2
SHARED_CODE = "calls and shared code"


def measure_cycles(
    run: VerifiedRun, bound: int | None, feedback_bound: int | None, layers: Mapping[str, str]
) -> dict[str, Any]:
    totals, feedback = run.bin_cycles, run.feedback_cycles
    by_layer: Counter[str] = Counter()
    for symbol, cycles in run.cycles_by_symbol.items():
        by_layer[layers.get(symbol, SHARED_CODE)] += cycles
    result = {
        "mean": totals.mean(),
        "min": totals.min(),
        "max": totals.max(),
        "bound": None if bound is None else bound + (feedback_bound or 0),
        **{key: getattr(run, key) / run.steps for key in ("instructions", "loads", "stores")},
        "by_layer": [
            {"layer": layer, "mean": cycles / run.steps}
            for layer, cycles in by_layer.most_common()
            if cycles
        ],
    }
    if feedback.any() or feedback_bound:
        for key, part, limit in (
            ("step", run.cycles, bound),
            ("feedback", feedback, feedback_bound),
        ):
            result[key] = {"mean": part.mean(), "max": part.max(), "bound": limit}
    return result


def measure_costs(
    figures: Mapping[str, Any],
    quantized: Quantized,
    recording: Recording,
    target: Target,
    budget: Budget,
) -> dict[str, Any]:
    """Return the report's `power`, `latency` and `budget`, given its other figures."""
    cycles, io, bin_ms = figures["cycles"], figures["io"], recording.bin_ms
    accesses = cycles["instructions"] + cycles["loads"] + cycles["stores"]
    chip = chip_power(target, bin_ms, cycles["mean"], accesses)
    input_bits = 16 if recording.is_continuous else max(int(recording.inputs.max()).bit_length(), 1)
    inputs = io["inputs"] - len(io["unused_inputs"])
    implant = implant_power(
        budget, bin_ms, chip.average_uw, inputs=inputs, input_bits=input_bits, outputs=io["outputs"]
    )
    # A board that is slower than simulated is taken to be as much slower in the worst case.
    slowdown = max(chip.cycles / cycles["mean"], 1)
    worst_cycles = max(cycles["bound"] or 0, cycles["max"]) * slowdown
    latency = {
        **figures["latency"],
        "compute_ms": target.awake_us(worst_cycles) / 1000,
        "radio_ms": implant.radio_ms,
    }
    latency["total_ms"] = sum(latency.values())
    latency["after_lead_ms"] = latency["total_ms"] - figures["accuracy"]["forecast_ms"]
    slowest_ms = target.awake_us(cycles["max"] * slowdown) / 1000
    weight_bits = max(quantized.weight_bits.values(), default=None)
    demand = Demand(
        chip, implant, worst_cycles, slowest_ms, latency, figures["memory"], weight_bits
    )
    lines = judge(demand, target, budget)
    dedicated_uw, formula = _dedicated(figures["ops"], quantized, bin_ms)
    power = {
        **asdict(chip),
        **asdict(implant),
        **_learning_share(cycles, chip),
        "pj_per_cycle": target.pj_per_cycle,
        "input_bits": input_bits,
        "dedicated_uw": dedicated_uw,
        "formulas": chip.formulas | implant.formulas | {"dedicated": formula},
    }
    del power["radio_ms"]
    return {
        "power": power,
        "latency": latency,
        "budget": {
            "name": budget.name,
            "description": budget.description,
            "passed": all(line["passed"] for line in lines),
            "lines": lines,
            "figures": budget.figures(),
        },
    }


def _learning_share(cycles: Mapping[str, Any], chip: ChipPower) -> dict[str, float]:
    """The part of the chip's power that goes on feedback calls, by their share of the cycles."""
    if "feedback" not in cycles:
        return {}
    share = cycles["feedback"]["mean"] / cycles["mean"]
    return {"feedback_uw": share * (chip.compute_uw + chip.memory_uw)}


def _dedicated(ops: Mapping[str, Any], quantized: Quantized, bin_ms: float) -> tuple[float, str]:
    """Each effective operation reads a weight, and each layer moves its inputs and outputs.

    NeuroBench calls a cell's products with its real-valued state ACs too. Here they are MACs.
    """
    widths = list(quantized.weight_bits.values()) or [16]
    weight_bytes = sum(widths) / len(widths) / 8
    effective = ops["macs"] + ops["acs"]
    moved = effective * weight_bytes + ops["elements"] * ACTIVATION_BYTES
    held = ops["weights"] * (1 - ops["connection_sparsity"]) * weight_bytes
    return dedicated_power(
        bin_ms,
        macs=ops["multiplies"],
        acs=effective - ops["multiplies"],
        bytes_moved=moved,
        memory_bytes=held,
    )
