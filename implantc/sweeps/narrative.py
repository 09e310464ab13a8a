"""What a finished sweep says of itself: its notices, its failed trials and its method."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from implantc.builds import Build
from implantc.report import Report, units, wording
from implantc.report.page import Block, Notice, Section, Table
from implantc.sweeps.fronts import Entry, Frontier
from implantc.sweeps.steps import Job
from implantc.sweeps.study import Study

REBUILD = (
    "The best build is in the folder best. To make any other, take the model that the CSV names "
    "for it, and run: implantc compile MODEL --calibrate RECORDING --weight-bits BITS --sparsity "
    "SHARE --target TARGET -o DIR, with this sweep's seed and other options."
)
SELECTION = (
    "Each trial is a build whose machine code ran on the validation part. Its score and costs "
    "there made every choice. The best of many validation scores is a little optimistic, so quote "
    "the test scores, which were computed afterwards and for the front alone. Power is an estimate."
)


def frontier_of(
    study: Study, job: Job, best: Entry, test_scores: Mapping[Entry, float | None], build: Build
) -> Frontier:
    report = build.report
    recording, data = job.recording, report.provenance.data
    failed = [trial for trial in study.trials if not trial.figures]
    facts = [
        f"{units.counted(len(study.trials), 'trial')} in {units.duration(study.seconds * 1000)}",
        f"{units.counted(recording.channels, 'channel')} in {recording.bin_ms:g} ms bins",
        *[f"predicting {report.accuracy.forecast_ms:g} ms ahead"] * bool(job.lead_ms),
        f"{report.budget.name} budget",
    ]
    frontier = Frontier(
        title=f"Sweep of {recording.name}{' (synthetic data)' * data.synthetic}",
        subtitle=" · ".join(facts),
        entries=list(study.entries),
        part="validation",
        credit=recording.credit or "",
        best=best,
        build=build,
        test_scores=test_scores,
        notices=_notices(best, report, len(failed)),
        sections=[Section("Method", [SELECTION, REBUILD, _ladders(study)])],
    )
    if not failed:
        return frontier
    rows = [
        (str(t.number), t.decoder, t.point.description, t.point.target, t.error or "")
        for t in failed
    ]
    table = Table("", ("Trial", "Decoder", "Choices", "Target", "Cause"), rows)
    return replace(
        frontier,
        sections=[Section("Failed trials", [table]), *frontier.sections],
        failures=[
            {"name": str(t.number), "decoder": t.decoder, **t.choices, "error": t.error}
            for t in failed
        ],
    )


def _notices(best: Entry, report: Report, failures: int) -> list[Notice]:
    notices = []
    if not report.budget.passed:
        lead = f"Trial {best.name} kept to the budget on the validation part, but not on the test."
        if best.figures.over_budget:
            lead = f"No build is within the budget. Trial {best.name} comes nearest."
        advice = (f"{wording.line_name(x)}: {x.advice}" for x in report.budget.lines if x.advice)
        notices.append(Notice(" ".join([lead, *advice]), "bad"))
    if failures:
        failed = f"{units.counted(failures, 'trial')} failed."
        notices.append(Notice(f"{failed} The page and the CSV give the causes."))
    return notices


def _ladders(study: Study) -> Block:
    def listing(rungs: tuple) -> str:
        return ", ".join(rung if isinstance(rung, str) else f"{rung:g}" for rung in sorted(rungs))

    tried, space = Counter(trial.decoder for trial in study.trials), study.space
    rows = [
        (
            f"{decoder} ({units.counted(tried[decoder], 'trial')})",
            "; ".join(f"{axis} {listing(rungs)}" for axis, rungs in ladders.items()),
        )
        for decoder, ladders in space.settings.items()
    ]
    rows += [(axis.replace("_", " "), listing(rungs)) for axis, rungs in space.shared.items()]
    return Table("What could be chosen", (), rows)
