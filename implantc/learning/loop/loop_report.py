"""Adds success rates, times, paths and energy to the report on a closed-loop run."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from implantc.learning.loop.pilot import Trial
from implantc.learning.loop.task import HOLD_MS, TARGET_DISTANCE, TARGET_RADIUS, TIMEOUT_MS
from implantc.report import Chart, Headline, Report, Section, Table, charts, units

BUILD, FROZEN, NO_INPUT = "build", "frozen", "no_input"
PILOTS = {BUILD: "this build", FROZEN: "frozen: no feedback", NO_INPUT: "no-input control"}
COLORS = {BUILD: charts.BLUE, FROZEN: charts.ORANGE, NO_INPUT: charts.GREY}
CHANGES = {"retune": "were retuned", "lose": "fell silent", "drift": "drifted in rate"}
PATHS, PATH_POINTS = 20, 40


class Block(NamedTuple):
    name: str
    changed: bool
    feedback: bool


Repeats = list[list[Trial]]
Runs = dict[str, dict[Block, Repeats]]  # by pilot


def plan(*, changes: bool, learns: bool) -> list[Block]:
    names = ["before the change", "just after it", "later"] if changes else ["all trials"]
    blocks = [Block(name, index > 0, learns) for index, name in enumerate(names)]
    if learns and not changes:
        blocks = [Block("with feedback", False, True)]
    return [*blocks, Block("feedback stopped", changes, False)] if learns else blocks


def _summary(repeats: Repeats, bin_ms: float) -> dict[str, Any]:
    """The time to target is that to the start of the hold, over the trials that succeeded."""
    trials, hold_bins = [*chain(*repeats)], np.ceil(HOLD_MS / bin_ms)
    reached = [(len(each) - hold_bins + 1) * bin_ms for each in trials if each.succeeded]
    return {
        "success_rate": len(reached) / len(trials),
        "success_by_repeat": [np.mean([t.succeeded for t in each]) for each in repeats],
        "time_to_target_ms": float(np.mean(reached)) if reached else None,
        "trial_ms": float(np.mean([len(each) for each in trials])) * bin_ms,
        "paths": [_path(trial) for trial in trials[:: -(-len(trials) // PATHS)]],
    }


def _path(trial: Trial) -> dict[str, Any]:
    stride = -(-len(trial) // PATH_POINTS)
    points = np.vstack([[0, 0], trial.path[::-stride][::-1]]).round(2)
    return {"target": trial.target.round(2), "succeeded": trial.succeeded, "points": points}


def add_loop(report: Report, runs: Runs, asked: Mapping[str, Any]) -> None:
    """The headline is the last block in which a build that learns still had feedback."""
    bin_ms, bin_uj = report["io"]["bin_ms"], report["power"]["energy_per_bin_uj"]
    blocks: list[dict[str, Any]] = []
    for block in runs[BUILD]:
        controls = {name: _summary(run[block], bin_ms) for name, run in runs.items()}
        summary = controls.pop(BUILD)
        energy = {"energy_per_trial_uj": bin_uj * summary["trial_ms"] / bin_ms}
        blocks.append(block._asdict() | summary | energy | controls)
    final = blocks[-2] if FROZEN in runs else blocks[-1]
    keys = ("success_rate", "time_to_target_ms", "energy_per_trial_uj")
    when = f"of {units.counted(asked['trials'] * asked['repeats'], 'trial')}"
    when += " after the change" * final["changed"]
    highlights = [
        Headline("Success", units.percent(final["success_rate"]), when),
        Headline("Time to target", _time(final), "then held for 0.5 s"),
        Headline("Energy a trial", units.energy(final["energy_per_trial_uj"]), "estimated"),
    ]
    if FROZEN in runs:
        stopped = blocks[-1]
        blind = f"no-input control {units.percent(stopped[NO_INPUT]['success_rate'])}"
        highlights += [
            Headline("Frozen", units.percent(final[FROZEN]["success_rate"]), _time(final[FROZEN])),
            Headline("Feedback stopped", units.percent(stopped["success_rate"]), blind),
        ]
    page: list[Any] = [
        _protocol(asked, learns=FROZEN in runs),
        _table(blocks, runs),
        _times(runs, bin_ms),
    ]
    shown = {blocks[0]["name"]: blocks[0], final["name"]: final}
    if FROZEN in runs:
        shown |= {"frozen": final[FROZEN], blocks[-1]["name"]: blocks[-1]}
    page += [_paths(name, summary["paths"]) for name, summary in shown.items()]
    report.extend(
        sections=[Section("Closed loop", page)],
        highlights=highlights,
        loop={**asked, **{key: final[key] for key in keys}, "blocks": blocks},
    )


def _time(summary: Mapping[str, Any]) -> str:
    time = summary["time_to_target_ms"]
    return "never" if time is None else units.duration(time)


def _protocol(asked: Mapping[str, Any], *, learns: bool) -> str:
    text = (
        f"The machine code steered a cursor to targets {TARGET_DISTANCE:g} units away, driven by "
        f"simulated neurons. A trial succeeds when the cursor has stayed within {TARGET_RADIUS:g} "
        f"units for {HOLD_MS / 1000:g} s, and fails after {TIMEOUT_MS / 1000:g} s. "
    )
    if asked["matched"]:
        text += (
            "This build has never seen the task's neurons, so they were tuned to it: the figures "
            "show its lag and noise in a loop, and not how well it decodes. "
        )
    for key, verb in CHANGES.items():
        if asked[key]:
            text += f"After the first block, {units.percent(asked[key])} of the neurons {verb}. "
    if learns:
        text += (
            "Outside the target the decoder heard in each bin whether its direction was the best "
            f"one ({units.percent(asked['feedback_error'])} false, "
            f"{units.percent(asked['feedback_missing'])} withheld). The no-input control shows "
            "how far such feedback alone can steer the cursor. The last block has none, and shows "
            "what was learned."
        )
    return text


def _table(blocks: Sequence[Mapping[str, Any]], runs: Runs) -> Table:
    rows = []
    for block in blocks:
        for name in runs:
            summary = block if name == BUILD else block[name]
            energy = units.energy(block["energy_per_trial_uj"]) if name == BUILD else ""
            worst = units.percent(min(summary["success_by_repeat"]))
            figures = units.percent(summary["success_rate"]), worst, _time(summary), energy
            rows.append([block["name"] if name == BUILD else "", PILOTS[name], *figures])
    columns = ["Block", "Decoder", "Success", "Worst repeat", "Time to target", "Energy a trial"]
    return Table("Trials", columns, rows, "llrrrr")


def _times(runs: Runs, bin_ms: float) -> Chart:
    traces = []
    for name, run in runs.items():
        lengths = np.hstack([[[*map(len, each)] for each in repeats] for repeats in run.values()])
        seconds = lengths.mean(axis=0) * bin_ms / 1000
        traces.append(charts.line(PILOTS[name], seconds, 1, COLORS[name]) | {"x0": 1})
    size = len(seconds) // len(runs[BUILD])
    starts = {block.name: index * size + 0.5 for index, block in enumerate(runs[BUILD])}
    rule = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"color": charts.PALE}}
    label = {"yref": "paper", "y": 0, "xanchor": "left", "yanchor": "bottom", "showarrow": False}
    layout = {
        "xaxis": {"title": {"text": "trial"}},
        "yaxis": {"title": {"text": "trial's length (s)"}, "range": [0, TIMEOUT_MS / 1000 + 0.1]},
        "shapes": [rule | {"x0": x, "x1": x} for x in list(starts.values())[1:]],
        "annotations": [label | {"x": x, "text": name} for name, x in starts.items()],
    }
    caption = "Means over the repeats, with the hold. A failed trial takes 3 s."
    return Chart("Length of each trial", traces, layout, caption)


def _paths(name: str, paths: Sequence[Mapping[str, Any]]) -> Chart:
    traces, shapes = [], []
    for path in paths:
        (x, y), (across, up) = path["points"].T, path["target"]
        look = {"color": charts.BLUE if path["succeeded"] else charts.RED, "width": 1.5}
        traces.append({"type": "scatter", "mode": "lines", "x": x, "y": y, "line": look})
        corners = {"x0": across - TARGET_RADIUS, "x1": across + TARGET_RADIUS}
        corners |= {"y0": up - TARGET_RADIUS, "y1": up + TARGET_RADIUS}
        shapes.append({"type": "circle", "line": {"color": charts.PALE, "width": 1}, **corners})
    reach = TARGET_DISTANCE + 1.5 * TARGET_RADIUS
    axis = {"range": [-reach, reach], "constrain": "domain", "showgrid": False}
    layout = {"xaxis": axis, "yaxis": axis | {"scaleanchor": "x"}}
    layout_extras = {"shapes": shapes, "showlegend": False}
    caption = f"{units.counted(len(traces), 'trial')}, spread over the repeats. Failures are red."
    return Chart(f"Paths: {name}", traces, layout | layout_extras, caption, half=True, height=340)
