"""Channels, behaviour columns and classes keep their identity."""

from dataclasses import replace

import numpy as np
import pytest

from implantc.recordings import from_arrays, rebin
from implantc.recordings.matching import matched_to, read_alike
from implantc.recordings.read_as import ReadAs
from implantc.support.errors import InputError

RANDOM = np.random.default_rng(0)
COUNTS, VELOCITY = RANDOM.poisson(2, (200, 12)), RANDOM.normal(size=(200, 2))


def spike_list(ids):
    """Column i of COUNTS is the unit whose id is i."""
    recording = from_arrays(COUNTS[:, ids], bin_ms=20, channel_names=map_ids(ids))
    return replace(recording, from_spike_list=True)


def map_ids(ids, form="{}"):
    return [form.format(each) for each in ids]


@pytest.mark.parametrize("form", ["{}", "{}.0", "{:03}", "b'{}'", "Ch_{:02}", "elec{}"])
def test_a_channel_is_found_however_its_number_is_spelled(form):
    order = RANDOM.permutation(12)
    recording = from_arrays(COUNTS[:, order], bin_ms=20, channel_names=map_ids(order, form))
    matched = matched_to(recording, 20, 10, map_ids(range(10), "ch{}"))
    np.testing.assert_array_equal(matched.inputs, COUNTS[:, :10])
    assert "which the model does not know" in matched.notes[-1]


@pytest.mark.parametrize(("own", "wanted"), [("M1 {}", "PMd {}"), ("unit{}", "ch{}")])
def test_channels_with_other_names_are_refused(own, wanted):
    recording = from_arrays(COUNTS, bin_ms=20, channel_names=map_ids(range(12), own))
    with pytest.raises(InputError, match="lacks the model's channels"):
        matched_to(recording, 20, 12, map_ids(range(12), wanted))


def test_a_unit_without_spikes_is_silent_but_a_missing_column_is_refused(capsys):
    recording, wanted = spike_list([1, 2, 3, 5, 6, 7, 8, 9]), map_ids(range(1, 9))
    matched = matched_to(recording, 20, 8, wanted)
    np.testing.assert_array_equal(matched.inputs, COUNTS[:, 1:9] * (np.arange(1, 9) != 4))
    assert "no spikes on channel 4" in capsys.readouterr().err
    assert matched_to(matched, 20, 8, wanted).notes == matched.notes
    with pytest.raises(InputError, match="lacks the model's channels 4"):
        matched_to(replace(recording, from_spike_list=False), 20, 8, wanted)


@pytest.mark.parametrize(
    ("ids", "message"),
    [([0, 1, 2, 4, 5, 6, 7], "count from another number"), ([6, 7, 8, 9, 10, 11], "lacks")],
)
def test_another_set_of_ids_is_refused(ids, message):
    with pytest.raises(InputError, match=message):
        matched_to(spike_list(ids), 20, 8, map_ids(range(1, 9)))


def test_ids_are_placed_for_a_model_without_names_only_if_their_start_is_plain():
    matched = matched_to(spike_list([1, 2, 4, 5]), 20, 5)
    np.testing.assert_array_equal(matched.inputs, COUNTS[:, 1:6] * [1, 1, 0, 1, 1])
    with pytest.raises(InputError, match="4 channels"):
        matched_to(spike_list([1, 2, 3, 4]), 20, 5)


@pytest.mark.parametrize(
    ("own", "wanted", "order"),
    [
        (["VelY", "VelX"], ["vel_x", "vel_y"], [1, 0]),
        (["cursorVelocityY", "cursorVelocityX"], ["vel_x", "vel_y"], [1, 0]),
        (["pos_x", "pos_y"], ["vel_x", "vel_y"], None),
        (None, ["vel_x", "vel_y"], [0, 1]),
        (["vx", "vy"], ["output0", "output1"], [0, 1]),
        (["vel_x", "vel_y"], ["handVel[0]", "handVel[1]"], [0, 1]),
        (["vy", "vx"], ["vel_x", "vel_y"], None),
        (["vel_y", "speed"], ["vel_x", "vel_y"], None),
        (["handPos[0]", "handPos[1]"], ["vel[0]", "vel[1]"], None),
        (["kin[0]", "kin[1]"], ["kin[2]", "kin[3]"], None),
    ],
)
def test_behaviour_columns_pair_by_position_only_without_names(own, wanted, order):
    recording = from_arrays(COUNTS, VELOCITY, bin_ms=20, output_names=own)
    if order is None:
        with pytest.raises(InputError, match="--ignore-behavior-names"):
            matched_to(recording, 20, 12, None, wanted)
    else:
        labels = matched_to(recording, 20, 12, None, wanted).labels
        np.testing.assert_array_equal(labels, recording.labels[:, order])


