import h5py
import numpy as np
import pytest

from implantc.recordings import load_recording
from implantc.support import isolation
from tests.recordings.writers import cells, matlab_73, refusal, sabes


@pytest.mark.parametrize(
    ("name", "channels", "units", "details"),
    [
        ("indy_a", 96, 3, {"seconds": 12}),
        ("indy_b", 96, 5, {"seconds": 9.004, "start": 4644.642, "first_move": True}),
        ("loco_c", 192, 3, {"seconds": 7.5, "start": 1.0}),
        ("loco_d", 192, 5, {"seconds": 10.3, "start": 1249.3}),
    ],
)
def test_inputs_labels_and_split_equal_neurobench(tmp_path, name, channels, units, details):
    from neurobench.datasets import PrimateReaching

    path = sabes(tmp_path / f"{name}.mat", channels=channels, units=units, seed=units, **details)
    theirs = PrimateReaching(tmp_path, name, 1, train_ratio=0.5, bin_width=0.004, download=False)
    ours = load_recording(path)
    np.testing.assert_array_equal(ours.inputs, theirs.samples.numpy().T[: ours.bins])
    np.testing.assert_array_equal(ours.labels, theirs.labels.numpy().T)
    indices = [list(range(part.first_bin, part.first_bin + part.bins)) for part in ours.split()]
    assert indices == [theirs.ind_train, theirs.ind_val, theirs.ind_test]
    assert (ours.protocol, ours.bin_ms, ours.channel_names[1]) == ("neurobench", 4, "M1 002")


@pytest.fixture
def small(tmp_path):
    def write(trains, t=None):
        t = 10 + 0.004 * np.arange(50) if t is None else t
        position = np.c_[np.arange(50.0) ** 2, np.arange(50.0) ** 3]
        spikes = cells([np.array(train, float) for train in trains], (2, 2))
        variables = {
            "t": t,
            "cursor_pos": position,
            "target_pos": position // 500,
            "spikes": spikes,
        }
        return matlab_73(tmp_path / "day.mat", variables)

    return write


TRAINS = [[10.0005, 10.001, 10.19], [10.002], [], [10.1001]]


def test_true_counts_keep_every_spike_in_the_same_bins(small):
    binary, counts = (load_recording(small(TRAINS), protocol=p) for p in ("neurobench", "counts"))
    assert (binary.inputs[2, 0], counts.inputs[2, 0], counts.inputs.sum()) == (1, 3, 5)
    np.testing.assert_array_equal(binary.inputs, counts.inputs > 0)
    assert binary.split().test.first_bin == counts.split().test.first_bin


def test_wider_bins_other_behaviour_and_some_channels_can_be_asked_for(small):
    options = {"protocol": "counts", "behavior": "cursor_pos[0]", "spikes": "spikes[0:1]"}
    recording = load_recording(small(TRAINS), bin_ms=20, **options)
    assert recording.inputs.T.tolist() == [[3, 0, 0, 0, 0, 0, 0, 0, 0, 1]]
    assert recording.labels[0, 0] == 6 and recording.protocol is None


def test_faulty_times_are_refused(small):
    in_ms = small([np.array(train) * 1000 for train in TRAINS])
    assert "barely overlap" in refusal(in_ms)
    assert load_recording(in_ms, time_unit="ms").inputs.sum() == 3
    assert "must step by 0.004" in refusal(small(TRAINS, t=10 + 0.01 * np.arange(50)))


def test_waveforms_are_never_read(tmp_path, monkeypatch):
    path, shapes = sabes(tmp_path / "day.mat", seconds=2, channels=4, units=3), []
    read = h5py.Dataset.__getitem__
    monkeypatch.setattr(isolation, "IS_AVAILABLE", False)  # so that the reads happen here
    monkeypatch.setattr(
        h5py.Dataset, "__getitem__", lambda self, key: shapes.append(self.shape) or read(self, key)
    )
    load_recording(path)
    assert (3, 4) in shapes and (48, 2) not in shapes
