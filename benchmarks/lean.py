"""Train and compile `lean` and `lean-max`, and print the tables of docs/lean.md.

    python benchmarks/lean.py DATA --models FOLDER --yardstick SCRIPT

DATA holds recordings/. Trained models are kept in FOLDER, so that a second run only compiles them.
Delete one to train it again. SCRIPT is the meter that priced the peers, and is optional.
"""

import argparse
from pathlib import Path

import numpy as np
from decoders import RECORDINGS, trained
from tables import print_head, print_row
from workloads import WORKLOADS, by_yardstick

import implantc
from implantc.simulator.executors import Executor
from implantc.targets.cores import CORTEX_M4

SEEDS = (0, 1, 2)
DECODERS = ("lean", "lean-max")
KEPT_SHARE = 0.25


def load(label, options):
    file, reading = RECORDINGS[label]
    return implantc.load_recording(options.data / "recordings" / file, **reading)


def built(recording, label, name, seed, options, variant="", **training):
    path = options.models / f"{label.lower()}-{name}{variant}-{seed}.model"
    return implantc.compile(trained(recording, name, seed, path, **training), recording)


def spread(builds):
    scores = [build.report.accuracy.fixed for build in builds]
    ends = f" ({min(scores):.3f} to {max(scores):.3f})" if len(scores) > 1 else ""
    return f"{np.mean(scores):.3f}{ends}"


def costs(builds):
    """The largest flash, RAM and mean cycles of any seed."""
    rows = [(r.memory.flash_bytes, r.memory.ram_bytes, r.cycles.mean) for r in reports(builds)]
    return np.max(rows, axis=0)


def reports(builds):
    return [build.report for build in builds]


def accuracy_table(options):
    columns = ("Flash (bytes)", "RAM (bytes)", "Mean cycles", "Fewer than `aegru`", "Training (s)")
    print_head("Accuracy and cost", "Recording", "Decoder", "Firmware R²", *columns)
    scores = {}
    for label in RECORDINGS:
        recording = load(label, options)
        rows = {n: [built(recording, label, n, s, options) for s in SEEDS] for n in DECODERS}
        rows["aegru"] = [built(recording, label, "aegru", 0, options)]
        for name, builds in rows.items():
            scores.setdefault(name, []).extend(each.accuracy.fixed for each in reports(builds))
            seconds = max(build.model.settings["training_seconds"] for build in builds)
            ratio = costs(rows["aegru"])[2] / costs(builds)[2]
            numbers = (f"{number:,.0f}" for number in costs(builds))
            print_row(
                label, f"`{name}`", spread(builds), *numbers, f"{ratio:.1f}x", f"{seconds:.0f}"
            )
    for name, each in scores.items():
        print_row("Mean", f"`{name}`", f"{np.mean(each):.4f}", *[""] * len(columns))


def channel_table(options):
    """Each way of choosing starts from the same model of all the channels, and fine-tunes it."""
    recording = load("M1", options)
    count = round(KEPT_SHARE * recording.channels)
    busiest = np.argsort(-recording.split().train.inputs.mean(axis=0), kind="stable")[:count]
    rows = {"All": [built(recording, "M1", "lean", seed, options) for seed in SEEDS]}
    for seed, whole in zip(SEEDS, rows["All"], strict=True):
        at_random = np.random.default_rng(seed).permutation(recording.channels)[:count]
        for way, channels in {"Occlusion": count, "Rate": busiest, "Random": at_random}.items():
            training = {"start_from": whole.model, "channels": channels}
            build = built(recording, "M1", "lean", seed, options, f"-{way.lower()}", **training)
            rows.setdefault(way, []).append(build)
    columns = ("Flash (bytes)", "Mean cycles", "Front end (µW)", "Implant (µW)")
    print_head(
        "M1 on a quarter of its channels", "Chosen by", "Electrodes", "Firmware R²", *columns
    )
    for way, builds in rows.items():
        power, (flash, _, cycles) = builds[0].report.power, costs(builds)
        numbers = (f"{n:,.0f}" for n in (flash, cycles, power.front_end_uw, power.implant_uw))
        print_row(way, str(power.electrodes), spread(builds), *numbers)

    failures = {way: rows[way][0].report.electrode_failures for way in ("All", "Occlusion")}
    print_head("Electrode failures on M1, seed 0", "Electrodes", "Failed: mean R² (worst)")
    for each in failures.values():
        points = zip(each.failed, each.mean, each.worst, strict=True)
        print_row(str(each.electrodes), ", ".join("{}: {:.2f} ({:.2f})".format(*p) for p in points))


def cycle_table(options):
    """96 channels in 4 ms bins, of which 3 % hold a spike. The data are synthetic."""
    recording = implantc.synthetic_reaching(0, 120, 96)
    columns = ("Flash (bytes)", "RAM (bytes)", "Mean cycles", "Cycle bound", "Yardstick cycles")
    print_head("96 synthetic channels in 4 ms bins", "Decoder", *columns)
    for name in DECODERS:
        build = built(recording, "synthetic", name, 0, options)
        numbers = (f"{number:,.0f}" for number in (*costs([build]), build.report.cycles.bound))
        print_row(f"`{name}`", *numbers, yardstick(build, options.yardstick))


def yardstick(build, script):
    if script is None:
        return "not measured"
    wanted = Executor(build.program).decode(np.load(WORKLOADS / "inputs.npy")).outputs
    return f"{by_yardstick(script, build.sources, CORTEX_M4, wanted)[0]:,}"


def main():
    tables = {"accuracy": accuracy_table, "channels": channel_table, "cycles": cycle_table}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--yardstick", type=Path)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    options = parser.parse_args()
    for name in options.tables:
        tables[name](options)


if __name__ == "__main__":
    main()