def test_common_spellings_stay_apart_and_a_slip_is_mended(capsys):
    words = np.tile(["s", "S", "i", "i:", "up"], 40).astype("U4")
    words[4] = "Up."
    recording = from_arrays(COUNTS, words, bin_ms=20)
    found = np.array(recording.classes)[recording.labels[:, 0].astype(int)]
    np.testing.assert_array_equal(found, np.tile(["s", "S", "i", "i:", "up"], 40))
    said = capsys.readouterr().err
    assert "s, S are separate classes" in said and "Up. is read as the class up" in said
    alone = from_arrays(COUNTS, np.tile(["S", "i:"], 100), bin_ms=20)
    matched = matched_to(alone, 20, 12, None, ["s", "S", "i", "i:"])
    assert matched.labels[:2, 0].tolist() == [1, 3]
    with pytest.raises(InputError, match="has the class S"):
        matched_to(recording, 20, 12, None, ["s", "i", "i:", "up"])


def test_a_rare_spelling_that_is_a_known_class_is_kept():
    words = ["S"] + ["s"] * 199
    assert from_arrays(COUNTS, words, bin_ms=20, classes=["s", "S"]).labels[:2, 0].tolist() == [
        1,
        0,
    ]
    assert from_arrays(COUNTS, words, bin_ms=20, classes=["t", "S"]).labels[:2, 0].tolist() == [
        1,
        1,
    ]


def test_classes_with_other_names_are_refused_and_numbers_are_positions():
    recording = from_arrays(COUNTS, np.tile(["fist", "open"], 100), bin_ms=20)
    for names in (["left", "right"], ["0", "1", "2"]):
        with pytest.raises(InputError, match="has the class fist, open"):
            matched_to(recording, 20, 12, None, names)
    numbered = from_arrays(COUNTS, np.arange(200) % 2, bin_ms=20, classes=True)
    matched = matched_to(numbered, 20, 12, None, ["up", "down", "rest"])
    assert (matched.classes[1], matched.labels[1, 0]) == ("down", 1)


def test_inputs_that_were_read_another_way_are_refused_or_named(capsys):
    counts = replace(from_arrays(COUNTS, bin_ms=20), read_as=ReadAs(spikes="spikes"))
    with pytest.raises(InputError, match="Pass --spikes 'sbp'"):
        read_alike(replace(counts, passed_over=("sbp", "vel")), ReadAs(spikes="sbp"), 12)
    with pytest.raises(InputError, match="--features"):
        read_alike(rebin(counts, 40), ReadAs(features=True), 12)
    assert read_alike(counts, ReadAs(spikes="sbp", features=True), 12).is_continuous
    said = capsys.readouterr().err
    assert "the model's were sbp" in said and "was read as counts" in said


@pytest.mark.parametrize("starts", [range(0, 32, 4), range(168, 200, 4), [0, 4, 8, 12, 190, 195]])
def test_trials_that_cover_part_of_a_file_starve_no_part(starts):
    recording = from_arrays(COUNTS, VELOCITY, bin_ms=20, trial_starts=starts)
    assert [part.bins for part in recording.split()] == [100, 50, 50]


def test_labels_that_only_the_trials_have_reach_every_part():
    labels = np.where(np.arange(200)[:, None] < 32, VELOCITY, np.nan)
    recording = from_arrays(COUNTS, labels, bin_ms=20, trial_starts=range(0, 32, 4))
    assert [part.first_bin for part in recording.split()] == [0, 16, 24]
