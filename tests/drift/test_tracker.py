"""The tracker on the device: what it follows, what it leaves alone, and what it says."""

from dataclasses import replace

import numpy as np
import pytest

import implantc
from implantc import InputError, Status
from implantc.ir.tracking import PHASES, tracker_of, without_tracker
from implantc.recordings import scoring
from implantc.simulator.executors import FloatExecutor
from tests.drift.support import MINUTE, decoded, late_score, noisier, with_inputs
from tests.host import SANITIZERS, STRICT, run_checked, write_files
from tests.needs import tool


@pytest.fixture(scope="module")
def untracked(build, first_day):
    return implantc.compile(build, first_day, track=False)


def run(stream, inputs):
    return np.array([stream.step(row) for row in inputs])


def half_dead(recording):
    return with_inputs(recording, recording.inputs * (np.arange(recording.channels) % 2))


@pytest.mark.parametrize("change", [noisier, half_dead])
def test_it_makes_up_for_noisy_and_dead_channels(build, untracked, later, change):
    changed = change(later).part(0, 2 * MINUTE)
    assert late_score(build, changed) > max(late_score(untracked, changed) + 0.1, 0.5)
    assert late_score(build, later) > late_score(untracked, later) - 0.01


def test_it_goes_on_following_across_resets_between_trials(build, untracked, later):
    trials = replace(noisier(later).part(0, 3 * MINUTE), resets=np.arange(50, 3 * MINUTE, 50))
    assert late_score(build, trials) > late_score(untracked, trials) + 0.1
    assert build.simulate(trials.part(0, 500)).verified.steps == 500


@pytest.mark.parametrize("held", ["rest", "side"])
def test_minutes_of_rest_or_of_one_side_leave_no_bias(build, later, held):
    speed, right = np.linalg.norm(later.labels, axis=1), later.labels[:, 0]
    chosen = speed <= np.quantile(speed, 0.2) if held == "rest" else right > np.quantile(right, 0.9)
    rates = np.roll(later.inputs, 2, axis=0)[chosen].mean(axis=0)
    pause = np.random.default_rng(0).poisson(rates, (5 * MINUTE, later.channels)).astype(np.uint8)
    after = later.inputs[:400]
    paused, fresh = decoded(build, np.vstack([pause, after]))[-380:], decoded(build, after)[-380:]
    assert np.abs((paused - fresh).mean(axis=0)).max() < 0.05 * right.std()


