"""What being updatable costs, and whether a real later day fits the first day's code.

python benchmarks/updates.py DATA
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tables import print_head, print_row

import implantc
from implantc.builds import Build
from implantc.ir.model import Model
from implantc.recordings import Recording

WORKLOADS = Path(__file__).with_name("workloads")
TARGETS = ("stm32l476", "stm32l053", "ibex", "apollo510")
RECORDINGS = {
    "M1": (["recordings/m1_stevenson_2011.mat"], {"behavior": "handVel[0:2]"}),
    "Obstacle": (
        ["days/obstacle_day1.mat", "days/obstacle_day2.mat"],
        {"behavior": "KinData", "bin_ms": 100},
    ),
    "Jango": (["days/jango_20160626.mat", "days/jango_20160711.mat"], {"behavior": "emgdatabin"}),
}


def costs(name: str, model: Model, recording: Recording) -> tuple[Build, Build]:
    """Print a row, and return the fixed and the updatable build for the first target."""
    fixed, free = (implantc.compile(model, recording, updatable=each) for each in (False, True))
    tested, more = recording.split().test, []
    for target in TARGETS:
        before, after = (e.simulate(tested, target=target).cycles.mean for e in (fixed, free))
        more.append(f"{100 * (after / before - 1):+.1f} %")
    flash = free.report.memory.flash_bytes - fixed.report.memory.flash_bytes
    sizes = (f"{each:,}" for each in (flash, len(free.parameters), free.bounds.cycles["load"]))
    print_row(name, f"{fixed.report.cycles.mean:,.0f}", *more, *sizes)
    return fixed, free


def score(make: Callable[[], Build]) -> str:
    try:
        return f"{make().report.accuracy.fixed:.3f}"
    except implantc.InputError as refusal:
        return str(refusal)


def later_day(name: str, fixed: Build, free: Build, day: Recording) -> None:
    tuned = implantc.train(day, start_from=fixed)
    ways = [partial(implantc.recalibrate, each, day) for each in (fixed, free)]
    ways += [partial(implantc.compile, tuned, day, into=each) for each in (None, free)]
    print_row(name, *(f"{e.report.accuracy.fixed:.3f}" for e in (fixed, free)), *map(score, ways))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that has recordings/ and days/")
    data = parser.parse_args().data
    counts = implantc.load_recording(WORKLOADS / "calibration.npy", bin_ms=4)
    print_head("Cost", "Model", "Fixed cycles", *TARGETS, "More flash", "Blob", "Load, at most")
    for name in ("mlp", "gru", "lif"):
        costs(name, implantc.import_model(WORKLOADS / f"{name}.onnx", counts), counts)
    pairs = []
    for name, (files, reading) in RECORDINGS.items():
        first, *later = (implantc.load_recording(data / file, **reading) for file in files)
        builds = costs(f"`lean` on {name}", implantc.train(first), first)
        pairs += [(name, *builds, day) for day in later]
    ways = ("Day 1", "Recalibrated", "Fine-tuned")
    print_head("R²", "Pair", *(f"{way}, {kind}" for way in ways for kind in ("fixed", "updatable")))
    for pair in pairs:
        later_day(*pair)


if __name__ == "__main__":
    main()
