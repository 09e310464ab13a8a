"""The comparison of Ghosh, Shaikh, Basu et al. (2025), with each accuracy's cycles and power.

    python benchmarks/learning.py [recorded] [synthetic] [loop] [--data FOLDER] [--repeats N]

`recorded` needs the authors' feature_mat files, and groups them by the name before "_expt". Each
cell is the fixed-point accuracy in % (float in brackets), the mean cycles a bin, and the chip's
estimated microwatts. Cycles come from the machine code, on the group's widest recording.
"""

import argparse
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import implantc
from implantc.builds import Interface, Settings
from implantc.builds.linking import link_decoder
from implantc.builds.settings import Origin
from implantc.ir.program_passes import starting_from
from implantc.learning.rules import RULES, Rule
from implantc.learning.study import HELD_OUT, NO_INPUT, Conditions, Repeat, Session, run_study
from implantc.learning.study_inputs import make_session, with_actions
from implantc.recordings import Recording
from implantc.recordings.seen import Seen
from implantc.simulator.power import chip_power
from implantc.simulator.verification import run_verified

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "bandit"
CONDITIONS = {
    "clean": Conditions(),
    "10 % wrong": Conditions(feedback_error=0.1),
    "20 % wrong": Conditions(feedback_error=0.2),
    "50 % withheld": Conditions(feedback_missing=0.5),
    "75 % withheld": Conditions(feedback_missing=0.75),
    "shuffled": Conditions(shuffle=True),
    "shuffled, 20 % wrong": Conditions(feedback_error=0.2, shuffle=True),
}
NOISE_LEVELS = (0.0, 0.1, 0.2, 0.3, 0.4)
SYNTHETIC_SECONDS = 150


class Meter:
    """One rule's firmware for the default target, before it has learned anything."""

    def __init__(self, kind: type[Rule], session: Session) -> None:
        self.kind, self.settings = kind, Settings.checked()
        self.repeat = Repeat(kind, None, session, Conditions(), 0)
        start = self.repeat.pupil("fixed", Conditions().order).state
        quantized = session.front.followed_by(starting_from(self.repeat.rule.program, start))
        self.build = link_decoder(
            None, quantized, Interface.of(session.recording), self.settings, Origin(), Seen()
        )

    def cost(self, session: Session, conditions: Conditions) -> str:
        lessons = Repeat(self.kind, None, session, conditions, 0).lessons(conditions.order)
        rewards = lessons.rewards(self.repeat.pupil("fixed", Conditions().order).play(lessons))
        build = self.build
        run = run_verified(build.program, build.image, "decoder", lessons.inputs, rewards=rewards)
        cycles = (run.cycles + run.feedback_cycles).mean()
        accesses = (run.instructions + run.loads + run.stores) / run.steps
        power = chip_power(self.settings.target, session.recording.bin_ms, cycles, accesses)
        return f"{cycles:,.0f} c, {power.average_uw:.1f} µW"


def show(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def compare(
    title: str, columns: Mapping[str, tuple[Sequence[Recording], Conditions]], repeats: int
) -> None:
    """One row for each rule. The controls are those of the first column."""
    print(f"\n### {title}\n")
    show("rule", *columns, "held out", "no input")
    show(*["---"] * (len(columns) + 3))
    for name, kind in RULES.items():
        meter, cells, controls = None, [], []
        for recordings, asked in columns.values():
            conditions = replace(asked, repeats=repeats)
            sessions = [make_session(kind, each) for each in recordings]
            variants = [conditions.order] if controls else [conditions.order, HELD_OUT, NO_INPUT]
            study = run_study(kind, None, sessions, conditions, variants)
            controls += [f"{100 * study.mean(variant):.1f}" for variant in variants[1:]]
            widest = max(sessions, key=lambda each: each.recording.channels)
            meter = meter or Meter(kind, widest)
            fixed, floating = (100 * study.mean(conditions.order, p) for p in ("fixed", "float"))
            cells.append(f"{fixed:.1f} ({floating:.1f}) {meter.cost(widest, conditions)}")
        show(name, *cells, *controls)


def recorded(folder: Path, repeats: int) -> None:
    groups = defaultdict(list)
    for path in sorted(folder.glob("*.mat")):
        groups[path.stem.split("_expt")[0]].append(with_actions(implantc.load_recording(path), 4))
    if not groups:
        print(f"\n{folder} holds no .mat files, so the recorded data is left out. See --data.")
    for name, recordings in groups.items():
        widest = max(each.channels for each in recordings)
        columns = {label: (recordings, conditions) for label, conditions in CONDITIONS.items()}
        compare(f"{name}: {len(recordings)} recordings, up to {widest} channels", columns, repeats)


def synthetic(repeats: int) -> None:
    for directions in (4, 8):
        made = [implantc.izhikevich(directions, n, seconds=SYNTHETIC_SECONDS) for n in NOISE_LEVELS]
        columns = {
            f"{noise * 100:g} % noisy": ([recording], CONDITIONS["clean"])
            for noise, recording in zip(NOISE_LEVELS, made, strict=True)
        }
        columns["40 % noisy, shuffled"] = (made[-1:], CONDITIONS["shuffled"])
        compare(f"Synthetic: Izhikevich neurons, {directions} directions", columns, repeats)


def loop() -> None:
    print("\n### Synthetic: the closed loop, before and after 60 % of the neurons retune\n")
    show("neurons", "build", "before", "after", "feedback stopped", "cycles a bin", "µJ a trial")
    show(*["---"] * 7)
    for neurons in (46, 96):
        recording = implantc.cursor_recording(neurons)
        gru = implantc.compile(implantc.train(recording, "gru"), recording)
        builds = {
            "gru": gru,
            "adaptive, frozen": implantc.learn(recording, repeats=1, freeze=True),
            "adaptive": implantc.learn(recording, repeats=1),
            "adaptive on gru": implantc.learn(recording, repeats=1, on=gru),
        }
        for name, build in builds.items():
            report = implantc.close_loop(build, retune=0.6)
            before, _, *after = (
                f"{block.success_rate * 100:.0f} %, {block.time_to_target_ms or 0:.0f} ms"
                for block in report.loop.blocks
            )
            costs = f"{report.cycles.mean:,.0f}", f"{report.loop.energy_per_trial_uj:.0f}"
            show(str(neurons), name, before, *[*after, ""][:2], *costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="recorded|synthetic|loop")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--repeats", type=int, default=20)
    arguments = parser.parse_args()
    parts = {
        "recorded": lambda: recorded(arguments.data, arguments.repeats),
        "synthetic": lambda: synthetic(arguments.repeats),
        "loop": loop,
    }
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(parts)}")
    for name in arguments.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
