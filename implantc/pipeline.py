"""The main job: train a decoder, and compile a model into a verified build."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from implantc import decoders, importers
from implantc.arguments import verb
from implantc.builds import Build, Interface, Settings, load_build
from implantc.builds.vetting import vet
from implantc.errors import InputError
from implantc.ir import storage
from implantc.ir.model import Model, load_model
from implantc.phrases import did_you_mean
from implantc.quantize import Options
from implantc.quantize.judge import MAX_JUDGED_BINS, Judge
from implantc.recordings import DEFAULT_SPLIT, Recording
from implantc.recordings.matching import are_made_up, read_as
from implantc.recordings.read_as import ReadAs
from implantc.recordings.seen import Seen
from implantc.simulator.budgets import DEFAULT_BUDGET, Budget
from implantc.simulator.targets import DEFAULT_TARGET, Target
from implantc.stages import compile_parts

if TYPE_CHECKING:
    from implantc.forecasting import Forecaster

Fractions = Sequence[float]

# With a test recording of its own, all of the first one goes to training and validation.
SPLIT_WITHOUT_TEST = (2 / 3, 1 / 3, 0.0)


def default_split(*, separate_test: bool) -> Fractions:
    return SPLIT_WITHOUT_TEST if separate_test else DEFAULT_SPLIT


def saved_model(source: Any) -> Model | None:
    """The model that `source` is, or that implantc saved at that path. None for a foreign one."""
    if isinstance(source, str | Path) and Path(source).is_dir():
        source = load_build(source)
    if isinstance(source, Build):
        if source.model is None:
            raise InputError("A decoder that learns has no float model. Use learn --freeze.")
        return source.model
    if isinstance(source, str | Path) and not Path(source).is_file():
        raise InputError(f"{source} does not exist. Give the path of a model or of a build.")
    if isinstance(source, str | Path) and storage.is_saved(Path(source)):
        return load_model(source)
    return source if isinstance(source, Model) else None


@verb
def train(
    recordings: Recording | Sequence[Recording],
    decoder: str | None = None,
    *,
    seed: int = 0,
    split: Fractions = DEFAULT_SPLIT,
    start_from: Model | Build | str | Path | None = None,
    teacher: "Forecaster | str | Path | None" = None,
    **options: Any,
) -> Model:
    """Train a built-in decoder on the training part, and choose its checkpoint on validation.

    With several recordings, the last is the one that the decoder is for. `start_from` fine-tunes
    an earlier model, and `teacher` is a forecaster to distil from. `options` are `device`,
    `effort`, `lead_ms`, `channels` and the decoder's own settings.
    """
    recordings = [recordings] if isinstance(recordings, Recording) else list(recordings)
    start = start_from and saved_model(start_from)
    if start_from and not start:
        raise InputError(
            f"{start_from} is not a model that implantc train wrote. Give one that is."
        )
    seen = Seen()
    lessons, taught_by = recordings, {}
    if teacher is not None and recordings:
        from implantc.forecasting import load_forecaster, taught

        teacher = load_forecaster(teacher)
        taught_by = {"teacher_sha256": teacher.digest}
        lead_ms = options.get("lead_ms")
        if lead_ms is None:
            lead_ms = max(-start.lag_bins, 0) * start.bin_ms if start else 0.0
        lessons = taught(recordings, teacher, lead_ms, split)
        seen = teacher.seen
    model = decoders.train(
        lessons, decoder, seed=seed, split=split, start_from=start or None, **options
    )
    record = {"seed": seed, "split": list(split)}
    return replace(model, settings=model.settings | record | taught_by, seen=model.seen | seen)


@verb
def compile(
    model: Any,
    recording: Recording,
    *,
    target: str | Path | Target = DEFAULT_TARGET,
    budget: str | Path | Budget = DEFAULT_BUDGET,
    name: str = "decoder",
    optimize: str = "speed",
    cc: str | None = None,
    weight_bits: int | Mapping[str, int] | None = None,
    sparsity: float = 0.0,
    fine_tune: bool | None = None,
    max_count: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    split: Fractions | None = None,
    test: Recording | None = None,
    as_decoder: str | None = None,
    allow_low_score: bool = False,
    **import_options: Any,
) -> Build:
    """Prune, quantize, generate and link a model, and verify and score it on the test part.

    `model` is a Model, a Build, a torch or snntorch module, or the path of a saved model, build,
    ONNX file, NIR file or state dict. `import_options` are those of `import_model`, and
    `as_decoder` reads a state dict as that built-in decoder. The recording needs no labels.
    """
    settings = Settings.checked(target, budget, name, optimize, cc)
    options = Options(weight_bits, sparsity, fine_tune, settings.optimize, max_count, seed, device)
    model = _as_model(model, recording, as_decoder, import_options)
    split = split or _usual_split(model, recording, test)
    check_testable(recording, split, test, model.seen)
    recording = Interface.of(model).matched(recording)
    model = _remembering(model, recording)
    parts = recording.split(split)
    if test is not None:
        parts = parts._replace(test=Interface.of(model).matched(test))
    if not allow_low_score:
        vet(model, parts.validation)
    part = "test recording" if test else "test part"
    return compile_parts(model, parts, settings, options, part, split=list(split))


@verb
def export_nir(
    source: Model | Build | str | Path, file: str | Path, dt_ms: float | None = None
) -> float:
    """Write a spiking or linear model as a NIR graph, and return its time step in milliseconds."""
    from implantc.export.nir import write_nir  # onnx, in the same package, is slow to import

    model = saved_model(source)
    if model is None:
        raise InputError(f"{source} is not a saved model or a build. Compile it first.")
    return write_nir(model, file, dt_ms)


def _as_model(
    source: Any, recording: Recording, as_decoder: str | None, import_options: Mapping[str, Any]
) -> Model:
    own = inspect.signature(compile).parameters
    for name in import_options:
        if guess := did_you_mean(name, own, cutoff=0.85):
            raise InputError(f"compile has no option {name}.{guess}")
    saved = saved_model(source)
    if import_options and (saved or as_decoder):
        raise InputError(
            f"{', '.join(import_options)} cannot be used here: a built-in or saved decoder "
            "already holds its scaling and bin width. Leave that out."
        )
    if saved:
        return saved
    if as_decoder:
        return decoders.load_checkpoint(source, as_decoder, recording)
    return importers.import_model(source, recording, **import_options)


def _remembering(model: Model, recording: Recording) -> Model:
    """What a model does not know of its data, it takes from the recording that calibrates it."""
    names = model.output_names
    if not model.classes and are_made_up(names or ()):
        names = recording.output_names or names
    known = replace(model, channel_names=recording.channel_names, output_names=names)
    return known if model.read_as != ReadAs() else replace(known, read_as=read_as(recording))


def _usual_split(model: Model, recording: Recording, test: Recording | None) -> Fractions:
    """A model is tested on the part that its own training left alone."""
    if "split" in model.settings and model.seen.first_bins(recording):
        return model.settings["split"]
    return default_split(separate_test=test is not None)


def check_testable(
    recording: Recording,
    split: Fractions,
    test: Recording | None,
    seen: Seen | None = None,
) -> None:
    """Refuse a test on nothing, or on the very recording that training or calibration uses.

    Used bins that turn up in any other way are told apart in the report.
    """
    first_unused = recording.split(split).used_bins
    if test is None and first_unused == recording.bins:
        raise InputError("This split leaves nothing to test on. Change --split, or give --test.")
    tested, start = (recording, first_unused) if test is None else (test, 0)
    seen = seen or Seen()
    if test is not None:
        seen |= Seen.start_of(recording, first_unused)
    used = seen.first_bins(tested)
    if start < used:
        raise InputError(
            f"The first {used:,} bins of {tested.name} serve to train, calibrate or choose the "
            f"decoder, and the test would start at bin {start:,}. Test on another recording, or on "
            "the part that the training's own --split left alone."
        )


def float_score(model: Model, recording: Recording) -> float:
    """The float model's R2 or accuracy on the first minutes of a labelled recording."""
    part = Interface.of(model).matched(recording.part(0, MAX_JUDGED_BINS))
    return Judge(part, model.lag_bins).of_graph(model.graph)
