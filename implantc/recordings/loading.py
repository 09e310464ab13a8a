"""Open a recording file of any supported format."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from implantc.console import note
from implantc.errors import InputError
from implantc.recordings.arrays import spelled
from implantc.recordings.binned import read_binned
from implantc.recordings.formats import open_file
from implantc.recordings.public import credit_for
from implantc.recordings.reading import Options, Reading
from implantc.recordings.recording import Recording
from implantc.recordings.resampling import rebin
from implantc.recordings.sessions import choose_session
from implantc.recordings.spike_times import find_trains
from implantc.recordings.timed import read_timed
from implantc.recordings.variables import TEXT, Variable, named

MOST_NOTES = 10  # a longer `notes` is a column of the data


def load_recording(
    path: str | Path,
    *,
    bin_ms: float | None = None,
    spikes: str | None = None,
    behavior: str | None = None,
    **options: Any,
) -> Recording:
    """Read a recording. The keyword arguments are the fields of `reading.Options`."""
    reading = Reading(Options(bin_ms=bin_ms, spikes=spikes, behavior=behavior, **options))
    path = Path(path).expanduser()
    recording = read_file(path, reading)
    for warning in reading.warnings:
        note(f"{path.name}: {warning}")
    return recording


def read_file(path: Path, reading: Reading) -> Recording:
    """Read a recording, and leave in `reading` what was found on the way."""
    options = reading.options
    with _about(path), reading.open_files:
        content = open_file(path, reading)
        recording = content if isinstance(content, Recording) else _interpret(reading, content)
        recording = replace(recording, notes=(*reading.notes, *recording.notes))
        if options.rebin_ms is not None and not reading.questions:
            recording = rebin(recording, options.rebin_ms)
    return replace(recording, name=path.stem, credit=credit_for(path))


@contextmanager
def _about(path: Path) -> Iterator[None]:
    """Check that a file is there, and put its name before any complaint about it."""
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Give the path of a recording.")
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path.name}: {error}") from error


def _interpret(reading: Reading, variables: list[Variable]) -> Recording:
    if reading.options.protocol:
        raise InputError("--protocol applies only to the O'Doherty/Sabes files. Leave it out.")
    if not reading.contents:  # a table has listed itself, and has had its session chosen
        reading.list_contents(variables)
        choose_session(reading, {})
    for remarks in named(variables, "notes"):  # such as that the data is synthetic
        if remarks.kind == TEXT and remarks.width == 1 and remarks.length <= MOST_NOTES:
            reading.notes.extend(filter(None, map(spelled, remarks.matrix.ravel())))
    behaviors = _behavior_file(reading) or variables
    trains = find_trains(reading, variables)
    if trains or any(variable.times for variable in variables):
        return read_timed(reading, variables, behaviors, trains)
    return read_binned(reading, variables, behaviors)


def _behavior_file(reading: Reading) -> list[Variable]:
    if reading.options.behavior_file is None:
        return []
    path, second = Path(reading.options.behavior_file), Reading(open_files=reading.open_files)
    with _about(path):
        content = open_file(path, second)
        if isinstance(content, Recording) or not content:
            raise InputError("This is no file of behaviour arrays. Leave --behavior-file out.")
    reading.list_contents(content)
    return content
