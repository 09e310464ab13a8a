"""A sweep's folder: its options, a JSON file for each trial, and what trials can reuse.

Every file is written whole or not at all, and never changed, so a kill at any moment loses only
the steps that were running.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator

from implantc.ir import storage
from implantc.ir.model import Model, load_model
from implantc.ir.quantized import Quantized
from implantc.support.errors import InputError
from implantc.support.files import file_digest, write_text
from implantc.support.limits import small_file
from implantc.support.phrases import listed
from implantc.support.resuming import (
    damaged_result,
    read_result,
    resumable_folder,
)
from implantc.sweeps.fronts import Entry, Figures
from implantc.sweeps.search.space import Point, Space
from implantc.sweeps.search.steps import Kind, Step, chain

FORMAT_VERSION = 1
TRIALS, MODELS, PROGRAMS = "trials", "models", "programs"
# The words of a target or a budget decide nothing, and a later release may reword a preset.
PROSE = ("description", "sources")

NotNegative = Annotated[float, Field(ge=0, le=1e12)]


class Trial(BaseModel, frozen=True):
    number: int  # in the order of finishing, from 1
    decoder: str
    choices: dict[str, int | float | str]
    figures: Figures | None  # on the validation part
    error: str | None
    failed_step: str | None
    steps: list[str]  # those that this trial ran; it reused the rest
    work: NotNegative  # that the search expected of them
    cpu_seconds: NotNegative
    started_s: NotNegative  # on the sweep's clock, which stands still between runs
    finished_s: NotNegative
    version: str | None = None  # of implantc
    sha256: dict[str, str] = {}  # of the model and the program that were built, by their steps

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        failed = self.figures is None
        if failed == (self.error is None) or (self.figures and self.figures.score is None):
            raise ValueError("a trial has either a score or an error")
        return self

    @property
    def file_name(self) -> str:
        return f"{self.number:04}.json"

    @cached_property
    def point(self) -> Point:
        return Point.of(self.decoder, self.choices)


class Study:
    def __init__(self, folder: Path, space: Space) -> None:
        self.folder, self.space = folder, space
        self.trials: list[Trial] = []
        self.entries: dict[Entry, Trial] = {}  # of the trials that gave a build
        self._saved = {path.stem for path in _saved_files(folder)}
        trials = _read_trials(folder)
        hopeless = not any(trial.figures for trial in trials)
        for trial in trials:
            if hopeless:  # whatever made them all fail may since have been mended
                (folder / TRIALS / trial.file_name).unlink()
            elif space.has(trial.decoder, trial.choices):
                self._remember(trial)
            else:
                raise damaged_result(folder / TRIALS / trial.file_name)

    def _remember(self, trial: Trial) -> None:
        self.trials.append(trial)
        if trial.figures:
            point, model = trial.point, chain(trial.point, self.space)[-1].model
            assert model is not None
            entry = Entry(
                name=str(trial.number),
                decoder=point.decoder,
                description=point.description,
                target=point.target,
                figures=trial.figures,
                bin_ms=self.space.bin_ms,
                series=point.decoder,
                columns=point.choices | {"model": f"{MODELS}/{self.path(model).name}"},
            )
            self.entries[entry] = trial

    @property
    def next_number(self) -> int:
        return self.trials[-1].number + 1 if self.trials else 1

    @property
    def seconds(self) -> float:
        return max((trial.finished_s for trial in self.trials), default=0.0)

    def record(self, trial: Trial) -> None:
        write_text(self.folder / TRIALS / trial.file_name, trial.model_dump_json(indent=1))
        self._remember(trial)

    def path(self, step: Step) -> Path:
        shelf = PROGRAMS if step.kind is Kind.QUANTIZE else MODELS
        return self.folder / shelf / f"{step.name}.safetensors"

    def missing(self, point: Point) -> list[Step]:
        """The steps that a trial of this point has still to run."""
        return [step for step in chain(point, self.space) if step.name not in self._saved]

    def save(self, step: Step, result: Model | Quantized) -> None:
        storage.save(result, self.path(step))
        self._saved.add(step.name)

    def inputs(self, step: Step) -> tuple[Any, Any]:
        """The model and the program that a step takes, or None for either."""
        return step.model and self._load(step.model), step.program and self._load(step.program)

    def digests(self, step: Step) -> dict[str, str]:
        """Of the files that a step takes."""
        taken = filter(None, (step.model, step.program))
        return {each.name: file_digest(small_file(self.path(each))) for each in taken}

    def _load(self, step: Step) -> Model | Quantized:
        """Refuse any file but the one that the trials were scored with."""
        path = self.path(step)
        try:
            found = file_digest(small_file(path))
            if all(trial.sha256.get(step.name, found) == found for trial in self.trials):
                return (
                    storage.load(Quantized, path)
                    if step.kind is Kind.QUANTIZE
                    else load_model(path)
                )
        except (OSError, InputError) as error:
            raise self._lost(step) from error
        raise self._lost(step)

    def _lost(self, step: Step) -> InputError:
        users = [
            trial.file_name
            for trial in self.entries.values()
            if step.name in trial.sha256 or step in chain(trial.point, self.space)
        ]
        with_them = f", with {listed(users, len(users))} in {self.folder / TRIALS}" * bool(users)
        return InputError(
            f"{self.path(step)} is missing or damaged. Restore it, or delete it{with_them}. Then "
            "run the sweep again."
        )


def _saved_files(folder: Path) -> list[Path]:
    return [path for shelf in (MODELS, PROGRAMS) for path in (folder / shelf).glob("*.safetensors")]


def _read_trials(folder: Path) -> list[Trial]:
    paths = (path for path in (folder / TRIALS).glob("*.json") if path.stem.isdecimal())
    trials = {path: read_result(path, Trial) for path in paths}
    for path, trial in trials.items():
        if trial.file_name != path.name:  # or a later trial could take its file
            raise damaged_result(path)
    return sorted(trials.values(), key=lambda trial: trial.number)


def has_results(folder: Path) -> bool:
    return any(_saved_files(folder)) or any(trial.figures for trial in _read_trials(folder))


@contextmanager
def open_study(folder: Path, space: Space, options: Mapping[str, Any]) -> Iterator[Study]:
    """Start a study, or take up the one that these same options began."""
    options = {"format_version": FORMAT_VERSION, **options}
    with resumable_folder(folder, "sweep", options, started=has_results(folder), ignoring=PROSE):
        yield Study(folder, space)
