"""Imports a model for a recording."""

from pathlib import Path
from typing import Any

from implantc.importers.forms import Wanted
from implantc.ir.model import Model
from implantc.recordings import Recording


def import_model(source: Any, recording: Recording) -> Model:
    from implantc.importers.onnx_files import import_onnx

    path = Path(source)
    graph = import_onnx(path, recording.inputs, Wanted(recording.outputs))
    return Model(graph, recording.bin_ms, path.stem, imported=True)
