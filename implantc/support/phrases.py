"""Pieces of sentences that messages and reports share."""

import difflib
from collections.abc import Iterable


def listed(names: Iterable[object], most: int = 8) -> str:
    """Join names for a message, and count those that do not fit."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if texts[most:] else "")


def did_you_mean(word: str, known: Iterable[str], *, most: int = 1, cutoff: float = 0.6) -> str:
    """A question to follow a sentence, or nothing if no known word is as alike as `cutoff`."""
    close = difflib.get_close_matches(word, known, most, cutoff)
    return f" Did you mean {' or '.join(close)}?" if close else ""


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
