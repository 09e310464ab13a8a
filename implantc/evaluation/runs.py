"""One run: a decoder trained with one seed, and its firmware scored on the fold left out."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel

from implantc import api
from implantc.api.options import Compiling, EvaluateOptions
from implantc.evaluation.folds import SPLIT, Fold, Span, cut
from implantc.options.shared import Regimen
from implantc.recordings import Recording
from implantc.report import shortfall
from implantc.report.figures.accuracy import Accuracy
from implantc.support.errors import InputError
from implantc.sweeps.fronts import Figures
from implantc.sweeps.provenance import Basis


class Key(NamedTuple):
    decoder: str
    recording: int  # like the fold, counted from 0
    fold: int
    seed: int

    def __str__(self) -> str:
        return (
            f"{self.decoder} on recording {self.recording + 1}, fold {self.fold + 1}, "
            f"seed {self.seed}"
        )

    @property
    def file_name(self) -> str:
        return f"{self.decoder}-{self.recording + 1}-fold{self.fold + 1}-seed{self.seed}.json"


class Run(BaseModel, frozen=True):
    """What is saved of a run's report."""

    format_version: Literal[1]
    accuracy: Accuracy
    figures: Figures
    basis: Basis
    falls_short: bool


@dataclass(frozen=True, eq=False)
class Job:
    recordings: list[Recording]
    spans: list[list[Span]]
    options: EvaluateOptions

    def fold(self, recording: int, fold: int) -> Fold:
        return cut(self.recordings[recording], self.spans[recording][fold])


def run_once(job: Job, key: Key, fold: Fold | None = None) -> Run:
    """A fold of raw samples is handed in, since a worker may not have their file."""
    rest, test = fold or job.fold(key.recording, key.fold)
    training, compiling = (
        job.options.part(group, split=SPLIT, seed=key.seed) for group in (Regimen, Compiling)
    )
    model = api.train(rest, key.decoder, **training.keywords())
    report = api.compile(model, rest, **compiling.keywords(test=test)).report
    if report.accuracy.fixed is None or report.accuracy.metric == "agreement":
        raise InputError("The fold has no labels that vary. Give fewer --folds.")
    return Run(
        format_version=1,
        accuracy=report.accuracy,
        figures=Figures.of(report),
        basis=Basis.model_validate(report),
        falls_short=shortfall.falls_short(report),
    )
