"""Loop, Scan and If nodes, traced by running their bodies one trip at a time."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from implantc.importers.from_onnx.files import free_names
from implantc.importers.problems import Unsupported
from implantc.importers.tracing.tape import Ids, Tape
from implantc.limits import check_limit

if TYPE_CHECKING:
    from implantc.importers.from_onnx.nodes import NodeTracer

MAX_TRIPS = 10_000
LOOPS = ("Loop", "Scan")


class Value(NamedTuple):
    numbers: np.ndarray
    ids: Ids | None = None  # for what follows from the input or from a state


def bound_loops(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which every loop ends one trip past the limit, where the tracer refuses it."""
    bounded, serial = onnx.ModelProto(), count()
    bounded.CopyFrom(model)

    def bound(graph: onnx.GraphProto) -> None:
        for index in reversed(range(len(graph.node))):
            node = graph.node[index]
            for each in node.attribute:
                bound(each.g)
            if node.op_type != "Loop" or not node.input:
                continue
            most, is_less, least = (f"implantc trips {next(serial)}" for _ in range(3))
            limit = numpy_helper.from_array(np.array(MAX_TRIPS + 1, np.int64))
            trips, node.input[0] = node.input[0] or most, least
            graph.node.insert(index, helper.make_node("Where", [is_less, trips, most], [least]))
            graph.node.insert(index, helper.make_node("Less", [trips, most], [is_less]))
            graph.node.insert(index, helper.make_node("Constant", [], [most], value=limit))

    bound(bounded.graph)
    return bounded


class Body:
    """A graph inside a node, with the tensors that it reads from outside."""

    def __init__(
        self, tracer: "NodeTracer", tape: Tape, values: dict, ids: dict, bins: int
    ) -> None:
        self.tracer, self.tape, self.bins = tracer, tape, bins
        self.outer = {n: Value(values[n], ids.get(n)) for n in free_names(tracer.graph)}

    def __call__(self, arguments: Sequence[Value]) -> list[Value]:
        graph = self.tracer.graph
        given = self.outer | dict(zip((each.name for each in graph.input), arguments, strict=True))
        feed = {name: each.numbers for name, each in given.items()}
        values = {**self.tracer.stored, **feed, **self.tracer.run(feed)}
        traced = {name: each.ids for name, each in given.items() if each.ids is not None}
        ids = self.tracer.trace(self.tape, values, traced, self.bins)
        return [Value(values[each.name], ids.get(each.name)) for each in graph.output]

    def carried(self, value: Value) -> Value:
        """A state gets ids from the start, so that the first trip is recorded as the others are."""
        is_tensor = isinstance(value.numbers, np.ndarray)  # and not a list
        is_state = value.ids is None and is_tensor and value.numbers.dtype.kind == "f"
        return Value(value.numbers, self.ids(value)) if is_state else value

    def ids(self, value: Value) -> Ids:
        return self.tape.ids(np.asarray(value.numbers, float)) if value.ids is None else value.ids

    def stacked(self, trips: Sequence[Value], axis: int = 0) -> Ids | None:
        if all(each.ids is None for each in trips):
            return None
        return np.stack([self.ids(each) for each in trips], axis)


def _check_trips(trips: float) -> None:
    check_limit("trips of an ONNX loop", trips, MAX_TRIPS, "Export one time step, or fewer bins.")


def _decided(tape: Tape, value: Value, what: str) -> Any:
    if value.ids is not None and tape.varies(value.ids):
        raise Unsupported(
            f"its {what} depends on the input",
            "Run every step whatever the input is, and choose values with a where operation.",
        )
    return value.numbers.item()


def _if(
    tracer: "NodeTracer", tape: Tape, node: onnx.NodeProto, values: dict, ids: dict, bins: int
) -> list[Ids | None]:
    holds = _decided(tape, Value(values[node.input[0]], ids.get(node.input[0])), "branch")
    branch = tracer.body(node, "then_branch" if holds else "else_branch")
    return [each.ids for each in Body(branch, tape, values, ids, bins)([])]


def _loop(
    tracer: "NodeTracer", tape: Tape, node: onnx.NodeProto, values: dict, ids: dict, bins: int
) -> list[Ids | None]:
    body = Body(tracer.body(node, "body"), tape, values, ids, bins)
    most, going, *carried = (Value(values[n], ids.get(n)) if n else None for n in node.input)
    trips = _decided(tape, most, "number of trips") if most else np.inf
    if most and not going:
        _check_trips(trips)
    going = going or Value(np.array(True))
    states = [body.carried(each) for each in carried if each]
    scanned: list[list[Value]] = []
    while len(scanned) < trips and _decided(tape, going, "number of trips"):
        _check_trips(len(scanned) + 1)
        going, *results = body([Value(np.array(len(scanned), np.int64)), going, *states])
        states = results[: len(states)]
        scanned.append(results[len(states) :])
    made = [each.ids for each in states] + [body.stacked(e) for e in zip(*scanned, strict=True)]
    return made + [None] * (len(node.output) - len(made))


def _scan(
    tracer: "NodeTracer", tape: Tape, node: onnx.NodeProto, values: dict, ids: dict, bins: int
) -> list[Ids | None]:
    if tracer.opsets.get("", 9) < 9:
        raise Unsupported("it is a Scan of opset 8", "Export it with a later opset.")
    body = Body(tracer.body(node, "body"), tape, values, ids, bins)
    settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    held = len(node.input) - settings["num_scan_inputs"]

    def ways(side: str, number: int) -> list[tuple[int, slice]]:
        """The axis of each scanned tensor, and the order in which the trips go along it."""
        axes = settings.get(f"scan_{side}_axes", [0] * number)
        reversals = settings.get(f"scan_{side}_directions", [0] * number)
        return [
            (a, slice(None, None, -1 if r else 1)) for a, r in zip(axes, reversals, strict=True)
        ]

    def slices(name: str, axis: int, order: slice) -> list[Value]:
        parts = [
            Value(
                np.take(values[name], at, axis), ids[name].take(at, axis) if name in ids else None
            )
            for at in range(values[name].shape[axis])
        ]
        return [each._replace(numbers=np.asarray(each.numbers)) for each in parts[order]]

    inputs = list(zip(node.input[held:], ways("input", len(node.input) - held), strict=True))
    _check_trips(max(values[name].shape[axis] for name, (axis, _) in inputs))
    states = [body.carried(Value(values[name], ids.get(name))) for name in node.input[:held]]
    scanned = []
    for parts in zip(*(slices(name, *way) for name, way in inputs), strict=True):
        results = body([*states, *parts])
        states = results[:held]
        scanned.append(results[held:])
    outputs = zip(zip(*scanned, strict=True), ways("output", len(node.output) - held), strict=False)
    stacks = [body.stacked(trips[order], axis) for trips, (axis, order) in outputs]
    return [each.ids for each in states] + stacks


CONTROL: dict[str, Callable[..., list[Ids | None]]] = {"If": _if, "Loop": _loop, "Scan": _scan}
