import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import io, sparse

from implantc.recordings import formats, load_recording
from implantc.recordings.formats import h5
from tests.needs import shared
from tests.recordings.writers import cells, matlab_73, refusal, sample, spike_trains

COUNTS, VELOCITY = sample()
TIMES = 3 + 0.02 * np.arange(400)
WRITERS = {
    "npz": lambda path, variables: np.savez(path, **variables),
    "mat": io.savemat,
    "v73.mat": matlab_73,
}


@pytest.fixture
def npz(tmp_path):
    def write(**variables):
        np.savez(tmp_path / "day.npz", **variables)
        return tmp_path / "day.npz"

    return write


def assert_is_sample(recording):
    np.testing.assert_array_equal(recording.inputs, COUNTS)
    np.testing.assert_array_equal(recording.labels, VELOCITY)
    assert (recording.bin_ms, recording.inputs.dtype) == (20, np.uint8)


@pytest.mark.parametrize("ending", WRITERS)
@pytest.mark.parametrize("flip", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_either_orientation_is_read_unasked(tmp_path, ending, flip):
    arrays = [a.T if f else a for a, f in zip((COUNTS * 1.0, VELOCITY), flip, strict=True)]
    WRITERS[ending](tmp_path / f"day.{ending}", {"X": arrays[0], "Y": arrays[1], "t": TIMES})
    assert_is_sample(load_recording(tmp_path / f"day.{ending}"))


@pytest.mark.parametrize("ending", ["mat", "v73.mat"])
def test_struct_fields_names_and_text_classes_are_read(tmp_path, ending):
    names, words = [f"M1 {index}" for index in range(8)], ["go", "stop"] * 200
    fields = {"spikes": COUNTS, "chan_names": cells(names), "binSize_ms": 20, "cue": cells(words)}
    WRITERS[ending](tmp_path / f"day.{ending}", {"data": fields, "note": "text"})
    recording = load_recording(tmp_path / f"day.{ending}", spikes="data.spikes[2:]")
    np.testing.assert_array_equal(recording.inputs, COUNTS[:, 2:])
    assert (recording.channel_names, recording.bin_ms) == (tuple(names[2:]), 20)
    assert recording.classes == ("go", "stop") and recording.labels[:3, 0].tolist() == [0, 1, 0]


@pytest.mark.parametrize("ending", ["mat", "v73.mat"])
def test_a_cell_array_of_spike_times_is_binned_on_the_behaviour_clock(tmp_path, ending):
    trains = cells([np.zeros(0), *spike_trains(COUNTS, 3, 0.02)])
    WRITERS[ending](
        tmp_path / f"a.{ending}", {"spike_times": trains, "vels": VELOCITY, "vel_times": TIMES}
    )
    assert_is_sample(load_recording(tmp_path / f"a.{ending}", spikes="spike_times[1:]"))
    assert not load_recording(tmp_path / f"a.{ending}").inputs[:, 0].any()


def test_sparse_matrices_are_read(tmp_path):
    matrix = sparse.csc_array(COUNTS * 1.0)
    io.savemat(tmp_path / "5.mat", {"spikes": matrix, "vel": VELOCITY, "fs": 50})
    with h5py.File(matlab_73(tmp_path / "7.mat", {"vel": VELOCITY, "fs": 50}), "r+") as file:
        group = file.create_group("spikes")
        group.attrs["MATLAB_sparse"] = np.uint64(400)
        group.update(
            data=matrix.data, ir=matrix.indices.astype("u8"), jc=matrix.indptr.astype("u8")
        )
    assert_is_sample(load_recording(tmp_path / "5.mat"))
    assert_is_sample(load_recording(tmp_path / "7.mat"))


@pytest.mark.parametrize("chunks", [None, (7, 5), (400, 1), (1, 24)])
@pytest.mark.parametrize("flip", [False, True])
def test_hdf5_is_read_in_blocks_whatever_its_chunks(tmp_path, monkeypatch, chunks, flip):
    monkeypatch.setattr(h5, "BLOCK_VALUES", 500)
    counts = np.tile(COUNTS, 3) * np.where(np.arange(400) > 300, 300.0, 1)[:, None]
    order = slice(None, None, -1 if flip else 1)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset(
            "spikes", data=counts.T if flip else counts, chunks=chunks and chunks[order]
        )
    np.testing.assert_array_equal(load_recording(tmp_path / "a.h5", bin_ms=4).inputs, counts)


def test_matlab_4_is_read(tmp_path):
    io.savemat(tmp_path / "4.mat", {"spikes": COUNTS, "vel": VELOCITY, "fs": 50.0}, format="4")
    assert_is_sample(load_recording(tmp_path / "4.mat"))


def test_a_new_format_is_the_one_module_that_the_manual_shows(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/recordings.md").read_text(encoding="utf-8")
    source = manual.partition("## Adding a format")[2].partition("```python")[2].partition("```")[0]
    (tmp_path / "json.py").write_text(source, encoding="utf-8")
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    content = {"spikes": COUNTS.tolist(), "vel": VELOCITY.tolist(), "bin_ms": 20}
    (tmp_path / "day.json").write_text(json.dumps(content), encoding="utf-8")
    assert_is_sample(load_recording(tmp_path / "day.json"))
    (tmp_path / "day.json").write_text("[1", encoding="utf-8")
    assert "truncated" in refusal(tmp_path / "day.json")


def test_columns_are_picked_by_index(npz):
    path = npz(spikes=COUNTS, kin=np.c_[-VELOCITY, VELOCITY].T, dt=0.02)
    for picks in ("kin[2:4]", "KIN[2,3]", "kin[-2:]", "kin[2], kin[-1]"):
        assert_is_sample(load_recording(path, behavior=picks))
    assert load_recording(path, behavior="kin[2:4]").output_names == ("kin[2]", "kin[3]")
    for picks in ("kin[2:9]", "kin[4]", "kin[3:1]", "kin[x]", "kin[]"):
        assert "which has 4 columns" in refusal(path, behavior=picks)


def test_one_array_can_hold_both_spikes_and_behaviour(tmp_path):
    np.save(tmp_path / "all.npy", np.c_[COUNTS, VELOCITY])
    assert "Columns 8, 9 of all hold fractions" in refusal(tmp_path / "all.npy", bin_ms=20)
    assert_is_sample(load_recording(tmp_path / "all.npy", behavior="[8:]", bin_ms=20))
    assert_is_sample(load_recording(tmp_path / "all.npy", spikes="all", behavior="[8:]", bin_ms=20))


def test_behaviour_can_come_from_a_second_file(tmp_path):
    np.save(tmp_path / "counts.npy", COUNTS)
    np.savez(tmp_path / "hand.npz", vel=VELOCITY, time=TIMES)
    assert load_recording(tmp_path / "counts.npy", bin_ms=20).labels is None
    assert_is_sample(load_recording(tmp_path / "counts.npy", behavior_file=tmp_path / "hand.npz"))
    np.savez(tmp_path / "late.npz", spikes=COUNTS, time=TIMES + 1)
    late = load_recording(tmp_path / "late.npz", behavior_file=tmp_path / "hand.npz")
    np.testing.assert_array_equal(late.inputs, COUNTS[:350])
    np.testing.assert_array_equal(late.labels, VELOCITY[50:])


def test_fewer_bins_than_channels_follow_the_behaviour_or_the_model(npz):
    assert load_recording(npz(spikes=COUNTS[:5], vel=VELOCITY[:5]), bin_ms=4).channels == 8
    assert load_recording(npz(spikes=COUNTS[:5]), bin_ms=4, default_channels=8).bins == 5


def test_the_model_fills_in_only_what_the_file_leaves_open(npz):
    model = {"default_bin_ms": 20, "default_outputs": ["vel[0]", "vel[1]"]}
    assert_is_sample(load_recording(npz(spikes=COUNTS, pos=-VELOCITY, vel=VELOCITY), **model))
    assert load_recording(npz(spikes=COUNTS, fs=100), **model).bin_ms == 10


def test_an_amplifier_s_rate_is_not_taken_for_the_bin_width(npz):
    assert "--bin-ms" in refusal(npz(spikes=COUNTS, fs=30_000))
    assert load_recording(npz(spikes=COUNTS, fs=1000, bin_ms=20)).bin_ms == 20
    assert load_recording(npz(spikes=COUNTS, fs=1000), bin_ms=20).bin_ms == 20


@pytest.mark.parametrize("name", ["session", "events", "time", "hand"])
def test_a_lone_array_is_the_inputs_whatever_its_file_is_called(tmp_path, name):
    np.save(tmp_path / f"{name}.npy", COUNTS)
    assert load_recording(tmp_path / f"{name}.npy", bin_ms=4).channels == 8


def test_a_file_s_own_notes_are_kept(npz):
    path = npz(spikes=COUNTS, notes=["Synthetic data: noise.", "Seed 0."], bin_ms=4)
    assert load_recording(path).notes[:2] == ("Synthetic data: noise.", "Seed 0.")


def test_a_gap_in_time_is_a_reset(npz):
    times = TIMES + np.random.default_rng(0).uniform(-5e-4, 5e-4, 400) + 2 * (np.arange(400) >= 250)
    recording = load_recording(npz(spikes=COUNTS, time=times))
    assert recording.segments() == [(0, 250), (250, 400)]
    assert recording.bin_ms == pytest.approx(20, abs=0.011)


def test_features_load_and_keep_their_sign(npz):
    power = np.random.default_rng(0).normal(size=(400, 8)).astype(np.float32)
    recording = load_recording(npz(sbp=power, vel=VELOCITY, bin_ms=20))
    assert recording.is_continuous and recording.output_names == ("vel[0]", "vel[1]")
    np.testing.assert_array_equal(recording.inputs, power)


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        ({"a": COUNTS, "b": COUNTS[:, :5]}, {}, "The spikes could be a (400 x 8 uint8), b"),
        ({"spikes": COUNTS, "spikes_pmd": COUNTS}, {}, "Choose with --spikes"),
        ({"spikes": COUNTS, "vel": VELOCITY, "pos": VELOCITY}, {}, "could be vel, pos. Choose"),
        ({"spikes": COUNTS, "vel": VELOCITY}, {"behavior": "vell"}, "vel (400 x 2 float32)"),
        ({"spikes": COUNTS, "vel": VELOCITY[1:]}, {}, "vel has 399 bins, but the spikes have 400"),
        ({"spikes": COUNTS, "vel": VELOCITY[:5]}, {"behavior": "vel"}, "vel has 5 bins"),
        ({"spikes": COUNTS, "vel": VELOCITY[1:], "ok": TIMES}, {}, "could be ok, vel"),
        (
            {"spike_times": TIMES, "spike_clusters": COUNTS[:, 0], "vel": VELOCITY[9:]},
            {},
            "own sample times",
        ),
        ({"obs": COUNTS - 1.0, "vel": VELOCITY}, {}, "negative"),
        ({"obs": np.where(COUNTS == 2, np.nan, COUNTS), "vel": VELOCITY}, {}, "NaN"),
        ({"spikes": COUNTS.reshape(2, 2, 100, 8)}, {}, "not a matrix of bins"),
        ({"spikes": cells([[1], [2, 3]]), "vel": VELOCITY}, {}, "could run code"),
        ({"spikes": COUNTS * 1j}, {}, "real numbers"),
        ({"note": "hello"}, {}, "no matrix"),
        ({"spikes": COUNTS, "t": TIMES[::-1]}, {}, "t is not sorted"),
        ({"spikes": COUNTS, "t": TIMES}, {"bin_ms": 50}, "20 ms wide according to t"),
        ({"spikes": COUNTS, "t": TIMES * 1000}, {"bin_ms": None}, "pass --bin-ms 20"),
        ({"spikes": COUNTS}, {"bin_ms": None}, "--bin-ms"),
        ({"spikes": COUNTS}, {"bin_ms": -4}, "positive width"),
        ({"spikes": COUNTS}, {"behaviour": "vel"}, "Did you mean behavior?"),
        ({"spikes": COUNTS}, {"behavior": ["a", "b"]}, "must be str | None, not list"),
        ({"spikes": COUNTS}, {"session": "2"}, "no session column"),
        ({"spikes": COUNTS}, {"protocol": "counts"}, "only to the O'Doherty/Sabes"),
        ({"spikes": COUNTS}, {"keep_results": "R"}, "no column of trial results"),
        ({"spikes": COUNTS}, {"after_ms": 100}, "--align-event"),
    ],
)
def test_unclear_or_faulty_files_are_refused(npz, variables, options, message):
    assert message in refusal(npz(**variables), **{"bin_ms": 20, **options})


