"""Trials in struct arrays, cells and 3-D arrays, and MATLAB's objects beside them."""

import struct
from itertools import permutations

import matio
import numpy as np
import pandas as pd
import pytest
from scipy import io

from implantc import inspect, load_recording
from tests.needs import shared
from tests.recordings.writers import cells, matlab, refusal, sample, spike_trains, structs

COUNTS, VELOCITY = sample()
STARTS = [0, 50, 120, 200, 260, 330]
SPIKES, MOVES = (np.split(values * 1.0, STARTS[1:]) for values in (COUNTS, VELOCITY))
EQUAL_SPIKES, EQUAL_MOVES = COUNTS.reshape(10, 40, 8), VELOCITY.reshape(10, 40, 2)


@pytest.fixture(params=["v7", "v7.3"])
def mat(request, tmp_path):
    return lambda **variables: matlab(tmp_path / "day.mat", variables, request.param)


@pytest.fixture
def npz(tmp_path):
    def write(**variables):
        np.savez(tmp_path / "day.npz", **variables)
        return tmp_path / "day.npz"

    return write


def assert_is_sample(recording, starts=STARTS):
    np.testing.assert_array_equal(recording.inputs, COUNTS)
    np.testing.assert_allclose(recording.labels, VELOCITY, atol=1e-6)
    assert recording.bin_ms == 20
    assert recording.resets.tolist() == list(starts[1:])


def test_a_struct_array_of_trials_with_all_that_a_lab_keeps_in_it(mat):
    guide = np.c_[[1, 1, 2, 4, 5, 5, 7, 9], [1, 2, 1, 1, 1, 2, 1, 1]] * 1.0
    path = mat(
        trial_data=structs(
            monkey=["C"] * 6,
            bin_size=[0.02] * 6,
            trial_id=range(6),
            result=list("RRFRRR"),
            target_direction=[0.0, 1.57] * 3,
            idx_go=[11.0] * 6,
            vel=MOVES,
            vel_names=[cells(["vx", "vy"])] * 6,
            M1_spikes=SPIKES,
            M1_unit_guide=[guide] * 6,
        )
    )
    recording = load_recording(path)
    assert_is_sample(recording)
    assert recording.trial_starts.tolist() == STARTS and recording.output_names == ("vx", "vy")
    assert recording.channel_names[:3] == ("1.1", "1.2", "2.1")
    cued = load_recording(path, behavior="target_direction", keep_results="R")
    assert cued.classes == ("0", "1.57") and cued.bins == 320
    assert cued.labels[cued.trial_starts, 0].tolist() == [0, 1, 1, 0, 1]
    aligned = load_recording(path, align_event="idx_go", after_ms=0)
    np.testing.assert_array_equal(aligned.inputs, COUNTS[np.add(STARTS, 10)])


def test_a_grid_of_trials_with_time_along_the_columns_and_an_empty_one(mat):
    spikes, moves = ([*(part.T for part in parts), [], []] for parts in (SPIKES, MOVES))
    path = mat(trial=structs(spikes=spikes, handPos=moves, trialId=range(8)).reshape(4, 2))
    assert_is_sample(load_recording(path, bin_ms=20))


def test_a_field_called_label_is_the_trial_s_and_epoch_is_no_list_of_channels(mat):
    path = mat(R=structs(spikes=SPIKES, label=["go", "stop"] * 3), bin_ms=20)
    assert load_recording(path).labels[STARTS, 0].tolist() == [0, 1] * 3
    for name in ("labels", "epoch"):
        path = mat(R=structs(spikes=SPIKES, **{name: [m[:, 0] for m in MOVES]}), bin_ms=20)
        np.testing.assert_array_equal(load_recording(path).labels, VELOCITY[:, :1])


def test_cells_of_trials_are_read_however_they_are_wrapped(mat):
    times = [0.02 * np.arange(len(part)) for part in SPIKES]
    assert_is_sample(load_recording(mat(X=cells(SPIKES), Y=cells(MOVES), t=cells(times))))
    each = [{"spikes": spikes, "vel": vel} for spikes, vel in zip(SPIKES, MOVES, strict=True)]
    assert_is_sample(load_recording(mat(data=cells([cells(each)])), bin_ms=20))
    assert_is_sample(load_recording(mat(data=cells([COUNTS, VELOCITY, "day 1"])), bin_ms=20), [0])


