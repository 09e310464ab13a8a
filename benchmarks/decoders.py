"""Train and compile every built-in decoder, and print the tables of docs/decoders.md.

    python benchmarks/decoders.py DATA --models FOLDER

DATA holds recordings/, and perhaps checkpoints/. Trained models are kept in FOLDER, so that a
second run only compiles them. Delete one to train it again.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

from tables import print_head, print_row

import implantc
from implantc.decoders import DECODERS

RECORDINGS = {
    "M1": ("m1_stevenson_2011.mat", {"behavior": "handVel"}),
    "S1": ("s1_data.mat", {"behavior": "vel", "bin_ms": 50}),
    "Indy": ("indy_20160927_04.mat", {"behavior": "stateXt"}),
}
COSTS = ("Flash (bytes)", "RAM (bytes)", "Mean cycles", "Cycle bound", "Power (µW)", "Verdict")


def costs(report):
    failed = [line.name for line in report.budget.lines if not line.passed]
    numbers = (
        report.memory.flash_bytes,
        report.memory.ram_bytes,
        report.cycles.mean,
        report.cycles.bound,
        report.power.average_uw,
    )
    verdict = f"fails {', '.join(failed)}" if failed else "passes"
    return *(f"{number:,.0f}" for number in numbers), verdict


def trained(recording, name, seed, path, **options):
    if not path.exists():
        start = time.process_time()
        model = implantc.train(recording, name, seed=seed, **options)
        seconds = {"training_seconds": time.process_time() - start}
        replace(model, settings=model.settings | seconds).save(path)
    return implantc.load_model(path)


def recording_table(label, options):
    file, reading = RECORDINGS[label]
    recording = implantc.load_recording(options.data / "recordings" / file, **reading)
    title = f"{label}: {recording.channels} channels, {recording.bin_ms:g} ms bins"
    print_head(title, "Decoder", "Float R²", "Firmware R²", *COSTS, "Training (s)")
    for name in options.decoders:
        path = options.models / f"{label.lower()}-{name}-{options.seed}.model"
        model = trained(recording, name, options.seed, path)
        report = implantc.compile(model, recording).report
        scores = (f"{score:.3f}" for score in (report.accuracy.float, report.accuracy.fixed))
        print_row(f"`{name}`", *scores, *costs(report), f"{model.settings['training_seconds']:.0f}")


def checkpoint_table(options):
    """The published weights were trained on days that we lack, so this measures cost alone."""
    print_head("Published checkpoints: synthetic 4 ms bins", "Decoder", "Trained on", *COSTS)
    for path in sorted((options.data / "checkpoints").glob("*/*.pt*")):
        name, day = "tiny-rsnn", path.stem
        if path.parent.name == "neurobench":
            name, day = path.stem.split("_", 1)
        if name in options.decoders:
            recording = implantc.synthetic_reaching(0, 120, 192 if "loco" in day else 96)
            counts = implantc.from_arrays(recording.inputs, bin_ms=recording.bin_ms)
            print_row(
                f"`{name}`", day, *costs(implantc.compile(path, counts, as_decoder=name).report)
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--decoders", nargs="+", choices=DECODERS, default=list(DECODERS))
    tables = [*RECORDINGS, "checkpoints"]
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for label in options.tables:
        if label in RECORDINGS:
            recording_table(label, options)
        else:
            checkpoint_table(options)


if __name__ == "__main__":
    main()
