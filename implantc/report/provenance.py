"""What a report records so that its run can be repeated: model, data, firmware and versions."""

import platform
from importlib.metadata import version
from typing import Any

from implantc.ir.model import Model
from implantc.recordings import Recording
from implantc.simulator.cores import Image

# The packages whose versions decide a build's bits or its figures.
PACKAGES = ("implantc", "numpy", "numba", "torch", "ziglang")


def versions() -> dict[str, str]:
    return {name: version(name) for name in PACKAGES} | {"python": platform.python_version()}


def run_provenance(model: Model | None, recording: Recording, image: Image) -> dict[str, Any]:
    """A model's settings are the options, seed and split that it was trained with."""
    settings = model.settings if model else {}
    return {
        "model": {key: value for key, value in settings.items() if key != "training_seconds"},
        "data": _data(recording),
        "elf_sha256": image.sha256,
        "versions": versions(),
    }


def _data(recording: Recording) -> dict[str, Any]:
    """The part that was run. Its hash covers that part alone."""
    said = (recording.name, *recording.notes)
    return {
        "name": recording.name,
        "synthetic": any(text.casefold().startswith("synthetic") for text in said),
        "sha256": recording.digest,
        "first_bin": recording.first_bin,
        "bins": recording.bins,
        "resets": len(recording.resets),
        "protocol": recording.protocol,
        "credit": recording.credit,
        "notes": recording.notes,
    }
