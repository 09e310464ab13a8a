"""`implantc.sweep`: search the builds of one recording for the fronts, and keep the best."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from implantc import api
from implantc.api.options import (
    DEFAULT_MINUTES,
    Axes,
    EveryTrial,
    FrontEndAxes,
    Hardware,
    SweepOptions,
)
from implantc.builds import Interface, Settings
from implantc.decoders.catalog import DEFAULT_DECODER
from implantc.forecasting import load_forecaster
from implantc.forecasting.distillation import check_teacher
from implantc.recordings import Recording
from implantc.report import units
from implantc.report.records import plain
from implantc.support.arguments import takes
from implantc.support.console import note
from implantc.support.errors import InputError
from implantc.support.files import check_output_folder
from implantc.support.workers import Workers, open_workers
from implantc.sweeps.frontier import BEST, Frontier, writing
from implantc.sweeps.search.hardware import as_begun
from implantc.sweeps.search.results import frontier_of
from implantc.sweeps.search.runner import Limits, Runner
from implantc.sweeps.search.selection import Selection
from implantc.sweeps.search.space import Space, as_ladder, make_space, variant_ladder
from implantc.sweeps.search.steps import Job
from implantc.sweeps.search.strategy import Search
from implantc.sweeps.search.study import Study, open_study
from implantc.sweeps.search.variants import Variants

SEARCH_SHARE = 0.8  # of a time limit. The finalists' repeats have the rest

_sweep_options: Callable[..., SweepOptions] = SweepOptions  # any keyword may be a decoder's setting


@takes(_sweep_options)
def sweep(recording: Recording, output: str | Path, options: SweepOptions) -> Frontier:
    """Search for the fronts of accuracy against cost, and save the best build in `output`/best.

    `decoder`, `units`, `channels`, `weight_bits`, `sparsity`, `target` and the decoders' settings
    each take one value or a list to try. So do `front_end`, `sample_hz` and `filter_order`, for a
    recording that was read from raw samples.

    Args:
        recording: Neural data with behaviour.
        output: The folder to write. The search goes on from whatever it already holds.
    """
    output, test = Path(output), options.test
    split = options.split or api.default_split(separate_test=test is not None)
    held_out = _test_part(recording, split, test)
    settings, hardware = as_begun(_by_target(options), output)
    forecaster = None if options.teacher is None else load_forecaster(options.teacher)
    if forecaster:
        check_teacher(forecaster, recording, options.lead_ms or 0.0)
        api.check_testable(recording, split, test, forecaster.seen)
    job = Job(
        recording,
        split,
        settings,
        options.part(EveryTrial, teacher=forecaster, lead_ms=options.lead_ms or None),
    )
    ram_bytes = min(each.target.ram_bytes for each in settings.values())
    variants = Variants(recording, split, ram_bytes) if recording.origin else None
    ladder = variant_ladder(variants, **options.part(FrontEndAxes).keywords())
    if forecaster and variants:  # it knows only the features that it was trained on
        ladder = (variants.own,)
    axes = options.part(Axes, target=None).keywords()
    space = make_space(recording, list(settings), ladder, **axes)
    with open_study(output, space, plain(_description(job, space, held_out) | hardware)) as study:
        check_output_folder(output / BEST)
        if study.trials:
            note(f"Resuming after {units.counted(len(study.trials), 'trial')}.")
        pool = open_workers(job, recording.inputs.size, options.workers, options.scheduler)
        limits = _limits(options.minutes, options.trials)
        selection = _search(study, job, pool, limits, variants, options.seeds)
        is_usual = axes.keys() <= {"decoder"} and DEFAULT_DECODER in space.settings
        default = space.usual(DEFAULT_DECODER) if is_usual else None
        frontier = frontier_of(selection, test and held_out, default)
        assert frontier.build is not None
        with writing(frontier, output):
            frontier.build.save(output / BEST)
        return frontier


def _limits(minutes: float | None, trials: int | None) -> Limits:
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


def _by_target(options: SweepOptions) -> dict[str, Settings]:
    found: dict[str, Settings] = {}
    for target in as_ladder(options.target, "target"):
        settings = options.part(Hardware, target=target).build_settings
        if found.setdefault(settings.target.label, settings) != settings:
            raise InputError(
                f"Two different targets are both {settings.target.label}. Give each its own name."
            )
    return found


def _description(job: Job, space: Space, held_out: Recording) -> dict[str, Any]:
    """With the hardware, all that decides a trial's result. The limits and workers do not."""
    return {
        "decoder": list(space.settings),
        "size or step": space.settings,
        **space.shared,
        "front end": list(space.variants) or None,
        "recording": job.recording.digest,
        "split": [part.bins for part in job.recording.split(job.split)],
        "test": held_out.digest,
        **job.choices,
    }


def _search(
    study: Study, job: Job, pool: Workers, limits: Limits, variants: Variants | None, seeds: int
) -> Selection:
    scopes = {label: each.target.scope for label, each in job.settings.items()}
    searching = replace(limits, seconds=limits.seconds * (SEARCH_SHARE if seeds > 1 else 1))
    runner = Runner(Search(study, scopes, job.options.effort), pool, searching, variants)
    with closing(pool):
        try:
            runner.run()
            _check_builds(study)
            selection = Selection(study, job, variants, seeds)
            selection.repeat(pool, lambda: runner.clock >= limits.seconds)
        except KeyboardInterrupt:
            if not study.entries:
                raise
            note("Stopped. Writing what was found; the same command goes on from here.")
            selection = Selection(study, job, variants, seeds)
    return selection


def _check_builds(study: Study) -> None:
    if not study.trials:
        raise InputError("No worker joined the cluster in time. Start some with `dask worker`.")
    if not study.entries:
        raise InputError(f"No trial gave a build. The first failed thus: {study.trials[0].error}")
