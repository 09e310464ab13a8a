"""Time the main job's commands, and measure pruning, 4-bit weights and recalibration.

    python benchmarks/main_job.py DATA

DATA holds recordings/, as for benchmarks/decoders.py. This prints the tables of
docs/quantization.md and docs/builds.md. Times are wall-clock, with warm caches.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from decoders import RECORDINGS
from tables import print_head, print_row

import implantc

WORKLOADS = Path(__file__).parent / "workloads"
COMPRESSIONS = {
    "none": {},
    "`--sparsity 0.1`": {"sparsity": 0.1},
    "`--sparsity 0.5`": {"sparsity": 0.5},
    "`--sparsity 0.8`": {"sparsity": 0.8},
    "`--weight-bits 4`": {"weight_bits": 4},
}


def timed(label, folder, *arguments):
    start = time.perf_counter()
    command = [sys.executable, "-m", "implantc", *map(str, arguments), "-o", str(folder)]
    subprocess.run(command, check=True, capture_output=True)
    seconds = time.perf_counter() - start
    build = implantc.load_build(folder)
    accuracy = build.report.accuracy
    scores = (
        f"{score:.4f}" if accuracy.metric == "r2" else ""
        for score in (accuracy.float, accuracy.fixed)
    )
    print_row(label, f"{seconds:.1f}", *scores)
    return build


def commands(data, scratch):
    print_head("Commands", "Command", "Seconds", "Float test R²", "Firmware test R²")
    timed("`demo` (synthetic)", scratch / "demo", "demo")
    builds = {}
    for label, (file, reading) in RECORDINGS.items():
        options = [f"--{key.replace('_', '-')}={value}" for key, value in reading.items()]
        arguments = ["build", data / "recordings" / file, *options, "--decoder", "gru"]
        builds[label] = timed(f"`build --decoder gru`, {label}", scratch / label, *arguments)
    for name in ("mlp", "gru", "lif"):
        arguments = [WORKLOADS / f"{name}.onnx", "--calibrate", WORKLOADS / "calibration.npy"]
        timed(f"`compile {name}.onnx`", scratch / name, "compile", *arguments, "--bin-ms", 4)
    return builds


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
    with tempfile.TemporaryDirectory() as scratch:
        builds = commands(data, Path(scratch))
    file, reading = RECORDINGS["M1"]
    m1 = implantc.load_recording(data / "recordings" / file, **reading)
    compression(m1)
    second_day(builds["M1"], m1)
