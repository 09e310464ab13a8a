"""The verbs for float models: train one, find a saved one, score it and export it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from implantc import decoders
from implantc.api.splits import Fractions
from implantc.arguments import verb
from implantc.builds import Build, Interface, load_build
from implantc.errors import InputError
from implantc.ir import storage
from implantc.ir.model import Model, load_model
from implantc.quantize.judge import MAX_JUDGED_BINS, Judge
from implantc.recordings import DEFAULT_SPLIT, Recording
from implantc.recordings.seen import Seen

if TYPE_CHECKING:
    from implantc.forecasting import Forecaster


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
def export_nir(
    source: Model | Build | str | Path, file: str | Path, dt_ms: float | None = None
) -> float:
    """Write a spiking or linear model as a NIR graph, and return its time step in milliseconds."""
    from implantc.export.nir import write_nir  # onnx, in the same package, is slow to import

    model = saved_model(source)
    if model is None:
        raise InputError(f"{source} is not a saved model or a build. Compile it first.")
    return write_nir(model, file, dt_ms)


def float_score(model: Model, recording: Recording) -> float:
    """The float model's R2 or accuracy on the first minutes of a labelled recording."""
    part = Interface.of(model).matched(recording.part(0, MAX_JUDGED_BINS))
    return Judge(part, model.lag_bins).of_graph(model.graph)
