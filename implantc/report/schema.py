"""The keys of report.json that implantc reads back, which a saved report is checked against.

A report has more keys than these, and they pass unchecked. Those with a default are missing from
the reports of the first release.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from implantc.targets.chips import known_core

# The outer bounds lie far from any real figure, and keep products and quotients of them finite.
Amount = Annotated[float, Field(ge=0, le=1e100)]
Positive = Annotated[float, Field(ge=1e-100, le=1e100)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
PositiveCount = Annotated[Count, Field(gt=0)]


class Part(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


class Decoder(Part):
    name: str
    imported: bool
    output_names: list[str]
    classes: list[str]


class Io(Part):
    inputs: PositiveCount
    outputs: PositiveCount
    bin_ms: Positive
    input_scale: list[float]
    input_offset: list[float]
    output_scale: list[float]
    output_offset: list[float]
    unused_inputs: list[Count]


Score = float | None


class Unseen(Part):
    scored_bins: Count
    fixed: Score


class Accuracy(Part):
    metric: Literal["r2", "accuracy", "agreement"]
    float: Score
    fixed: Score
    agreement: Score
    scored_bins: Count
    lookahead_ms: Amount
    forecast_ms: Amount
    may_include_training_data: bool
    seen_bins: Count = 0
    unseen: Unseen | None = None


class Fidelity(Part):
    passed: bool
    basis: Literal["agreement", "score", "firing"] | None
    least_agreement: Score
    max_loss: Amount
    max_rate_error: Amount
    failed: list[Literal["agreement", "score", "firing"]]
    cause: Literal["clipped inputs", "rounded inputs", "pruning", "arithmetic"] | None


class Memory(Part):
    flash_bytes: PositiveCount
    ram_bytes: Count


class Operations(Part):
    dense: Amount
    macs: Amount
    acs: Amount
    footprint_bytes: Count
    fixed_footprint_bytes: Count
    connection_sparsity: Amount
    activation_sparsity: Amount


class Cycles(Part):
    mean: Positive
    max: Count
    bound: Count | None


class Latency(Part):
    total_ms: Positive


class Power(Part):
    average_uw: Positive
    implant_uw: Positive
    energy_per_bin_uj: Amount
    duty_cycle: Amount


class Line(Part):
    name: Annotated[str, Field(min_length=1)]
    value: Amount
    limit: Amount
    unit: Literal["uW", "ms", "bytes", "days"]
    used: Amount
    passed: bool
    advice: str | None


class Budget(Part):
    name: str
    passed: bool
    lines: Annotated[list[Line], Field(min_length=1)]
    figures: list[object]


class Target(Part):
    name: str
    core: Annotated[str, AfterValidator(lambda name: known_core(name).name)]
    scope: Literal["chip", "core"]
    clock_mhz: Positive


class Verified(Part):
    steps: Count
    mismatches: Count


class Firing(Part):
    layer: str
    neurons: Count
    float_hz: Amount
    fixed_hz: Amount


class Layer(Part):
    weight_bits: list[Count]


class Saturation(Part):
    layer: str
    count: Count


class ClippedInputs(Part):
    count: Count
    names: list[str]


class Diagnosis(Part):
    bins: Count
    layers: list[Layer]
    saturations: list[Saturation]
    clipped_inputs: ClippedInputs | None = None
    first_departure: str | None
    firing: list[Firing]


class Drift(Part):
    drifted: list[Count]
    names: list[str]
    recalibrate: bool


class Data(Part):
    name: str
    synthetic: bool
    sha256: str
    bins: PositiveCount
    credit: str | None


class Provenance(Part):
    part: str | None = None
    data: Data


class Highlight(Part, extra="forbid"):
    label: str
    value: str
    detail: str


class SavedReport(Part):
    decoder: Decoder
    io: Io
    accuracy: Accuracy
    fidelity: Fidelity | None = None
    memory: Memory
    ops: Operations
    cycles: Cycles
    latency: Latency
    power: Power
    budget: Budget
    target: Target
    verified: Verified
    diagnosis: Diagnosis
    drift: Drift | None
    provenance: Provenance
    highlights: list[Highlight]
