"""The sections of report.html, in reading order."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from implantc.report import charts, scores, shortfall, units, wording
from implantc.report.contents import Contents
from implantc.report.figures.costs import CallCycles
from implantc.report.figures.diagnosis import DEPARTURE
from implantc.report.figures.drift import RATE_HZ, RATIO, SHIFT, STANDARD_ERRORS
from implantc.report.page import Badge, Block, Meter, Section, Table, Tone, render_page
from implantc.report.series import Series
from implantc.report.time_charts import over_time
from implantc.support.phrases import capitalised, listed

MAX_ROWS = 24
GRADE_TONES: dict[str, Tone] = {
    "primary": "good",
    "measured": "good",
    "unverified": "warn",
    "assumed": "warn",
}
# What the terms of the formulas stand for when the front end is on the chip.
SAMPLING_NAMES = {"decoder": "chip", "front end": "amplifiers", "sleep": "idle"}
FOOTER = (
    "Cycles are simulated and power is estimated: nothing here was measured on a chip, unless the "
    "target file says so. implantc is a research tool, not a medical device."
)


def report_page(report: Contents, series: Series, extra: Sequence[Section]) -> str:
    sections = [
        Section("Budget", [_budget(report), _evidence(report)]),
        Section("Accuracy", list(_accuracy(report, series))),
        Section("Over time", list(over_time(report))),
        Section("Electrode failures", list(_electrode_failures(report))),
        *extra,
        Section("Front end", list(_front_end(report))),
        Section("Cycles", list(_cycles(report, series))),
        Section("Power", [*_power(report), _formulas(report)]),
        Section("Memory and operations", list(_memory_and_operations(report))),
        Section("Quantization", list(_quantization(report, series))),
        Section("Drift", list(_drift(report))),
        Section("Sources", list(_sources(report))),
    ]
    return render_page(
        wording.title(report),
        wording.subtitle(report),
        [each for each in sections if each.blocks],
        verdict=wording.verdict(report),
        premise=wording.premise(report),
        headlines=wording.headlines(report),
        notices=wording.notices(report),
        footer=FOOTER,
    )


def _more(items: Sequence[Any]) -> str:
    return f" report.json has {len(items) - MAX_ROWS:,} more rows." if items[MAX_ROWS:] else ""


def _budget(report: Contents) -> Table:
    rows = []
    for line in report.budget.lines:
        name, value, limit, meter, badge = wording.budget_row(line)
        rows.append((name, line.rule, value, limit, meter, badge))
    columns = ("Line", "Rule", "This build", "Limit", "Share of the limit", "Verdict")
    return Table(report.budget.description, columns, rows, "lnrrlr")


def _evidence(report: Contents) -> Table:
    """How each line of the budget is known, and of which binary."""
    memory, cycles, io, made = report.memory, report.cycles, report.io, report.provenance
    compiler = made.cc or "the bundled clang"
    buffers = io.inputs * np.dtype(io.input_type).itemsize + 2 * io.outputs
    worst = f"At most {cycles.max:,} cycles in this run"
    if bound := report.front_end.bound_call_cycles if report.front_end else cycles.bound:
        worst = f"At most {bound:,} cycles for any input, by the simulator's timing rules"
    held = (
        f"{memory.static_ram_bytes:,} B of state, and at most {memory.stack_bytes:,} B of stack "
        "for any input"
    )
    waits = units.counted(report.target.wait_states, "flash wait state")
    verified = report.verified
    rows = {
        "Binary": f"The ELF with SHA-256 {made.elf_sha256[:12]}…, built by {compiler}.",
        "Flash": f"{memory.flash_bytes:,} B of code and constants. Start-up code is extra.",
        "RAM": f"{held}. The caller's buffers take {buffers:,} B more.",
        "Time": f"{worst}, with {waits}. Interrupts are extra.",
        "Outputs": f"The machine code ran on {units.counted(verified.steps, 'bin')}, and differed "
        f"from the integer executor in {verified.mismatches or 'none'} of them.",
    }
    if front_end := report.front_end:
        samples = "recorded samples" if front_end.recorded_samples else "synthetic noise"
        rows["RAM"] = f"{held}. The DMA's two blocks take {memory.buffer_bytes:,} B."
        rows["Outputs"] += (
            f" It also ran on {units.counted(front_end.verified_blocks, 'block')} of {samples}, "
            "and differed in none."
        )
    if report.fidelity and report.fidelity.basis:
        agreement = scores.shown(report.accuracy, "agreement", "agreement")
        standard = shortfall.standard(report, report.fidelity)
        rows["Fidelity"] = f"Agreement with float is {agreement}. The firmware {standard}."
    return Table("What the verdict rests on", (), list(rows.items()))


def _accuracy(report: Contents, series: Series) -> Iterator[Block]:
    accuracy = report.accuracy
    yield charts.decoded(report, series)
    if accuracy.scored_bins:
        yield _scores(report)
    yield from scores.class_tables(accuracy)
    if accuracy.confusion:
        yield charts.confusion(report)
    yield _latency(report)


def _electrode_failures(report: Contents) -> Iterator[Block]:
    if report.electrode_failures:
        yield charts.electrode_failures(report.electrode_failures, report.io.bin_ms)


def _latency(report: Contents) -> Table:
    accuracy, latency = report.accuracy, report.latency
    parts = {
        "The filters' delay": latency.filter_ms,
        "Filling a bin": latency.bin_ms,
        "Waiting for the slowest layer": latency.waiting_ms,
        "Look-ahead": latency.lookahead_ms,
        "Waking and worst-case compute": latency.compute_ms,
        "Radio packet": latency.radio_ms,
        "End to end": latency.total_ms,
    }
    rows = [
        [name, units.duration(value) if value else "none"]
        for name, value in parts.items()
        if value is not None
    ]
    if accuracy.forecast_ms:
        left = latency.after_lead_ms
        side = "behind" if left > 0 else "ahead of"
        rows.append(["Lead", units.duration(accuracy.forecast_ms)])
        rows.append([f"Output arrives {side} the behaviour by", units.duration(abs(left))])
    return Table("Latency", (), rows, "lr", half=True)


def _scores(report: Contents) -> Table:
    accuracy, classes = report.accuracy, report.decoder.classes
    parts = accuracy.by_class or accuracy.by_output or []
    named: list[tuple[str, Mapping[str, Any]]] = [(each.name, each) for each in parts[:MAX_ROWS]]
    named += [] if classes else [("Mean", accuracy)]
    keys = {"float": "Float", "fixed": "Firmware"}
    caption = f"Over {units.counted(accuracy.scored_bins, 'bin')}.{_more(parts)} {scores.INTERVALS}"
    if accuracy.metric == "agreement" or accuracy.agreement is None:
        del keys["float"]
    if accuracy.metric == "agreement":
        caption += " With no labels, the float model's outputs stand in for them."
    if accuracy.chance is not None:
        caption += f" Always naming the commonest class scores {units.percent(accuracy.chance)}."
    if accuracy.forecast_ms:
        caption += f" Outputs are scored against the labels of {accuracy.forecast_ms:g} ms later."
    rows = [
        [name, *(scores.shown(each, key, accuracy.metric) for key in keys)] for name, each in named
    ]
    columns = ("Class" if classes else "Output", *keys.values())
    return Table(wording.METRICS[accuracy.metric], columns, rows, "lrr", caption, half=True)


def _front_end(report: Contents) -> Iterator[Block]:
    if not (front_end := report.front_end):
        return
    rate, width = front_end.sample_hz, front_end.block_channels
    block_ms, clock_khz = 1000 * front_end.block_samples / rate, 1000 * report.target.clock_mhz
    rows = [
        ("Channels filtered", f"{front_end.channels:,} of {width:,}"),
        ("Sampling rate", units.rate(rate)),
        ("A block", f"{front_end.block_samples:,} samples, {units.duration(block_ms)}"),
        ("Through the serial port", f"{units.number(16 * width * rate / 1e6)} Mb/s"),
        ("Cycles a sample, for one channel", units.number(front_end.cycles_per_sample)),
        ("Power of those cycles", units.power(front_end.average_uw)),
    ]
    yield Table(capitalised(front_end.recipe), (), rows, "lr", half=True)
    calls = {
        "The front end's mean": front_end.cycles_per_bin * block_ms / report.io.bin_ms,
        "The slowest call": front_end.max_call_cycles,
        "The bound for any input": front_end.bound_call_cycles,
    }
    shares: list[list[str | Meter]] = [
        [name, f"{cycles:,.0f}", _share(cycles, block_ms * clock_khz)]
        for name, cycles in calls.items()
    ]
    caption = (
        "A call must end before the DMA has filled its other block. The one that ends a bin also "
        "runs the decoder's step."
    )
    columns = ("", "Cycles", "Share of a block's time")
    yield Table("One call, on one block", columns, shares, "lrl", caption, half=True)


def _cycles(report: Contents, series: Series) -> Iterator[Block]:
    cycles, subject = report.cycles, "The decoder's step" if report.front_end else "A bin"
    bound = f", and no input can take more than {cycles.bound:,}" if cycles.bound else ""
    yield (
        f"{subject} takes {cycles.mean:,.0f} cycles and {cycles.instructions:,.0f} instructions on "
        f"average. The slowest took {cycles.max:,} cycles{bound}. {report.target.timing}"
    )
    yield charts.cycles_over_time(report, series)
    rows: list[list[str | Meter]] = [
        [each.layer, units.number(each.mean), _share(each.mean, cycles.mean)]
        for each in cycles.by_layer[:MAX_ROWS]
    ]
    columns = ("Layer", "Mean cycles", "Share")
    yield Table("By source layer", columns, rows, "lrl", _more(cycles.by_layer), half=True)
    if cycles.step and cycles.feedback:
        yield _predicting_and_learning(report, cycles.step, cycles.feedback)


def _share(part: float, whole: float) -> Meter:
    return Meter(
        part / whole, units.percent(part / whole), "bad" if part > 1.001 * whole else "plain"
    )


def _predicting_and_learning(report: Contents, step: CallCycles, feedback: CallCycles) -> Table:
    learning_uw = report.power.feedback_uw or 0
    predicting_uw = report.power.compute_uw + report.power.memory_uw - learning_uw
    rows = [
        [
            name,
            units.number(part.mean),
            f"{part.max:,}",
            f"{part.bound:,}" if part.bound else "",
            units.energy(microwatts * report.io.bin_ms / 1000),
            units.power(microwatts),
        ]
        for name, part, microwatts in (
            ("Predicting", step, predicting_uw),
            ("Learning", feedback, learning_uw),
        )
    ]
    columns = ("Call", "Mean cycles a bin", "Most", "Bound", "Energy a bin", "Power")
    return Table("Predicting and learning", columns, rows, "lrrrrr")


def _power(report: Contents) -> Iterator[Block]:
    power, target = report.power, report.target
    pace = "" if power.duty_cycle <= 1 else " It cannot keep up: this is the power it would need."
    yield (
        f"At {target.clock_mhz:g} MHz and {target.volts:g} V, the core is awake for "
        f"{units.percent(power.duty_cycle)} of the time and uses "
        f"{units.energy(power.energy_per_bin_uj)} a bin.{pace}"
    )
    rows: list[list[str | Meter]] = [
        [name, units.power(value), _share(value, power.implant_uw)]
        for name, value in wording.power_parts(report).items()
    ]
    caption = (
        "In dedicated hardware, the decoder's operations and memory accesses would take about "
        f"{units.power(power.dedicated_uw)}. That is a rough floor in 45 nm, not a design."
    )
    if unused := len(report.io.unused_inputs):
        caption += f" The decoder ignores {units.counted(unused, 'input')}."
    title = f"The whole implant: {units.power(power.implant_uw)}"
    yield Table(title, (), rows, "lrl", caption, half=True)
    yield charts.power_comparison(report)


def _formulas(report: Contents) -> Table:
    power = report.power
    results = {
        "energy per cycle": f"{units.number(power.pj_per_cycle)} pJ",
        "duty cycle": units.percent(power.duty_cycle),
        "decoder": units.power(power.average_uw),
        "battery life": units.days(power.battery_life_days or 0),
    }
    renamed = SAMPLING_NAMES if report.front_end else {}
    formulas = [
        [
            capitalised(_renamed(name, renamed)),
            _renamed(formula, renamed),
            results.get(name) or units.power(power[_key(name)]),
        ]
        for name, formula in power.formulas.items()
        if power.get(_key(name)) != 0
    ]
    caption = (
        "The target's and the budget's sources are at the end of the page. The dedicated figures "
        "are Horowitz's (ISSCC 2014), second-hand; those for a 16-bit product and for a memory "
        "above 8 kB are unverified."
    )
    return Table("Formulas", (), formulas, "llr", caption)


def _renamed(text: str, names: Mapping[str, str]) -> str:
    return " + ".join(names.get(term, term) for term in text.split(" + "))


def _key(formula_name: str) -> str:
    return formula_name.replace(" ", "_") + "_uw"


def _memory_and_operations(report: Contents) -> Iterator[Block]:
    memory, ops = report.memory, report.ops
    sizes = {
        "Flash: code and constants": memory.flash_bytes,
        "RAM: state": memory.static_ram_bytes,
        "RAM: stack": memory.stack_bytes,
        "RAM: the DMA's two blocks": memory.buffer_bytes,
        "RAM in all": memory.ram_bytes,
    }
    rows = [[name, f"{value:,} B"] for name, value in sizes.items() if value is not None]
    filtering = report.front_end.cycles_per_bin if report.front_end else 0
    rows.append(["Cycles per bin", units.number(report.cycles.mean + filtering)])
    yield Table("What the firmware takes", (), rows, "lr", "From the linked ELF.", half=True)
    rows = [
        [
            "Footprint in float and in fixed point",
            f"{ops.footprint_bytes:,} and {ops.fixed_footprint_bytes:,} B",
        ],
        ["Connection sparsity", f"{ops.connection_sparsity:.4f}"],
        ["Activation sparsity", f"{ops.activation_sparsity:.4f}"],
        ["Dense operations per bin", units.number(ops.dense)],
        ["Effective MACs and ACs per bin", f"{units.number(ops.macs)} and {units.number(ops.acs)}"],
    ]
    caption = (
        f"Over {wording.span(report, ops.bins)}. They leave out code, stack, window sums, "
        "leaks, norms and activation functions."
    )
    yield Table("What NeuroBench's metrics count", (), rows, "lr", caption, half=True)
    rows = [
        [each.layer, *(units.number(each[key]) for key in ("dense", "macs", "acs"))]
        for each in ops.by_layer[:MAX_ROWS]
    ]
    columns = ("Layer", "Dense", "Effective MACs", "Effective ACs")
    yield Table("Operations by layer", columns, rows, "lrrr", _more(ops.by_layer), folded=True)


def _quantization(report: Contents, series: Series) -> Iterator[Block]:
    diagnosis = report.diagnosis
    clipped = sum(each.count for each in diagnosis.saturations)
    text = f"{units.counted(clipped, 'value') if clipped else 'No value'} saturated in the run."
    if (inputs := diagnosis.clipped_inputs).count:
        text += f" Inputs were clipped {inputs.count:,} times, on channel {listed(inputs.names)}."
    if diagnosis.layers:
        first = diagnosis.first_departure
        who = "No layer departs" if first is None else f"Layer {first} is the first to depart"
        text = f"{who} from float by more than {DEPARTURE * 100:g} %. {text}"
    if diagnosis.firing and diagnosis.first_departure is not None:
        text += " One spike out of place changes all that follows it, so compare the firing rates."
    yield text
    if series.floating is not None:
        yield charts.output_error(report, series.fixed, series.floating)
    if diagnosis.layers:
        yield charts.layer_errors(report)
        yield _layers(report)
    if diagnosis.firing:
        rows = [
            [
                each.layer,
                f"{each.neurons:,}",
                units.number(each.float_hz),
                units.number(each.fixed_hz),
            ]
            for each in diagnosis.firing[:MAX_ROWS]
        ]
        columns = ("Layer", "Neurons", "Float (Hz)", "Fixed point (Hz)")
        caption = f"Mean spikes a second for one neuron.{_more(diagnosis.firing)}"
        yield Table("Firing rates", columns, rows, "lrrr", caption, half=True)
    if clipped:
        rows = [[each.tensor, f"{each.count:,}"] for each in diagnosis.saturations[:MAX_ROWS]]
        caption = f"Values that a number format clipped.{_more(diagnosis.saturations)}"
        yield Table("Saturations by tensor", ("Tensor", "Count"), rows, "lr", caption, folded=True)


def _layers(report: Contents) -> Table:
    layers = report.diagnosis.layers
    errors = [each.error or 0 for each in layers]
    full = max(2 * DEPARTURE, *errors)
    rows: list[list[str | Meter]] = [
        [
            each.layer,
            ", ".join(map(str, each.weight_bits)),
            f"{each.saturations:,}",
            Meter(error / full, units.percent(error), "warn" if error > DEPARTURE else "plain"),
        ]
        for each, error in zip(layers[:MAX_ROWS], errors, strict=False)
    ]
    caption = (
        "RMS error of each layer's last tensor over its RMS, against the pruned float model, over "
        f"{wording.span(report, report.diagnosis.bins)}. It includes the error of earlier layers."
    )
    columns = ("Layer", "Weight bits", "Saturations", "Error")
    return Table("By layer", columns, rows, "lrrl", caption + _more(layers), half=True)


def _drift(report: Contents) -> Iterator[Block]:
    if not (drift := report.drift):
        return
    rule = f"its rate changed by a factor of {RATIO:g}, by {RATE_HZ:g} Hz"
    if not drift.unit:
        rule = f"its spread changed by a factor of {RATIO:g} or its mean by {SHIFT:g} deviations"
    yield (
        f"{len(drift.drifted) or 'None'} of the {report.io.inputs} channels drifted from the "
        f"calibration data. A channel counts if {rule} and by {STANDARD_ERRORS:g} standard errors."
    )
    yield charts.drift(drift)
    if drift.drifted:
        keys = [key for key in drift if key.endswith(("_before", "_now"))]
        rows = [
            [name, *(f"{units.number(drift[key][channel])} {drift.unit}" for key in keys)]
            for channel, name in zip(drift.drifted[:8], drift.names, strict=False)
        ]
        columns = ("Channel", *(key.replace("_", " ").capitalize() for key in keys))
        caption = "report.json lists them all." if drift.drifted[8:] else ""
        yield Table("The worst", columns, rows, "lrrrr", caption, half=True)


def _sources(report: Contents) -> Iterator[Block]:
    if credit := report.provenance.data.credit:
        yield f"Data: {credit}"
    for kind, settings in (("target", report.target), ("budget", report.budget)):
        rows: list[list[str | Badge]] = [
            [each.key, f"{each.value:g}", _grade(each.grade), each.source]
            for each in settings.figures
        ]
        columns = ("Key", "Value", "Grade", "Source")
        yield Table(f"Figures of the {kind} {settings.name}", columns, rows, "lrll")
    yield Table("Options, data and versions", (), list(_flattened(report.provenance)), folded=True)


def _grade(grade: str) -> Badge:
    return Badge(grade, GRADE_TONES.get(grade, "plain"))


def _flattened(record: Mapping[str, Any], prefix: str = "") -> Iterator[list[str]]:
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None and value != []:
            yield [
                prefix + key,
                ", ".join(map(str, value)) if isinstance(value, list) else str(value),
            ]