def test_trials_whose_clock_runs_on_need_no_reset(mat):
    times = np.split(5 + 0.02 * np.arange(400) + (np.arange(400) >= 200), STARTS[1:])
    assert_is_sample(load_recording(mat(R=structs(spikes=SPIKES, vel=MOVES, t=times))), [0, 200])


def test_behaviour_that_is_faster_in_each_trial_is_averaged(mat):
    fast = [np.repeat(part, 4, axis=0) for part in MOVES]
    times = [0.005 * np.arange(len(part)) for part in fast]
    path = mat(R=structs(spikes=SPIKES, vel=fast, vel_t=times), bin_ms=20)
    assert_is_sample(load_recording(path))


def test_trials_that_do_not_pair_are_refused(mat):
    short = [*MOVES[:2], MOVES[2][1:], *MOVES[3:]]
    path = mat(R=structs(spikes=SPIKES, vel=short), bin_ms=20)
    assert "R.vel has 79 bins in trial 3, but the spikes have 80" in refusal(path)
    guides = [np.arange(8.0)] * 5 + [np.arange(8.0)[::-1]]
    path = mat(R=structs(spikes=SPIKES, vel=MOVES, channels=guides), bin_ms=20)
    assert "R.channels differs between trials" in refusal(path)


def test_spike_times_in_each_trial_are_binned_on_its_clock(mat):
    trains = [spike_trains(part.astype(int), -0.1, 0.02) for part in SPIKES]
    times = [-0.1 + 0.02 * np.arange(len(part)) for part in SPIKES]
    units = [structs(spikeTimes=each) for each in trains]
    assert_is_sample(load_recording(mat(R=structs(unit=units, vel=MOVES, t=times))))
    grid = cells([train for each in trains for train in each], (6, 8))
    assert_is_sample(load_recording(mat(spikes=grid.T, vel=cells(MOVES), t=cells(times))))
    owners = [np.repeat(np.arange(8.0), [*map(len, each)]) for each in trains]
    listed = structs(spike_times=map(np.concatenate, trains), unit=owners, vel=MOVES, t=times)
    assert_is_sample(load_recording(mat(R=listed)))
    cued = load_recording(mat(spikes=grid, target=np.array([1.0, 2] * 3)), bin_ms=20)
    assert cued.classes == ("1", "2") and cued.labels[cued.trial_starts, 0].tolist() == [0, 1] * 3
    np.testing.assert_array_equal(cued.inputs.sum(0), COUNTS.sum(0))


def test_a_struct_array_of_units(mat):
    trains, times = spike_trains(COUNTS, 3, 0.02), 3 + 0.02 * np.arange(400)
    waves = [np.ones((len(train), 4)) for train in trains]
    quality = ["good", "mua"] * 4
    units = structs(ts=trains, waveforms=waves, chan=range(11, 19), quality=quality)
    path = mat(units=units, kin={"vel": VELOCITY, "t": times})
    recording = load_recording(path)
    assert_is_sample(recording, [0])
    assert recording.channel_names == tuple(map(str, range(11, 19)))
    assert load_recording(path, spikes="units.ts[quality=mua]").channel_names[:2] == ("12", "14")
    unnamed = mat(data=structs(times=trains, electrode=range(8)), vel=VELOCITY, t=times)
    assert_is_sample(load_recording(unnamed), [0])
    binned = mat(neuron=structs(counts=COUNTS.T), vel=VELOCITY, t=times)
    assert_is_sample(load_recording(binned), [0])


def test_the_units_of_each_channel_may_be_cells_within_cells(mat):
    trains = spike_trains(COUNTS, 3, 0.02)
    nested = [cells([t[::2], t[1::2]] if i % 2 else [t]) for i, t in enumerate(trains)]
    path = mat(spikes=cells(nested), vel=VELOCITY, t=3 + 0.02 * np.arange(400))
    assert_is_sample(load_recording(path), [0])


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_axes_of_a_3d_array_follow_from_its_behaviour(npz, order):
    path = npz(X=EQUAL_SPIKES.transpose(order), Y=EQUAL_MOVES.transpose(order), bin_ms=20)
    assert_is_sample(load_recording(path), range(0, 400, 40))
    labels = np.array([3, 5] * 5)
    rates = np.random.default_rng(0).uniform(1, 20, (6, 8))[labels, None].repeat(40, axis=1)
    counts = np.random.default_rng(1).poisson(rates)
    cued = load_recording(npz(X=counts.transpose(order), y=labels, bin_ms=20))
    np.testing.assert_array_equal(cued.inputs, counts.reshape(400, 8))
    assert cued.classes == ("3", "5") and cued.labels[::40, 0].tolist() == [0, 1] * 5


