"""The best build is the cheapest that is not measurably worse than the most accurate."""

import numpy as np
import pytest

import implantc
from implantc.recordings import scoring
from implantc.sweeps.search import selection
from tests.sweeps.support import entry, in_this_process, without_figure

CHUNKS = 256
SHARED = np.random.default_rng(0).exponential(size=CHUNKS)  # some stretches are hard for all


def losses(*scores, seed=0):
    each = SHARED * np.random.default_rng(seed).uniform(0.9, 1.1, (len(scores), CHUNKS))
    return each / each.sum(axis=1, keepdims=True) * (1 - np.array(scores))[:, None]


def test_a_gap_that_seeds_explain_buys_nothing_and_a_steady_one_does():
    poor, cheap, dear = entry(0.6, 100), entry(0.80, 261), entry(0.82, 503)
    always = {poor: losses(0.6, 0.61, 0.59, seed=1)}
    shaky = {cheap: losses(0.80, 0.83, 0.79, seed=2), dear: losses(0.82, 0.80, 0.84, seed=3)}
    steady = {cheap: losses(0.80, 0.801, 0.799, seed=2), dear: losses(0.82, 0.819, 0.821, seed=3)}
    choice = selection.choose(always | shaky)
    assert (choice.best, choice.most_accurate) == (cheap, dear)
    assert choice.gap.value == pytest.approx(-0.04 / 3)
    assert selection.choose(always | steady).best is dear


@pytest.mark.parametrize("classes", [False, True])
def test_the_bins_losses_add_up_to_the_score(classes):
    decoded, labels = np.random.default_rng(0).integers(3, size=(2, 90, 1 if classes else 3)) * 1.0
    labels[:, 1:2], labels[:20, 0] = 1, np.nan
    total = scoring.losses(decoded, labels, classes=classes).sum()
    assert 1 - total == pytest.approx(scoring.score(decoded, labels, classes=classes))


def test_finalists_are_repeated_once_and_the_table_has_the_default(
    recording, tmp_path, monkeypatch
):
    options = {"decoder": ["lean", "kalman"], "effort": 0.02, "trials": 2, "seeds": 2}
    monkeypatch.setattr(
        selection, "best_of", lambda group: max(group, key=lambda e: e.figures.cycles)
    )
    monkeypatch.setattr(selection, "pareto", lambda group, _: list(group))
    with in_this_process(), without_figure():
        first = implantc.sweep(recording, tmp_path, **options)
        monkeypatch.setattr(selection, "run_step", None)
        again = implantc.sweep(recording, tmp_path, **options)
    assert len(list(tmp_path.glob("repeats/*-seed1.json"))) == 2
    assert first.method == again.method and "default" in first.entries[0].roles
    by_seed = dict(first.method)["Best build"].partition("trial 1, ")[2][:12].split(", ")
    assert by_seed[0] == f"{first.entries[0].score:.3f}" != by_seed[1]
    assert "default" in first.table()
    assert {each.get_text() for each in first.figure().axes[0].texts} == {"1", "2"}
