"""Writes a simulation's outputs as .npy or CSV."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from implantc.builds.build import Build
from implantc.ir.quantized import Scaling
from implantc.support.errors import InputError
from implantc.support.files import atomic_file


@dataclass(frozen=True, eq=False)
class OutputsFile:
    path: Path
    header: str
    scaling: Scaling
    real_units: bool

    @classmethod
    def checked(
        cls, path: Path, build: Build, recording: Path, *, real_units: bool
    ) -> "OutputsFile":
        """Refuse, before any long work, a destination that could hold something else."""
        if path.suffix.lower() not in (".npy", ".csv"):
            raise InputError(f"Cannot write outputs as {path.name}. End the name in .npy or .csv.")
        names = [f"decoded {name}" for name in build.report.decoder.output_names]
        header = io.StringIO()
        csv.writer(header, lineterminator="\n").writerow(names)
        file = cls(path, header.getvalue(), build.quantized.outputs, real_units)
        is_input = path.exists() and recording.exists() and path.samefile(recording)
        if is_input or (path.exists() and not file._holds_earlier_outputs()):
            raise InputError(
                f"{path} exists and may hold something other than earlier outputs. "
                "Remove it or choose another name."
            )
        return file

    @property
    def _is_csv(self) -> bool:
        return self.path.suffix.lower() == ".csv"

    def _holds_earlier_outputs(self) -> bool:
        """An array of real values could be anyone's labels, so only our integers count."""
        try:
            if self._is_csv:
                with self.path.open(encoding="utf-8", newline="") as stream:
                    return stream.read(len(self.header)) == self.header
            array = np.load(self.path, mmap_mode="r")
            return array.dtype == np.int16 and array.shape[1:] == self.scaling.scale.shape
        except (OSError, ValueError, EOFError, AttributeError):
            return False

    def write(self, real: np.ndarray) -> None:
        integers = np.rint((real - self.scaling.offset) / self.scaling.scale).astype(np.int16)
        values = real if self.real_units else integers
        with atomic_file(self.path) as temporary, temporary.open("wb") as stream:
            if self._is_csv:
                stream.write(self.header.encode())
                np.savetxt(stream, values, "%.9g", ",")
            else:
                np.save(stream, values)
