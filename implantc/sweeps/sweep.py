"""`implantc.sweep`: search the builds of one recording for the fronts, and keep the best."""

import math
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from implantc import api
from implantc.arguments import verb
from implantc.builds import Interface, Settings
from implantc.console import note
from implantc.errors import InputError
from implantc.files import check_output_folder
from implantc.forecasting import Forecaster, load_forecaster
from implantc.forecasting.distillation import check_teacher
from implantc.quantize import Options
from implantc.recordings import Recording
from implantc.report import units
from implantc.report.records import plain
from implantc.sweeps.frontier import BEST, Frontier, writing
from implantc.sweeps.search.results import frontier_of
from implantc.sweeps.search.runner import Limits, Runner
from implantc.sweeps.search.space import Space, as_ladder, make_space
from implantc.sweeps.search.steps import Job
from implantc.sweeps.search.strategy import Search
from implantc.sweeps.search.study import Study, open_study
from implantc.targets.budgets import DEFAULT_BUDGET, Budget
from implantc.targets.chips import DEFAULT_TARGET
from implantc.training import check_effort
from implantc.workers import Workers, open_workers

DEFAULT_MINUTES = 20


@verb
def sweep(
    recording: Recording,
    output: str | Path,
    *,
    minutes: float | None = None,
    trials: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    target: Any = DEFAULT_TARGET,
    budget: str | Path | Budget = DEFAULT_BUDGET,
    name: str = "decoder",
    optimize: str = "speed",
    cc: str | None = None,
    max_count: int | None = None,
    effort: float = 1.0,
    lead_ms: float | None = None,
    teacher: Forecaster | str | Path | None = None,
    seed: int = 0,
    device: str = "cpu",
    split: Sequence[float] | None = None,
    test: Recording | None = None,
    **axes: Any,
) -> Frontier:
    """Search for the fronts of accuracy against cost, and save the best build in `output`/best.

    It stops after `minutes` or `trials`, by default 20 minutes, and goes on from whatever `output`
    already holds. `target` and the `axes` (`decoder`, `channels`, `weight_bits`, `sparsity` and
    the decoders' settings, such as `units` and `step_ms`) each take one value or a list to try.
    Steps run in `workers` processes, or on the Dask cluster whose `scheduler` is at that address.
    """
    output, limits = Path(output), _limits(minutes, trials, workers)
    split = split or api.default_split(separate_test=test is not None)
    held_out = _test_part(recording, split, test)
    settings = _by_target(target, budget, name, optimize, cc)
    check_effort(effort)
    Options(max_count=max_count)  # refuses one that is out of range
    forecaster = None if teacher is None else load_forecaster(teacher)
    if forecaster:
        check_teacher(forecaster, recording, lead_ms or 0.0)
        api.check_testable(recording, split, test, forecaster.seen)
    job = Job(
        recording=recording,
        split=split,
        settings=settings,
        seed=seed,
        device=device,
        effort=effort,
        lead_ms=lead_ms or None,
        max_count=max_count,
        teacher=forecaster,
    )
    space = make_space(recording, list(settings), **axes)
    with open_study(output, space, plain(_description(job, space, held_out))) as study:
        check_output_folder(output / BEST)
        if study.trials:
            note(f"Resuming after {units.counted(len(study.trials), 'trial')}.")
        _search(study, job, open_workers(job, recording.inputs.size, workers, scheduler), limits)
        frontier = frontier_of(study, job, held_out, "test recording" if test else "test part")
        assert frontier.build is not None
        with writing(frontier, output):
            frontier.build.save(output / BEST)
        return frontier


def _limits(minutes: float | None, trials: int | None, workers: int | None) -> Limits:
    if minutes is not None and not minutes > 0:
        raise InputError(f"Cannot sweep for {minutes} minutes. Give a time above 0.")
    for noun, count in (("trials", trials), ("workers", workers)):
        if count is not None and count < 1:
            raise InputError(f"Cannot sweep with {count} {noun}. Give a whole number from 1.")
    return Limits(60 * (minutes or (math.inf if trials else DEFAULT_MINUTES)), trials or math.inf)


def _test_part(recording: Recording, split: Sequence[float], test: Recording | None) -> Recording:
    if recording.labels is None:
        raise InputError(
            "A sweep trains decoders, so it needs one recording with behaviour in it. Name that "
            "with --behavior, or read it with implantc.load_recording."
        )
    test = test and Interface.of(recording).matched(test)
    if test is not None and test.labels is None:
        raise InputError(f"{test.name} has no behaviour to test on. Name it with --behavior.")
    api.check_testable(recording, split, test)
    return test or recording.split(split).test


def _by_target(targets: Any, *rest: Any) -> dict[str, Settings]:
    found: dict[str, Settings] = {}
    for target in as_ladder(targets, "target"):
        settings = Settings.checked(target, *rest)
        if found.setdefault(settings.target.label, settings) != settings:
            raise InputError(
                f"Two different targets are both {settings.target.label}. Give each its own name."
            )
    return found


def _description(job: Job, space: Space, held_out: Recording) -> dict[str, Any]:
    """All that decides a trial's result. The limits and workers do not."""
    return {
        "decoder": list(space.settings),
        "size or step": space.settings,
        **space.shared,
        "recording": job.recording.digest,
        "split": [part.bins for part in job.recording.split(job.split)],
        "test": held_out.digest,
        "target": [each.target.model_dump() for each in job.settings.values()],
        "budget": job.first_settings.budget.model_dump(),
        **job.choices,
    }


def _search(study: Study, job: Job, pool: Workers, limits: Limits) -> None:
    scopes = {label: each.target.scope for label, each in job.settings.items()}
    with closing(pool):
        try:
            Runner(Search(study, scopes, job.effort), pool, limits).run()
        except KeyboardInterrupt:
            if not study.entries:
                raise
            note("Stopped. Writing what was found; the same command goes on from here.")
