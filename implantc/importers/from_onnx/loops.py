"""Loop, Scan and If nodes, traced by running their bodies one trip at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from implantc.importers.problems import Unsupported
from implantc.importers.tracing.tape import Ids, Tape
from implantc.support.limits import check_limit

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


@dataclass(frozen=True)
class Control:
    """One run of a node that holds graphs. An input that is left out is None."""

    tape: Tape
    node: onnx.NodeProto
    opset: int
    inputs: list[Any]  # each a Value
    body: Callable[[str, Sequence[Value]], list[Value]]  # traces the graph in an attribute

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

    def decided(self, value: Value, what: str) -> Any:
        if value.ids is not None and self.tape.varies(value.ids):
            raise Unsupported(
                f"its {what} depends on the input",
                "Run every step whatever the input is, and choose values with a where operation.",
            )
        return value.numbers.item()


def _check_trips(trips: float) -> None:
    check_limit("trips of an ONNX loop", trips, MAX_TRIPS, "Export one time step, or fewer bins.")


def _if(control: Control) -> list[Ids | None]:
    holds = control.decided(control.inputs[0], "branch")
    return [each.ids for each in control.body("then_branch" if holds else "else_branch", [])]


def _loop(control: Control) -> list[Ids | None]:
    most, going, *carried = control.inputs
    trips = control.decided(most, "number of trips") if most else np.inf
    if most and not going:
        _check_trips(trips)
    going = going or Value(np.array(True))
    states = [control.carried(each) for each in carried if each]
    scanned: list[list[Value]] = []
    while len(scanned) < trips and control.decided(going, "number of trips"):
        _check_trips(len(scanned) + 1)
        trip = Value(np.array(len(scanned), np.int64))
        going, *results = control.body("body", [trip, going, *states])
        states = results[: len(states)]
        scanned.append(results[len(states) :])
    made = [each.ids for each in states] + [control.stacked(e) for e in zip(*scanned, strict=True)]
    return made + [None] * (len(control.node.output) - len(made))


def _scan(control: Control) -> list[Ids | None]:
    if control.opset < 9:
        raise Unsupported("it is a Scan of opset 8", "Export it with a later opset.")
    node = control.node
    settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    held = len(node.input) - settings["num_scan_inputs"]

    def ways(side: str, number: int) -> list[tuple[int, slice]]:
        """The axis of each scanned tensor, and the order in which the trips go along it."""
        axes = settings.get(f"scan_{side}_axes", [0] * number)
        reversals = settings.get(f"scan_{side}_directions", [0] * number)
        return [
            (a, slice(None, None, -1 if r else 1)) for a, r in zip(axes, reversals, strict=True)
        ]

    def slices(value: Value, axis: int, order: slice) -> list[Value]:
        numbers = np.moveaxis(value.numbers, axis, 0)[order]
        ids = None if value.ids is None else np.moveaxis(value.ids, axis, 0)[order]
        return [
            Value(numbers[at, ...].copy(), None if ids is None else ids[at, ...])
            for at in range(len(numbers))
        ]

    inputs = list(zip(control.inputs[held:], ways("input", len(node.input) - held), strict=True))
    _check_trips(max(value.numbers.shape[axis] for value, (axis, _) in inputs))
    states = [control.carried(each) for each in control.inputs[:held]]
    scanned = []
    for parts in zip(*(slices(value, *way) for value, way in inputs), strict=True):
        results = control.body("body", [*states, *parts])
        states = results[:held]
        scanned.append(results[held:])
    outputs = zip(zip(*scanned, strict=True), ways("output", len(node.output) - held), strict=False)
    stacks = [control.stacked(trips[order], axis) for trips, (axis, order) in outputs]
    return [each.ids for each in states] + stacks


CONTROL = {"If": _if, "Loop": _loop, "Scan": _scan}
