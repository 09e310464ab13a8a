"""What a recording of features keeps of the samples that they came from."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from implantc.recordings.raw.electrodes import Electrodes, Source

if TYPE_CHECKING:
    from implantc.ir.front_end import FrontEnd, Recipe


@dataclass(frozen=True, eq=False)
class Origin:
    front_end: "FrontEnd"
    # int16 [samples, channels] as the firmware takes them: the last whole bins, with no pause.
    excerpt: np.ndarray
    electrodes: Electrodes
    asked: "Recipe | None" = None  # before any choice was made. None if the front end is a model's
    fitted_until: int = 0  # the front end has seen no sample of the file from this row on
    where: Path | Source | None = None  # what was read
