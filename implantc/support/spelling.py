"""Names an option in a message as its caller would type it.

Every message is written with flags. When the caller is Python, the outermost verb's `called` turns
`--bin-ms 20` into `bin_ms=20` in its errors and notes.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from implantc.support.declaration import VERBS, Option
from implantc.support.errors import InputError

# A word after a flag is its value, unless it is one of these. A test finds any that is missing.
PROSE = (
    "a|adapts|and|applies|are|as|can|chooses|for|gives|if|in|is|its|learns|left|must|names|needs?|"
    "of|on|or|out|removes|says|takes|that|to|when|where|with"
)
_QUOTED = r"""'[^'\n]*'|"[^"\n]*"|`[^`\n]*`"""
_WORD = rf"(?!--|\(|(?:{PROSE})(?![^\s.,;:]))(?:{_QUOTED}|\S*[^\s.,;:)])"
_COMMAND = rf"(?:implantc|pip) [a-z]+(?: --[\w-]+| {_WORD})*"
FLAG = rf"(?P<flag>--[a-z][a-z-]*)(?![\w=-]|\.\w)(?: (?P<value>{_WORD}))?"
_PLACEHOLDER_OR_NUMBER = r"[A-Z]+|-?[\d.]+(e[-+]?\d+)?"


@dataclass(frozen=True)
class Call:
    """A call from Python."""

    parameters: Collection[str]
    declared: Mapping[str, Option]
    texts: Collection[str] = ()  # the caller's own words, such as a file's name

    def respelled(self, message: str) -> str:
        """Quotations and whole shell commands are left as they are."""
        if "--" not in message:
            return message
        elsewhere: dict[str, dict[str, None]] = {}  # keywords, by the verb that takes them

        def as_keyword(found: re.Match[str]) -> str:
            verb, option = self._option(found["flag"] or "")
            if option is None:
                return found[0]
            if option.name not in self.parameters:
                elsewhere.setdefault(verb, {})[f"`{option.name}`"] = None
            another_follows = message.startswith(" --", found.end())
            return _keyword(option, found["flag"], found["value"]) + "," * another_follows

        own = [re.escape(text) for text in self.texts if "--" in text]
        kept = "|".join([*own, _QUOTED, _COMMAND])
        respelled = re.sub(rf"(?<![^\s(])(?:{kept}|{FLAG})", as_keyword, message)
        for verb, names in elsewhere.items():
            *others, last = names
            subject = (
                f"{', '.join(others)} and {last} are options" if others else f"{last} is an option"
            )
            respelled += f" {subject} of implantc.{verb}."
        return respelled

    def _option(self, flag: str) -> tuple[str, Option | None]:
        """The option with that flag, and the verb that has it. The call's own come first."""
        flag = re.sub("^--no-", "--", flag)
        others = ((verb, options.declared) for verb, options in VERBS.items())
        for verb, declared in [("", self.declared), *others] if flag else []:
            for option in declared.values():
                if option.flag == flag:
                    return verb, option
        name = flag.removeprefix("--").replace("-", "_")
        undeclared = Option(None, "", "", name=name, annotation=float)  # as a generator's are
        return "", undeclared if name in self.parameters else None


def _keyword(option: Option, flag: str, value: str | None) -> str:
    prose = f" {value}" if value else ""
    if option.typed_as is bool:
        return f"{option.name}={flag == option.flag}{prose}"
    is_number = option.typed_as is not str
    if value is None or (is_number and not re.fullmatch(_PLACEHOLDER_OR_NUMBER, value)):
        return f"`{option.name}`{prose}"
    text = value[1:-1] if re.fullmatch(_QUOTED, value) else value
    if option.parse:
        with suppress(InputError):  # as for a placeholder
            parsed: Any = option.parse([text] if option.repeated else text)
            items = parsed.items() if option.spread else [(option.name, parsed)]
            return ", ".join(f"{name}={each!r}" for name, each in items)
    if option.spread:
        return text
    return f"{option.name}={text if is_number or option.parse else repr(text)}"


_in_a_call: ContextVar[bool] = ContextVar("in_a_call", default=False)
_call: ContextVar[Call | None] = ContextVar("call", default=None)


@contextmanager
def called(call: Call | None) -> Iterator[None]:
    """Run a verb. One that another verb calls leaves the spelling to that one."""
    if _in_a_call.get():
        yield
        return
    tokens = _in_a_call.set(True), _call.set(call)
    try:
        yield
    except InputError as error:
        error.args = (spelled(str(error)),)
        raise
    finally:
        for token in tokens:
            token.var.reset(token)  # type: ignore[arg-type]


def with_flags() -> AbstractContextManager[None]:
    """Leave messages as they are written: for the command line, or for another process to spell."""
    return called(None)


def spelled(message: str) -> str:
    call = _call.get()
    return call.respelled(message) if call else message
