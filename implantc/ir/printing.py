"""Both IRs as short text, a line for each node or instruction.

A line reads `result[size] = operation(sources, field=value)`. It is made from the class and its
fields, so a new node, cell or instruction prints with no word of it here.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from enum import Enum

import numpy as np

from implantc.ir import graph as floating
from implantc.ir import program as ir
from implantc.ir.filters import ONE, Filter, Measure, Section
from implantc.ir.graph import TIMELESS, Graph, Node, Operator
from implantc.ir.intervals import Interval, prove
from implantc.ir.program import Program

MOST_LISTED = 4  # a larger array is given by its shape
INDENT = "    "
SYMBOLS = {
    Operator.ADD: "+",
    Operator.SUBTRACT: "-",
    Operator.MULTIPLY: "*",
    Operator.DIVIDE: "/",
    Operator.GREATER: ">",
    Operator.EQUAL: "==",
}


def graph_text(graph: Graph) -> str:
    """A note says where a tensor is not computed in every bin."""
    tensors = graph.tensors

    def noted(line: str, name: str) -> str:
        period = tensors[name].period
        return line if period in (TIMELESS, 1) else f"{line}  # every {period} bins"

    lines = [
        noted(
            f"state {each.name}[{each.initial.size}] = {_value(each.initial)}, then {each.next}",
            each.name,
        )
        for each in graph.states
    ]
    for node in graph.nodes:
        results = ", ".join(f"{name}[{tensors[name].size}]" for name in node.outputs)
        lines.append(noted(f"{results} = {_operation(node, node.outputs)}", node.output))
    body = [INDENT + line for line in (*lines, f"return {graph.output}")]
    return _joined([f"graph({graph.input}[{graph.channels}]):", *body])


def program_text(program: Program, bounds: Mapping[str, Interval] | None = None) -> str:
    """A note gives each value's proved range, and the real size of its unit where it has one.

    A planned program, whose kernels the proof does not know, comes with its `bounds`.
    """
    bounds, scales = bounds or prove(program), program.scales
    lines = [
        f"{'parameter' if name in program.parameters else 'constant'} "
        f"{name}{list(values.shape)}{_note(bounds[name], None)}"
        for name, values in program.constants.items()
    ]
    lines += [
        f"register {each.name}{list(each.initial.shape)} = {_value(each.initial)}"
        + _note(bounds[each.name], scales.get(each.name))
        for each in program.registers
    ]
    for entry in program.entries:
        port = entry.input
        parameter = f"flag {port.name}" if port.is_flag else f"{port.name}[{port.size}]"
        lines += ["", f"entry {entry.name}({parameter}):{_note(bounds[port.name], None)}"]
        lines += _body(entry.body, bounds, scales, INDENT)
        if entry.ready:
            lines += [f"{INDENT}when {entry.ready}:", f"{2 * INDENT}return step({entry.output})"]
        elif entry.output:
            lines.append(f"{INDENT}return {entry.output}")
    return _joined(lines)


def _body(
    body: ir.Body, bounds: Mapping[str, Interval], scales: Mapping[str, float], indent: str
) -> Iterator[str]:
    for statement in body:
        match statement:
            case ir.When():
                yield f"{indent}when {statement.condition}:"
                yield from _body(statement.body, bounds, scales, indent + INDENT)
            case ir.Store(sources=(value, *row)):
                yield f"{indent}{statement.output}{''.join(f'[{each}]' for each in row)} <- {value}"
            case ir.OuterUpdate() | ir.Settle():
                yield f"{indent}{statement.output} <- {_operation(statement)}"
            case _:
                name = statement.output
                note = _note(bounds[name], scales.get(name))
                yield f"{indent}{name}{list(bounds[name].shape)} = {_operation(statement)}{note}"


def _operation(item: Node | ir.Instruction, results: Sequence[str] = ()) -> str:
    sources = [str(source) for source in item.sources]
    match item:
        case floating.Constant():
            return _value(item.value)
        case floating.Binary() | ir.Binary() if item.operator in SYMBOLS:
            return f" {SYMBOLS[item.operator]} ".join(sources)
        case floating.Binary() | ir.Binary():
            return f"{item.operator}({', '.join(sources)})"
        case floating.Reduce() | ir.Reduce():
            return f"{item.reduction}({sources[0]})"
        case ir.Shift(toward_zero=False):
            return f"{sources[0]} >> {item.bits}"
        case ir.Slice():
            return f"{sources[0]}[{item.start}:{item.stop}]"
    name = re.sub("(?<=.)([A-Z])", r"_\1", type(item).__name__).lower()
    return f"{name}({', '.join([*sources, *_settings(item, results)])})"


def _settings(item: Node | ir.Instruction, results: Sequence[str]) -> Iterator[str]:
    """The fields of its own class, less those that are unset or that only name a result."""
    for field in fields(item):
        value = getattr(item, field.name)
        is_plain = not isinstance(value, np.ndarray)
        unset = is_plain and (value is None or value == field.default or value in results)
        if field.name not in ("output", "sources", "layer") and not unset:
            yield field.name if value is True else f"{field.name}={_value(value)}"


def _value(value: object) -> str:
    match value:
        case np.ndarray() if (value == value.flat[0]).all():
            return _value(value.flat[0].item())
        case np.ndarray() if value.ndim == 1 and value.size <= MOST_LISTED:
            return f"({', '.join(map(_value, value.tolist()))})"
        case np.ndarray():
            return f"<{'x'.join(map(str, value.shape))}>"
        case floating.Grid():
            return f"{value.bits} bits"
        case Filter():
            return _value(value.sections) or "none"
        case Section(shift, a1, a2, b1, b2):
            poles, zeros = f"{a1 / ONE:.6g}, {a2 / ONE:.6g}", f"{b1 / ONE:.6g}, {b2 / ONE:.6g}"
            return f"(2^{shift}; poles {poles}; zeros {zeros})"
        case Measure(statistic, bits, dead):
            return f"{statistic}{f' >> {bits}' * (bits > 0)}{f' after {dead}' * (dead > 0)}"
        case (int(), *_):
            return _value(np.array(value))
        case tuple():
            return " then ".join(map(_value, value))
        case Enum():
            return str(value.value)
        case float():
            return f"{value:.4g}"
    return str(value)


def _note(bounds: Interval, scale: float | None) -> str:
    if scale in (None, 1):
        return f"  # {bounds.low}..{bounds.high}"
    exponent = math.log2(scale)
    unit = f"2^{exponent:.0f}" if exponent.is_integer() else f"{scale:.4g}"
    return f"  # {bounds.low}..{bounds.high}, in units of {unit}"


def _joined(lines: Sequence[str]) -> str:
    """Names come from users' models, so a control character in one is spelt out."""
    shown = (
        line if line.isprintable() else line.encode("unicode_escape").decode() for line in lines
    )
    return "\n".join(shown).strip() + "\n"
