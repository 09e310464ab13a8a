"""One recording in every format and layout, shuffled and renamed, runs the same or is refused."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from scipy import io

import implantc
from implantc.support.errors import InputError
from tests.recordings.writers import cells, kilosort, matlab, matlab_73, spike_trains, structs

BINS, TRIALS = 600, 6
TIMES = 0.02 * np.arange(BINS)


@dataclass(frozen=True)
class Day:
    counts: np.ndarray
    ids: np.ndarray
    behavior: dict  # columns by name

    @property
    def trains(self):
        return spike_trains(self.counts, 0, 0.02)

    @property
    def owners(self):
        return np.repeat(self.ids, self.counts.sum(0))

    @property
    def frame(self):
        channels = {f"ch{id}": column for id, column in zip(self.ids, self.counts.T, strict=True)}
        return pd.DataFrame({"time": TIMES, **channels, **self.behavior})

    def arrays(self, trials=None):
        """The clock and the behaviour, as one matrix with names if it has several columns."""
        found = {"t": TIMES, **self.behavior}
        if len(self.behavior) > 1:
            found = {"t": TIMES, "kin": np.column_stack([*self.behavior.values()])}
        found = {name: (trials or np.asarray)(values) for name, values in found.items()}
        return found | ({"kin_names": list(self.behavior)} if "kin" in found else {})


def split(values):
    return cells(np.split(values, TRIALS))


def stacked(values):
    return values.reshape(TRIALS, BINS // TRIALS, *values.shape[1:])


def npz(path, **variables):
    np.savez(path / "day.npz", **variables)
    return path / "day.npz", {}


def mat(path, write=io.savemat, **variables):
    def saved(value):
        is_text = np.asarray(value).dtype.kind == "U"
        return cells([str(text) for text in value]) if is_text else value

    def inner(value):
        is_cells = getattr(value, "dtype", None) == np.dtype(object)
        return cells([saved(cell) for cell in value.flat]) if is_cells else saved(value)

    write(path / "day.mat", {name: inner(value) for name, value in variables.items()})
    return path / "day.mat", {}


def hand(path, day):
    pd.DataFrame({"time": TIMES, **day.behavior}).to_csv(path / "hand.csv", index=False)
    return {"behavior_file": path / "hand.csv"}


def saved_table(path, frame, ending):
    getattr(frame, f"to_{ending}")(path / f"day.{ending}", index=False)
    return path / f"day.{ending}", {}


def nwb(path, day, layout):
    import pynwb

    file = pynwb.NWBFile("synthetic", "test", datetime(2020, 1, 1, tzinfo=UTC))
    group = file.create_electrode_group("array", "array", "M1", file.create_device("array"))
    for id in sorted(day.ids):
        file.add_electrode(group=group, location="M1", id=int(id))
    rows = np.argsort(np.argsort(day.ids)).tolist()
    if layout == "series":
        region = file.create_electrode_table_region(rows, "all")
        series = {"data": day.counts, "electrodes": region, "rate": 50.0}
        file.add_acquisition(pynwb.ecephys.ElectricalSeries(name="ThresholdCrossings", **series))
    elif layout == "unit_name":
        file.add_unit_column("unit_name", "name")
    for train, id, row in zip(day.trains, day.ids, rows, strict=True):
        named = {"unit_name": f"elec{id}", "electrodes": [row], "id": int(id)}
        if layout in named:
            file.add_unit(spike_times=train, **{layout: named[layout]})
    for name, values in day.behavior.items():
        file.add_acquisition(pynwb.TimeSeries(name=name, data=values.tolist(), unit="", rate=50.0))
    with pynwb.NWBHDF5IO(path / "day.nwb", "w") as writer:
        writer.write(file, cache_spec=False)
    return path / "day.nwb", {}


def padded(trains):
    return np.array([np.pad(train, (0, 3000 - len(train))) for train in trains])


def trial_structs(day):
    fields = day.arrays(lambda values: np.split(values, TRIALS))
    if "kin" in fields:
        fields["kin_names"] = [cells(fields["kin_names"])] * TRIALS
    else:
        fields["cue"] = [cells([str(text) for text in part]) for part in fields["cue"]]
    guides = [np.c_[day.ids, 0 * day.ids]] * TRIALS
    return structs(spikes=np.split(day.counts, TRIALS), unit_guide=guides, **fields)


LAYOUTS = {
    "npz": lambda p, d: npz(p, spikes=d.counts, channels=d.ids, **d.arrays()),
    "bare ids": lambda p, d: npz(p, spikes=d.counts, ids=d.ids, **d.arrays()),
    "map": lambda p, d: npz(p, spikes=d.counts, channel_map=d.ids, **d.arrays()),
    "mat 7.3": lambda p, d: mat(p, matlab_73, spikes=d.counts.T, chan_ids=d.ids, **d.arrays()),
    "rates": lambda p, d: mat(
        p, spikeratedata=d.counts * 50.0, neuronIDs=np.c_[d.ids, 0 * d.ids], **d.arrays()
    ),
    "3-D": lambda p, d: npz(p, spikes=stacked(d.counts), electrodes=d.ids, **d.arrays(stacked)),
    "cells": lambda p, d: mat(p, spikes=split(d.counts), channels=d.ids, **d.arrays(split)),
    "trials": lambda p, d: mat(p, trial_data=trial_structs(d)),
    "units": lambda p, d: mat(p, units=structs(times=d.trains, chan=d.ids), **d.arrays()),
    "padded": lambda p, d: mat(p, spike_times=padded(d.trains), unit_ids=d.ids, **d.arrays()),
    "vectors": lambda p, d: npz(
        p, **{f"ch{id}": train for id, train in zip(d.ids, d.trains, strict=True)}, **d.arrays()
    ),
    "list": lambda p, d: npz(
        p, spike_times=np.concatenate(d.trains), spike_clusters=d.owners, **d.arrays()
    ),
    "kilosort": lambda p, d: (
        kilosort(p / "sorted", np.rint(np.concatenate(d.trains) * 3e4).astype("u8"), d.owners),
        hand(p, d),
    ),
    "csv": lambda p, d: saved_table(p, d.frame, "csv"),
    "parquet": lambda p, d: saved_table(p, d.frame, "parquet"),
    "csv of spikes": lambda p, d: (
        saved_table(p, pd.DataFrame({"t": np.concatenate(d.trains), "ch": d.owners}), "csv")[0],
        hand(p, d),
    ),
    "MATLAB table": lambda p, d: (matlab(p / "day.mat", {"T": d.frame}, "v7"), {}),
    **{
        f"NWB {layout}": lambda p, d, layout=layout: nwb(p, d, layout)
        for layout in ("series", "unit_name", "electrodes", "id")
    },
}


@pytest.fixture(scope="module", params=["velocity", "classes"])
def built(request, tmp_path_factory):
    """A day whose ids count from 1, a build of it, and that build's run on it."""
    random = np.random.default_rng(0)
    velocity = np.sin(np.arange(BINS)[:, None] / [7, 11]).astype(np.float32)
    counts = random.poisson(1.5 * np.exp(velocity @ random.normal(0, 0.5, (2, 10))))
    behavior = {"vel_x": velocity[:, 0], "vel_y": velocity[:, 1]}
    if request.param == "classes":
        behavior = {
            "cue": np.array(["left", "rest", "up"])[np.digitize(velocity[:, 0], [-0.5, 0.5])]
        }
    day = Day(counts, np.arange(1, 11), behavior)
    path, _ = LAYOUTS["npz"](tmp_path_factory.mktemp("first"), day)
    recording = implantc.load_recording(path)
    build = implantc.compile(implantc.train(recording, "wiener"), recording)
    return day, build, build.simulate(recording)


