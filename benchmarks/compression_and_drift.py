"""Measure pruning, 4-bit weights and recalibration.

    python benchmarks/compression_and_drift.py DATA

DATA holds recordings/, as for benchmarks/decoders.py. This prints the figures of
docs/quantization.md and docs/builds.md.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from decoders import RECORDINGS
from tables import print_head, print_row

import implantc

COMPRESSIONS = {
    "none": {},
    "`--sparsity 0.1`": {"sparsity": 0.1},
    "`--sparsity 0.5`": {"sparsity": 0.5},
    "`--sparsity 0.8`": {"sparsity": 0.8},
    "`--weight-bits 4`": {"weight_bits": 4},
}


def compression(recording):
    print_head("A 64-unit GRU on M1", "Option", "Firmware test R²", "Flash (bytes)", "Mean cycles")
    model = implantc.train(recording, "gru", units=64)
    for label, options in COMPRESSIONS.items():
        report = implantc.compile(model, recording, **options).report
        costs = report.memory.flash_bytes, report.cycles.mean
        print_row(label, f"{report.accuracy.fixed:.3f}", *(f"{cost:,.0f}" for cost in costs))


def second_day(build, recording):
    """Thin each channel of the test part by its own factor, and recalibrate without labels."""
    random, test = np.random.default_rng(0), recording.split().test
    kept = random.binomial(test.inputs, random.uniform(0.4, 1, test.channels)).astype(np.uint8)
    later = replace(test, inputs=kept)
    renewed = implantc.recalibrate(build, replace(later, labels=None))
    print_head("Firmware R² on M1's test part", "As recorded", "Thinned", "Thinned, recalibrated")
    reports = build.report, build.simulate(later), renewed.simulate(later)
    print_row(*(f"{report.accuracy.fixed:.3f}" for report in reports))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    file, reading = RECORDINGS["M1"]
    m1 = implantc.load_recording(data / "recordings" / file, **reading)
    compression(m1)
    second_day(implantc.compile(implantc.train(m1, "gru"), m1), m1)
