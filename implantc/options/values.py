"""The values of options: how typed text is read, and the checks that several options share."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from implantc.support.errors import InputError
from implantc.support.phrases import listed

EVERY_LAYER = "*"


def a_share(flag: str, share: float) -> None:
    if not 0 <= share <= 1:
        raise InputError(f"{flag} is {share:g}. Give a share from 0 to 1, as in {flag} 0.2.")


def at_least_one(flag: str, count: int) -> None:
    if count < 1:
        raise InputError(f"{flag} is {count}. Give at least 1.")


def parse_number(text: str, what: str = "--channels") -> float:
    """A whole number as an int, and any other as a float. 25% is 0.25."""
    digits = text.strip().removesuffix("%")
    try:
        if "%" in text:
            return float(digits) / 100
        return int(digits) if digits.isdecimal() else float(digits)
    except ValueError:
        raise InputError(
            f"Cannot read {what} {text!r}. Give a number such as 24, or a share such as 25%."
        ) from None


def parse_numbers(texts: list[str], what: str) -> list[float]:
    words = re.findall(r"[^,;\s]+", re.sub(r"\s+%", "%", ",".join(texts)))
    return [parse_number(word, what) for word in words]


def parse_words(texts: list[str]) -> list[str]:
    """A file's name may hold a comma."""
    parts = ([text] if Path(text).is_file() else text.split(",") for text in texts)
    return [word.strip() for words in parts for word in words if word.strip()]


def parse_settings(texts: list[str]) -> dict[str, float]:
    numbers = {name: parse_number(text, name) for name, text in map(_setting, texts)}
    return {name: int(value) if value % 1 == 0 else value for name, value in numbers.items()}


def parse_setting_ladders(texts: list[str]) -> dict[str, list[float]]:
    ladders: dict[str, list[float]] = {}
    for name, values in map(_setting, texts):
        ladders.setdefault(name, []).extend(parse_numbers([values], name))
    return ladders


def _setting(text: str) -> tuple[str, str]:
    """The name and the text of the value in a --set option."""
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"Cannot read --set {text!r}. Write it as in --set units=64.")
    return name.strip().lower().replace("-", "_"), value


def parse_weight_bits(text: str) -> int | dict[str, int]:
    """Read "4", or "8,readout=16" for widths by layer."""
    try:
        pairs = [item.rpartition("=") for item in text.split(",") if item.strip()]
        widths = {layer.strip() or EVERY_LAYER: int(bits) for layer, _, bits in pairs}
    except ValueError:
        raise InputError(
            f"Cannot read --weight-bits {text!r}. Give 4, 8 or 16, or widths by layer, such as "
            "8,readout=16."
        ) from None
    return widths[EVERY_LAYER] if set(widths) == {EVERY_LAYER} else widths


def checked_fractions(shares: Sequence[float]) -> tuple[float, float, float]:
    total = sum(shares)
    whole = math.isclose(total, 1, rel_tol=0.011) or math.isclose(total, 100, rel_tol=0.011)
    if len(shares) != 3 or not whole or min(shares[:2]) <= 0 or shares[2] < 0:
        raise InputError(
            f"Cannot split by {listed(f'{share:g}' for share in shares)}. Give the training, "
            "validation and test shares, which add up to 100 or to 1, as in --split 50,25,25. "
            "Only the test share may be 0."
        )
    return shares[0] / total, shares[1] / total, shares[2] / total


def parse_split(text: str) -> tuple[float, float, float]:
    """Read "50,25,25", "50/25/25" or "0.5,0.25,0.25" as three fractions."""
    try:
        shares = [float(word) for word in re.split(r"[,/:%\s]+", text.strip("% "))]
    except ValueError:
        raise InputError(
            f"Cannot split by {text!r}. Give three numbers, as in --split 50,25,25."
        ) from None
    return checked_fractions(shares)
