"""Small data, and a stand-in for worker processes, which take seconds to start."""

import csv
import json
from concurrent.futures import Future
from contextlib import contextmanager
from unittest import mock

import numpy as np

import implantc
from implantc.support import workers
from implantc.sweeps import frontier
from implantc.sweeps.fronts import Entry, Figures
from implantc.sweeps.search.selection import Selection

# The filters train in closed form, and 16 bits need no fine-tuning, so such trials are quick.
FILTERS = {"decoder": ["wiener", "kalman"], "sparsity": 0, "weight_bits": 16}
FILTER_OPTIONS = ["--decoder", "wiener,kalman", "--sparsity", 0, "--weight-bits", 16]


def reaching():
    return implantc.synthetic_reaching(seed=1, seconds=80, channels=16, bin_ms=50)


def saved(recording, path):
    np.savez(path, spikes=recording.inputs, velocity=recording.labels, bin_ms=recording.bin_ms)
    return path


class InThisProcess(workers.Workers):
    def __init__(self, job, _):
        super().__init__()
        self.job = job

    def _count(self):
        return 1

    def _start(self, call, release):
        future = Future()
        future.set_result(workers.perform(self.job, call, release))
        return future

    def _outcome(self, future):
        return future.result()

    def close(self):
        pass


def in_this_process(kind=InThisProcess):
    return mock.patch.object(workers, "LocalWorkers", kind)


def without_figure():
    return mock.patch.object(frontier, "_figures", return_value={})


@contextmanager
def quickly(kind=InThisProcess):
    with in_this_process(kind), without_figure(), mock.patch.object(Selection, "repeat"):
        yield


def trials_in(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("trials/*.json"))]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rows_in(folder):
    with (folder / "frontier.csv").open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def figures(score, cost=1.0, **changes):
    usual = {
        "metric": "r2",
        "score": score,
        "float_score": score,
        "average_uw": cost,
        "implant_uw": cost,
        "flash_bytes": 1,
        "latency_ms": cost,
        "ram_bytes": 1,
        "cycles": 1,
        "cycle_bound": 1,
        "inputs_in_use": 1,
        "scope": "chip",
        "budget_used": 0.5,
        "over_budget": (),
    }
    return Figures(**usual | changes)


def entry(score, cost=1.0, decoder="decoder", **changes):
    return Entry("name", decoder, "", "target", figures(score, cost, **changes), 10, "series")
