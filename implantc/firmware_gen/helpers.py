"""The macros and inline functions that generated code calls. A file gets only those it uses."""

import re
from importlib.resources import files

from implantc.firmware_gen.text import mentions

# Paragraphs of C. Each defines one or more names, and uses only those of paragraphs above it.
_PARAGRAPHS = files(__package__).joinpath("helpers.h").read_text("utf-8").strip().split("\n\n")


def _defined_by(paragraph: str) -> set[str]:
    pattern = r"^#define (\w+)|^INLINE [\w ]+?(\w+)\(|^typedef .*?(\w+);"
    return {"".join(match) for match in re.findall(pattern, paragraph, re.MULTILINE)}


HELPER_NAMES = sorted(name for paragraph in _PARAGRAPHS for name in _defined_by(paragraph))


def helpers_for(code: list[str]) -> list[str]:
    """The definitions that the code needs, in order."""
    words = sorted(set(re.findall(r"\w+", re.sub(r"(?s)/\*.*?\*/", "", "\n".join(code)))))
    lines: list[str] = []
    for paragraph in reversed(_PARAGRAPHS):
        if any(name in words or mentions(lines, name) for name in _defined_by(paragraph)):
            lines = [*paragraph.splitlines(), "", *lines]
    return lines
