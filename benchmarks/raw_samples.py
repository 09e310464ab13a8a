"""Accuracy, power and memory of builds from raw samples: the figures of docs/raw-samples.md.

    python benchmarks/raw_samples.py [emg] [broadband] [memory]

`emg` and `broadband` need the recordings in ../shared/data. `broadband` writes 1.7 GB of synthetic
samples to a temporary folder, and `memory` a file of 10 GB that is nearly all holes.
"""

import os
import struct
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import io
from tables import print_head, print_row

import implantc
from implantc import api, signals
from implantc.recordings.recording import natural

DATA = Path(__file__).resolve().parents[2] / "shared/data"
M1_BINS, M1_HZ = 6000, 16_000
LARGE_BYTES, LARGE_CHANNELS, LARGE_HZ = 10**10, 96, 30_000


def emg(_):
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    def in_float(recording, pattern):
        """The same recipe in scipy, on the files as scipy reads them."""
        files = sorted((DATA / "emg").glob(pattern), key=lambda file: natural(file.name))
        samples = (io.loadmat(file)["raw"][:, :64].astype(np.int16) for file in files)
        features = np.vstack([signals.float_features(first.front_end, each) for each in samples])
        return replace(recording, inputs=np.float32(features), origin=None, first_samples=None)

    def labelled(recording):
        known = ~np.isnan(recording.labels[:, 0])
        return recording.inputs[known], recording.labels[known, 0]

    def read(pattern, **options):
        return implantc.load_recording(DATA / "emg" / pattern, **options)

    split = (0.75, 0.25, 0)
    first = read("Session1Train*", front_end="emg", bin_ms=100)
    patterns = ("Session1Test*", "Session2Test*")
    tests = {each: read(each, default_front_end=first.front_end) for each in patterns}
    heads = ("Labelled", "Test files", "Firmware", "All in float", "Shrinkage LDA")
    print_head("Five gestures, accuracy", *heads)
    for title, labelling in {"Holds": replace, "Holds and changes": from_each_cue}.items():
        train = labelling(first)
        floats = in_float(train, "Session1Train*")
        model, float_model = (implantc.train(each, split=split) for each in (train, floats))
        lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(*labelled(floats))
        for pattern in patterns:
            test = labelling(tests[pattern])
            report = implantc.compile(model, train, split=split, test=test).report
            float_test = in_float(test, pattern)
            scores = (
                report["accuracy"]["fixed"],
                api.float_score(float_model, float_test),
                lda.score(*labelled(float_test)),
            )
            print_row(title, pattern, *(f"{100 * score:.1f} %" for score in scores))


def from_each_cue(recording):
    """Label the second between two gestures with the one that has just been cued."""
    labels = recording.labels.copy()
    for start, stop in recording.segments():
        known = start + np.flatnonzero(~np.isnan(labels[start:stop, 0]))
        span = np.arange(known[0], known[-1])
        labels[span] = labels[known[np.searchsorted(known, span)]]
    return replace(recording, labels=labels)


def broadband(folder):
    m1 = implantc.load_recording(DATA / "recordings/m1_stevenson_2011.mat", behavior="handVel")
    counts, file = m1.part(0, M1_BINS), folder / "m1.npz"
    implantc.synthesize_broadband(counts, file, sample_hz=M1_HZ)
    cases = {
        "The true counts": None,
        "crossings": {"front_end": "crossings"},
        "sbp": {"front_end": "sbp"},
        "sbp at 2 kS/s": {"front_end": "sbp", "sample_hz": 2000},
    }
    print_head(
        "Synthetic broadband from M1", "Inputs", "R2", "Order", "Cycles", "Front end", "Passes"
    )
    for title, options in cases.items():
        recording = implantc.load_recording(file, bin_ms=50, **options) if options else counts
        report = implantc.compile(implantc.train(recording), recording).report
        cost = ("", "", "")
        if options:
            front_end, order = report["front_end"], recording.front_end.recipe.order
            cycles, power = front_end["cycles_per_sample"], front_end["average_uw"] / 1000
            cost = (str(order), f"{cycles:.1f}", f"{power:.2f} mW")
        print_row(title, f"{report['accuracy']['fixed']:.3f}", *cost, str(report.budget.passed))


def memory(folder):
    """A Blackrock file with a second of noise in each minute, and kinematics at 1 kS/s."""
    rows, random = LARGE_BYTES // (2 * LARGE_CHANNELS), np.random.default_rng(0)
    with (folder / "raw.ns5").open("wb") as file:
        size = 314 + 66 * LARGE_CHANNELS
        file.write(
            struct.pack("<8sBBI272xII16xI", b"NEURALCD", 2, 3, size, 1, LARGE_HZ, LARGE_CHANNELS)
        )
        for number in range(1, LARGE_CHANNELS + 1):
            ranges = (-32764, 32764, -8191, 8191)
            file.write(
                struct.pack("<2sH16s2x4h16s20x", b"CC", number, b"e%d" % number, *ranges, b"uV")
            )
        start = file.write(struct.pack("<BII", 1, 0, rows)) + size
        for row in range(0, rows, 60 * LARGE_HZ):
            file.seek(start + 2 * LARGE_CHANNELS * row)
            file.write(random.integers(-200, 200, (LARGE_HZ, LARGE_CHANNELS), np.int16))
        file.truncate(start + 2 * LARGE_CHANNELS * rows)
    times = np.arange(1000 * rows // LARGE_HZ) / 1000
    io.savemat(folder / "kinematics.mat", {"t": times, "vel": np.sin(np.outer(times, [1, 2]))})
    command = "build raw.ns5 --behavior-file kinematics.mat --front-end sbp --bin-ms 50 -o out"
    build = subprocess.Popen([sys.executable, "-m", "implantc", *command.split()], cwd=folder)
    _, _, usage = os.wait4(build.pid, 0)
    assert (folder / "out/decoder.elf").exists()
    print_head("A 10 GB file", "Peak memory", "CPU time")
    print_row(f"{usage.ru_maxrss / 1e3:,.0f} MB", f"{usage.ru_utime + usage.ru_stime:.0f} s")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("emg", "broadband", "memory"):
        with tempfile.TemporaryDirectory() as temporary:
            {"emg": emg, "broadband": broadband, "memory": memory}[name](Path(temporary))
