"""Builds the module that a user names. This is the one place where implantc runs a user's file."""

import ast
import inspect
import json
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from implantc.importers.from_torch.copies import swapped
from implantc.importers.from_torch.guards import Stopped, guarded
from implantc.importers.from_torch.statements import Statements, Unclear
from implantc.importers.problems import first_line
from implantc.support.console import note
from implantc.support.errors import InputError
from implantc.support.limits import small_file
from implantc.support.phrases import listed

FORMS = 'Give it as model.py, model.py:Net or "model.py:Net(96, 48, beta=0.9)".'


@dataclass(frozen=True)
class Script:
    """A Python file or a notebook, and the expression that makes a module in it."""

    path: Path
    tree: ast.Module
    maker: ast.expr

    @classmethod
    def named(cls, module: str) -> "Script":
        parts = re.fullmatch(r"(.+?\.(?:py|ipynb))(?::+(.+))?", str(module), re.IGNORECASE)
        if not parts:
            raise InputError(f"Cannot use the module {module}. {FORMS}")
        path = Path(parts[1]).expanduser()
        tree = _parsed(path)
        if not parts[2] and len(models := _models(tree)) != 1:
            raise InputError(
                f"{path} defines {listed(models) or 'no model that implantc can tell'}. Name the "
                f"class, function or variable to use, as in --module {path}:{[*models, 'Net'][0]}."
            )
        try:
            maker = ast.parse((parts[2] or models[0]).strip(), mode="eval").body
        except SyntaxError:
            raise InputError(f"Cannot use the module {module}. {FORMS}") from None
        return cls(path, tree, maker)._as_trained()

    def _as_trained(self) -> "Script":
        try:
            maker = self._statements.as_trained(self.maker)
        except Unclear as doubt:
            raise self._unclear(doubt) from None
        if maker is self.maker:
            return self
        note(f"{self} is built as the script itself has it: {ast.unparse(maker)}.")
        return replace(self, maker=maker)

    @cached_property
    def _depth(self) -> int:
        """How many packages up its relative imports reach."""
        imports = (each for each in ast.walk(self.tree) if isinstance(each, ast.ImportFrom))
        return max((each.level for each in imports), default=0)

    @cached_property
    def _folders(self) -> list[Path]:
        """Where the user's other files may be."""
        folders = self.path.resolve().parents
        return [folders[0], folders[min(self._depth, len(folders) - 1)], Path.cwd()]

    @cached_property
    def _statements(self) -> Statements:
        return Statements(self.tree, self._folders)

    def _unclear(self, doubt: Unclear) -> InputError:
        is_numbered = self.path.suffix.lower() == ".py"
        text = ast.unparse(doubt.statement).splitlines()[0][:80]
        place = f"Line {doubt.statement.lineno}" if is_numbered else "A statement"
        return InputError(
            f"Cannot tell which model {self} is. {place}, `{text}`, {doubt.reason}. {doubt.remedy}"
        )

    def __str__(self) -> str:
        return f"{self.path.name}:{ast.unparse(self.maker)}"

    def build(self, weights: str) -> nn.Module:
        """Run what the module needs. `weights` describes those that it is for, for a message."""
        namespace = ModuleType(f"implantc_user_{self.path.stem}")
        namespace.__file__ = str(self.path)
        try:
            needed = ast.Module(self._statements.needed(self.maker), [])
            with self._running(namespace):
                exec(compile(needed, self.path, "exec"), vars(namespace))
                network = self._made(vars(namespace), weights)
        except InputError:
            raise
        except Unclear as doubt:
            raise self._unclear(doubt) from None
        except Stopped as stop:
            raise InputError(
                f"Building {self} {stop}{self._place(stop)}, so it was stopped. Name the model's "
                "class, and keep training and saving apart from the code that sets the model up."
            ) from None
        except (Exception, SystemExit) as error:
            raise self._failure(error) from error
        if not isinstance(network, nn.Module):
            raise InputError(f"{self} gives {type(network).__name__}. Name a torch module's class.")
        return network

    @contextmanager
    def _running(self, namespace: ModuleType) -> Iterator[None]:
        """Let it find its neighbours and its arguments' defaults, and do no harm."""
        home, package, current = map(str, self._folders)
        folders = self.path.resolve().parents[: self._depth]
        namespace.__package__ = ".".join(each.name for each in reversed(folders))
        sys.modules[namespace.__name__] = namespace
        with ExitStack() as stack:
            stack.callback(self._forget_neighbours, set(sys.modules))
            stack.enter_context(swapped(sys, "path", [home, *sys.path, package, current]))
            stack.enter_context(swapped(sys, "argv", [str(self.path)]))
            stack.enter_context(guarded())
            yield

    def _forget_neighbours(self, earlier: set[str]) -> None:
        """The next build must not find their settings as this one left them."""
        files = set(map(str, self._statements.sources.files))
        fresh = {name: sys.modules[name] for name in sys.modules.keys() - earlier}
        tops = {
            n.partition(".")[0]
            for n, m in fresh.items()
            if getattr(m, "__dict__", {}).get("__file__") in files
        }
        for name in fresh:
            if name.partition(".")[0] in tops:
                del sys.modules[name]

    def _made(self, names: dict[str, Any], weights: str) -> Any:
        call = self.maker if isinstance(self.maker, ast.Call) else None
        named = call.func if call else self.maker
        if isinstance(named, ast.Name) and named.id not in names:
            own = [e.name for e in self.tree.body if isinstance(e, ast.ClassDef | ast.FunctionDef)]
            raise InputError(
                f"{self.path} does not define {named.id}. It has {listed(own) or 'no class'}."
            )
        made = eval(compile(ast.Expression(self.maker), "--module", "eval"), names)
        if isinstance(made, nn.Module) or not callable(made):
            return made
        parameters = inspect.signature(made).parameters.values()
        if any(p.default is p.empty and not str(p).startswith("*") for p in parameters):
            raise self._needs_arguments(", ".join(map(str, parameters)), weights)
        return made()

    def _needs_arguments(self, parameters: str, weights: str) -> InputError:
        name = ast.unparse(self.maker)
        calls = (each for each in ast.walk(self.tree) if isinstance(each, ast.Call))
        own = [ast.unparse(each) for each in calls if ast.unparse(each.func) == name]
        return InputError(
            f"{name} takes ({parameters}). Give the values that it was trained with, as in "
            f'--module "{self.path}:{name}(...)" with them in place of the dots. {weights}'
            + "".join(f" {self.path.name} itself calls {each}." for each in own[:1])
        )

    def _place(self, error: BaseException) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [each for each in frames if each.filename == str(self.path)]
        is_numbered = self.path.suffix.lower() == ".py"
        return f" in line {lines[-1].lineno}, {lines[-1].line}" if lines and is_numbered else ""

    def _failure(self, error: BaseException) -> InputError:
        place = self._place(error)
        remedy = "Check its arguments, or ask its author."
        if isinstance(error, ModuleNotFoundError):
            remedy = f"Put {error.name}.py beside it, or install that package."
        elif isinstance(error, OSError):
            remedy = (
                "The model may depend on that file. Supply it, or write what it gives as numbers."
            )
        return InputError(f"Building {self} failed{place} ({first_line(error)}). {remedy}")


