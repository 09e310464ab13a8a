"""A sweep's folder: its options, a JSON file for each trial, and what trials can reuse.

Every file is written whole or not at all, and never changed, so a kill at any moment loses only
the steps that were running.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from implantc.errors import InputError
from implantc.files import atomic_file
from implantc.ir import storage
from implantc.ir.model import Model, load_model
from implantc.ir.quantized import Quantized
from implantc.resuming import resumable_folder
from implantc.sweeps.fronts import Entry, Figures
from implantc.sweeps.outputs import CSV
from implantc.sweeps.space import Point, Space
from implantc.sweeps.steps import Kind, Step, chain

FORMAT_VERSION = 1
TRIALS, MODELS, PROGRAMS = "trials", "models", "programs"


class Trial(BaseModel, frozen=True):
    number: int  # in the order of finishing, from 1
    decoder: str
    choices: dict[str, int | float | str]
    figures: Figures | None  # on the validation part
    error: str | None
    failed_step: str | None
    steps: list[str]  # those that this trial ran; it reused the rest
    work: float  # that the search expected of them
    cpu_seconds: float
    started_s: float  # on the sweep's clock, which stands still between runs
    finished_s: float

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
        if not any(trial.figures for trial in trials.values()):
            for path in trials:  # whatever made them all fail may since have been mended
                path.unlink()
            return
        for path, trial in sorted(trials.items(), key=lambda each: each[1].number):
            if not space.has(trial.decoder, trial.choices):
                raise _damaged(path)
            self._remember(trial)

    def _remember(self, trial: Trial) -> None:
        self.trials.append(trial)
        if trial.figures:
            point, model = trial.point, chain(trial.point, self.space)[-1].model
            assert model is not None
            columns = point.choices | {"model": f"{MODELS}/{self.path(model).name}"}
            named = (str(trial.number), point.decoder, point.description, point.target)
            self.entries[Entry(*named, trial.figures, columns=columns)] = trial

    @property
    def next_number(self) -> int:
        return self.trials[-1].number + 1 if self.trials else 1

    @property
    def seconds(self) -> float:
        return max((trial.finished_s for trial in self.trials), default=0.0)

    def record(self, trial: Trial) -> None:
        with atomic_file(self.folder / TRIALS / f"{trial.number:04}.json") as temporary:
            temporary.write_text(trial.model_dump_json(indent=1), encoding="utf-8")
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
        model = step.model and load_model(self.path(step.model))
        return model, step.program and storage.load(Quantized, self.path(step.program))


def _saved_files(folder: Path) -> list[Path]:
    return [path for shelf in (MODELS, PROGRAMS) for path in (folder / shelf).glob("*.safetensors")]


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged. Delete it, and run the sweep again.")


def _read_trials(folder: Path) -> dict[Path, Trial]:
    trials = {}
    for path in (folder / TRIALS).glob("*.json"):
        try:
            if path.stem.isdecimal():
                trials[path] = Trial.model_validate_json(path.read_bytes())
        except (OSError, ValidationError) as error:
            raise _damaged(path) from error
    return trials


@contextmanager
def open_study(folder: Path, space: Space, options: Mapping[str, Any]) -> Iterator[Study]:
    """Start a study, or take up the one that these same options began."""
    options = {"format_version": FORMAT_VERSION, **options}
    started = bool(_saved_files(folder)) or (folder / CSV).exists()
    with resumable_folder(folder, "sweep", options, started=started):
        yield Study(folder, space)
