"""Pareto fronts and the choice of the best build."""

from hypothesis import given
from hypothesis import strategies as st

from implantc.sweeps.fronts import COSTS, best_of, finalists, fronts_of, pareto
from tests.sweeps.support import entry


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 5)), max_size=12))
def test_a_front_is_exactly_the_builds_that_none_dominates(pairs):
    entries = [entry(score / 5, cost) for score, cost in pairs]
    undominated = {
        each
        for each, (score, cost) in zip(entries, pairs, strict=True)
        if not any(s >= score and c <= cost and (s, c) != (score, cost) for s, c in pairs)
    }
    assert set(pareto(entries, COSTS[0])) == undominated


def test_a_bare_core_never_pushes_a_chip_off_a_front():
    chip, beaten, core = entry(0.8, 50), entry(0.7, 60, flash_bytes=2), entry(0.9, 1, scope="core")
    assert fronts_of([chip, beaten, core, entry(None)]) == {chip: [*COSTS], core: [*COSTS]}


def test_the_best_is_the_most_accurate_within_the_budget_or_else_the_nearest_to_it():
    far, near = entry(0.9, budget_used=3), entry(0.6, budget_used=1.1)
    good, thriftier = entry(0.8, 9, budget_used=1), entry(0.7995, 5)
    assert best_of([far, entry(0.5), good, thriftier]) is thriftier
    assert best_of([far, entry(0.5), good]) is good
    assert best_of([far, near]) is near


def test_the_finalists_are_the_front_and_the_best_of_each_decoder():
    cheap, accurate, beaten = entry(0.5, 1), entry(0.9, 5), entry(0.4, 2)
    baseline, worse = entry(0.7, 9, "other"), entry(0.6, 8, "other")
    entries = [cheap, beaten, worse, accurate, baseline]
    assert finalists(entries, COSTS[:1]) == [cheap, accurate, baseline]