def test_integers_stay_with_float_for_a_day(build, later):
    """Twenty-four hours, in which each channel's rate wanders up and down."""
    random, stream = np.random.default_rng(1), build.stream()._executor
    floating, worst = FloatExecutor(build.model.graph), 1.0
    pieces = [
        random.binomial(later.inputs, random.uniform(0.5, 1, later.channels)) for _ in "abcde"
    ]
    for index in range(24 * 60 * MINUTE // later.bins):
        inputs = pieces[index // 6 % len(pieces)].astype(np.uint8)
        fixed = build.quantized.outputs.to_real(stream.run(inputs).outputs)
        worst = min(worst, scoring.agreement(fixed, floating.run(inputs).outputs, classes=False))
    assert worst > 0.99


@pytest.mark.parametrize(
    ("count", "expected"), [(0, Status.DEAD), (3, Status.STUCK), (255, Status.SATURATED)]
)
def test_the_status_names_one_bad_channel_and_clears(build, later, count, expected):
    stream, broken = build.stream(), later.inputs[:MINUTE].copy()
    broken[:, later.inputs.mean(axis=0).argmax()] = count
    run(stream, later.inputs[:MINUTE])
    assert not stream.status
    run(stream, broken[:600])
    assert expected in stream.status and Status.NO_SIGNAL not in stream.status
    run(stream, later.inputs[:200])
    assert expected not in stream.status


@pytest.mark.parametrize("count", [0, 255])
def test_with_no_signal_the_output_rests_and_then_recovers(build, later, count):
    stream, ordinary = build.stream(), later.inputs[:400]
    expected = run(stream, ordinary)
    outputs = run(stream, np.full((MINUTE, later.channels), count, np.uint8))
    assert Status.NO_SIGNAL in stream.status and not outputs[100:].any()
    assert scoring.agreement(run(stream, ordinary)[40:], expected[40:], classes=False) > 0.97


def test_the_statistics_can_be_frozen_saved_and_forgotten(build, later):
    inputs, stream = noisier(later).inputs[:MINUTE], build.stream()
    untouched = stream.state["tracker.mean_shifts"]
    stream.freeze()
    run(stream, inputs)
    assert (stream.state["tracker.mean_shifts"] == untouched).all()
    stream.freeze(False)
    run(stream, inputs)
    assert Status.DRIFT in stream.status
    other = build.stream()
    other.state = stream.state
    other.restart()
    assert other.state["tracker.mean_shifts"].any() and not other.state["core.hidden"].any()
    other.reset()
    assert not other.state["tracker.mean_shifts"].any() and not other.status


USER = """
#include <stdio.h>
#include "decoder.h"

int main(void)
{
    static decoder_state state;
    decoder_input counts[DECODER_INPUTS];
    int16_t out[DECODER_OUTPUTS];
    decoder_reset(&state);
    for (int bin = 0; fread(counts, sizeof counts, 1, stdin); bin++) {
        decoder_freeze(&state, bin > 900);
        if (bin % 70 == 0) decoder_restart(&state);
        decoder_step(&state, counts, out);
        printf("%d %d\\n", out[0], (int)decoder_status(&state));
    }
    return !(decoder_status(&state) & DECODER_STATUS_NO_SIGNAL);
}
"""


def test_c_and_python_restart_freeze_and_report_alike(build, later, tmp_path):
    inputs = half_dead(later).inputs[:MINUTE].copy()
    inputs[-100:] = 0
    write_files(build.sources.files | {"user.c": USER}, tmp_path)
    run_checked([tool("gcc"), *STRICT, *SANITIZERS, "decoder.c", "user.c", "-o", "run"], tmp_path)
    printed = run_checked([tmp_path / "run"], tmp_path, inputs.tobytes())
    stream, expected = build.stream(), []
    for index, row in enumerate(inputs):
        stream.freeze(index > 900)
        if index % 70 == 0:
            stream.restart()
        expected += [stream.step_integers(row)[0], stream.status]
    assert list(map(int, printed.split())) == expected


def test_any_decoder_can_track_features_whose_gains_and_offsets_move(first_day, later, untracked):
    random = np.random.default_rng(2)

    def as_features(recording, gains=1.0, offsets=0.0):
        noisy = recording.inputs + random.normal(0, 0.2, recording.inputs.shape)
        return replace(recording, inputs=(1e-6 * (noisy * gains + offsets)).astype(np.float32))

    day = as_features(first_day)
    model = implantc.train(day, "kalman")
    tracking = implantc.compile(model, day, track=True)
    moved = as_features(
        later, random.uniform(0.7, 1.4, day.channels), random.normal(0, 1, day.channels)
    )
    plain = FloatExecutor(model.graph).decode(moved.inputs).outputs
    assert scoring.score(plain, moved.labels, classes=False) < 0.4
    assert late_score(tracking, moved) > tracking.report.accuracy.fixed - 0.08
    with pytest.raises(InputError, match="does not track"):
        untracked.stream().freeze()


def test_the_report_follows_the_score_over_time_and_days(build, later):
    days = [
        replace(each.part(0, 2 * MINUTE), name=f"day {n}")
        for n, each in enumerate([later, half_dead(later)])
    ]
    report = build.simulate(days)
    assert [day.name for day in report.days] == ["day 0", "day 1"]
    assert report.days[0].score > report.days[1].score == report.accuracy.fixed
    assert not report.days[0].status and report.days[1].status["dead"] > 0.7
    scores = report.timeline.scores
    assert np.mean(scores) == pytest.approx(report.accuracy.fixed, abs=1e-3)
    assert scores[-1] > scores[0] + 0.1
    page = report.to_html()
    assert "Score against time" in page and "Score against day" in page and "DEAD for" in page


def test_256_channels_in_4_ms_bins_take_at_most_half_a_bin():
    """With all of a block's work in one step, or every phase charged, they miss the deadline."""
    recording = implantc.synthetic_reaching(0, 20, 256, 4.0)
    build = implantc.compile(implantc.train(recording, effort=0.01), recording)
    assert build.program.lasting
    assert build.report.cycles.bound < 16_000_000 * 0.004 / 2


def test_integers_and_float_change_their_gains_in_the_same_step(build, later):
    node, inputs = tracker_of(build.model.graph), noisier(later).inputs[:MINUTE]
    stream, changes = build.stream(), []
    for index, row in enumerate(inputs):
        before = stream.state["tracker.gains"]
        stream.step(row)
        changes += [index] * bool((stream.state["tracker.gains"] != before).any())
    assert {(index + 1) % (node.stride * node.samples) for index in changes} == {PHASES}
    tracked, plain = (
        FloatExecutor(graph).decode(inputs).outputs
        for graph in (build.model.graph, without_tracker(build.model.graph))
    )
    assert (np.abs(tracked - plain).max(axis=1) > 1e-6).argmax() == changes[0] + 1
