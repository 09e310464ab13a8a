"""Users' names for a medium that lacks some of their characters: a figure's font, or LaTeX."""

import itertools
import unicodedata
from collections.abc import Callable

GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
)  # in Unicode's order. TeX has no omicron, nor the capitals that look Latin.
LATEX_SIGNS = (
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # which would be options of the \\ before a row
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"µ": r"$\mu$", "²": "$^2$", "³": "$^3$", "°": r"$^\circ$", "×": r"$\times$", "±": r"$\pm$"}
    | {"–": r"\textendash{}", "—": r"\textemdash{}", "…": r"\dots{}"}
    | {"\u2018": "{`}", "\u2019": "{'}", "“": "{``}", "”": "{''}"}
    | {"ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "œ": r"\oe{}", "Œ": r"\OE{}"}
    | {"ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}", "\u0131": r"\i{}"}
    | {chr(code): f"$\\{name}$" for code, name in enumerate(GREEK.split(), 0x3B1) if name != "-"}
    | {sign: f"$\\{GREEK.split()[ord(sign) - 0x391].title()}$" for sign in "ΓΔΘΛΞΠΣΦΨΩ"}
)
# The combining marks that TeX's default fonts have, and the command for each.
LATEX_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)


def spelled(text: str, can_show: Callable[[str], object]) -> str:
    """Give other characters as code points, like [U+795E 7D4C], so that names stay distinct."""
    letters = (" " if each.isspace() else each for each in unicodedata.normalize("NFC", text))
    runs = itertools.groupby(letters, lambda each: each.isprintable() and bool(can_show(each)))
    return "".join(
        "".join(run) if is_shown else f"[U+{' '.join(f'{ord(each):04X}' for each in run)}]"
        for is_shown, run in runs
    )


def _latex_letter(letter: str) -> str:
    """Empty if LaTeX cannot set it without a package."""
    if letter in LATEX_SIGNS or letter.isascii():
        return LATEX_SIGNS.get(letter, letter)
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if not (base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in LATEX_ACCENTS):
        return ""
    accent = LATEX_ACCENTS[marks[0]]
    dotless = base in "ij" and accent not in "dc"  # those two go below
    return f"\\{accent}{{\\{base}}}" if dotless else f"\\{accent}{{{base}}}"


def as_latex_shows(text: str) -> str:
    return spelled(text, _latex_letter)


def latex(text: str) -> str:
    """ASCII source, which any engine accepts."""
    return "".join(map(_latex_letter, as_latex_shows(text)))
