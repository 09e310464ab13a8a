"""Measure pruning and 4-bit weights.

    python benchmarks/compression.py DATA

DATA holds recordings/, as for benchmarks/decoders.py.
"""

import argparse
from pathlib import Path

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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    file, reading = RECORDINGS["M1"]
    m1 = implantc.load_recording(data / "recordings" / file, **reading)
    compression(m1)
