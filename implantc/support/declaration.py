"""How an option, and a group of options, is declared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import NoneType
from typing import Any, ClassVar, TypeVar, dataclass_transform, get_args

Group = TypeVar("Group", bound="Options")

VERBS: dict[str, "type[Options]"] = {}  # the options of each function of the Python API


@dataclass(frozen=True)
class Option:
    default: Any
    metavar: str | None  # what --help shows for the value. A switch has none
    sentence: str  # names other options by their flags, as messages do
    flags: str | None = None  # where they are not the keyword with hyphens. "" is for Python only
    parse: Callable[[Any], Any] | None = None  # from what was typed to what Python would pass
    repeated: bool = False  # the flag may be given again, and `parse` gets the list of texts
    spread: bool = False  # a mapping, whose items Python passes as keywords of their own
    check: Callable[[str, Any], None] | None = None  # is given the flag and a value other than None
    # The group fills in the rest.
    name: str = ""
    annotation: Any = None
    panel: str | None = None
    positional: bool = False

    @property
    def flag(self) -> str:
        """The long one."""
        flags = "--" + self.name.replace("_", "-") if self.flags is None else self.flags
        return flags.rpartition(" ")[2]

    @property
    def typed_as(self) -> type:
        """What the command line makes of the text, before any `parse`."""
        kinds = set(get_args(self.annotation) or [self.annotation]) - {NoneType}
        return next((each for each in (bool, int, float) if kinds == {each}), str)

    @property
    def help(self) -> str:
        if type(self.default) not in (int, float, str):
            return self.sentence  # which says what happens by default
        return f"{self.sentence} Default: {self.default:{'' if self.typed_as is str else 'g'}}."


def option(default: Any, metavar: str | None, sentence: str, **details: Any) -> Any:
    """Declare a field of a group. `details` are further fields of `Option`."""
    return Option(default, metavar, sentence, **details)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Options:
    """A subclass is a frozen dataclass, whose fields are declared with `option`.

    `panel` heads its own fields in --help, and `verb` names the function that takes all of them.
    """

    declared: ClassVar[dict[str, Option]] = {}  # its own first, and then those that it inherits

    def __init_subclass__(
        cls, panel: str | None = None, verb: str | None = None, kw_only: bool = True
    ) -> None:
        cls.declared = {}
        for name, annotation in cls.__annotations__.items():
            if isinstance(each := vars(cls).get(name), Option):
                each = replace(each, name=name, annotation=annotation, panel=panel)
                cls.declared[name] = replace(each, positional=not kw_only)
                setattr(cls, name, each.default)
        for base in cls.__bases__:
            inherited = getattr(base, "declared", {})
            cls.declared |= {
                name: inherited[name] for name in inherited if name not in cls.declared
            }
        cls.__doc__ = cls.__doc__ or "A group of options."  # dataclass is slow to write its own
        dataclass(frozen=True, kw_only=kw_only, repr=False)(cls)
        if verb:
            VERBS[verb] = cls

    def __post_init__(self) -> None:
        for name, each in self.declared.items():
            if each.check and (value := getattr(self, name)) is not None:
                each.check(each.flag, value)
        for group in reversed(type(self).__mro__):
            if "check" in vars(group):
                vars(group)["check"](self)

    def check(self) -> None:
        """Refuse what cannot work, before any long job. Every inherited group's own is run."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.keywords()})"

    def part(self, group: type[Group], **more: Any) -> Group:
        """Another group, with the values that these options have for its fields."""
        shared = {name: getattr(self, name) for name in group.declared if name in self.declared}
        return group(**(shared | more))

    def keywords(self, **instead: Any) -> dict[str, Any]:
        """The keyword arguments that give a verb these options. Defaults are left out."""
        spread: Mapping[str, Any] = {}
        changed = {}
        for name, declared in self.declared.items():
            value = getattr(self, name)
            if declared.spread:
                spread = value or {}
            elif value is not None and (declared.default is None or value != declared.default):
                changed[name] = value
        return {**spread, **changed, **instead}


class _ByName(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return any(kind.__name__ == cls.__name__ for kind in type(value).__mro__)


def stand_ins(*names: str) -> list[type]:
    """For annotations: each matches the class of its name, which would be slow to import."""
    return [_ByName(name, (), {"__module__": "builtins"}) for name in names]
