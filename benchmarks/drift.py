"""Measure the default decoder on later days and with dead electrodes, for docs/drift.md.

    python benchmarks/drift.py DATA --models FOLDER

DATA holds days/ and recordings/. Trained models are kept in FOLDER, as by benchmarks/lean.py.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from decoders import trained
from lean import SEEDS, built, load
from tables import print_head, print_row

import implantc
from implantc.recordings import scoring
from implantc.simulator.executors import Executor

PAIRS = {
    "Obstacle": (("obstacle_day1", "obstacle_day2"), {"behavior": "KinData", "bin_ms": 100}),
    "Jango": (("jango_20160626", "jango_20160711"), {"behavior": "emgdatabin"}),
}
MINUTE_MS = 60_000


def late_score(build, recording):
    """The firmware's R² on the last quarter, after it has run through all that comes before."""
    outputs = Executor(build.program).decode(build.encode(recording)).outputs
    test = recording.split().test
    real = build.quantized.outputs.to_real(outputs[-test.bins :])
    return scoring.score(real, test.labels, classes=False)


def recalibrated(build, recording):
    return late_score(implantc.recalibrate(build, replace(recording, labels=None)), recording)


def print_means(name, rows):
    print_row(name, *(f"{np.mean(c):.3f} ({min(c):.3f})" for c in zip(*rows, strict=True)))


def day_table(options):
    columns = ("Same day", "Other day", "Recalibrated", "Trained on the other day")
    print_head("A later day: mean R² (worst seed)", "Trained on", *columns)
    for label, (files, reading) in PAIRS.items():
        days = [
            implantc.load_recording(options.data / "days" / f"{f}.mat", **reading) for f in files
        ]
        builds = [
            [
                implantc.compile(trained(day, "lean", s, options.models / f"{file}-{s}.model"), day)
                for s in SEEDS
            ]
            for file, day in zip(files, days, strict=True)
        ]
        for first, other in ((0, 1), (1, 0)):
            own, later = days[first], days[other]
            rows = [
                (
                    late_score(b, own),
                    late_score(b, later),
                    recalibrated(b, later),
                    late_score(o, later),
                )
                for b, o in zip(builds[first], builds[other], strict=True)
            ]
            print_means(f"{label}, day {first + 1}", rows)


def change_table(options):
    recording = load("M1", options)
    builds = [built(recording, "M1", "lean", seed, options) for seed in SEEDS]
    channels, counts = recording.channels, recording.inputs

    def dead(share, random):
        changed, start = counts.copy(), -recording.split().test.bins - MINUTE_MS // 50
        changed[start:, random.permutation(channels)[: round(share * channels)]] = 0
        return changed

    def swapped(random):
        order, chosen = np.arange(channels), random.permutation(channels)[: channels * 3 // 10]
        order[chosen] = np.roll(chosen, 1)
        return counts[:, order]

    def changed(change, seed):
        inputs = change(np.random.default_rng(seed))
        return replace(recording, inputs=np.ascontiguousarray(inputs, np.uint8))

    print_head("Synthetic changes to M1: mean R² (worst seed)", "Change", "Tracked", "Recalibrated")
    throughout = {
        "None": lambda _: counts,
        "Each channel thinned to 40 to 100 %": lambda r: r.binomial(
            counts, r.uniform(0.4, 1, channels)
        ),
        "30 % of the channels exchanged": swapped,
    }
    for name, change in throughout.items():
        pairs = [(build, changed(change, seed)) for seed, build in enumerate(builds)]
        print_means(name, [(late_score(*pair), recalibrated(*pair)) for pair in pairs])
    print_head("Electrodes that die a minute before the test part, five draws", "Dead", "Tracked")
    for share in (0.25, 0.5):
        days = [changed(lambda random, share=share: dead(share, random), n) for n in range(5)]
        print_means(f"{share:.0%}", [(np.mean([late_score(b, d) for d in days]),) for b in builds])


def main():
    tables = {"days": day_table, "changes": change_table}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    options = parser.parse_args()
    for name in options.tables:
        tables[name](options)


if __name__ == "__main__":
    main()
