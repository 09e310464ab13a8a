"""Picks the statements of a script that a name depends on.

A lab's script often loads its data, trains and saves, all at the top level. Running it whole would
need its data, take hours, and write over the very weights that are to be compiled.
"""

import ast
import symtable
from collections import defaultdict
from collections.abc import Iterator

DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
# Methods that use a model or set its weights, and leave its structure as it is.
USES = {"train", "eval", "fit", "test", "predict", "zero_grad", "save", "load", "load_state_dict"}


def needed_statements(script: ast.Module, expression: ast.expr) -> list[ast.stmt]:
    """The top-level statements that set or change what the expression reads, directly or not."""
    roots = _reads(expression)
    statements = _outside_training(list(_top_level(script)), roots)
    writers = defaultdict(list)
    for index, names in enumerate(_writes(statements)):
        for name in names:
            writers[name].append(index)

    kept: set[int] = set()
    pending = [index for index, each in enumerate(statements) if _affects_all(each)]
    pending += [index for name in roots for index in writers[name]]
    while pending:
        if (index := pending.pop()) not in kept:
            kept.add(index)
            # A function reads its globals when it is called, so they may be set further down.
            end = len(statements) if isinstance(statements[index], DEFINITIONS) else index
            pending += [i for name in _reads(statements[index]) for i in writers[name] if i < end]
    return [statements[index] for index in sorted(kept)]


def _top_level(script: ast.Module) -> Iterator[ast.stmt]:
    """What importing the script would run, with a statement for each name of an import."""
    for each in script.body:
        if isinstance(each, ast.Import):
            yield from (ast.copy_location(ast.Import([alias]), each) for alias in each.names)
        elif not (isinstance(each, ast.If) and ast.unparse(each.test) == "__name__ == '__main__'"):
            yield each


def _outside_training(statements: list[ast.stmt], roots: set[str]) -> list[ast.stmt]:
    """Leave out training, and all after the first that follows the roots' definitions.

    What a script sets later, for a plot or another experiment, is not what the model had.
    """
    defined = max((i for i, each in enumerate(statements) if _binds(each) & roots), default=0)
    trainers: set[str] = set()
    others = []
    for index, each in enumerate(statements):
        calls = {ast.unparse(node.func) for node in ast.walk(each) if isinstance(node, ast.Call)}
        trains = calls & trainers or any(call.endswith(".backward") for call in calls)
        if trains and isinstance(each, ast.FunctionDef):
            trainers.add(each.name)
        if not trains or isinstance(each, DEFINITIONS):
            others.append(each)
        elif index >= defined:
            break
    return others


def _affects_all(statement: ast.stmt) -> bool:
    """Whether it may matter in a way that names do not show, as a registry's decorator does."""
    if isinstance(statement, ast.ImportFrom):
        return statement.module == "__future__" or statement.names[0].name == "*"
    if isinstance(statement, DEFINITIONS):
        return any("regist" in ast.unparse(each).lower() for each in statement.decorator_list)
    return "sys.path" in ast.unparse(statement)


def _scope(node: ast.AST) -> symtable.SymbolTable:
    return symtable.symtable(ast.unparse(node), "script", "exec")


def _reads(node: ast.AST) -> set[str]:
    """The globals that it or any function in it reads."""

    def of(scope: symtable.SymbolTable) -> Iterator[str]:
        for each in scope.get_symbols():
            if each.is_referenced() and (each.is_global() or scope.get_type() != "function"):
                yield each.get_name()
        for child in scope.get_children():
            yield from of(child)

    counters = [each.target for each in [node] if isinstance(each, ast.For)]
    return set(of(_scope(node))).difference(*map(_reads, counters))


def _binds(statement: ast.stmt) -> set[str]:
    symbols = _scope(statement).get_symbols()
    return {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}


def _writes(statements: list[ast.stmt]) -> Iterator[set[str]]:
    """For each statement, the names that it binds and those whose objects it changes."""
    # torch.save(...) changes nothing in torch, but layers.append(...) changes the layers.
    modules = set().union(*(_binds(each) for each in statements if isinstance(each, ast.Import)))
    declared = {
        each.name: {
            n for node in ast.walk(each) if isinstance(node, ast.Global) for n in node.names
        }
        for each in statements
        if isinstance(each, ast.FunctionDef)
    }
    for each in statements:
        names = _binds(each)
        for node in () if isinstance(each, DEFINITIONS) else ast.walk(each):
            match node:
                case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                    names |= _owner(node)
                case ast.Expr(ast.Call(ast.Attribute(owner, method))) if method not in USES:
                    names |= _owner(owner) - modules
                case ast.Call(ast.Name("setattr"), [owner, *_]):
                    names |= _owner(owner)
                case ast.Call(ast.Name(function)):
                    names |= declared.get(function, set())
        yield names


def _owner(node: ast.expr) -> set[str]:
    """The name at the start of `name.attribute[index]`, if there is one."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return {node.id} if isinstance(node, ast.Name) else set()
