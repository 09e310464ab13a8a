"""`compile`: from a model of any kind to a verified build."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from implantc import decoders, importers
from implantc.api.models import saved_model
from implantc.api.splits import Fractions, check_testable, default_split
from implantc.arguments import verb
from implantc.builds import Build, Interface, Settings
from implantc.builds.vetting import vet
from implantc.errors import InputError
from implantc.ir.model import Model
from implantc.phrases import did_you_mean
from implantc.quantize import Options
from implantc.recordings import Recording
from implantc.recordings.matching import are_made_up, read_as
from implantc.recordings.read_as import ReadAs
from implantc.stages import compile_parts
from implantc.targets.budgets import DEFAULT_BUDGET, Budget
from implantc.targets.chips import DEFAULT_TARGET, Target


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
