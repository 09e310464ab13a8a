"""The stages from a model to a verified build."""

from dataclasses import asdict
from typing import Any

from implantc.builds import Build, Interface, Settings, assemble
from implantc.console import note
from implantc.ir.model import Model
from implantc.ir.quantized import Quantized
from implantc.quantize import Options, quantize
from implantc.recordings import Split
from implantc.recordings.seen import Seen
from implantc.report.failures import add_failures


def compile_parts(
    model: Model, parts: Split, settings: Settings, options: Options, part: str, **provenance: Any
) -> Build:
    """`compile`, for a model and data that are known to fit each other."""
    quantized = quantize(model, parts.train, parts.validation, options)
    return assess_parts(model, quantized, parts, settings, options, part, **provenance)


def assess_parts(
    model: Model,
    quantized: Quantized,
    parts: Split,
    settings: Settings,
    options: Options,
    part: str,
    **provenance: Any,
) -> Build:
    """The rest of `compile_parts`, for a model that was quantized on these parts."""
    made_with = {"options": asdict(options), "seed": options.seed, **provenance}
    made_with["calibration_sha256"] = parts.train.digest
    settings = settings.model_copy(update={"provenance": made_with})
    calibrated = Seen.of(parts.train, parts.validation)
    build = assemble(quantized, model, Interface.of(model), settings, calibrated)
    report = build.assess(parts.test, part=part)
    add_failures(report, quantized, parts.test, model.lag_bins, options.seed)
    if not report.fidelity.passed:
        note("The firmware falls short of the float model. Its report says why.")
    return build
