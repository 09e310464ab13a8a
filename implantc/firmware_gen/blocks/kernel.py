"""What a Scan's kernel has to do, for the writers of its C and of its assembly."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from implantc.firmware_gen.tuning import Tuning
from implantc.ir import program as ir
from implantc.ir.filters import COEFFICIENT_BITS, ONE
from implantc.ir.program import Integers


class Coefficient(NamedTuple):
    """whole + fraction / 2^32. The whole takes an addition, and the fraction a product's top half.

    Most coefficients lack one of the two. The sum is the same as one product rounded down.
    """

    whole: int
    fraction: int  # a signed word

    @property
    def is_short(self) -> bool:
        return self.fraction % 2**16 == 0


def split(coefficient: int) -> Coefficient:
    whole = (coefficient + ONE // 2) // ONE
    return Coefficient(whole, (coefficient - whole * ONE) << 32 - COEFFICIENT_BITS)


def is_run(columns: Integers) -> bool:
    return bool((np.diff(columns) == 1).all())


@dataclass(frozen=True)
class ScanKernel:
    """It takes a channel at a time through the whole block, with its filter in registers."""

    scan: ir.Scan
    rows: int
    channels: int
    # What its parameters point to, in order: out, memory, block, levels, reference and columns,
    # less those that it does not need. With no `columns`, `block` is at the first channel.
    types: dict[str, np.dtype]
    mean_magnitude: float | None  # of the loudest channel's samples in calibration, if known
    tuning: Tuning

    @property
    def stride(self) -> int:
        """The bytes from a sample to its channel's next."""
        return self.scan.width * self.types["block"].itemsize

    @property
    def description(self) -> str:
        scan = self.scan
        measures = ", ".join(each.statistic.replace("_", " ") for each in scan.measures)
        lines = [f"Measures each channel of a {self.rows} x {self.channels} block: {measures}."]
        for k, each in enumerate(scan.filter.sections):
            poles, zeros = _terms(each.a1, each.a2), _terms(each.b1, each.b2)
            lines.append(f"Section {k}: w[n] = 2^{each.shift} x[n]{poles}; y[n] = w[n]{zeros}.")
        if scan.filter.sections:
            lines.append("Products round down. Only partial sums can wrap, and they wrap back.")
        return "\n".join(lines)


def _terms(*coefficients: int) -> str:
    return "".join(
        f" {'-' if each < 0 else '+'} {f'{abs(each) / ONE:.6g} ' * (abs(each) != ONE)}w[n-{age}]"
        for age, each in enumerate(coefficients, 1)
        if each
    )
