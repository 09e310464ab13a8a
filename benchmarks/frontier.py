"""Sweep each recording, and check that no published decoder's build dominates a point of a front.

    python benchmarks/frontier.py DATA --models FOLDER --sweeps FOLDER --minutes 20

DATA holds recordings/, and --models is the folder that benchmarks/decoders.py filled. A sweep that
is already in --sweeps is resumed. The exit status is 1 if a point is dominated.
"""

import argparse
import json
import sys
from pathlib import Path

from decoders import RECORDINGS, print_head, print_row

import implantc
from implantc.builds import evaluate
from implantc.decoders import DECODERS
from implantc.sweeps.fronts import COSTS, Figures

OUR_OWN = ("lean", "lean-max", "gru")


def published_builds(label, recording, folder):
    """Each one's figures on the validation part, as a sweep takes them, and its test score."""
    builds = {}
    for name in (name for name in DECODERS if name not in OUR_OWN):
        path = folder / f"{label.lower()}-{name}-0.model"
        if not path.exists():
            print(f"{label}: {path.name} is missing, so {name} is left out.", file=sys.stderr)
            continue
        build = implantc.compile(path, recording)
        validation = evaluate(build, recording.split().validation, part="validation part")
        builds[name] = Figures.of(validation), build.report.accuracy.fixed
    return builds


def dominations(frontier, published, on_test):
    """Yield a sentence for each point of each front that a published build dominates there."""
    for entry, costs in frontier.front.items():
        for cost in costs:
            ours = frontier.test_scores[entry] if on_test else entry.score, -cost.of(entry.figures)
            for name, (figures, test) in published.items():
                theirs = test if on_test else figures.score, -cost.of(figures)
                if theirs != ours and theirs[0] >= ours[0] and theirs[1] >= ours[1]:
                    yield (
                        f"On {'test' if on_test else 'validation'} R² against {cost.name}, {name} "
                        f"({theirs[0]:.4f}, {-theirs[1]:,.2f}) dominates trial {entry.name}, "
                        f"{entry.decoder}, {entry.description} ({ours[0]:.4f}, {-ours[1]:,.2f})."
                    )


def print_rivals(label, frontier, published):
    title = f"{label}: each published build, and the front's cheapest that validates as well"
    print_head(title, "Decoder", "Test R²", "Front's", *(f"{c.name} ({c.unit})" for c in COSTS))
    for name, (figures, test) in published.items():
        as_good = [entry for entry in frontier.front if entry.score >= figures.score]
        if not as_good:
            print_row(f"`{name}`", f"{test:.3f}", *["none"] * (len(COSTS) + 1))
            continue
        thriftiest = min(as_good, key=lambda entry: entry.figures.average_uw)
        cells = (
            f"{cost.of(figures) / cost.per_unit:,.1f} to "
            f"{min(cost.of(entry.figures) for entry in as_good) / cost.per_unit:,.1f}"
            for cost in COSTS
        )
        print_row(f"`{name}`", f"{test:.3f}", f"{frontier.test_scores[thriftiest]:.3f}", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--sweeps", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--recordings", nargs="+", choices=RECORDINGS, default=list(RECORDINGS))
    options = parser.parse_args()
    dominated = False
    for label in options.recordings:
        file, reading = RECORDINGS[label]
        recording = implantc.load_recording(options.data / "recordings" / file, **reading)
        folder = options.sweeps / label
        frontier = implantc.sweep(
            recording, folder, minutes=options.minutes, workers=options.workers
        )
        published = published_builds(label, recording, options.models)
        if not published:
            sys.exit(f"{options.models} has no models for {label}. Run benchmarks/decoders.py.")
        print_rivals(label, frontier, published)
        trials = [json.loads(path.read_text()) for path in folder.glob("trials/*.json")]
        cpu_minutes, best = sum(trial["cpu_seconds"] for trial in trials) / 60, frontier.best
        by_validation, by_test = ([*dominations(frontier, published, t)] for t in (False, True))
        print(
            f"\n{len(trials)} trials in {cpu_minutes:.1f} CPU minutes, {len(frontier.front)} on a "
            f"front, {len(published)} published builds. The best is {best.decoder} with "
            f"{best.description}: test R² {frontier.test_scores[best]:.3f}, "
            + ", ".join(cost.show(cost.of(best.figures)) for cost in COSTS),
            f"Dominations: {len(by_validation)} on validation, {len(by_test)} on test.",
            *by_validation,
            *by_test,
            sep="\n",
            flush=True,
        )
        dominated |= bool(by_validation)
    sys.exit(dominated)


if __name__ == "__main__":
    main()
