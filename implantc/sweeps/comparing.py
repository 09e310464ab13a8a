"""`implantc.compare`: existing builds side by side."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from implantc.builds import Build
from implantc.errors import InputError
from implantc.files import atomic_folder
from implantc.report import Report, load_report, units
from implantc.report.page import Notice
from implantc.report.record import JSON_NAME
from implantc.sweeps.fronts import Entry, Figures, Frontier
from implantc.sweeps.outputs import write_frontier

Source = str | Path | Build | Report
KIND = "comparison"


def compare(
    builds: Sequence[Source] | Mapping[str, Source], output: str | Path | None = None
) -> Frontier:
    """Set builds side by side, by their own reports, and write the result if `output` is given.

    Each is a Build, a Report, or the folder of either or of a sweep. A mapping names them.
    """
    if not isinstance(builds, Mapping):
        sources = [builds] if isinstance(builds, Source) else list(builds)
        builds = dict(zip(_names(sources), sources, strict=True))
    if not builds:
        raise InputError("There is nothing to compare. Give the folders of some builds.")
    reports = {str(name): _report(source) for name, source in builds.items()}
    try:
        frontier = _frontier(reports)
    except (AttributeError, TypeError, ValueError, ValidationError) as error:
        raise InputError(f"A {JSON_NAME} is damaged ({error}). Compile it again.") from error
    if output is not None:
        with atomic_folder(Path(output), KIND) as fresh:
            write_frontier(frontier, fresh)
    return frontier


def _report(source: Source) -> Report:
    if isinstance(source, Build | Report):
        return source.report if isinstance(source, Build) else source
    for folder in (Path(source), Path(source, "best")):
        if (folder / JSON_NAME).is_file():
            return Report(load_report(folder), None)  # without its page, of some megabytes
    raise InputError(
        f"{source} is not a build: it has no {JSON_NAME}. Give folders that implantc build, "
        "compile, sweep or simulate -o wrote."
    )


def _names(sources: Sequence[Source]) -> list[str]:
    """A folder goes by as much of its path as the others do not share."""
    paths = [Path(each).resolve() for each in sources if isinstance(each, str | Path)]
    shared = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return [
        Path(each).resolve().relative_to(shared).as_posix()
        if isinstance(each, str | Path)
        else f"build {number}"
        for number, each in enumerate(sources, 1)
    ]


def _tasks(reports: Sequence[Report]) -> list[str]:
    """Say what each was scored on, in words that are equal only for the same bins and lead."""
    named: dict[tuple[str, float], str] = {}
    uses: Counter[str] = Counter()
    keys = [(each.provenance.data.sha256, each.accuracy.forecast_ms) for each in reports]
    for key, report in zip(keys, reports, strict=True):
        if key not in named:
            data, part, lead = report.provenance.data, report.provenance.get("part"), key[1]
            words = [data.name + " (synthetic data)" * data.synthetic, part]
            text = ", ".join(filter(None, [*words, lead and f"{lead:g} ms ahead"]))
            uses[text] += 1
            named[key] = text if uses[text] == 1 else f"{text} (other bins, {uses[text]})"
    return [named[key] for key in keys]


def _frontier(named: Mapping[str, Report]) -> Frontier:
    reports = list(named.values())
    tasks = _tasks(reports)
    entries = [_entry(*each) for each in zip(named, reports, tasks, strict=True)]
    credits = dict.fromkeys(report.provenance.data.credit for report in reports)
    data = tasks[0] if len(set(tasks)) == 1 else f"{len(set(tasks))} different sets of data"
    return Frontier(
        title=f"Comparison of {units.counted(len(entries), 'build')}",
        subtitle=f"Scored on {data}",
        entries=entries,
        part="",
        credit="; ".join(filter(None, credits)),
        notices=[Notice(text) for text in _cautions(named, tasks)],
    )


def _entry(name: str, report: Report, task: str) -> Entry:
    figures, target = Figures.of(report), report.target
    description = f"{figures.inputs_in_use} of {units.counted(report.io.inputs, 'input')}"
    label = f"{target.name} at {target.clock_mhz:g} MHz"
    columns = {"scored_on": task, "budget": report.budget.name}
    return Entry(name, report.decoder.name, description, label, figures, task, columns)


def _cautions(named: Mapping[str, Report], tasks: Sequence[str]) -> Iterator[str]:
    if len(set(tasks)) > 1:
        yield (
            "These builds were not all scored on the same bins with the same lead, so each set has "
            "its own fronts. To rank them all, run implantc simulate BUILD RECORDING -o REPORT for "
            "each on one held-out recording, and compare those reports."
        )
    if len({str((each.budget.name, each.budget.figures)) for each in named.values()}) > 1:
        yield "Their budgets differ, and a budget sets the front end's and the radio's power."
    if imported := [
        name for name, each in named.items() if each.accuracy.may_include_training_data
    ]:
        yield f"Imported, so perhaps scored on training data: {', '.join(imported)}."
