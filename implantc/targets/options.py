"""The options that name a target or a budget."""

from pathlib import Path
from typing import TYPE_CHECKING

from implantc.options.shared import DEFAULT_BUDGET, DEFAULT_TARGET, HARDWARE
from implantc.support.declaration import Options, option, stand_ins

if TYPE_CHECKING:
    from numpy import ndarray, number

    from implantc.targets.budgets import Budget
    from implantc.targets.chips import Target
else:
    ndarray, number, Budget, Target = stand_ins("ndarray", "number", "Budget", "Target")

Argument = int | float | number | str | ndarray


class OnTarget(Options, panel=HARDWARE):
    target: str | Path | Target = option(
        DEFAULT_TARGET, "NAME", "The chip: a preset, NAME@MHZ or a TOML file."
    )


class WithinBudget(Options, panel=HARDWARE):
    budget: str | Path | Budget = option(
        DEFAULT_BUDGET, "NAME", "The implant's limits: a preset or a TOML file."
    )


class SimulateOptions(Options):
    target: str | Path | Target | None = option(
        None, "NAME", "Generate and run code for another target."
    )
    budget: str | Path | Budget | None = option(None, "NAME", "Judge by another budget.")


class Arguments(Options, kw_only=False):
    arguments: list[Argument] | tuple[Argument, ...] = option(
        (),
        "VALUE",
        "Each of the function's arguments: a number, or a pointer as SYMBOL, zeros:BYTES or @FILE.",
        flags="-a --argument",
        repeated=True,
    )


class ProfileOptions(Arguments, OnTarget):
    setup: str | None = option(
        None, "NAME", "Call this first, with the same arguments, and do not count it."
    )
