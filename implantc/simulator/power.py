"""The power model: from a bin's cycles to the decoder's chip, and on to the whole implant.

Units are chosen so that no factor hides in a formula: cycles / MHz = us, uW x us = pJ, and
pJ / us = uW. Each result keeps its formulas, with the numbers put in, for the report to show.
"""

from dataclasses import dataclass

from implantc.targets.budgets import Budget
from implantc.targets.chips import Target

OUTPUT_BITS = 16

# Horowitz, ISSCC 2014, for 45 nm at 0.9 V, quoted second-hand.
ADD_PJ = 0.1  # 32 bits
MULTIPLY_PJ = 1.0  # 16 bits: an estimate between its 0.2 for 8 bits and 3.1 for 32
# (memory size in bytes, pJ for 64 bits). Only the first is sourced.
MEMORY_PJ = ((8 * 1024, 10.0), (32 * 1024, 20.0), (float("inf"), 100.0))


def _plain(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 10_000 else f"{number:,.4g}"


@dataclass(frozen=True)
class ChipPower:
    """The chip wakes once a bin, computes at its full clock, and sleeps for the rest."""

    cycles: float
    compute_uw: float
    memory_uw: float
    wake_uw: float
    sleep_uw: float
    average_uw: float
    energy_per_bin_uj: float
    duty_cycle: float  # above 1 if the chip cannot keep up; the power is then what it would need
    formulas: dict[str, str]


def chip_power(target: Target, bin_ms: float, cycles: float, accesses: float = 0) -> ChipPower:
    """Price a mean bin, which takes `cycles` and makes `accesses` fetches, loads and stores."""
    cycles = target.measured_cycles or cycles
    bin_us, pj_per_cycle = bin_ms * 1000, target.pj_per_cycle
    awake_us = target.awake_us(cycles)
    asleep_us = max(bin_us - awake_us, 0)
    energies_pj = {
        "compute": cycles * pj_per_cycle,
        "memory": accesses * target.memory_pj_per_access,
        "wake": target.wake_us * target.clock_mhz * pj_per_cycle,
        "sleep": target.sleep_ua * target.volts * asleep_us,
    }
    average_uw = sum(energies_pj.values()) / bin_us
    clock, volts = f"{target.clock_mhz:g} MHz", f"{target.volts:g} V"
    per_cycle, per_bin = f"{_plain(pj_per_cycle)} pJ", f"/ {_plain(bin_us)} µs"
    formulas = {
        "energy per cycle": _cycle_energy_formula(target),
        "duty cycle": f"({_plain(cycles)} cycles / {clock} + {target.wake_us:g} µs) {per_bin}",
        "compute": f"{_plain(cycles)} cycles × {per_cycle} {per_bin}",
        "memory": f"{_plain(accesses)} accesses × {target.memory_pj_per_access:g} pJ {per_bin}",
        "wake": f"{target.wake_us:g} µs × {clock} × {per_cycle} {per_bin}",
        "sleep": f"{target.sleep_ua:g} µA × {volts} × {_plain(asleep_us)} µs {per_bin}",
        "decoder": " + ".join(part for part, energy in energies_pj.items() if energy),
    }
    scale = 1.0
    if target.measured_average_ua:  # the parts keep their estimated shares of the measured whole
        scale = target.measured_average_ua * target.volts / average_uw
        for part in energies_pj:
            formulas[part] += f" × {scale:.3g} to match the measured current"
        formulas["decoder"] = f"{target.measured_average_ua:g} µA measured × {volts}"
    return ChipPower(
        cycles=cycles,
        **{f"{part}_uw": energy * scale / bin_us for part, energy in energies_pj.items()},
        average_uw=average_uw * scale,
        energy_per_bin_uj=average_uw * scale * bin_ms / 1000,
        duty_cycle=awake_us / bin_us,
        formulas=formulas,
    )


def _cycle_energy_formula(target: Target) -> str:
    volts = f"{target.volts:g} V"
    if target.measured_active_ua:
        return f"{target.measured_active_ua:g} µA measured / {target.clock_mhz:g} MHz × {volts}"
    return f"{target.active_ua_per_mhz:g} µA/MHz × {volts}" if target.active_ua_per_mhz else "given"


@dataclass(frozen=True)
class ImplantPower:
    """The whole implant with the decoder on it, and with no decoder and a busier radio."""

    electrodes: int
    front_end_uw: float
    radio_uw: float
    radio_ms: float  # one packet's time on air
    implant_uw: float
    battery_life_days: float | None
    streaming_inputs_uw: float
    streaming_raw_uw: float
    formulas: dict[str, str]


def implant_power(
    budget: Budget, bin_ms: float, decoder_uw: float, *, inputs: int, input_bits: int, outputs: int
) -> ImplantPower:
    """`inputs` counts the channels in use, each of which takes `input_bits` to send in a bin."""
    bin_us, overhead = bin_ms * 1000, budget.radio_packet_overhead_bits
    electrodes = inputs if budget.electrodes is None else budget.electrodes
    front_end_uw = electrodes * budget.front_end_uw_per_electrode
    samples = budget.raw_sample_khz * bin_ms

    def radio_uw(payload_bits: float) -> float:
        return (payload_bits + overhead) * budget.radio_pj_per_bit / bin_us

    def radio_formula(payload: str) -> str:
        per_bit = f"{_plain(budget.radio_pj_per_bit)} pJ"
        return f"({payload} bits + {overhead} bits) × {per_bit} / {_plain(bin_us)} µs"

    implant_uw = decoder_uw + front_end_uw + radio_uw(outputs * OUTPUT_BITS)
    raw = f"{electrodes} × {_plain(samples)} samples × {budget.raw_sample_bits}"
    formulas = {
        "front end": f"{electrodes} electrodes × {budget.front_end_uw_per_electrode:g} µW",
        "radio": radio_formula(f"{outputs} × {OUTPUT_BITS}"),
        "implant": "decoder + front end + radio",
        "streaming inputs": "front end + " + radio_formula(f"{inputs} × {input_bits}"),
        "streaming raw": "front end + " + radio_formula(raw),
    }
    if budget.battery_uwh:
        cell = f"{budget.battery_mah:g} mAh × {budget.battery_volts:g} V"
        formulas["battery life"] = f"{cell} / {_plain(implant_uw)} µW"
    return ImplantPower(
        electrodes=electrodes,
        front_end_uw=front_end_uw,
        radio_uw=radio_uw(outputs * OUTPUT_BITS),
        radio_ms=(outputs * OUTPUT_BITS + overhead) / budget.radio_mbps / 1000,
        implant_uw=implant_uw,
        battery_life_days=budget.battery_uwh / implant_uw / 24 if budget.battery_uwh else None,
        streaming_inputs_uw=front_end_uw + radio_uw(inputs * input_bits),
        streaming_raw_uw=front_end_uw + radio_uw(electrodes * samples * budget.raw_sample_bits),
        formulas=formulas,
    )


def dedicated_power(
    bin_ms: float, *, macs: float, acs: float, bytes_moved: float, memory_bytes: float
) -> tuple[float, str]:
    """A floor in uW for a circuit that does only the effective operations, and its formula.

    It has no control, clock tree, leakage or activation functions.
    """
    byte_pj = next(pj for size, pj in MEMORY_PJ if memory_bytes <= size) / 8
    mac_pj, bin_us = MULTIPLY_PJ + ADD_PJ, bin_ms * 1000
    formula = (
        f"({_plain(macs)} MACs × {mac_pj:g} pJ + {_plain(acs)} ACs × {ADD_PJ:g} pJ + "
        f"{_plain(bytes_moved)} bytes × {byte_pj:g} pJ) / {_plain(bin_us)} µs"
    )
    return (macs * mac_pj + acs * ADD_PJ + bytes_moved * byte_pj) / bin_us, formula
