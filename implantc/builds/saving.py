"""Writes a build folder."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from implantc.builds.record import (
    ELF,
    FIRMWARE,
    FORMAT_VERSION,
    MODEL,
    PROGRAM,
    RECORD,
    SEEN,
    BuildRecord,
    record_digest,
)
from implantc.console import progress
from implantc.files import atomic_folder, file_digest
from implantc.ir import storage
from implantc.simulator.executors import Executor

if TYPE_CHECKING:
    from implantc.builds.decoder import Build


def save_build(build: "Build", destination: Path) -> None:
    with progress(f"Writing {destination}"), atomic_folder(destination) as folder:
        if build.model:
            build.model.save(folder / MODEL)
        storage.save(build.quantized, folder / PROGRAM)
        storage.save(build.seen, folder / SEEN)
        (folder / ELF).write_bytes(build.elf)
        _write_firmware(build, folder / FIRMWARE)
        _write_record(build, folder)
        _write_onnx(build, folder)
        build.report.write(folder)


def _write_record(build: "Build", folder: Path) -> None:
    checked = [MODEL, PROGRAM, SEEN, ELF, *(f"{FIRMWARE}/{name}" for name in build.sources.files)]
    fields = BuildRecord(
        format_version=FORMAT_VERSION,
        interface=build.interface,
        settings=build.settings,
        bounds=build.bounds,
        source_files=list(build.sources.files),
        layers=build.sources.layers,
        self_test_inputs=build.self_test_inputs.tolist(),
        sha256={name: file_digest(folder / name) for name in checked if (folder / name).exists()},
    ).model_dump(mode="json")
    fields["sha256"][RECORD] = record_digest(fields)
    (folder / RECORD).write_text(json.dumps(fields, separators=(",", ":")), encoding="utf-8")


def _write_firmware(build: "Build", folder: Path) -> None:
    from implantc.firmware_gen.dropin import dropin_files

    inputs, settings = build.self_test_inputs, build.settings
    outputs = Executor(build.program).decode(inputs).outputs
    extras = dropin_files(
        build.sources, build.quantized, settings.name, settings.target.core, inputs, outputs
    )
    for name, text in (build.sources.files | extras).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", newline="\n")


def _write_onnx(build: "Build", folder: Path) -> None:
    from implantc import export  # onnx is slow to import, and loading a build does not need it

    keys = ("input_scale", "input_offset", "output_scale", "output_offset")
    timing = {"bin_ms": json.dumps(build.interface.bin_ms)}
    scales = {key: json.dumps(build.report["io"][key]) for key in keys}
    models = {"decoder.int.onnx": export.integer_onnx(build.program, timing | scales)}
    if build.model:
        models["decoder.onnx"] = export.float_onnx(build.model.graph, timing)
    for entry in build.program.entries[1:]:
        models[f"decoder.{entry.name}.onnx"] = export.integer_onnx(build.program, {}, entry.name)
    for name, model in models.items():
        (folder / name).write_bytes(model.SerializeToString())
