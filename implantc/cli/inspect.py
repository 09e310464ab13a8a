"""`implantc inspect`: what a recording file holds, and how it would be read."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from implantc.cli.options import argument, option
from implantc.cli.reading import Read, reads_recordings
from implantc.console import note
from implantc.errors import InputError


@reads_recordings
def inspect(
    file: Annotated[Path, argument("FILE", "The recording.")],
    read: Read,
    as_json: Annotated[bool, option("--json", None, "Print the findings as JSON.")] = False,
    plot: Annotated[Path | None, option("--plot", "FILE.html", "Write a raster plot.")] = None,
) -> None:
    """Say what a recording holds, how it is read, and what to pass where that is unclear."""
    from implantc.recordings.survey import survey

    if plot and plot.suffix.lower() != ".html":
        raise InputError(f"The plot is a web page. Name it {plot.stem}.html.")
    found = survey(file, **read.options)
    if not as_json:
        _print(found.summary())
    if found.fault:
        raise found.fault
    if as_json:
        typer.echo(json.dumps(found.summary(), indent=2))
    if plot:
        from implantc.recordings.raster import write_raster

        if found.recording is None:
            raise InputError(f"There is nothing to plot yet. {found.reading.questions[-1]}")
        write_raster(found.recording, plot)
        note(f"Wrote {plot}")


def _print(summary: dict[str, Any]) -> None:
    sessions = ((flags, f"{rows:,} bins") for flags, rows in summary["sessions"].items())
    sections = {
        f"{summary['file']} holds": _aligned(summary["contents"].items()),
        "Sessions": _aligned(sessions),
        "Read as": _aligned(_figures(summary)) if summary["bins"] else [],
        "Why": summary["notes"],
        "Still to choose": summary["questions"],
    }
    blocks = ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
    if blocks:
        typer.echo("\n\n".join(blocks))


def _aligned(rows: Iterable[tuple[str, str]]) -> list[str]:
    table = dict(rows)
    width = max(map(len, table), default=0)
    return [f"{name:<{width}}  {text}" for name, text in table.items()]


def _figures(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from implantc.recordings.recording import listed

    low, high = summary["input_range"]
    inputs = f"{summary['channels']} channels of {summary['inputs']} from {low:g} to {high:g}"
    if summary["mean_rate_hz"] is not None:
        inputs += (
            f", {summary['non_zero_share']:.1%} non-zero, mean {summary['mean_rate_hz']:.1f} Hz"
        )
    yield "inputs", inputs
    if summary["channel_names"]:
        yield "names", listed(summary["channel_names"], 6)
    if summary["constant_channels"]:
        yield "constant", f"channels {listed(summary['constant_channels'])}, counting from 0"
    width = summary["bin_ms"] and f"{summary['bin_ms']:g} ms, {summary['seconds']:,.1f} s in all"
    yield "bins", f"{summary['bins']:,} of {width or 'unknown width'}"
    outputs = listed(summary["output_names"]) or ("none so far" if summary["questions"] else "none")
    yield (
        "behaviour",
        outputs + f", classes {listed(summary['classes'])}" * bool(summary["classes"]),
    )
    for key in ("trials", "resets"):
        if summary[key]:
            yield key, f"{summary[key]:,}"
    if summary["split"]:
        yield "split", ", ".join(f"{bins:,} {part}" for part, bins in summary["split"].items())
    for key in ("protocol", "credit"):
        if summary[key]:
            yield key, summary[key]
