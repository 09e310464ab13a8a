import subprocess
import sys

import numpy as np
import pytest

from implantc.recordings import load_recording
from tests.recordings.writers import nwb, refusal, sample, spike_trains

COUNTS, VELOCITY = sample()
TIMES = 100 + 0.02 * np.arange(400)
TRAINS = spike_trains(COUNTS, 100, 0.02)
AT_50_HZ = {"behavior/hand_vel": {"data": VELOCITY, "rate": 50.0, "starting_time": 100.0}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "day.nwb"


@pytest.mark.parametrize("place", [0, 0.999])
def test_a_spike_on_an_edge_opens_the_later_bin(path, place):
    recording = load_recording(nwb(path, spike_trains(COUNTS, 100, 0.02, place), AT_50_HZ))
    np.testing.assert_array_equal(recording.inputs, COUNTS)
    np.testing.assert_array_equal(recording.labels, VELOCITY)
    assert (recording.bin_ms, recording.channel_names) == (20, tuple("01234567"))


def test_a_late_start_jitter_and_a_gap_in_the_behaviour(path):
    known = np.r_[50:200, 230:400]
    jitter = np.r_[0, np.random.default_rng(0).uniform(-1e-3, 1e-3, len(known) - 1)]
    series = {"behavior/vel": {"data": VELOCITY[known], "timestamps": TIMES[known] + jitter}}
    recording = load_recording(nwb(path, TRAINS, series), bin_ms=20)
    expected = VELOCITY.copy()
    expected[200:230] = np.nan
    np.testing.assert_array_equal(recording.inputs, COUNTS[50:])
    np.testing.assert_array_equal(recording.labels, expected[50:])
    assert not recording.resets.size


def test_time_before_the_spikes_were_recorded_is_left_out(path):
    trains = spike_trains(np.r_[COUNTS[:120] * 0, COUNTS[120:] + 1], 100, 0.02)
    recording = load_recording(nwb(path, trains, AT_50_HZ))
    np.testing.assert_array_equal(recording.labels, VELOCITY[120:])


def test_behaviour_is_averaged_into_wide_bins_and_interpolated_into_narrow_ones(path):
    nwb(path, TRAINS, AT_50_HZ)
    wide, narrow = load_recording(path, bin_ms=100), load_recording(path, bin_ms=5)
    np.testing.assert_array_equal(wide.inputs, COUNTS.reshape(80, 5, 8).sum(1))
    np.testing.assert_allclose(wide.labels, VELOCITY.reshape(80, 5, 2).mean(1), atol=1e-6)
    np.testing.assert_array_equal(narrow.inputs[2::4], COUNTS)
    expected = np.interp(100 + 0.005 * np.arange(1600), TIMES, VELOCITY[:, 0])
    np.testing.assert_allclose(narrow.labels[:, 0], expected, atol=1e-6)


def test_series_are_chosen_by_name_or_container_and_converted(path):
    clock = {"rate": 50.0, "starting_time": 100.0}
    series = {
        "behavior/finger_vel/index": {"data": VELOCITY[:, 0] * 4, "conversion": 0.25, **clock},
        "behavior/finger_vel/thumb": {"data": VELOCITY[:, 1], **clock},
        "behavior/cue": {"data": ["go", "stop"] * 40, "rate": 10.0, "starting_time": 100.0},
    }
    nwb(path, TRAINS, series, unit_columns={"id": range(10, 90, 10)})
    assert "could be cue, finger_vel. Choose" in refusal(path)
    for names in ("finger_vel", "index,thumb"):
        np.testing.assert_array_equal(load_recording(path, behavior=names).labels, VELOCITY)
    cued = load_recording(path, behavior="cue", spikes="units[1:3]", bin_ms=20)
    assert cued.labels[:, 0].tolist() == ([0] * 5 + [1] * 5) * 40
    assert cued.channel_names == ("20", "30")


def test_unobserved_and_invalid_time_is_dropped_with_resets(path):
    intervals = [[[100.0, 108.0]]] * 7 + [[[100.0, 102.0], [103.0, 108.0]]]
    nwb(path, TRAINS, AT_50_HZ, {"obs_intervals": intervals}, invalid=[(106.0, 106.5)])
    recording = load_recording(path)
    np.testing.assert_array_equal(recording.inputs, COUNTS[np.r_[:100, 150:300, 325:400]])
    assert recording.resets.tolist() == [100, 250]
    assert load_recording(path, spikes="units[:7]").resets.tolist() == [300]


def test_trials_give_the_split_results_and_events(path):
    trials = [
        {"start_time": s, "stop_time": s + 1, "go_cue_time": s + 0.5, "result": result}
        for s, result in zip(np.arange(100.0, 108), "RRFRRRAR", strict=True)
    ]
    nwb(path, TRAINS, AT_50_HZ, trials=trials)
    assert load_recording(path).trial_starts.tolist() == list(range(0, 400, 50))
    assert load_recording(path, keep_results="r").segments() == [(0, 100), (100, 250), (250, 300)]
    by_result = load_recording(path, behavior="trials/result", bin_ms=20)
    assert by_result.classes == ("A", "F", "R")
    assert by_result.labels[25::50, 0].tolist() == [2, 2, 1, 2, 2, 2, 0, 2]
    aligned = load_recording(path, align_event="go_cue_time", before_ms=20, after_ms=40)
    np.testing.assert_array_equal(aligned.inputs, COUNTS.reshape(8, 50, 8)[:, 24:28].reshape(-1, 8))


def test_binned_features_with_a_gap_need_no_units_table(path):
    power, rows = np.random.default_rng(0).normal(size=(400, 8)).astype("f4"), np.r_[:100, 150:400]
    series = {"ecephys/band_power": {"data": power[rows], "timestamps": TIMES[rows]}, **AT_50_HZ}
    recording = load_recording(nwb(path, series=series))
    np.testing.assert_array_equal(recording.inputs, power[rows])
    np.testing.assert_array_equal(recording.labels, VELOCITY[rows])
    assert (recording.resets.tolist(), recording.bin_ms) == ([100], 20)


def test_spike_times_in_the_wrong_unit_are_refused(path):
    nwb(path, [train * 1000 for train in TRAINS], AT_50_HZ)
    assert "barely overlap" in refusal(path)
    assert "probably in another unit" in refusal(path, behavior="none")
    np.testing.assert_array_equal(load_recording(path, time_unit="ms").inputs, COUNTS)


def test_a_backward_clock_raw_signals_and_truncation_are_refused(path):
    backwards = {"behavior/vel": {"data": VELOCITY, "timestamps": TIMES[::-1]}}
    assert "clock of vel is not sorted" in refusal(nwb(path, TRAINS, backwards))
    assert "raw signal" in refusal(nwb(path, series={"ecephys/raw": {"data": COUNTS, "rate": 3e4}}))
    path.write_bytes(path.read_bytes()[:-2000])
    assert "truncated" in refusal(path)


def test_nwb_is_read_without_pynwb(path):
    script = (
        "import sys; sys.modules['pynwb'] = sys.modules['hdmf'] = None;"
        "import implantc; print(implantc.load_recording(sys.argv[1]))"
    )
    command = [sys.executable, "-c", script, nwb(path, TRAINS, AT_50_HZ)]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "400 bins of 20 ms, 8 channels, hand_vel[0], hand_vel[1]" in printed


def test_falcon_s_mask_trial_numbers_and_step_in_place_of_a_rate(path):
    mask, clock = np.arange(400) % 100 >= 30, {"rate": 0.02}
    series = {
        "acquisition/OpenLoopKinematicsVelocity": {"data": VELOCITY, **clock},
        "acquisition/TrialNum": {"data": np.arange(400) // 100 + 1.0, **clock},
        "acquisition/eval_mask": {"data": mask, **clock},
    }
    recording = load_recording(nwb(path, spike_trains(COUNTS, 0, 0.02), series))
    np.testing.assert_array_equal(recording.inputs, COUNTS)
    np.testing.assert_array_equal(recording.labels, np.where(mask[:, None], VELOCITY, np.nan))
    assert recording.trial_starts.tolist() == [0, 100, 200, 300]


def test_a_series_that_really_is_slow_keeps_its_rate(path):
    stages = {"behavior/stage": {"data": ["wake", "sleep"], "rate": 0.25, "starting_time": 100.0}}
    recording = load_recording(nwb(path, TRAINS, stages), bin_ms=20)
    assert recording.labels[:, 0].tolist() == [1] * 200 + [0] * 200


def test_a_mask_or_a_neural_signal_is_never_taken_for_behaviour(path):
    series = {
        "acquisition/eval_mask": {"data": TIMES > 101, "timestamps": TIMES},
        "ecephys/lfp": {"data": VELOCITY, "timestamps": TIMES, "channel_conversion": [1.0, 1.0]},
    }
    assert load_recording(nwb(path, TRAINS, series)).labels is None


@pytest.mark.parametrize(
    ("names", "question"),
    [
        (["behavior/vel_x", "behavior/vel_y"], None),
        (["acquisition/emg/biceps", "acquisition/emg/triceps"], None),
        (["behavior/BehavioralTimeSeries/pupil", "behavior/BehavioralTimeSeries/speed"], "/pupil,"),
        (["acquisition/vel", "behavior/vel"], "could be acquisition/vel, behavior/vel"),
    ],
)
def test_a_series_for_each_axis_or_muscle_is_one_behaviour(path, names, question):
    columns = zip(names, VELOCITY.T, strict=True)
    nwb(path, TRAINS, {name: {"data": data, "timestamps": TIMES} for name, data in columns})
    if question:
        assert question in refusal(path)
    else:
        np.testing.assert_array_equal(load_recording(path).labels, VELOCITY)


def test_units_are_picked_by_their_columns(path, capsys):
    columns = {"heldout": np.arange(8) > 5, "quality": ["good", "mua", "noise", "good"] * 2}
    assert load_recording(nwb(path, TRAINS, AT_50_HZ, columns)).channels == 8
    assert "--spikes 'units[heldout=False]'" in capsys.readouterr().err
    for spikes, kept in (("heldout=false", range(6)), ("quality=good,mua", [0, 1, 3, 4, 5, 7])):
        recording = load_recording(path, spikes=f"units[{spikes}]")
        np.testing.assert_array_equal(recording.inputs, COUNTS[:, kept])
    assert "Choose from good, mua, noise" in refusal(path, spikes="units[quality=fine]")
    assert "has no column depth" in refusal(path, spikes="units[depth=3]")


def test_a_unit_that_costs_the_others_their_time_is_named(path, capsys):
    intervals = [[[100.0, 105.0], [103.0, 108.0]]] * 8  # overlapping
    intervals[2] = [[106.0, 108.0]]
    assert load_recording(nwb(path, TRAINS, AT_50_HZ, {"obs_intervals": intervals})).bins == 100
    assert "--spikes 'units[0:2,3:8]'" in capsys.readouterr().err
    assert load_recording(path, spikes="units[0:2,3:8]").bins == 400


def test_binned_crossings_are_preferred_to_a_raw_signal_and_blank_bins_are_a_gap(path):
    wide = np.c_[COUNTS, COUNTS]
    blank = (np.arange(400) // 50 == 2)[:, None]
    series = {
        "acquisition/broadband": {"data": np.tile(COUNTS, (9, 1)), "rate": 3e4},
        "ecephys/crossings": {"data": np.where(blank, np.nan, wide), "timestamps": TIMES},
    }
    recording = load_recording(nwb(path, series=series | AT_50_HZ), behavior="hand_vel")
    np.testing.assert_array_equal(recording.inputs[:, :8], COUNTS[~blank[:, 0]])
    assert recording.resets.tolist() == [100]


def test_conversions_are_pynwb_s_own(path):
    import pynwb

    stored = {"data": COUNTS.astype("i2") - 1, "timestamps": TIMES}
    scales = {"conversion": 0.25, "offset": 3.5, "channel_conversion": np.arange(1, 9) / 3}
    recording = load_recording(nwb(path, series={"ecephys/power": stored | scales}))
    with pynwb.NWBHDF5IO(path) as reader:
        expected = reader.read().processing["ecephys"]["power"].get_data_in_units()
    np.testing.assert_allclose(recording.inputs, expected, rtol=1e-6)


def test_a_numbered_cue_is_a_class_and_a_window_ends_with_its_trial(path):
    trials = [
        {"start_time": s, "stop_time": s + 1, "go_time": s + 0.5, "cue": cue}
        for s, cue in zip((100.0, 102.0, 104.0, 106.0), (3, 1, 2, 1), strict=True)
    ]
    nwb(path, TRAINS, AT_50_HZ, trials=trials)
    cued = load_recording(path, behavior="trials/cue", align_event="go_time", bin_ms=20)
    assert cued.classes == ("1", "2", "3")
    assert cued.labels[:, 0].tolist() == np.repeat([2, 0, 1, 0], 25).tolist()
