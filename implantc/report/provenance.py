"""What a report records so that its run can be repeated: model, data, firmware and versions."""

import platform
from importlib.metadata import version

from implantc.recordings import Recording
from implantc.report.records import (
    Count,
    PositiveCount,
    Record,
    Untyped,
)

# The packages whose versions decide a build's bits or its figures.
PACKAGES = ("implantc", "numpy", "numba", "torch", "ziglang")


def versions() -> dict[str, str]:
    return {name: version(name) for name in PACKAGES} | {"python": platform.python_version()}


class Data(Record):
    """The part of a recording that was run. Its hash covers that part alone."""

    name: str
    synthetic: bool
    sha256: str
    first_bin: Count
    bins: PositiveCount
    resets: Count
    protocol: str | None
    credit: str | None
    notes: list[str]

    @classmethod
    def of(cls, recording: Recording) -> "Data":
        said = (recording.name, *recording.notes)
        return cls(
            name=recording.name,
            synthetic=any(text.casefold().startswith("synthetic") for text in said),
            sha256=recording.digest,
            first_bin=recording.first_bin,
            bins=recording.bins,
            resets=len(recording.resets),
            protocol=recording.protocol,
            credit=recording.credit,
            notes=list(recording.notes),
        )


class Provenance(Record):
    """Its other keys are what the build noted of its making, such as options, seed and split."""

    cc: str | None = None
    part: str | None = None
    model: Untyped | None = None  # the options, seed and split that it was trained with
    data: Data
    elf_sha256: str = ""
    versions: Untyped
