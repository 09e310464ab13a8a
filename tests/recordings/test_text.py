import re

import numpy as np
import pandas as pd
import pytest

from implantc.recordings import load_recording
from implantc.recordings.formats import csv
from tests.recordings.writers import refusal, sample, spike_trains, table

COUNTS, VELOCITY = sample(bins=300)
FRAME = table(COUNTS, VELOCITY, time=np.arange(300) / 50)
CLEAN = FRAME.to_csv(index=False)
HEADER, *ROWS = CLEAN.splitlines()
EUROPEAN = FRAME.to_csv(index=False, sep=";", decimal=",")


def lines(*rows):
    return "\n".join(rows) + "\n"


@pytest.fixture
def saved(tmp_path):
    def write(content, name="day.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(content.encode(encoding))
        return tmp_path / name

    return write


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Monkey I, day 3\n\n" + CLEAN,
    "padded title": "Day;3" + ";" * 9 + "\n" + ";" * 10 + "\n" + EUROPEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "empty rows": lines("", HEADER, "", *ROWS[:230], "," * 10, *ROWS[230:], "", ""),
    "comments": lines("# by hand, 2024", "# " + HEADER, *ROWS[:9], "# a remark", *ROWS[9:]),
    "units row": lines(HEADER, "count," * 8 + "cm/s,cm/s,s", *ROWS),
    "units in names": lines(HEADER.replace("_x", "_x (cm/s)").replace("time", "Time (s)"), *ROWS),
    "upper case": CLEAN.upper(),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "no last newline": CLEAN.rstrip(),
    "index column": FRAME.to_csv(),
    "milliseconds": FRAME.drop(columns="time").assign(time_ms=np.arange(300) * 20).to_csv(),
    "clock times": FRAME.assign(
        time=pd.date_range("2024-05-01", periods=300, freq="20ms")
    ).to_csv(),
    "notes with line breaks": FRAME.assign(notes=["a,\nb", ""] * 150).to_csv(index=False),
    "numbered channels": CLEAN.replace("Neuron", ""),
}


@pytest.mark.parametrize("variant", SAME)
def test_a_table_as_people_save_it_gives_the_clean_result(saved, monkeypatch, variant):
    monkeypatch.setattr(csv, "BATCH_CHARACTERS", 700)
    recording = load_recording(saved(SAME[variant]))
    np.testing.assert_array_equal(recording.inputs, COUNTS)
    np.testing.assert_array_equal(recording.labels, VELOCITY)
    assert (recording.bin_ms, recording.resets.size, len(recording.channel_names)) == (20, 0, 8)


REFUSED = {
    "a word": (lines(HEADER, *ROWS[:250], "x" + ROWS[250][1:]), "Line 252 has 'x' in the column"),
    "a word in row one": (lines(HEADER, "x" + ROWS[0][1:], *ROWS[1:]), "Line 2 has 'x'"),
    "an error cell": (lines(HEADER, *ROWS[:5], "#REF!" + ROWS[5][1:]), "Line 7 has '#REF!'"),
    "units in cells": (lines("time,ch1,ch2", *[f"{t} ms,1,0" for t in range(9)]), "has '0 ms'"),
    "grouped digits": (lines("ch1;ch2;vel", *["0;1;1 204,5"] * 9), "has '1 204,5'"),
    "no first time": (lines("time,unit", ",a", *[f"0.{t},a" for t in range(9)]), "is missing"),
    "a total": (CLEAN + "Total" + ",1" * 10 + "\n", "Line 302 has 'Total'"),
    "a second header": (CLEAN + CLEAN, "Line 302 has '"),
    "an empty count": (
        lines(HEADER, *ROWS[:5], ROWS[5][1:], *ROWS[6:]),
        "bin 5 of channel Neuron1",
    ),
    "a short row": (lines(HEADER, *ROWS[:5], ROWS[5][2:], *ROWS[6:]), "Line 7 has 10 cells"),
    "a cell on the wrong row": (
        lines(HEADER, *ROWS[:250], ROWS[250][2:], "0," + ROWS[251], *ROWS[252:]),
        "Line 252 has 10 cells",
    ),
    "truncation": (CLEAN[:-25], "may be truncated"),
    "an open quote": (CLEAN + '"1', "inside a quotation"),
    "bare decimal commas": (CLEAN.replace(".", ","), "With decimal commas"),
    "two decimal marks": (EUROPEAN.replace("0,02\n", "0.02\n"), "both as 0.02 and as"),
    "thousands": (lines("ch1;ch2", *["1,204;990"] * 5), "could be a decimal mark or a thousands"),
    "repeated names": (CLEAN.replace("Neuron2", "NEURON1"), "More than one column is named"),
    "unsorted": (lines(HEADER, *ROWS[9:], *ROWS[:9]), "time is not sorted"),
    "only a header": (HEADER, "No rows of numbers"),
    "no header": (lines(*ROWS), "Columns 8, 9, 10 of columns hold fractions"),
    "one endless line": ("0," * 600_000, "past the limit"),
    "too wide": (lines(*["0," * 20_000] * 2), "columns are past the limit"),
}


