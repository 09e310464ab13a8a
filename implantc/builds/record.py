"""The files of a build folder, and build.json, which holds what no other file does."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel

from implantc.builds.linking import Bounds
from implantc.builds.settings import Interface, Settings

FORMAT_VERSION = 2  # 1 lacks SEEN, and how the recording was read
RECORD, MODEL, PROGRAM = "build.json", "model.safetensors", "program.safetensors"
ELF, FIRMWARE, SEEN = "decoder.elf", "firmware", "seen.safetensors"


class BuildRecord(BaseModel):
    format_version: int
    interface: Interface
    settings: Settings
    bounds: Bounds
    source_files: list[str]
    layers: dict[str, str]
    self_test_inputs: list[list[int]]
    # Checksums tell a damaged build, which is bad input, from a fault in implantc.
    sha256: dict[str, str]


def record_digest(fields: dict[str, Any]) -> str:
    """The checksum of build.json's own values, however the file is laid out."""
    values = {key: value for key, value in fields.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
