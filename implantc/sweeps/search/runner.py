"""The sweep's loop: keep each worker on a step, save each result, and stop at the limits."""

import math
import time
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version

from implantc.recordings import Recording
from implantc.report import units, wording
from implantc.support.console import note, progress
from implantc.support.errors import InputError
from implantc.support.workers import Outcome, Workers
from implantc.sweeps.fronts import Figures, fronts_of
from implantc.sweeps.search.space import Point
from implantc.sweeps.search.steps import Step, run_step
from implantc.sweeps.search.strategy import Search
from implantc.sweeps.search.study import Trial
from implantc.sweeps.search.variants import Variants

HOPELESS_FAILURES = 6  # with no build at all


@dataclass(frozen=True)
class Limits:
    """Both count all the runs of a study. Either may be infinite."""

    seconds: float
    trials: float


@dataclass(eq=False)
class Attempt:
    """A trial under way."""

    point: Point
    started_s: float
    work: float
    steps: list[Step] = field(default_factory=list)  # the last is the one that is running
    cpu_seconds: float = 0.0

    def __str__(self) -> str:
        return self.steps[-1].name


class Runner:
    def __init__(
        self, search: Search, workers: Workers, limits: Limits, variants: Variants | None = None
    ) -> None:
        self.variants = variants
        self.search, self.study, self.workers, self.limits = search, search.study, workers, limits
        self._origin = time.monotonic() - self.study.seconds

    @property
    def clock(self) -> float:
        return time.monotonic() - self._origin

    def run(self) -> None:
        """A sweep that has no build when its time is up goes on until it has one."""
        pool, shown, changed = self.workers, 0.0, True
        with progress("Sweeping", 1) as advance:
            while not (self._is_late and self.study.entries) and self._trials < self.limits.trials:
                size, room = pool.size, pool.room()
                if changed or pool.size != size:
                    self._start_trials(room)
                if (pool.size and not pool.running) or (not pool.size and self._is_late):
                    break
                changed = False
                for attempt, outcome in pool.finished():
                    self._take(attempt, outcome)
                    changed = True
                share = max(self.clock / self.limits.seconds, self._trials / self.limits.trials)
                advance(share - shown)
                shown = share

    @property
    def _trials(self) -> int:
        return len(self.study.trials)

    @property
    def _is_late(self) -> bool:
        return self.clock >= self.limits.seconds

    def _work_that_fits(self) -> float:
        """In the time that is left, at the pace so far.

        The first trial also waits for its worker to start, which may take as long as a trial.
        """
        trials = self.study.entries.values()
        seconds = sum(trial.finished_s - trial.started_s for trial in trials)
        if not seconds:
            return math.inf
        work = sum(trial.work for trial in trials) * (len(trials) + 1) / len(trials)
        return (self.limits.seconds - self.clock) * work / seconds

    def _start_trials(self, room: int) -> None:
        if not self.study.entries and self._trials >= HOPELESS_FAILURES:
            return
        left = self.limits.trials - self._trials - len(self.workers.running)
        for _ in range(int(min(room, left))):
            running = [attempt.point for attempt in self.workers.running]
            point = self.search.next_point(running, self._work_that_fits())
            if point is None:
                return
            self._continue(Attempt(point, self.clock, self.search.work(point)))

    def _continue(self, attempt: Attempt) -> None:
        step = self.study.missing(attempt.point)[0]
        model, program = self.study.inputs(step)
        attempt.steps.append(step)
        call = partial(run_step, step=step, model=model, program=program)
        self.workers.submit(attempt, partial(call, features=self._features(attempt.point)))

    def _features(self, point: Point) -> Recording | InputError | None:
        """They are made here, since a worker may not have the file of samples."""
        if not (self.variants and point.variant):
            return None
        try:
            return self.variants.features(point.variant)
        except InputError as error:
            return error

    def _take(self, attempt: Attempt, outcome: Outcome) -> None:
        attempt.cpu_seconds += outcome.seconds
        if outcome.result is None or isinstance(outcome.result, Figures):
            self._finish(attempt, outcome.result, outcome.error)
        else:
            self.study.save(attempt.steps[-1], outcome.result)
            self._continue(attempt)

    def _finish(self, attempt: Attempt, figures: Figures | None, error: str | None) -> None:
        trial = Trial(
            number=self.study.next_number,
            decoder=attempt.point.decoder,
            choices=attempt.point.choices,
            figures=figures,
            error=error,
            failed_step=None if figures else attempt.steps[-1].name,
            steps=[step.name for step in attempt.steps],
            work=attempt.work,
            cpu_seconds=attempt.cpu_seconds,
            started_s=attempt.started_s,
            finished_s=self.clock,
            version=version("implantc"),
            sha256=self.study.digests(attempt.steps[-1]) if figures else {},
        )
        self.study.record(trial)
        note(self._summary(trial))

    def _summary(self, trial: Trial) -> str:
        point, figures = trial.point, trial.figures
        minutes, seconds = divmod(round(trial.finished_s), 60)
        text = f"{trial.number:>3} {minutes:>2}:{seconds:02} {point.decoder}, {point.description}"
        text += f", {point.target}" * (len(self.search.scopes) > 1)
        if figures is None:
            return f"{text}: failed. {trial.error}"
        entries = list(self.study.entries)
        words = [
            f"{wording.METRICS[figures.metric]} {units.score(figures.score, figures.metric)}",
            units.power(figures.average_uw),
            units.size(figures.flash_bytes),
            *["over budget"] * bool(figures.over_budget),
            *["on the front"] * (entries[-1] in fronts_of(entries)),
        ]
        return f"{text}: {', '.join(words)}"