@pytest.mark.parametrize("variant", REFUSED)
def test_a_faulty_table_is_refused_with_its_cause(saved, variant):
    content, message = REFUSED[variant]
    assert message in refusal(saved(content))


def test_another_encoding_is_named(saved):
    assert "CSV UTF-8" in refusal(saved(CLEAN, encoding="utf-16"))


def test_bare_counts_keep_their_first_row_and_lose_a_numbered_header(saved):
    for header in (False, True):
        path = saved(pd.DataFrame(COUNTS).to_csv(index=header, header=header))
        np.testing.assert_array_equal(load_recording(path, bin_ms=4).inputs, COUNTS)


def test_columns_are_picked_by_name_group_or_pattern(saved):
    frame = FRAME.rename(columns=lambda name: re.sub(r"Neuron([5-8])", r"PMd\1", name))
    path = saved(frame.to_csv())
    for spikes, behavior in (("Neuron,PMd", "hand_vel"), ("*", "hand_vel_x,HAND_VEL_Y")):
        recording = load_recording(path, spikes=spikes, behavior=behavior)
        np.testing.assert_array_equal(
            np.c_[recording.inputs, recording.labels], np.c_[COUNTS, VELOCITY]
        )
    assert "The spikes could be Neuron" in refusal(path, behavior="hand_vel")


def test_missing_labels_and_text_classes(saved):
    frame = FRAME.assign(
        cue=["go", "Stop", ""] * 100, hand_vel_x=FRAME.hand_vel_x.where(FRAME.time > 5)
    )
    path = saved(frame.to_csv(index=False))
    assert np.isnan(load_recording(path, behavior="hand_vel").labels).sum() == 251
    cued = load_recording(path, behavior="cue")
    assert cued.classes == ("go", "Stop")
    np.testing.assert_array_equal(cued.labels[:3, 0], [0, 1, np.nan])


def spike_list(names=range(8), scale=1):
    trains = spike_trains(COUNTS, 0, 0.02)
    rows = [
        (time * scale, name) for name, train in zip(names, trains, strict=True) for time in train
    ]
    return pd.DataFrame(rows, columns=["time", "channel"])


@pytest.mark.parametrize("order", ["time", "channel"])
def test_spike_times_are_binned_beside_a_behaviour_file(saved, order):
    names = [f"e{number}" for number in range(6, 14)]
    path = saved(spike_list(names).sort_values(order, kind="stable").to_csv(index=False))
    hand = saved(FRAME[["time", "hand_vel_x", "hand_vel_y"]].to_csv(index=False), "hand.csv")
    recording = load_recording(path, behavior_file=hand)
    np.testing.assert_array_equal(
        np.c_[recording.inputs, recording.labels], np.c_[COUNTS, VELOCITY]
    )
    assert recording.channel_names == tuple(names)
    np.testing.assert_array_equal(load_recording(path, bin_ms=20).inputs, COUNTS)


def test_a_list_of_spikes_may_carry_counts_and_lack_a_silent_channel(saved):
    counted = spike_list().query("channel != 3").value_counts(sort=False).reset_index()
    path = saved(counted.sort_values("time").to_csv(index=False))
    recording = load_recording(path, bin_ms=20)
    np.testing.assert_array_equal(recording.inputs, np.delete(COUNTS, 3, axis=1))
    assert recording.from_spike_list and recording.channel_names == tuple("0124567")


def test_spike_times_may_have_a_column_for_each_unit(saved):
    trains = spike_trains(COUNTS > 0, 0, 0.02)
    frame = pd.DataFrame({f"unit{i}": pd.Series(train) for i, train in enumerate(trains)})
    recording = load_recording(saved(frame.to_csv(index=False)), bin_ms=20)
    np.testing.assert_array_equal(recording.inputs, COUNTS > 0)


def test_a_long_table_of_samples_is_not_taken_for_spikes(saved):
    samples = FRAME.filter(regex="time|Neuron").melt("time", var_name="channel")
    assert "samples and not spikes" in refusal(saved(samples.to_csv(index=False)))


def test_faulty_spike_times_are_refused(saved):
    in_ms = saved(spike_list(scale=1000).to_csv(index=False))
    assert "probably in another unit" in refusal(in_ms)
    np.testing.assert_array_equal(load_recording(in_ms, time_unit="ms").inputs, COUNTS)
    assert "--behavior-file" in refusal(in_ms, time_unit="ms", behavior="vel")
