"""Small pieces of C text: names, literals, comments, blocks and tables."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import DTypeLike

from implantc.ir.program import INT32_MIN
from implantc.support.errors import InputError

WIDTH = 100
INDENT = "    "
MAX_NAME_LENGTH = 40
WORDS_A_LINE = 4

# Keywords of C and C++, and the lower-case macros that compilers and standard headers define.
RESERVED = re.findall(
    r"\w+",
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl
    concept const const_cast consteval constexpr constinit continue decltype default delete do
    double dynamic_cast else enum explicit export extern false float for friend goto i386 if
    inline int linux long main mutable namespace new noexcept not not_eq nullptr offsetof operator
    or or_eq private protected public register reinterpret_cast requires restrict return short
    signed sizeof static static_assert static_cast struct switch template this thread_local throw
    true try typedef typeid typename typeof typeof_unqual union unix unreachable unsigned using
    virtual void volatile while xor xor_eq""",
)
# The firmware's folder goes on the include path, where NAME.h would hide one of these.
HEADERS = re.findall(
    r"\w+",
    """assert complex ctype errno features fenv float inttypes limits locale math memory newlib
    setjmp signal stdarg stdbool stddef stdint stdio stdlib string strings time wchar""",
)


def check_name(name: str) -> None:
    """Refuse a prefix that cannot name the firmware's files and symbols."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or len(name) > MAX_NAME_LENGTH:
        raise InputError(
            f"The name {name!r} is no C identifier. Use a letter, then letters, digits or "
            f"underscores, {MAX_NAME_LENGTH} characters at most, such as --name motor_decoder."
        )
    if name in RESERVED or name.lower() in HEADERS:
        raise InputError(f"The name {name!r} is reserved in C or C++. Choose another --name.")


def identifier(text: str) -> str:
    """The nearest lower-case C identifier to any text, with no word twice in a row."""
    words = (word for word, _ in groupby(re.findall("[a-z0-9]+", text.lower())))
    word = "_".join(words)[-MAX_NAME_LENGTH:].lstrip("_")
    if not word[:1].isalpha():
        word = f"layer_{word}".rstrip("_")
    return f"{word}_value" if word in RESERVED or word.endswith("_t") else word


def quoted(text: str) -> str:
    """A user's text, made unable to end a comment, splice a line or form a trigraph."""
    return re.sub(r"[^A-Za-z0-9 _.,:;()\[\]<>=+#@'-]", "_", text)[:WIDTH]


def string_literal(text: str) -> str:
    """A user's text as UTF-8. Octal escapes end after three digits, and `?` could be a trigraph."""
    escaped = re.sub(
        rb'[^ -~]|["?\\]', lambda byte: b"\\%03o" % byte[0][0], text.encode(errors="replace")
    )
    return f'"{escaped.decode()}"'


def comment(text: str, width: int = WIDTH) -> list[str]:
    lines = [line for part in text.split("\n") for line in textwrap.wrap(part, width - 6) or [""]]
    lines = [f"/* {lines[0]}", *(f" * {line}".rstrip() for line in lines[1:])]
    return [*lines[:-1], f"{lines[-1]} */"]


def c_type(dtype: DTypeLike) -> str:
    return f"{np.dtype(dtype).name}_t"


def literal(value: int) -> str:
    return "INT32_MIN" if value == INT32_MIN else str(value)


def scale_text(scale: float) -> str:
    mantissa, exponent = np.frexp(scale)
    return f"2^{exponent - 1}" if mantissa == 0.5 and scale != 1 else f"{scale:.6g}"


def plus(expression: str, offset: int) -> str:
    if expression == "0":
        return str(offset)
    return f"{expression} {'-' if offset < 0 else '+'} {abs(offset)}" if offset else expression


def indented(lines: Iterable[str]) -> list[str]:
    return [line if line[:1] in ("", "#") else INDENT + line for line in lines]


def block(opening: str, lines: Iterable[str]) -> list[str]:
    return [f"{opening} {{".lstrip(), *indented(lines), "}"]


def either(condition: str, then: Iterable[str], otherwise: Iterable[str]) -> list[str]:
    return [*block(f"if ({condition})", then)[:-1], *block("} else", otherwise)]


def counted(
    index: str, count: int | str, lines: Iterable[str], step: int = 1, start: int = 0
) -> list[str]:
    advance = f"{index}++" if step == 1 else f"{index} += {step}"
    return block(f"for (int32_t {index} = {start}; {index} < {count}; {advance})", lines)


def filled_lines(items: Sequence[str]) -> list[str]:
    """Comma-separated items in aligned columns."""
    width = max(map(len, items))
    per_line = 2 ** int(np.log2(max((WIDTH - len(INDENT) - 2) // (width + 2), 1)))
    return [
        " ".join(f"{item:>{width}}," for item in items[start : start + per_line])
        for start in range(0, len(items), per_line)
    ]


def initializer(values: np.ndarray) -> list[str]:
    """Packed words are uint32 and are shown in hexadecimal."""
    if values.dtype != np.uint32:
        return filled_lines([literal(value) for value in values.ravel().tolist()])
    words = "0x" + values.astype(">u4").tobytes().hex(" ", 4).replace(" ", "u, 0x") + "u,"
    length = WORDS_A_LINE * len("0x00000000u, ")
    return [words[start : start + length - 1] for start in range(0, len(words), length)]


def mentions(lines: Iterable[str], name: str) -> bool:
    """Whether the code, apart from its comments, uses an identifier."""
    code = re.sub(r"/\*.*?\*/", "", "\n".join(lines), flags=re.DOTALL)
    return re.search(rf"(?<![\w.])(?<!->){name}\b", code) is not None


def grouped(expression: str) -> str:
    """Parenthesize all but a name, a number, a call or an array element."""
    outline = expression
    while outline != (outline := re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", outline)):
        pass
    return f"({expression})" if " " in outline else expression


def narrowed(expression: str, dtype: DTypeLike) -> str:
    """An int32_t expression as a value of another type, which it is known to fit."""
    if dtype == np.int32 or re.fullmatch(r"-?\d+", expression):
        return expression
    return f"({c_type(dtype)}){grouped(expression)}"


def scoped(lines: Sequence[str]) -> list[str]:
    """Statements in braces of their own, if they declare a variable."""
    declares = any(re.match(r"(const )?u?int\d+_t ", line) for line in lines)
    return block("", lines) if declares else list(lines)


def wrapped(line: str) -> list[str]:
    """Break a long statement after commas or equals signs, inside the fewest brackets."""
    if (
        len(line) <= WIDTH
        or line.endswith("\\")
        or line.lstrip().startswith(('"', "#", "/*", "* "))
    ):
        return [line]
    margin = line[: len(line) - len(line.lstrip())]
    rest, opening, note = line.partition(" /*")
    lines = [f"{margin}/*{note}"] if opening else []
    while len(rest) > WIDTH:
        breaks = [match.end() for match in re.finditer(r", | = | && ", rest[: WIDTH + 1])]
        if not breaks:
            break
        depths = [
            sum(map(rest[:at].count, "([")) - sum(map(rest[:at].count, ")]")) for at in breaks
        ]
        at = max(each for each, depth in zip(breaks, depths, strict=True) if depth == min(depths))
        lines.append(rest[:at].rstrip())
        rest = margin + INDENT + rest[at:]
    return [*lines, rest]
