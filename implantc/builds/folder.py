"""The build folder on disk."""

import hashlib
import json
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from implantc.builds.decoder import Bounds, Build
from implantc.builds.settings import Interface, Settings
from implantc.errors import InputError
from implantc.files import atomic_folder, check_format_version
from implantc.firmware_gen import Sources
from implantc.ir import storage
from implantc.ir.model import load_model
from implantc.ir.quantized import Quantized
from implantc.report import load_report
from implantc.simulator.executors import Executor

FORMAT_VERSION = 1
RECORD, MODEL, PROGRAM, ELF = (
    "build.json",
    "model.safetensors",
    "program.safetensors",
    "decoder.elf",
)
FIRMWARE = "firmware"


class BuildRecord(BaseModel):
    """build.json: all of a build that no other file holds."""

    format_version: int
    interface: Interface
    settings: Settings
    bounds: Bounds
    source_files: list[str]
    layers: dict[str, str]
    self_test_inputs: list[list[int]]
    sha256: dict[str, str]  # of the files that are run


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def save_build(build: Build, folder: Path) -> None:
    with atomic_folder(folder) as fresh:
        write_build(build, fresh)


def write_build(build: Build, folder: Path) -> None:
    """Fill a folder that `atomic_folder` will put in place."""
    if build.model:
        build.model.save(folder / MODEL)
    storage.save(build.quantized, folder / PROGRAM)
    (folder / ELF).write_bytes(build.elf)
    record = BuildRecord(
        format_version=FORMAT_VERSION,
        interface=build.interface,
        settings=build.settings,
        bounds=build.bounds,
        source_files=list(build.sources.files),
        layers=build.sources.layers,
        self_test_inputs=build.self_test_inputs.tolist(),
        sha256={n: _digest(folder / n) for n in (MODEL, PROGRAM, ELF) if (folder / n).exists()},
    )
    (folder / RECORD).write_text(record.model_dump_json(), encoding="utf-8")
    _write_firmware(build, folder / FIRMWARE)
    _write_onnx(build, folder)
    build.report.write(folder)


def _write_firmware(build: Build, folder: Path) -> None:
    from implantc.firmware_gen.dropin import dropin_files

    inputs, settings = build.self_test_inputs, build.settings
    outputs = Executor(build.program).decode(inputs).outputs
    extras = dropin_files(
        build.sources, build.quantized, settings.name, settings.target.core, inputs, outputs
    )
    for name, text in (build.sources.files | extras).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", newline="\n")


def _write_onnx(build: Build, folder: Path) -> None:
    from implantc import export  # onnx is slow to import, and loading a build does not need it

    keys = ("input_scale", "input_offset", "output_scale", "output_offset")
    timing = {"bin_ms": json.dumps(build.interface.bin_ms)}
    scales = {key: json.dumps(build.report["io"][key]) for key in keys}
    models = {"decoder.int.onnx": export.integer_onnx(build.program, timing | scales)}
    if build.model:
        models["decoder.onnx"] = export.float_onnx(build.model.graph, timing)
    if build.program.feedback:
        models["decoder.feedback.onnx"] = export.feedback_onnx(build.program)
    for name, model in models.items():
        (folder / name).write_bytes(model.SerializeToString())


def _read_record(folder: Path) -> BuildRecord:
    if not (folder / RECORD).is_file():
        raise InputError(
            f"{folder} is not a build: it has no {RECORD}. Give a folder that implantc build, "
            "compile or learn wrote."
        )
    fields = json.loads((folder / RECORD).read_bytes())
    check_format_version(folder, fields["format_version"], FORMAT_VERSION)
    record = BuildRecord.model_validate(fields)
    for name in (PROGRAM, ELF, *{MODEL} & record.sha256.keys()):
        if _digest(folder / name) != record.sha256[name]:
            raise ValueError(f"{name} has changed")
    if any(Path(name).name != name for name in record.source_files):
        raise ValueError(f"{RECORD} names a file outside {FIRMWARE}")
    return record


def load_build(folder: str | Path) -> Build:
    """Read a folder that `Build.save` or a command wrote."""
    folder = Path(folder)
    try:
        record = _read_record(folder)
        files = {
            n: (folder / FIRMWARE / n).read_text(encoding="utf-8") for n in record.source_files
        }
        quantized = storage.load(Quantized, folder / PROGRAM)
        inputs = np.array(record.self_test_inputs, quantized.program.input.dtype)
    except (OSError, ValueError, LookupError, TypeError, OverflowError) as error:
        reason = f"{RECORD} is malformed" if isinstance(error, ValidationError) else error
        raise InputError(
            f"The build in {folder} is damaged ({reason}). Compile it again."
        ) from error
    sources = Sources(record.settings.name, files, record.layers, bool(quantized.program.feedback))
    model = load_model(folder / MODEL) if MODEL in record.sha256 else None
    elf = (folder / ELF).read_bytes()
    build = Build(model, quantized, record.interface, record.settings, sources, elf, record.bounds)
    build.report, build.self_test_inputs = load_report(folder), inputs
    return build
