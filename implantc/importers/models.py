"""Imports a model of any supported kind for a recording."""

import math
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from implantc.arguments import verb
from implantc.console import progress
from implantc.errors import InputError
from implantc.importers import classes
from implantc.importers.framing import Framing, Units
from implantc.importers.replay import Translation
from implantc.importers.tracing.forms import MAX_WINDOW_BINS, Layout, Wanted
from implantc.ir.graph import Floats
from implantc.ir.model import Model
from implantc.limits import check_limit, small_file
from implantc.recordings import Recording
from implantc.scoring import lagged

Numbers: TypeAlias = "ArrayLike | Path | None"  # read_numbers checks these
Names: TypeAlias = "str | Sequence[object] | np.ndarray | None"

MAX_EVIDENCE_BINS = 100_000  # on which a classifier's outputs are compared with the labels
STATE_DICT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".tar", ".bin", ".pkl")


@verb
def import_model(
    source: Any,
    recording: Recording,
    *,
    module: str | None = None,
    input_mean: Numbers = None,
    input_std: Numbers = None,
    output_mean: Numbers = None,
    output_std: Numbers = None,
    model_bin_ms: float | None = None,
    window_bins: int | None = None,
    layout: str | None = None,
    model_output: str | int | None = None,
    model_classes: Names = None,
    class_threshold: float | None = None,
    initial_state: Any = None,
    dt_ms: float | None = None,
    nir_reset: str | None = None,
) -> Model:
    """Import a torch module, a NIR graph, or the path of an ONNX file, NIR file or state dict.

    The result takes the recording's raw bins and gives its labels' units, or a class.

    module: what builds the module for a state dict: "model.py", "model.py:Net" or
        "model.py:Net(96, 48)". Only the statements of the file that this needs are run.
    input_mean, input_std: the model was trained on (bins - mean) / std. Each is one number, one
        for each channel, or a file of them.
    output_mean, output_std: likewise, it was trained to give (labels - mean) / std.
    model_bin_ms: the bin width that it was trained on, if that is wider than the recording's.
    window_bins: it is run from reset on a window of this many of its bins.
    layout: the axes of its input, such as "btc" for [batch, bins, channels] or "b1ct".
    model_output: the position or name of the prediction among what it returns.
    model_classes: a classifier's classes in the order of its outputs, such as `fit.classes_`.
    class_threshold: the value above which a lone output means the second of two classes.
    initial_state: what a module's forward takes after its input, in the first bin.
    dt_ms, nir_reset: the time that a NIR graph advances in a bin, and its neurons' reset.
    """
    framing = Framing.checked(recording, input_mean, input_std, model_bin_ms)
    wanted = _wanted(recording, window_bins, layout, model_output)
    samples = framing.samples(recording)
    source = Path(source).expanduser() if isinstance(source, str | Path) else source
    kind, name = _identify(source, module)
    _refuse_misplaced(kind, "torch", initial_state=initial_state)
    _refuse_misplaced(kind, "NIR", dt_ms=dt_ms, nir_reset=nir_reset)
    _refuse_misplaced(kind, "torch or ONNX", window_bins=window_bins, layout=layout)
    named = classes.read_classes(model_classes)
    settings: dict[str, Any] = {}
    with ExitStack() as stack:
        stack.enter_context(progress(f"Importing {name}"))
        stack.enter_context(np.errstate(all="ignore"))  # the replay refuses NaN
        if kind == "ONNX":
            from implantc.importers.from_onnx.graphs import translated_onnx

            core = stack.enter_context(translated_onnx(source, samples, wanted))
        elif kind == "NIR":
            from implantc.importers.from_nir.graphs import import_nir

            core = import_nir(source, name, samples, wanted.output, dt_ms, nir_reset)
        else:
            core, name, settings = _import_torch(source, module, samples, wanted, initial_state)
        ending: Units | classes.Choice
        if _is_classifier(core, recording, bool(named) or class_threshold is not None, name):
            if output_mean is not None or output_std is not None:
                raise InputError("Classes have no mean or deviation. Leave those out.")
            ending = _choice(core, framing, recording, named, class_threshold, name)
        else:
            ending = Units.checked(core.outputs, output_mean, output_std)
        graph = framing.around(core.graph, ending)
        framing.check(graph, core, ending, recording.inputs, name)
    names = ending.classes if isinstance(ending, classes.Choice) else ()
    return Model(
        graph,
        recording.bin_ms,
        name,
        imported=True,
        channel_names=recording.channel_names,
        output_names=recording.output_names or None,
        classes=names,
        lag_bins=core.delay_bins * framing.factor,
        settings=settings,
    )


def _is_classifier(core: Translation, recording: Recording, is_said_to: bool, name: str) -> bool:
    """Whether the model gives a class. Either way, its outputs must suit the labels."""
    is_said_to = is_said_to or bool(core.classes)
    if recording.classes or not recording.outputs:
        return bool(recording.classes) or is_said_to or classes.ends_in_argmax(core.graph)
    if is_said_to:
        raise InputError(
            f"{name} gives classes, but {recording.name}'s behaviour was read as numbers. Pass "
            "--classes if it is a column of class labels, or else --behavior none."
        )
    if recording.outputs != core.outputs:
        raise InputError(
            f"{name} gives {core.outputs} outputs, but {recording.name} has {recording.outputs} "
            "behaviour columns. Pick the columns with --behavior, or pass --behavior none."
        )
    return False


