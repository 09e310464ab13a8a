"""What a file says of its channels is kept, and a later file is read as the first was."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import io

from implantc.recordings import load_recording
from tests.needs import shared
from tests.recordings.writers import cells, nwb, refusal, sample, spike_trains, table

COUNTS, VELOCITY = sample()
OTHER = sample(seed=1)[0]
TIMES = 0.02 * np.arange(400)


@pytest.fixture
def mat(tmp_path):
    def write(**variables):
        io.savemat(tmp_path / "day.mat", variables)
        return tmp_path / "day.mat"

    return write


def as_first(path, **options):
    """Return the defaults that a model of this file gives."""
    first = load_recording(path, **options)
    return {
        "default_bin_ms": first.bin_ms,
        "default_channels": first.channels,
        "default_outputs": first.output_names,
        "default_read_as": replace(first.read_as, features=first.is_continuous),
    }


def test_the_variables_are_remembered_and_the_user_s_word_wins(mat):
    path = mat(spikes=COUNTS, sbp=OTHER, vel=VELOCITY, pos=-VELOCITY, t=TIMES)
    model = as_first(path, spikes="sbp", behavior="pos")
    later = load_recording(path, **model)
    np.testing.assert_array_equal(np.c_[later.inputs, later.labels], np.c_[OTHER, -VELOCITY])
    np.testing.assert_array_equal(load_recording(path, spikes="spikes", **model).inputs, COUNTS)
    assert "trained on sbp, which this file lacks" in refusal(mat(spikes=COUNTS, t=TIMES), **model)
    assert "decodes pos" in refusal(mat(sbp=OTHER, vel=VELOCITY, t=TIMES), **model)


def test_only_the_same_signal_stands_in_for_a_missing_variable(mat, tmp_path):
    series = {"behavior/hand_vel": {"data": VELOCITY, "rate": 50.0}}
    units = nwb(tmp_path / "day.nwb", spike_trains(COUNTS, 0, 0.02), series)
    for name in ("spikes", "obsNt", "M1_spikes"):
        model = as_first(mat(**{name: COUNTS}, vel=VELOCITY, t=TIMES))
        np.testing.assert_array_equal(load_recording(units, **model).inputs, COUNTS)
    assert "trained on M1_spikes" in refusal(mat(PMd_spikes=OTHER, t=TIMES), **model)
    model = as_first(mat(M1={"spikes": COUNTS}, PMd={"spikes": OTHER}, t=TIMES), spikes="M1.spikes")
    assert "trained on M1.spikes" in refusal(mat(PMd={"spikes": OTHER}, t=TIMES), **model)
    assert "trained on M1.spikes" in refusal(units, **model)
    model = as_first(mat(spikes=COUNTS, t=TIMES))
    assert "trained on spikes" in refusal(mat(lfp=OTHER, t=TIMES), **model)
    assert "holds fractions" in refusal(mat(spikes=COUNTS / 3, t=TIMES), **model)


def test_features_rebinning_and_units_are_remembered(mat):
    model = as_first(mat(spikes=COUNTS), bin_ms=10, features=True, rebin_ms=20)
    later = load_recording(mat(spikes=OTHER), **model)
    np.testing.assert_array_equal(later.inputs, OTHER.reshape(200, 2, 8).mean(1))
    assert "mean of counts in 10 ms" in refusal(mat(spikes=OTHER, bin_ms=20), **model)
    in_ms = mat(spikes=cells(spike_trains(COUNTS, 0, 20)), vel=VELOCITY, t=TIMES * 1000)
    model = as_first(in_ms, time_unit="ms")
    np.testing.assert_array_equal(load_recording(in_ms, **model).inputs, COUNTS)
    in_hz = mat(rates=COUNTS * 50, t=TIMES)
    np.testing.assert_array_equal(load_recording(in_hz, **model).inputs, COUNTS)
    np.testing.assert_array_equal(load_recording(in_hz, default_channels=8).inputs, COUNTS * 50)


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({}, None),
        ({"channels": np.arange(8.0)}, "0 1 2 3 4 5 6 7"),
        ({"channels": np.arange(7)}, None),
        ({"bad_channels": np.arange(8)}, None),
        ({"elec": [4, 4, 5, 6, 7, 7, 7, 9]}, "4 4.2 5 6 7 7.2 7.3 9"),
        ({"chan": [4, 4, 5, 5, 6, 6, 7, 7], "unit": [0, 1] * 4}, "4 4.1 5 5.1 6 6.1 7 7.1"),
        ({"unit_ids": np.arange(8), "channels": np.arange(8, 0, -1)}, "8 7 6 5 4 3 2 1"),
        ({"meta": {"channels": np.arange(2, 10)}}, "2 3 4 5 6 7 8 9"),
    ],
)
def test_channels_have_the_names_that_the_file_gives_and_no_others(mat, lists, expected):
    found = load_recording(mat(spikes=COUNTS, vel=VELOCITY, t=TIMES, **lists)).channel_names
    assert found == (expected and tuple(expected.split()))


def test_two_arrays_each_keep_their_own_numbers(mat):
    ids = np.arange(1, 9)
    path = mat(M1_spikes=COUNTS, M1_chans=ids, PMd_spikes=OTHER, PMd_chans=ids[::-1], t=TIMES)
    assert load_recording(path, spikes="PMd_spikes").channel_names == tuple("87654321")
    assert load_recording(path, spikes="*spikes").channel_names[7:9] == (
        "m1_spikes 8",
        "pmd_spikes 8",
    )


def test_no_column_of_counts_is_dropped_unnamed(tmp_path, capsys):
    frame = table(COUNTS, VELOCITY, time=TIMES).rename(columns=lambda n: n.replace("Neuron", "ch"))
    frame.rename(columns={"ch3": "chan3"}).to_csv(path := tmp_path / "day.csv")
    np.testing.assert_array_equal(load_recording(path).inputs, COUNTS)
    frame.rename(columns={"ch8": "PMd1"}).to_csv(path)
    assert "--spikes ch,PMd1" in refusal(path, behavior="hand_vel")
    frame.assign(ch2="1 spike").to_csv(path)
    assert "ch2 holds text" in refusal(path, behavior="hand_vel")
    frame.rename(columns={"ch8": "spare"}).to_csv(path)
    assert load_recording(path, behavior="hand_vel").channels == 7
    assert "Not among the inputs: spare" in capsys.readouterr().err


def test_real_rates_whose_list_of_ids_lacks_two_silent_electrodes():
    path = shared("data/days/jango_20160711.mat")
    recording = load_recording(path, behavior="emgdatabin")
    rates = io.loadmat(path)["binnedData"]["spikeratedata"].item()
    np.testing.assert_array_equal(recording.inputs, rates / 20)
    assert recording.channel_names == tuple(map(str, range(1, 97)))
    assert (recording.bin_ms, recording.output_names[:2]) == (50, ("FCRr", "FCUu"))
