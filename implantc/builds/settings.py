"""What a build is for, and how it was made."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from implantc.firmware_gen import check_compiler, check_name
from implantc.optimize import Objective
from implantc.options.shared import DEFAULT_BUDGET, DEFAULT_TARGET
from implantc.quantize import Quantization
from implantc.support.errors import InputError
from implantc.targets.budgets import Budget, load_budget
from implantc.targets.chips import Target, load_target


class Settings(BaseModel, frozen=True):
    target: Target
    budget: Budget
    name: str  # the prefix of C files and symbols
    optimize: Objective
    cc: str | None

    @classmethod
    def checked(
        cls,
        target: str | Path | Target = DEFAULT_TARGET,
        budget: str | Path | Budget = DEFAULT_BUDGET,
        name: str = "decoder",
        optimize: str = Objective.SPEED,
        cc: str | None = None,
    ) -> "Settings":
        """Read the user's choices. Call it before long work, so that a slip is refused at once."""
        check_name(name)
        if optimize.lower() not in list(Objective):
            raise InputError(f"Cannot optimize for {optimize!r}. Choose {' or '.join(Objective)}.")
        target = load_target(target)
        if cc:
            check_compiler(cc, target.core)
        return cls(
            target=target,
            budget=load_budget(budget),
            name=name,
            optimize=Objective(optimize.lower()),
            cc=cc,
        )


class Learner(BaseModel, frozen=True):
    name: str
    features: str  # the value in the program that its rule takes as input


class Origin(BaseModel, frozen=True):
    """A decoder was quantized from a model, with `options`, or else it is a `learner`."""

    options: Quantization | None = None
    learner: Learner | None = None
    provenance: dict[str, Any] = {}  # copied into its reports, and read by nothing