def _choice(
    core: Translation,
    framing: Framing,
    recording: Recording,
    named: tuple[str, ...],
    threshold: float | None,
    name: str,
) -> classes.Choice:
    """What the user says goes first, then what the model's file says, and then the labels."""
    size = classes.class_count(core.graph)
    is_lone = core.outputs == 1 and not classes.ends_in_argmax(core.graph)
    if threshold is not None and not (is_lone and math.isfinite(threshold)):
        raise InputError(
            f"A class threshold of {threshold:g} does not suit {name}. It is a finite number, for "
            "a model whose one output is the score of two classes. Leave it out."
        )
    if not named and core.classes != tuple(map(str, range(size))):  # those are mere positions
        named = core.classes
    if named:
        named = classes.named_order(named, size, recording, name)
    evidence = _evidence(core, framing, recording, len(recording.classes) <= size)
    if is_lone and threshold is None:
        threshold = classes.threshold_for(core.graph, framing.samples(recording), evidence, name)
    order = named or classes.checked_order(size, threshold, evidence, recording, name)
    return classes.Choice(order, threshold)


def _evidence(
    core: Translation, framing: Framing, recording: Recording, labels_fit: bool
) -> classes.Evidence:
    from implantc.simulator.executors import FloatExecutor

    part = recording.part(0, MAX_EVIDENCE_BINS)
    if part.labels is None or not labels_fit:
        return classes.Evidence.of(np.zeros((0, core.outputs)), np.zeros(0))
    graph = framing.around(core.graph, Units.checked(core.outputs))
    outputs = FloatExecutor(graph).decode(part.inputs, part.resets).outputs
    labels = lagged(part.labels, core.delay_bins * framing.factor, part.resets)
    started = graph.slowest_period - 1
    return classes.Evidence.of(outputs[started:], labels[started:, 0])


def _import_torch(
    source: Any, module: str | None, samples: Floats, wanted: Wanted, initial_state: Any
) -> tuple[Translation, str, dict[str, Any]]:
    from implantc.importers.from_torch.loading import load_module
    from implantc.importers.from_torch.modules import translate_module, unwrapped

    network = unwrapped(source if module is None else load_module(source, module))
    held = [*network.parameters(), *network.buffers()]
    settings = {"footprint_bytes": sum(each.numel() * each.element_size() for each in held)}
    translation = translate_module(network, samples, wanted, initial_state)
    return translation, type(network).__name__, settings


def _wanted(
    recording: Recording, window_bins: int | None, layout: str | None, output: str | int | None
) -> Wanted:
    if window_bins is not None:
        if window_bins < 1:
            raise InputError(f"A window of {window_bins} bins is not possible. Give 1 or more.")
        check_limit("bins in a window", window_bins, MAX_WINDOW_BINS, "Use a recurrent model.")
    if layout is not None and layout.lower() not in list(Layout):
        choices = ", ".join(f"{each} for {each.shape}" for each in Layout)
        raise InputError(f"There is no layout {layout}. Choose {choices}.")
    return Wanted(
        recording.outputs,
        None if output is None else str(output),
        None if layout is None else Layout(layout.lower()),
        window_bins,
    )


def _identify(source: Any, module: str | None) -> tuple[str, str]:
    """The kind of model and its name. Neither torch nor nir is loaded to find out."""
    torch, nir = sys.modules.get("torch"), sys.modules.get("nir")
    if torch and isinstance(source, torch.nn.Module) and module is None:
        return "torch", type(source).__name__
    if nir and isinstance(source, nir.NIRGraph) and module is None:
        return "NIR", "NIRGraph"
    if not isinstance(source, Path):
        what = f"the class {source.__name__}" if isinstance(source, type) else type(source).__name__
        raise InputError(
            f"Cannot import {what}{' with a module file' if module else ''}. Give a torch module "
            "with its weights loaded, or the path of an ONNX file, a NIR file or a state dict."
        )
    return _kind_of_file(source, module), source.stem


def _kind_of_file(path: Path, module: str | None) -> str:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give the path of a trained model.")
    suffix = small_file(path).suffix.lower()
    if kind := {".onnx": "ONNX", ".nir": "NIR"}.get(suffix):
        _refuse_misplaced(kind, "torch", module=module)
        return kind
    if suffix in (".py", ".ipynb"):
        raise InputError(
            f"{path.name} is code, and holds no trained weights. Give the file of weights, such "
            f"as net.pt, as the model, and add --module {path}."
        )
    if module is not None:
        return "torch"
    if suffix in STATE_DICT_SUFFIXES:
        raise InputError(
            f"{path.name} may hold weights, but not the code that uses them. Name the file that "
            "defines the model, as in --module model.py, or a built-in decoder with --as."
        )
    raise InputError(
        f"{path.name} is not a model that implantc reads. Give a saved implantc model, an .onnx "
        "or .nir file, or a torch state dict with --module. Export any other model as ONNX."
    )


def _refuse_misplaced(kind: str, suited: str, **options: Any) -> None:
    given = [name for name, value in options.items() if value is not None]
    if given and kind not in suited:
        raise InputError(
            f"{given[0]} is for {suited} models, and this one is {kind}. Leave it out."
        )
