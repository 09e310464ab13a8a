from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from implantc.recordings import load_recording
from tests.recordings.writers import neurotask_nwb, refusal, sample, table

COUNTS, VELOCITY = sample()
TRIALS = np.arange(400) // 50 + 1


def session(counts, velocity, animal, number):
    return table(
        counts,
        velocity,
        datasetID=2,
        animal=animal,
        session=number,
        trial_id=TRIALS,
        result=np.array(list("RRFRRRAR"))[TRIALS - 1],
        EventGo_cue=np.arange(400) % 50 == 10,
    )


@pytest.fixture(scope="module", params=["parquet", "nwb", "csv"])
def path(request, tmp_path_factory):
    """Three sessions of different widths. Ours is animal 2's session 1."""
    sessions = [
        session(*sample(channels=12, seed=1), 1, 1),
        session(COUNTS, VELOCITY, 2, 1),
        session(*sample(channels=5, seed=2), 2, 2),
    ]
    frame = pd.concat(sessions, ignore_index=True)
    path = tmp_path_factory.mktemp("a_5_b") / f"2_20_Author_Task.{request.param}"
    if request.param == "parquet":
        frame.assign(task="CO").to_parquet(path, row_group_size=170)
    elif request.param == "csv":
        frame.assign(bin_ms=20).to_csv(path)
    else:
        neurotask_nwb(path, frame.fillna(0), rate=50.0)
    return path


def test_one_session_is_read_without_its_padding(path):
    recording = load_recording(path, animal=2, session="1")
    np.testing.assert_array_equal(recording.inputs, COUNTS)
    np.testing.assert_array_equal(recording.labels, VELOCITY)
    assert (recording.bin_ms, recording.output_names) == (20, ("hand_vel_x", "hand_vel_y"))
    assert recording.trial_starts.tolist() == list(range(0, 400, 50))
    assert not recording.resets.size


def test_the_session_is_never_guessed(path):
    assert "3 sessions. Choose one: --dataset 2 --animal 1 --session 1" in refusal(path)
    assert "2 sessions" in refusal(path, session="1")
    assert "No session matches --animal 3" in refusal(path, animal="3")


def test_results_name_the_trials_to_keep_and_dropped_ones_leave_resets(path):
    recording = load_recording(path, animal=2, session=1, keep_results="R,A")
    np.testing.assert_array_equal(recording.inputs, COUNTS[TRIALS != 3])
    assert recording.resets.tolist() == [100]
    assert "can name A, F, R" in refusal(path, animal=2, session=1, keep_results="X")


def test_windows_around_an_event_are_rebinned_one_by_one(path):
    options = {"align_event": "Go_cue", "before_ms": 20, "after_ms": 60, "rebin_ms": 40}
    recording = load_recording(path, animal=2, session=1, **options)
    windows = COUNTS.reshape(8, 50, 8)[:, 9:13]
    np.testing.assert_array_equal(recording.inputs, windows.reshape(16, 2, 8).sum(1))
    assert recording.resets.tolist() == list(range(2, 16, 2))
    assert "events: EventGo_cue" in refusal(path, animal=2, session=1, align_event="Bump")


@pytest.fixture
def parquet(tmp_path):
    def write(frame, name="1_20_Author_Task", **options):
        frame.to_parquet(tmp_path / f"{name}.parquet", **options)
        return tmp_path / f"{name}.parquet"

    return write


def test_trials_that_were_not_adjacent_are_not_joined(parquet):
    whole = session(COUNTS, VELOCITY, "Han", 1)
    skipping = parquet(whole[whole.trial_id != 4], index=False)
    assert load_recording(skipping, animal="han").resets.tolist() == [150]
    cut = parquet(whole[np.arange(400) % 50 < 30], index=False)
    assert load_recording(cut).resets.tolist() == list(range(30, 240, 30))
    interleaved = whole.assign(session=np.where((whole.index > 70) & (whole.index < 80), 2, 1))
    assert load_recording(parquet(interleaved), session=1).resets.tolist() == [71]


def test_a_silent_neuron_is_not_padding_but_a_partly_missing_one_is_a_fault(parquet):
    frame = session(COUNTS, VELOCITY, 1, 1).assign(Neuron3=0, Neuron8=0)
    assert load_recording(parquet(frame)).channels == 7
    assert load_recording(parquet(frame), default_channels=8).channels == 8
    holed = parquet(frame.assign(Neuron2=frame.Neuron2.where(frame.index != 9)))
    assert "nan in bin 9 of channel Neuron2" in refusal(holed)


def test_other_parquet_files_need_a_clock_or_a_bin_width(parquet):
    frame = table(COUNTS, VELOCITY)
    assert "--bin-ms" in refusal(parquet(frame, "20160927_04_indy"))
    dated = parquet(frame.assign(time=pd.date_range("2024-05-01", periods=400, freq="25ms")), "day")
    assert load_recording(dated).bin_ms == 25
    dated.write_bytes(dated.read_bytes()[:-100])
    assert "truncated" in refusal(dated)


def test_parquet_s_decimals_are_numbers_and_its_lists_are_refused(parquet):
    frame = table(COUNTS, VELOCITY).assign(grip=[Decimal(n) / 4 for n in range(400)])
    grip = load_recording(parquet(frame), behavior="grip")
    np.testing.assert_array_equal(grip.labels[:, 0], np.arange(400) / 4)
    nested = parquet(frame.assign(trial_id=[[1, 2]] * 400))
    assert "holds several values" in refusal(nested, behavior="grip")
