"""Train forecasters and decoders that lead, and print the tables of docs/forecasting.md.

    python benchmarks/forecasting.py DATA --models FOLDER [PART...]

DATA holds recordings/. The parts are single, joint, lead, new, ablation and shuffle. Forecasts are
kept in FOLDER, so that a second run only reads them. Delete one to train it again.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from decoders import RECORDINGS
from tables import print_head, print_row

import implantc
from implantc.recordings.scoring import lagged, score

HORIZONS_MS = (100, 250, 500)
FEW_TRIALS = 20
LEAD_MS = 100
SEEDS = (0, 1, 2)


def cells(result, key="forecaster"):
    by_ms = {row["ms"]: row[key] for row in result["horizons"]}
    return [f"{by_ms[ms]:.3f}" for ms in HORIZONS_MS]


class Bench:
    def __init__(self, options):
        self.folder = options.models
        self.data = {
            label: implantc.load_recording(options.data / "recordings" / file, **reading)
            for label, (file, reading) in RECORDINGS.items()
        }

    def forecast(self, name, recordings, **options):
        """Its report, and the CPU seconds that training and testing took."""
        folder = self.folder / name
        if not folder.exists():
            start = time.process_time()
            implantc.forecast(recordings, **options).save(folder)
            (folder / "seconds").write_text(f"{time.process_time() - start:.0f}")
        return json.loads((folder / "report.json").read_text()), (folder / "seconds").read_text()

    def head(self, title):
        print_head(title, "Recording", "Method", *(f"{ms} ms" for ms in HORIZONS_MS), "CPU s")

    def single(self):
        self.head("One recording")
        for label, recording in self.data.items():
            report, seconds = self.forecast(label, recording)
            print_row(label, "forecaster", *cells(report), seconds)
            for baseline in ("ridge", "hold"):
                print_row(label, baseline, *cells(report, baseline), "")
        keys = ("coverage", "r2_of_their_mean", "r2_of_the_mean_forecast")
        print_head("Samples", "Recording", *keys)
        for label, recording in self.data.items():
            samples = self.forecast(label, recording)[0]["recordings"][0]["samples"]
            print_row(label, *(f"{samples[key]:.2f}" for key in keys))

    def joint(self):
        self.head("All together")
        report, seconds = self.forecast("joint", list(self.data.values()))
        for label, result in zip(self.data, report["recordings"], strict=True):
            print_row(label, "joint", *cells(result), seconds)

    def ablation(self):
        self.head("Without diffusion")
        for label, recording in self.data.items():
            report, seconds = self.forecast(f"{label}-plain", recording, diffusion=False)
            print_row(label, "no diffusion", *cells(report), seconds)

    def shuffle(self):
        self.head("With shuffled neurons")
        report, seconds = self.forecast("S1-shuffled", self.data["S1"], shuffle=True)
        print_row("S1", "shuffled", *cells(report), seconds)

    def new(self):
        """Indy is new to a model of M1 and S1. Each test part is new to the joint model."""
        self.head("A new recording")
        self.forecast("M1-S1", [self.data["M1"], self.data["S1"]])
        for trials in (0, FEW_TRIALS, None):
            options = {"start_from": self.folder / "M1-S1", "trials": trials}
            report, seconds = self.forecast(f"Indy-{trials}", self.data["Indy"], **options)
            method = "all trials" if trials is None else f"{trials} trials"
            print_row("Indy", f"{method}, {report['adaptation']}", *cells(report), seconds)
            print_row("Indy", "ridge", *cells(report, "ridge"), "")
        self.forecast("joint", list(self.data.values()))
        for label, recording in self.data.items():
            unnamed = replace(recording.split().test, name="unnamed")
            options = {"start_from": self.folder / "joint", "trials": 0}
            report, seconds = self.forecast(f"{label}-later", unnamed, **options)
            print_row(label, f"as {report['adaptation']['nearest']}", *cells(report), seconds)

    def lead(self):
        columns = ("Recording", "Training", f"R2 {LEAD_MS} ms ahead", "By seed", "Mismatches")
        print_head("lean", *columns)
        for label in ("M1", "S1"):
            recording = self.data[label]
            self.forecast(label, recording)
            ways = {"no lead": {}, "lead": {"lead_ms": LEAD_MS}}
            ways["lead, taught"] = ways["lead"] | {"teacher": self.folder / label}
            for way, options in ways.items():
                seeds = SEEDS if options else SEEDS[:1]
                runs = [scored_ahead(recording, seed, options) for seed in seeds]
                scores, mismatches = zip(*runs, strict=True)
                each = ", ".join(f"{value:.3f}" for value in scores)
                print_row(label, way, f"{np.mean(scores):.3f}", each, str(sum(mismatches)))


def scored_ahead(recording, seed, options):
    """The firmware's R2 against later labels, whatever it was trained for."""
    model = implantc.train(recording, "lean", seed=seed, **options)
    report, test = implantc.compile(model, recording).report, recording.split().test
    later = lagged(test.labels, -round(LEAD_MS / test.bin_ms), test.resets)
    return score(report.outputs, later), report.verified.mismatches


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("parts", nargs="*")
    options = parser.parse_intermixed_args()
    bench = Bench(options)
    for part in options.parts or ("single", "joint", "lead", "new", "ablation", "shuffle"):
        getattr(bench, part)()


if __name__ == "__main__":
    main()
