"""Candidate points from Optuna's multi-objective TPE, which is run afresh for each front."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from implantc.sweeps.fronts import Cost
from implantc.sweeps.searching.space import SHARED_AXES, Point, Space
from implantc.sweeps.searching.study import Trial

PROPOSALS = 4
RANDOM_UNTIL = 6  # trials


def propose(space: Space, rivals: Sequence[Trial], cost: Cost, seed: int) -> list[Point]:
    """Points that may join the front of these trials against this cost."""
    with _quiet_optuna():
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_UNTIL)
        study = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler)
        for trial in rivals:
            assert trial.figures is not None
            values = [max(trial.figures.score or 0.0, 0.0), np.log(cost.of(trial.figures))]
            study.add_trial(_for_optuna(space, trial.point, values))
        return [_suggested(space, study.ask()) for _ in range(PROPOSALS)]


def _parameters(space: Space, decoder: str) -> Iterator[tuple[str, str, list[Any]]]:
    """Each axis, with its name in Optuna and its rungs in order. Optuna chooses their indices."""
    for axis, rungs in space.ladders(decoder).items():
        yield axis, axis if axis in SHARED_AXES else f"{decoder}.{axis}", sorted(rungs)


def _suggested(space: Space, trial: optuna.Trial) -> Point:
    decoder = trial.suggest_categorical("decoder", list(space.settings))
    choices = {
        axis: trial.suggest_categorical(name, rungs)
        if axis == "target"
        else rungs[trial.suggest_int(name, 0, len(rungs) - 1)]
        for axis, name, rungs in _parameters(space, decoder)
    }
    return Point.of(decoder, choices)


def _for_optuna(space: Space, point: Point, values: list[float]) -> optuna.trial.FrozenTrial:
    chosen: dict[str, Any] = {"decoder": point.decoder}
    kinds: dict[str, BaseDistribution] = {"decoder": CategoricalDistribution(list(space.settings))}
    for axis, name, rungs in _parameters(space, point.decoder):
        value, named = point.choices[axis], axis == "target"
        chosen[name] = value if named else rungs.index(value)
        kinds[name] = (
            CategoricalDistribution(rungs) if named else IntDistribution(0, len(rungs) - 1)
        )
    return optuna.trial.create_trial(params=chosen, distributions=kinds, values=values)


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
