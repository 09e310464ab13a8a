"""Real worker processes, local and under Dask, and what a kill does to them."""

import json
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import psutil
import pytest

import implantc
from implantc.sweeps.searching import workers
from tests.command_line import succeeds
from tests.sweeps.support import FILTER_OPTIONS, FILTERS, quickly, trials_in, without_figure

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


@contextmanager
def started(log, *arguments):
    with log.open("a") as stream:
        command = [sys.executable, "-m", *map(str, arguments)]
        process = subprocess.Popen(command, stdout=stream, stderr=stream)
    try:
        yield psutil.Process(process.pid)
    finally:
        process.kill()
        process.wait()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_killing_a_worker_and_then_the_sweep_loses_no_trial(day_file, tmp_path):
    out, log = tmp_path / "out", tmp_path / "log"
    command = ["sweep", day_file, "--behavior", "velocity", *FILTER_OPTIONS, "-o", out]

    def worker_of(sweep):
        (worker,) = (each for each in sweep.children() if "LokyProcess" in " ".join(each.cmdline()))
        return worker

    with started(log, "implantc", *command, "--workers", 1) as sweep:
        until(lambda: trials_in(out) or has_ended(sweep))
        worker_of(sweep).kill()
        count = len(trials_in(out))
        until(lambda: len(trials_in(out)) >= count + 2 or has_ended(sweep))
        worker = worker_of(sweep)
    until(lambda: has_ended(worker))  # it does not outlive the sweep
    before = trials_in(out)
    assert len(before) >= log.read_text().count(": R² ") >= count + 1
    with quickly():
        result = succeeds(*command, "--trials", len(before) + 2)
    after = trials_in(out)
    assert f"Resuming after {len(before)} trials" in result.err
    assert after[:-2] == before and all(trial["figures"] for trial in after)
    steps = [step for trial in after for step in trial["steps"]]
    assert len(steps) == len(set(steps))


SWEEP_THAT_HANGS = """
import os, sys, time, types
from implantc.sweeps.searching.workers import LocalWorkers

job = types.SimpleNamespace(recording=types.SimpleNamespace(inputs=types.SimpleNamespace(size=0)))

def pin_parent(job, parent=os.getpid()):
    os.getppid = lambda: parent  # as on Windows
    return os.getpid()

pool = LocalWorkers(job, 2)
pids = [future.result() for future in [pool.submit(pin_parent) for _ in range(2)]]
print(*pids, flush=True)
time.sleep(240)
"""


def test_workers_end_with_a_killed_sweep_whose_id_lives_on():
    with subprocess.Popen(
        [sys.executable, "-c", SWEEP_THAT_HANGS], stdout=subprocess.PIPE
    ) as sweep:
        try:
            both = [psutil.Process(int(pid)) for pid in sweep.stdout.readline().split()]
            assert len(both) == 2 and not any(map(has_ended, both))
        finally:
            sweep.kill()
        until(lambda: all(map(has_ended, both)), 30)  # the sweep is not yet reaped


class Counted:
    """A job that counts the times that it is sent."""

    sent = 0

    def __init__(self):
        self.recording = SimpleNamespace(inputs=SimpleNamespace(size=0))

    def __reduce__(self):
        Counted.sent += 1
        return str, ("the job",)


def test_a_worker_is_sent_the_recording_once_and_ignores_ctrl_c_from_its_start():
    def state(job):
        return job, signal.getsignal(signal.SIGINT), "torch" in sys.modules

    with closing(workers.LocalWorkers(Counted(), 1)) as pool:
        states = [pool.outcome(pool.submit(state)) for _ in range(3)]
    assert states == [("the job", signal.SIG_IGN, False)] * 3 and Counted.sent == 1


def test_a_dask_cluster_finishes_a_sweep_though_a_worker_is_killed(recording, tmp_path):
    out, log, card = tmp_path / "out", tmp_path / "log", tmp_path / "scheduler.json"
    with ExitStack() as stack:
        scheduler = ["dask", "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", card]
        stack.enter_context(started(log, *scheduler))
        until(lambda: card.exists() and card.read_text().endswith("}"))
        address = json.loads(card.read_text())["address"]
        assert address.startswith("tcp://127.0.0.1:")
        worker = ["dask", "worker", address, *LOOPBACK, "--nthreads", 1, "--no-nanny"]
        worker += ["--local-directory", tmp_path]
        first, _ = (stack.enter_context(started(log, *worker)) for _ in range(2))
        until(lambda: log.read_text().count("Registered to") == 2)
        stack.enter_context(without_figure())
        thread = ThreadPoolExecutor(1)
        limits = {"trials": 10, "minutes": 4}
        sweep = thread.submit(
            implantc.sweep, recording, out, scheduler=address, **limits, **FILTERS
        )
        before = until(lambda: len(trials_in(out)) >= 2 or sweep.done()) and trials_in(out)
        first.kill()
        frontier = sweep.result(timeout=300)
    trials = trials_in(out)
    assert len(before) < len(frontier.entries) == 10 and trials[: len(before)] == before
    assert sorted(each["started_s"] for each in trials)[1] < trials[0]["finished_s"]  # two at once
    local = implantc.compile(implantc.train(recording, "wiener"), recording, weight_bits=16)
    choices = "10 taps, 50 ms step, 16 channels, 16-bit"
    (usual,) = (each for each in frontier.entries if each.description == choices)
    report = local.evaluate(recording.split().validation, part="")
    assert usual.figures.score == report.accuracy.fixed


def test_a_scheduler_that_does_not_answer_is_named(recording, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf, pytest.raises(implantc.InputError, match="Cannot reach a Dask"):
        deaf.bind(("127.0.0.1", 0))
        implantc.sweep(
            recording, tmp_path, scheduler=f"127.0.0.1:{deaf.getsockname()[1]}", **FILTERS
        )
