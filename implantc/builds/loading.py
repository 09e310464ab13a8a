"""Reads a build folder, and refuses one that is damaged."""

from pathlib import Path

import numpy as np
from pydantic import ValidationError

from implantc.arguments import verb
from implantc.builds.decoder import Build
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
from implantc.console import note
from implantc.errors import InputError
from implantc.files import JSON_DAMAGE, file_digest, is_unedited, read_saved_json
from implantc.firmware_gen import Sources
from implantc.ir import storage
from implantc.ir.model import load_model
from implantc.ir.quantized import Quantized
from implantc.limits import small_file
from implantc.recordings.read_as import ReadAs
from implantc.recordings.seen import Seen
from implantc.report import load_report


@verb
def load_build(folder: str | Path) -> Build:
    """Read a folder that `Build.save` or a command wrote."""
    folder = Path(folder)
    if not (folder / RECORD).is_file():
        raise InputError(
            f"{folder} is not a build: it has no {RECORD}. Give a folder that implantc build, "
            "compile or learn wrote."
        )
    try:
        record = _read_record(folder)
        files = {name: _read_source(folder, name, record) for name in record.source_files}
        quantized = storage.load(Quantized, folder / PROGRAM)
        inputs = np.array(record.self_test_inputs, quantized.program.input.dtype)
    except (*JSON_DAMAGE, LookupError, TypeError, OverflowError) as error:
        reason = f"{RECORD} is malformed" if isinstance(error, ValidationError) else error
        raise InputError(
            f"The build in {folder} is damaged ({reason}). Compile it again."
        ) from error
    # A build may be someone else's, so the compiler that it names is never run.
    settings = record.settings.model_copy(update={"cc": None})
    entries = tuple(entry.name for entry in quantized.program.entries)
    sources = Sources(settings.name, files, record.layers, entries)
    model = load_model(folder / MODEL) if MODEL in record.sha256 else None
    elf = (folder / ELF).read_bytes()
    seen = storage.load(Seen, folder / SEEN) if SEEN in record.sha256 else Seen()
    interface = record.interface
    if record.format_version == 1:  # only its scaling tells how its inputs were read
        read_as = ReadAs(features=not quantized.inputs.is_identity)
        interface = interface.model_copy(update={"read_as": read_as})
    build = Build(model, quantized, interface, settings, sources, elf, record.bounds, seen)
    build.report, build.self_test_inputs = load_report(folder), inputs
    return build


def _read_record(folder: Path) -> BuildRecord:
    fields = read_saved_json(folder / RECORD, FORMAT_VERSION)
    record = BuildRecord.model_validate(fields)
    if RECORD in record.sha256 and record_digest(fields) != record.sha256[RECORD]:
        raise ValueError(f"{RECORD} has changed")
    for name in (PROGRAM, ELF, *{MODEL, SEEN} & record.sha256.keys()):
        if file_digest(small_file(folder / name)) != record.sha256[name]:
            raise ValueError(f"{name} has changed")
    if any(Path(name).name != name for name in record.source_files):
        raise ValueError(f"{RECORD} names a file outside {FIRMWARE}")
    return record


def _read_source(folder: Path, name: str, record: BuildRecord) -> str:
    path, saved = small_file(folder / FIRMWARE / name), record.sha256.get(f"{FIRMWARE}/{name}")
    if saved and not is_unedited(path, saved):
        note(
            f"{path} was edited after {ELF} was linked, so no result here reflects the edit. "
            "To measure your own code, link it and use implantc profile."
        )
    return path.read_text(encoding="utf-8")