def shuffled(day, random):
    order, names = random.permutation(10), random.permutation(list(day.behavior))
    behavior = {str(name): day.behavior[name] for name in names}
    if "cue" in behavior:  # which changes the order in which the classes sort
        behavior["cue"] = np.strings.replace(behavior["cue"], "up", "Up")
    return Day(day.counts[:, order], day.ids[order], behavior)


def renamed(day, random):
    """Return a day that is not the model's, and a name that its refusal has to give."""
    if random.random() < 0.5:
        return replace(day, ids=day.ids + random.choice([-1, 1, 100])), "channels"
    if "cue" in day.behavior:
        cue = np.strings.replace(day.behavior["cue"], "rest", "grip")
        return replace(day, behavior={"cue": cue}), "grip"
    return replace(
        day, behavior={k.replace("vel", "pos"): v for k, v in day.behavior.items()}
    ), "pos"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_build_gives_identical_outputs_or_names_the_cause(built, tmp_path, layout):
    day, build, expected = built
    random = np.random.default_rng([list(LAYOUTS).index(layout), len(day.behavior)])

    def run(day, name):
        (tmp_path / name).mkdir()
        path, options = LAYOUTS[layout](tmp_path / name, day)
        return build.simulate(build.load_recording(path, **options))

    found = run(shuffled(day, random), "a")
    np.testing.assert_array_equal(found.outputs, expected.outputs)
    assert found.accuracy.fixed == pytest.approx(expected.accuracy.fixed, abs=1e-6)
    other, cause = renamed(shuffled(day, random), random)
    with pytest.raises(InputError) as refusal:
        run(other, "b")
    assert cause in str(refusal.value).replace(str(tmp_path), "")
