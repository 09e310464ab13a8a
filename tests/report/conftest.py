"""Small builds of graphs that are written by hand, so that their figures can be worked out."""

from dataclasses import replace

import numpy as np
import pytest

import implantc
from implantc.ir.graph import Reduction
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.model import Model
from implantc.targets.budgets import load_budget
from implantc.targets.chips import load_target

CHANNELS, UNITS, POOLED_BINS, UNUSED = 24, 8, 5, [3, 17]


@pytest.fixture(scope="session")
def recording():
    return implantc.synthetic_reaching(seed=1, seconds=40, channels=CHANNELS, bin_ms=10)


def pooled_graph(layer_names=("hidden", "readout"), classifies=False):
    """Sums of five bins, a ReLU layer that ignores two channels, and three or two outputs."""
    random, builder = np.random.default_rng(0), GraphBuilder(CHANNELS)
    weight = random.normal(size=(UNITS, CHANNELS))
    weight[:, UNUSED] = 0
    builder.layer = layer_names[0]
    sums = builder.pool(builder.input, POOLED_BINS)
    hidden = builder.clip(builder.linear(sums, weight, np.ones(UNITS)), 0, np.inf)
    builder.layer = layer_names[1]
    output = builder.linear(hidden, random.normal(size=(2 + classifies, UNITS)))
    if classifies:
        output = builder.reduce(Reduction.ARGMAX, output)
    return builder.finish(builder.hold(output))


@pytest.fixture(scope="session")
def build(recording):
    return implantc.compile(Model(pooled_graph(), 10.0, "pooled"), recording)


@pytest.fixture
def report_with(build, recording, tmp_path):
    """The same firmware's report under a target and a budget, given as TOML text."""

    def report(target='base = "stm32l476"', budget='base = "cortical"'):
        (tmp_path / "target.toml").write_text(target)
        (tmp_path / "budget.toml").write_text(budget)
        chosen = {
            "target": load_target(tmp_path / "target.toml"),
            "budget": load_budget(tmp_path / "budget.toml"),
        }
        changed = replace(build, settings=build.settings.model_copy(update=chosen))
        return changed.simulate(recording.part(0, 200))

    return report
