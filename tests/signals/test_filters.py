"""Stability, overflow and silence."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from implantc import signals
from implantc.ir import program as ir
from implantc.ir.filters import ONE, Filter, Section, peaks
from implantc.ir.graph import MalformedGraph
from implantc.ir.intervals import prove
from implantc.ir.reference import Reference
from implantc.signals import Recipe
from implantc.signals.programs import feature_program
from implantc.simulator.executors import Executor
from tests.signals.samples import spiky


def program_of(recipe, width=2):
    return feature_program(signals.fit(recipe, [spiky(3000, width)])).program


def filtering_scan(program):
    scans = (each for each in ir.instructions(program.bodies) if isinstance(each, ir.Scan))
    return next(each for each in scans if each.filter.sections)


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe("crossings", 30_000, 1, order=2, block_samples=1),
        Recipe("bands", 1000, 10, ((13, 30),), 2, block_samples=1),
        Recipe("emg", 1000, 10, order=1, mains_hz=60, block_samples=1),
    ],
)
def test_the_worst_input_nearly_reaches_the_proved_bound(recipe):
    """Channel k gets the signs of section k's impulse response, backwards."""
    program = program_of(recipe)
    scan, response, worst = filtering_scan(program), np.eye(1, 1200)[0], []
    for each in scan.filter.sections:
        response = lfilter([ONE], [ONE, -each.a1, -each.a2], response)
        worst.append(np.where(response[::-1] < 0, -32768, 32767))
        response = lfilter([ONE, each.b1, each.b2], [ONE], response)
    samples = np.stack(worst, axis=1).astype(np.int16)
    reference, executor, reached = Reference(program), Executor(program), 0
    for row in samples:
        reference.call(ir.STEP, row)
        reached = max(reached, np.abs(reference.values[scan.state]).max())
    assert 2**29.9 < reached <= peaks(scan.filter).inner < 2**31
    executor.run(samples)
    np.testing.assert_array_equal(executor.state[scan.state], reference.values[scan.state])


@pytest.mark.parametrize("common_average", [False, True])
@pytest.mark.parametrize(
    ("kind", "rate"), [("crossings", 10_000), ("sbp", 5000), ("bands", 1000), ("emg", 1000)]
)
def test_silence_brings_every_filter_to_exactly_zero(kind, rate, common_average):
    front_end = signals.fit(
        Recipe(kind, rate, 50, order=2, common_average=common_average), [spiky(3000, 16)]
    )
    loud = np.random.default_rng(0).integers(-32768, 32768, (rate, 16))
    samples = np.vstack([loud, np.zeros((4 * rate, 16))]).astype(np.int16)
    executor = Executor(feature_program(front_end).program)
    executor.run(samples.reshape(-1, front_end.block_samples * 16))
    states = [values for name, values in executor.state.items() if name.endswith("filter")]
    assert states and not any(each.any() for each in states)
    last = signals.features(front_end, samples)[-1]
    np.testing.assert_array_equal(last, signals.features(front_end, samples[-rate:])[-1])
    assert kind == "bands" or not last.any()


def test_an_offset_rings_through_no_filter():
    samples = spiky(3000, 4, offset=0)
    front_end = signals.fit(Recipe("emg", 1000, 50, order=2), [samples])
    moved, stuck = samples + np.int16(20_000), np.full_like(samples, -12_345)
    plain = signals.features(front_end, samples)
    np.testing.assert_allclose(signals.features(front_end, moved)[:, :8], plain[:, :8], atol=0.02)
    assert np.abs(signals.features(front_end, stuck)).max() < 0.05


def test_the_proof_refuses_filters_that_could_misbehave():
    program = program_of(Recipe("sbp", 30_000, 4, order=1))
    scan = filtering_scan(program)
    (section,) = scan.filter.sections

    def with_filter(changed):
        def rule(each):
            uses = getattr(each, "filter", None) == scan.filter
            return [replace(each, filter=changed) if uses else each]

        return program.rewritten(rule)

    limit, store = scan.filter.limit, ir.Store(scan.state, (5, 0), "front_end")
    cases = {
        "not stable": with_filter(Filter(limit, (replace(section, a2=-ONE),))),
        "overflow": with_filter(Filter(limit, (replace(section, shift=16),))),
        "overdriven|do not fit": with_filter(Filter(limit // 2, (section,))),
        "malformed": with_filter(Filter(limit, (Section(0, 0, 0, 0, 0),))),
        "belongs to a filter": program.with_bodies(lambda body: (*body, store)),
    }
    for message, bad in cases.items():
        with pytest.raises(MalformedGraph, match=message):
            prove(bad)
