"""Figures as people read them: three significant digits and a fitting unit."""

from collections.abc import Callable


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def _scaled(value: float, *units: tuple[float, str]) -> str:
    """Use the last of the (size, name) units that the value fills, or else the first."""
    filled = [unit for unit in units if abs(value) >= unit[0]]
    size, name = filled[-1] if filled else units[0]
    return f"{number(value / size)} {name}"


def power(microwatts: float) -> str:
    return _scaled(microwatts, (1, "µW"), (1e3, "mW"), (1e6, "W"))


def energy(microjoules: float) -> str:
    return _scaled(microjoules, (1e-3, "nJ"), (1, "µJ"), (1e3, "mJ"))


def duration(milliseconds: float) -> str:
    if milliseconds >= 600_000:
        return f"{number(milliseconds / 60_000)} min"
    return _scaled(milliseconds, (1e-3, "µs"), (1, "ms"), (1e3, "s"))


def rate(hertz: float) -> str:
    return f"{hertz / 1000:.4g} kS/s" if hertz >= 1000 else f"{hertz:.4g} S/s"


def days(value: float) -> str:
    if value >= 730:
        return f"{number(value / 365)} years"
    return f"{number(value)} days" if value >= 2 else f"{number(value * 24)} hours"


def size(byte_count: float) -> str:
    return _scaled(byte_count, (1, "B"), (1024, "kB"), (1024**2, "MB"))


def percent(share: float) -> str:
    if 0 < share < 5e-5:
        return "< 0.01 %"
    decimals = 2 if 0 < share < 0.01 else 1 if 0 < share < 1.1 else 0
    return f"{share * 100:,.{decimals}f} %"


def score(value: float | None, metric: str) -> str:
    if value is None:
        return "undefined"
    if metric == "accuracy":
        return f"{value * 100:.1f} %"
    return f"{value:.4f}" if value > -100 else f"{value:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


BY_UNIT: dict[str, Callable[[float], str]] = {
    "uW": power,
    "ms": duration,
    "bytes": size,
    "days": days,
}