def test_a_3d_array_with_a_label_for_each_bin_padding_or_no_clue(npz):
    speed = load_recording(npz(spikes=EQUAL_SPIKES, speed=EQUAL_MOVES[..., 0], bin_ms=20))
    np.testing.assert_array_equal(speed.labels, VELOCITY[:, :1])
    padded = np.where(np.arange(40)[:, None] < 30, EQUAL_SPIKES, np.nan)
    trimmed = load_recording(npz(spikes=padded, vel=EQUAL_MOVES, bin_ms=20))
    np.testing.assert_array_equal(trimmed.inputs, EQUAL_SPIKES[:, :30].reshape(300, 8))
    noise = npz(spikes=EQUAL_SPIKES, bin_ms=20)
    assert "as in --axes" in refusal(noise)
    np.testing.assert_array_equal(load_recording(noise, axes="trials,bins,channels").inputs, COUNTS)


def test_real_runs_of_band_power_are_the_stream_that_they_were_cut_from():
    path = shared("data/recordings/fingers_sbp.mat")
    runs = load_recording(path, spikes="bY_test", behavior="bX_test", bin_ms=32)
    stream = load_recording(path, spikes="Y_test", behavior="X_test", bin_ms=32)
    np.testing.assert_array_equal(runs.inputs, stream.inputs[:6700])
    np.testing.assert_array_equal(runs.labels, stream.labels[:6700])


def test_strings_datetimes_and_tables_are_read(mat):
    text = np.dtypes.StringDType()
    moments = np.datetime64("2024-05-01T10:00") + np.arange(400) * np.timedelta64(20, "ms")
    names = np.array([f"e{index}" for index in range(8)], text)
    data = {"spikes": COUNTS, "vel": VELOCITY, "time": moments, "chan_names": names}
    recording = load_recording(mat(data=data, subject=np.array(["Indy"], text)))
    assert_is_sample(recording, [0])
    assert recording.channel_names == tuple(names)
    frame = pd.DataFrame(
        np.c_[COUNTS, VELOCITY], columns=[*(f"ch{i}" for i in range(8)), "vx", "vy"]
    )
    assert_is_sample(load_recording(mat(T=frame.assign(t=np.arange(400) / 50))), [0])
    timetable = frame.set_axis(pd.to_timedelta(np.arange(400) * 20, "ms"))
    assert_is_sample(load_recording(mat(T=timetable)), [0])
    cued = mat(T=frame.assign(cue=pd.Categorical(["go", "stop"] * 200)))
    assert load_recording(cued, behavior="cue", bin_ms=20).classes == ("go", "stop")


def with_object(path, matlab_class):
    """Append an object whose contents are not in the file."""

    def tagged(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    words = struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1)
    handle = tagged(6, struct.pack("<II", 13, 0)) + tagged(5, struct.pack("<ii", 6, 1))
    head = tagged(6, struct.pack("<II", 17, 0))
    head += b"".join(tagged(1, text) for text in (b"thing", b"MCOS", matlab_class))
    body = tagged(14, handle + tagged(1, b"") + tagged(6, words))
    path.write_bytes(path.read_bytes() + tagged(14, head + body))
    return path


def test_what_is_unread_is_listed_and_stops_a_guess_by_size(tmp_path, npz):
    path = tmp_path / "day.mat"
    io.savemat(path, {"A": COUNTS, "vel": VELOCITY, "bin_ms": 20, "unused": np.zeros((0, 0))})
    assert_is_sample(load_recording(with_object(path, b"string")), [0])
    contents = inspect(path)["contents"]
    assert "string, not read" in contents["thing"] and "unused" in contents
    assert matio.whosmat(path).keys() == contents.keys()
    io.savemat(path, {"A": COUNTS, "vel": VELOCITY, "bin_ms": 20})
    assert "thing (1 x 1 Session, not read)" in refusal(with_object(path, b"Session"))
    assert_is_sample(load_recording(path, spikes="A"), [0])
    assert "pickled" in refusal(npz(A=COUNTS, st=cells([[1], [2, 3]]), bin_ms=20))
    io.savemat(path, {"A": COUNTS, "st": cells(spike_trains(COUNTS, 0, 0.02)), "bin_ms": 20})
    assert "could be A (400 x 8 uint8), st" in refusal(path)
