"""Open a recording file of any supported format."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from implantc.recordings.arrays import spelled
from implantc.recordings.assembling import with_notes
from implantc.recordings.formats import format_of
from implantc.recordings.interpreting import binned, choice, cutting, memory, names, trials
from implantc.recordings.interpreting.sessions import choose_session
from implantc.recordings.interpreting.timed import read_timed
from implantc.recordings.interpreting.trains import read_trains
from implantc.recordings.public import credit_for
from implantc.recordings.raw.binning import read_raw
from implantc.recordings.raw.choosing import refuse_file_of_samples, refuse_samples
from implantc.recordings.raw.cues import with_cues
from implantc.recordings.reading import Reading, Request
from implantc.recordings.recording import Recording
from implantc.recordings.resampling import rebin
from implantc.recordings.variables import TEXT, Variable, list_contents, named
from implantc.support import isolation
from implantc.support.arguments import takes
from implantc.support.console import note, progress
from implantc.support.errors import InputError

MOST_NOTES = 10  # a longer `notes` is a column of the data


@takes(Request)
def load_recording(path: str | Path, options: Request) -> Recording:
    """Read a recording of bins or spike times. `implantc.load_recording` takes raw samples too.

    Args:
        path: The file, or the folder of a spike sorter's output.
    """
    reading = Reading(options)
    path = Path(path)
    recording = read_file(path, reading)
    for warning in reading.warnings:
        note(f"{path.name}: {warning}")
    return recording


def read_file(path: Path, reading: Reading) -> Recording:
    """Read a recording, and leave in `reading` what was found on the way."""
    reading.options = memory.with_defaults(reading.options)
    paths = [path, *_second_file(reading)]
    fragile = [one for one in paths if _may_crash(one)]
    with about(path):
        if fragile and isolation.IS_AVAILABLE:
            recording = _read_isolated(path, reading, sum(one.stat().st_size for one in paths))
        else:
            with progress(f"Reading {path.name}"):
                recording = _read(path, reading)
    return replace(
        recording, name=path.resolve().name if path.is_dir() else path.stem, credit=credit_for(path)
    )


@contextmanager
def about(path: Path) -> Iterator[None]:
    """Check that a file is there, and put its name before any complaint about it."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the path of a recording.")
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path.name}: {error}") from error
    except MemoryError as error:
        raise InputError(
            f"{path.name} needs more memory than there is, or than a file of its size should. "
            "If it is not damaged, use a part of it or wider bins."
        ) from error


def _second_file(reading: Reading) -> list[Path]:
    name = reading.options.behavior_file
    return [] if name is None else [Path(name)]


def _may_crash(path: Path) -> bool:
    with about(path):
        return getattr(format_of(path), "MAY_CRASH", False)


def _read_isolated(path: Path, reading: Reading, file_bytes: int) -> Recording:
    def attempt() -> tuple[Recording | InputError, Reading]:
        reading.isolated = True
        try:
            return _read(path, reading), reading
        except InputError as refusal:
            return refusal, reading

    outcome, findings = isolation.isolated(f"Reading {path.name}", attempt, file_bytes)
    vars(reading).update(vars(findings), isolated=False)
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _read(path: Path, reading: Reading) -> Recording:
    # Values that overflow, or are no numbers, are refused where it matters.
    with reading.open_files, np.errstate(all="ignore"):
        content = (variables_of if reading.plan else format_of(path).read)(path, reading)
        recording = content if isinstance(content, Recording) else interpret(reading, content)
    if reading.plan and reading.options.rebin_ms is None:
        return with_notes(recording, reading)
    if not reading.questions and (width := memory.rebin_width(reading, recording.bin_ms)):
        recording = rebin(recording, width)
    return with_notes(recording, reading)


def variables_of(path: Path, reading: Reading) -> list[Variable]:
    """List a file that should hold raw samples."""
    content = format_of(path).read(path, reading)
    if isinstance(content, Recording):
        raise InputError("It holds spike times, and a front end takes raw samples. Leave it out.")
    return with_cues(reading, content)


def interpret(reading: Reading, variables: list[Variable]) -> Recording:
    if reading.options.protocol:
        raise InputError("--protocol applies only to the O'Doherty/Sabes files. Leave it out.")
    if not reading.contents:  # a table has listed itself, and has had its session chosen
        list_contents(reading, variables)
        choose_session(reading, {})
    for remarks in named(variables, "notes"):  # such as that the data is synthetic
        if remarks.kind == TEXT and remarks.width == 1 and remarks.length <= MOST_NOTES:
            reading.notes.extend(filter(None, map(spelled, remarks.matrix.ravel())))
    variables = [names.with_column_names(variable, variables) for variable in variables]
    recording = _by_layout(reading, variables, _behavior_file(reading) or variables)
    reading.remember(time_unit=reading.options.time_unit or reading.remembered_time_unit)
    return replace(recording, read_as=reading.read_as, passed_over=reading.passed_over)


def _by_layout(reading: Reading, variables: list[Variable], behaviors: list[Variable]) -> Recording:
    """`behaviors` are the variables among which the behaviour is sought."""
    if reading.plan:
        return read_raw(reading, variables, behaviors)
    refuse_file_of_samples(reading, variables)
    if binned.has_feature_mat(reading, variables):
        return binned.read_feature_mat(reading, variables)
    inputs = choice.choose_inputs(reading, variables)
    refuse_samples(reading, variables, inputs[0].variable)
    if cutting.are_trials(reading, variables, behaviors, inputs[0].variable):
        return trials.read_trials(reading, variables, behaviors, inputs)
    trains = read_trains(reading, variables, inputs)
    if trains or any(variable.times for variable in variables):
        return read_timed(reading, variables, behaviors, inputs, trains)
    return binned.read_binned(reading, variables, behaviors, inputs)


def _behavior_file(reading: Reading) -> list[Variable]:
    for path in _second_file(reading):
        with about(path):
            second = Reading(isolated=reading.isolated, open_files=reading.open_files)
            content = format_of(path).read(path, second)
            if isinstance(content, Recording) or not content:
                raise InputError("This is no file of behaviour arrays. Leave --behavior-file out.")
        list_contents(reading, content)
        return [names.with_column_names(variable, content) for variable in content]
    return []