def _parsed(path: Path) -> ast.Module:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give the file that defines the model.")
    try:
        text = small_file(path).read_bytes()
        if path.suffix.lower() == ".py":
            return ast.parse(text, path)
        cells = [c for c in json.loads(text)["cells"] if c["cell_type"] == "code"]
        texts = ["".join(cell["source"]) for cell in cells]
        texts = [each for each in texts if not each.startswith("%%bash")]
        # IPython's own lines, such as !pip install and %matplotlib, are not Python.
        return ast.parse(re.sub(r"(?m)^([ \t]*)[!%]+[a-z].*", r"\1pass", "\n".join(texts)), path)
    except (OSError, SyntaxError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"Cannot read {path} ({first_line(error)}). Give the file that defines the model."
        ) from error


def _models(tree: ast.Module) -> list[str]:
    """The script's module classes and Sequentials, less those that are parts of another."""
    found: dict[str, ast.AST] = {}
    for each in tree.body:
        match each:
            case ast.ClassDef(name, bases) if any(
                base in found or base.endswith(("Module", "Sequential"))
                for base in map(ast.unparse, bases)
            ):
                found[name] = each
            case ast.Assign([ast.Name(name)], value) if "Sequential(" in ast.unparse(value):
                found[name] = value
    parts = {
        node.func.id
        for owner, definition in found.items()
        for node in ast.walk(definition)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id != owner
    }
    return [name for name in found if name not in parts]
