"""The bytes of parameters.bin, and the C struct that they fill. docs/updates.md has the format."""

import struct
import zlib
from collections.abc import Hashable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from implantc.firmware_gen import text
from implantc.ir.names import Names
from implantc.ir.state_layout import whole_words

POINTER = "parameters"  # to the blob, in C
MAGIC, FORMAT_VERSION = b"IMPC", 1
HEADING = struct.Struct("<4sIII16s32s")
CRC_BYTES = 4


class Heading(NamedTuple):
    magic: bytes
    format_version: int
    byte_count: int
    revision: int
    code_identity: bytes
    model_sha256: bytes

    @classmethod
    def of(cls, blob: bytes) -> "Heading":
        return cls(*HEADING.unpack_from(blob))


HEADING_MEMBERS = [
    "uint32_t magic, format_version, bytes, revision;",
    "uint32_t code_identity[4], model_sha256[8];",
]


class Load(IntEnum):
    """What the firmware says of a blob."""

    OK = 0
    MISALIGNED = 1
    WRONG_SIZE = 2
    WRONG_FORMAT = 3
    FOREIGN = 4
    DAMAGED = 5
    OUT_OF_RANGE = 6


class Blob:
    """The arrays in order of first use. Each fills whole words, so the struct has no padding."""

    def __init__(self) -> None:
        self.members: list[str] = []
        self.offsets: dict[str, int] = {}  # in bytes, by the arrays' expressions in C
        self.payload = bytearray()
        self._names = Names([*Heading._fields, "bytes", "crc"])
        self._arrays: dict[Hashable, str] = {}

    @property
    def byte_count(self) -> int:
        return HEADING.size + len(self.payload) + CRC_BYTES

    def add(self, key: Hashable, values: np.ndarray, name: str, description: str) -> str:
        """Return an array's expression in C. Arrays are shared by key, and never by contents."""
        if key not in self._arrays:
            member = self._names.claim(text.identifier(name))
            array = self._arrays[key] = f"{POINTER}->{member}"
            length = whole_words(values.size, values.dtype)
            self.offsets[array] = HEADING.size + len(self.payload)
            data = values.astype(values.dtype.newbyteorder("<")).tobytes()
            self.payload += data.ljust(length * values.itemsize, b"\0")
            note = text.comment(description, text.WIDTH - len(text.INDENT))
            self.members += [*note, f"{text.c_type(values.dtype)} {member}[{length}];"]
        return self._arrays[key]

    def packed(self, revision: int, code_identity: bytes, model_sha256: bytes) -> bytes:
        fields = MAGIC, FORMAT_VERSION, self.byte_count, revision, code_identity, model_sha256
        return sealed(HEADING.pack(*fields) + self.payload)


def sealed(contents: bytes) -> bytes:
    return contents + zlib.crc32(contents).to_bytes(CRC_BYTES, "little")


def definition(blob: bytes, name: str) -> list[str]:
    """The blob as an array in C."""
    words = np.frombuffer(blob, "<u4").astype(np.uint32)
    return [
        *text.block(f"const uint32_t {name}[{len(words)}] =", text.initializer(words))[:-1],
        "};",
    ]
