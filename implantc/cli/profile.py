"""`implantc profile`: what one call of any bare-metal function costs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from implantc.cli.options import AsJson, argument, option, with_options
from implantc.targets.options import ProfileOptions

if TYPE_CHECKING:
    from implantc.simulator.cores.profiling import Profile


@with_options
def profile(
    file: Annotated[Path, argument("FILE.elf", "A linked program, with its symbols.")],
    function: Annotated[str, option("-f --function", "NAME", "The function to call.")],
    options: ProfileOptions,
    as_json: AsJson = False,
) -> None:
    """Count the cycles and stack of a function in your own ELF file, symbol by symbol."""
    from implantc.simulator.cores import profiling

    found = profiling.profile(file, function, **options.keywords())
    typer.echo(json.dumps(_figures(found), indent=2) if as_json else _summary(found))


def _figures(found: "Profile") -> dict[str, object]:
    return vars(found) | {
        "version": 1,
        "target": found.target.name,
        "core": found.target.core.name,
        "clock_mhz": found.target.clock_mhz,
        "wait_states": found.target.wait_states,
        "microseconds": found.microseconds,
    }


def _summary(found: "Profile") -> str:
    from implantc.targets.chips import timing_note

    target = found.target
    lines = [
        f"{found.function} on {target.label} ({target.core}, {target.wait_states} wait states)",
        f"  cycles        {found.cycles:,} ({found.microseconds:,.1f} µs)",
        f"  instructions  {found.instructions:,}",
        f"  memory        {found.loads:,} loads, {found.stores:,} stores",
        f"  stack         {found.stack_bytes:,} bytes",
        f"  result        {found.result} ({found.result % 2**32:#x}), if it is an integer",
        "",
        f"{'Cycles':>14}  {'Share':>6}  Symbol",
    ]
    for name, cycles in sorted(found.cycles_by_symbol.items(), key=lambda item: -item[1]):
        lines.append(f"{cycles:>14,}  {cycles / found.cycles:>6.1%}  {name}")
    return "\n".join([*lines, "", timing_note(target)])