def test_what_is_no_recording_is_refused(tmp_path):
    (tmp_path / "empty.mat").touch()
    (tmp_path / "book.xlsx").write_bytes(b"PK")
    assert "does not exist" in refusal(tmp_path / "missing.mat")
    assert "must be str | Path, not ndarray" in refusal(COUNTS)
    assert "not a file" in refusal(tmp_path)
    assert "is empty" in refusal(tmp_path / "empty.mat")
    assert ".npz .nwb .parquet" in refusal(tmp_path / "book.xlsx")


@pytest.mark.parametrize("ending", [*WRITERS, "npy"])
@pytest.mark.parametrize("share", [0.01, 0.3, 0.6, 0.99])
def test_a_truncated_file_is_refused(tmp_path, ending, share):
    path, write = tmp_path / f"day.{ending}", WRITERS.get(ending, lambda p, v: np.save(p, COUNTS))
    write(path, {"spikes": COUNTS, "vel": VELOCITY, "unused": np.ones((20, 3))})
    path.write_bytes(path.read_bytes()[: round(share * path.stat().st_size)])
    assert "truncated" in refusal(path, bin_ms=20)


def test_an_array_past_the_limits_is_refused_from_its_header(tmp_path):
    header = {"descr": "|u1", "fortran_order": False, "shape": (200_000_000, 96)}
    with (
        zipfile.ZipFile(tmp_path / "a.npz", "w") as archive,
        archive.open("spikes.npy", "w") as npy,
    ):
        np.lib.format.write_array_header_1_0(npy, header)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file.create_dataset("spikes", (50_000_000, 9_000), "u1", chunks=True)
    assert "bins are past the limit" in refusal(tmp_path / "a.npz", bin_ms=4)
    assert "channels are past the limit" in refusal(tmp_path / "b.h5", bin_ms=4)


@pytest.mark.parametrize(
    ("file", "options", "expected"),
    [
        ("m1_stevenson_2011", {"behavior": "handVel"}, (15536, 171, 50, 2, "Stevenson")),
        ("s1_data", {"behavior": "vel", "bin_ms": 50}, (35129, 52, 50, 2, "Kording")),
        ("indy_20160927_04", {"behavior": "stateXt"}, (38936, 30, 10, 2, "O'Doherty")),
    ],
)
def test_the_public_recordings_load(file, options, expected):
    found = load_recording(shared(f"data/recordings/{file}.mat"), **options)
    assert (found.bins, found.channels, found.bin_ms, found.outputs) == expected[:4]
    assert expected[4] in found.credit and not found.resets.size


def test_feature_mat_classes_agree_between_files():
    for path in shared("data/bandit").glob("*.mat"):
        table, recording = io.loadmat(path)["feature_mat"], load_recording(path)
        assert (recording.classes, recording.bin_ms) == (("0", "90", "180", "270"), 100)
        np.testing.assert_array_equal(np.c_[recording.inputs, recording.labels * 90], table)
