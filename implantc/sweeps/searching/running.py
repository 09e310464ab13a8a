"""The sweep's loop: keep each worker on a step, save each result, and stop at the limits."""

import errno
import math
import os
import queue
import time
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from typing import Any

from implantc.console import note, progress
from implantc.errors import InputError
from implantc.report import units, wording
from implantc.sweeps.fronts import Figures, fronts_of
from implantc.sweeps.searching.choosing import Search
from implantc.sweeps.searching.space import Point
from implantc.sweeps.searching.steps import Outcome, Step, run_step
from implantc.sweeps.searching.study import Trial
from implantc.sweeps.searching.workers import Workers

MOST_DEATHS = 3  # of workers on one trial, before that trial is taken to be the cause
HOPELESS_FAILURES = 6  # with no build at all
POLL_SECONDS = 1.0
# As the system says it, and as the bundled C compiler does.
DISK_FULL = (*map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), "NoSpaceLeft")
WAITING = "Waiting for a worker to join the cluster."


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
    deaths: int = 0


class Runner:
    def __init__(self, search: Search, workers: Workers, limits: Limits) -> None:
        self.search, self.study, self.workers, self.limits = search, search.study, workers, limits
        self._origin = time.monotonic() - self.study.seconds
        self._running: dict[Any, Attempt] = {}  # by future
        self._done: queue.SimpleQueue[Any] = queue.SimpleQueue()

    @property
    def clock(self) -> float:
        return time.monotonic() - self._origin

    def run(self) -> None:
        """A sweep that has no build when its time is up goes on until it has one."""
        with progress("Sweeping", 1) as advance:
            shown, slots, changed = 0.0, None, True
            while not (self._is_late and self.study.entries) and self._trials < self.limits.trials:
                if (count := self.workers.count()) != slots:
                    note(f"Running on {units.counted(count, 'worker')}." if count else WAITING)
                    slots, changed = count, True
                if changed:
                    self._start_trials(count)
                if (count and not self._running) or (not count and self._is_late):
                    break
                changed = self._collect()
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

    def _start_trials(self, slots: int) -> None:
        if not self.study.entries and self._trials >= HOPELESS_FAILURES:
            return
        while len(self._running) < min(slots, self.limits.trials - self._trials):
            running = [attempt.point for attempt in self._running.values()]
            point = self.search.next_point(running, self._work_that_fits())
            if point is None:
                return
            self._continue(Attempt(point, self.clock, self.search.work(point)))

    def _continue(self, attempt: Attempt) -> None:
        step = self.study.missing(attempt.point)[0]
        model, program = self.study.inputs(step)
        future = self.workers.submit(partial(run_step, step=step, model=model, program=program))
        attempt.steps.append(step)
        self._running[future] = attempt
        future.add_done_callback(self._done.put)

    def _collect(self) -> bool:
        """Wait a moment for a step, and take all that are done. Return whether there were any."""
        try:
            futures = [self._done.get(timeout=POLL_SECONDS)]
        except queue.Empty:
            return False
        futures += [self._done.get() for _ in range(self._done.qsize())]
        for future in futures:
            self._take(self._running.pop(future), self.workers.outcome(future))
        return True

    def _take(self, attempt: Attempt, outcome: Outcome | None) -> None:
        if outcome is None:
            attempt.deaths += 1
            if attempt.deaths < MOST_DEATHS:
                note(f"A worker died, so {attempt.steps.pop().name} starts again.")
                self._continue(attempt)
                return
            outcome = Outcome(None, error=f"{MOST_DEATHS} workers died on it. Is memory short?")
        if outcome.error and any(words in outcome.error for words in DISK_FULL):
            raise InputError(  # it is no fault of the trial's, which must not be recorded as failed
                f"A worker ran out of disk space ({outcome.error.splitlines()[0]}). The finished "
                "trials are saved: free some space, and run the same command to resume."
            )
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
