"""Which reader takes a file or folder of raw samples. This imports none of their libraries."""

from pathlib import Path

from implantc.recordings.reading import AmbiguityError
from implantc.support.phrases import listed

NSX = tuple(f".ns{number}" for number in range(1, 7))
HEADERS = (*NSX, ".nev", ".rhd", ".rhs", ".oebin", ".continuous", ".meta", ".vhdr")
READERS = {
    **dict.fromkeys(HEADERS, "amplifiers"),
    **dict.fromkeys((".edf", ".bdf"), "edf"),
    **dict.fromkeys((".wav", ".bin", ".dat", ".raw"), "flat"),
}
OPEN_EPHYS = "structure.oebin"
# How a folder shows its header, down to Open Ephys's Record Node/experiment1/recording1.
IN_A_FOLDER = (
    "info.rh[ds]",
    *("*/" * depth + OPEN_EPHYS for depth in range(4)),
    *(f"{inner}*.{stream}.meta" for stream in ("ap", "lf", "nidq") for inner in ("", "*/")),
    "*.vhdr",
)


def header_of(path: Path) -> Path | None:
    """Return the file that neo starts from, given that, one of its data files or their folder."""
    if path.is_dir():
        for pattern in IN_A_FOLDER:
            found = sorted(path.glob(pattern))
            if found[1:]:
                held = listed((each.relative_to(path) for each in found), 4)
                raise AmbiguityError(f"It holds several recordings. Give one of {held}.")
            if found:
                return found[0]
        return min(path.glob("*.continuous"), default=None)
    ending, above = path.suffix.lower(), path.absolute().parents
    beside = {
        ".bin": [path.with_suffix(".meta")],
        ".eeg": [path.with_suffix(".vhdr")],
        ".vmrk": [path.with_suffix(".vhdr")],
        ".dat": [
            path.with_suffix(".vhdr"),
            *(path.with_name(f"info{kind}") for kind in (".rhd", ".rhs")),
            *(folder / OPEN_EPHYS for folder in above[2:3]),
        ],
    }
    candidates = [path] if ending in HEADERS else beside.get(ending, [])
    return next((each for each in candidates if each.is_file()), None)


def reader_of(path: Path) -> str | None:
    return READERS.get((header_of(path) or path).suffix.lower())
