"""The folder that Kilosort writes and phy curates: each spike's sample and cluster, and a rate."""

import csv
import re
from pathlib import Path

import numpy as np

from implantc.recordings.arrays import check_equal_lengths
from implantc.recordings.formats import npy
from implantc.recordings.interpreting.trains import rows_by_owner
from implantc.recordings.reading import Reading, parsing
from implantc.recordings.variables import VECTORS, Variable
from implantc.support import limits
from implantc.support.errors import InputError

TIMES, PARAMETERS = "spike_times.npy", "params.py"
OWNERS = ("spike_clusters.npy", "spike_templates.npy")  # curation changes only the first
GRADES = ("cluster_group.tsv", "cluster_KSLabel.tsv")
MAX_TEXT_BYTES = 10_000_000


def folder_of(path: Path) -> Path | None:
    """Return the sorter's folder, given that or one of the files that make no sense without it."""
    folder = path.parent if path.name in (TIMES, PARAMETERS, *OWNERS) else path
    has_owners = any((folder / name).is_file() for name in OWNERS)
    return folder if has_owners and (folder / TIMES).is_file() else None


def read(path: Path, reading: Reading) -> list[Variable]:
    folder = folder_of(path) or path
    owner_file = next(name for name in OWNERS if (folder / name).is_file())
    times, owners = (npy.read(folder / name, reading)[0] for name in (TIMES, owner_file))
    check_equal_lengths(owner_file, owners.size, times.size)
    rows, samples = rows_by_owner(owners.name, owners.matrix.ravel()), times.matrix.ravel()
    units = Variable(
        "units",
        (len(rows),),
        VECTORS,
        lambda: (samples[found] for found in rows.values()),
        time_unit=reading.options.time_unit or _sample_rate(folder / PARAMETERS),
        omits_silent=True,
    )
    columns = {"cluster_id": list(rows)}
    for name in GRADES:
        if (folder / name).is_file():
            title, grades = _grades(folder / name)
            columns[title] = [grades.get(cluster, "unsorted") for cluster in rows]
    used = {TIMES, PARAMETERS, owner_file, *GRADES}
    return [
        units,
        *(Variable.of(f"units/{title}", np.array(values)) for title, values in columns.items()),
        *(
            Variable.unread(f.name, (), "file")
            for f in sorted(folder.iterdir())
            if f.name not in used
        ),
    ]


def _text(path: Path) -> str:
    with parsing():
        return limits.small_file(path, MAX_TEXT_BYTES).read_text("utf-8-sig", errors="replace")


def _sample_rate(parameters: Path) -> str:
    """params.py is Python, but it is searched as text and never run."""
    text = _text(parameters) if parameters.is_file() else ""
    line = r"^sample_rate\s*=\s*(\d[\d_]*\.?\d*(?:[eE]\+?\d+)?)\s*(?:#.*)?$"
    if not (rates := re.findall(line, text, re.MULTILINE)):
        raise InputError(
            f"The spike times count samples, and no {PARAMETERS} beside them gives sample_rate as "
            "a plain number. Pass the rate, as in --time-unit 30000Hz."
        )
    return f"{float(rates[-1].replace('_', '')):f}".rstrip("0").rstrip(".") + "Hz"


def _grades(path: Path) -> tuple[str, dict[str, str]]:
    rows = [row for row in csv.reader(_text(path).splitlines(), delimiter="\t") if len(row) > 1]
    return path.stem.removeprefix("cluster_"), {row[0].strip(): row[1].strip() for row in rows}
