"""The stages from a model to a verified build."""

from dataclasses import asdict
from typing import Any

from implantc.builds import Build, Interface, Settings, evaluate
from implantc.builds.linking import link_decoder
from implantc.builds.settings import Origin
from implantc.console import note
from implantc.ir.model import Model
from implantc.ir.quantized import Quantized
from implantc.quantize import Quantization, quantize
from implantc.recordings import Split
from implantc.recordings.seen import Seen
from implantc.report.figures.electrodes import measure_failures
from implantc.report.shortfall import falls_short


def compile_parts(
    model: Model,
    parts: Split,
    settings: Settings,
    options: Quantization,
    part: str,
    **provenance: Any,
) -> Build:
    """`compile`, for a model and data that are known to fit each other."""
    quantized = quantize(model, parts.train, parts.validation, options)
    return assess_parts(model, quantized, parts, settings, options, part, **provenance)


def assess_parts(
    model: Model,
    quantized: Quantized,
    parts: Split,
    settings: Settings,
    options: Quantization,
    part: str,
    **provenance: Any,
) -> Build:
    """The rest of `compile_parts`, for a model that was quantized on these parts."""
    made_with = {"options": asdict(options), "seed": options.seed, **provenance}
    made_with["calibration_sha256"] = parts.train.digest
    origin, calibrated = (
        Origin(options=options, provenance=made_with),
        Seen.of(parts.train, parts.validation),
    )
    decoder = link_decoder(model, quantized, Interface.of(model), settings, origin, calibrated)
    report = evaluate(decoder, parts.test, part=part)
    metric, cycles = report.accuracy.metric, report.cycles.mean
    report.extend(
        electrode_failures=measure_failures(
            model, quantized, parts.test, metric, cycles, options.seed
        )
    )
    if falls_short(report):
        note("The firmware falls short of the float model. Its report says why.")
    return Build.of(decoder, report, parts.test)
