"""Calls a torch module in one form, on a fresh copy, and names the tensors that it returns."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from implantc.importers.from_torch import states
from implantc.importers.from_torch.copies import (
    fresh_copy,
    isolated,
    numbers,
)
from implantc.importers.from_torch.snntorch_neurons import keep_neurons_whole
from implantc.importers.from_torch.tracer import Escapes, Tracer
from implantc.importers.tracing.forms import (
    Form,
    Layout,
)
from implantc.importers.tracing.tape import Tape
from implantc.ir.graph import Floats

MOST_OUTPUTS = 7  # a longer list of like tensors is taken for a record over time


@dataclass(frozen=True)
class Caller:
    """One way to call a module. It is a Forward, and runs a fresh copy each time."""

    twin: nn.Module
    layout: Layout
    batch: int
    start: tuple[Any, ...]  # a value for each of forward's state arguments
    stepped: bool = False
    threading: states.Threading | None = None
    seed: int = 0

    def form(self, bins: int | None = None) -> Form:
        return Form(self.layout, self, self.stepped, bins, self.batch)

    def __call__(self, rows: np.ndarray, tape: Tape | None) -> dict[str, np.ndarray]:
        tracer = Tracer(tape) if tape else None

        def read(result: Any) -> dict[str, np.ndarray]:
            named = _named_tensors(result, len(rows) * (not self.stepped))
            if tracer:
                return {key: tracer.tape.ids(tracer.read(tensor)) for key, tensor in named}
            return {key: numbers(tensor) for key, tensor in named}

        calls = self.results(fresh_copy(self.twin), rows, tracer, read)
        if not calls[0]:
            raise TypeError("forward returns no tensor")
        if tracer and tracer.draws:
            runs = [replace(self, seed=seed)(tracer.tape.values(rows), None) for seed in (1, 2)]
            if not all(map(np.array_equal, runs[0].values(), runs[1].values())):
                tracer.tape.problems += tracer.draws
        if not self.stepped:
            return calls[0]
        steady = [
            k for k, v in calls[0].items() if all(k in c and c[k].shape == v.shape for c in calls)
        ]
        return {key: np.stack([call[key] for call in calls]) for key in steady}

    def results(
        self,
        twin: nn.Module,
        rows: np.ndarray,
        tracer: Tracer | None = None,
        read: Callable[[Any], Any] = lambda result: result,
    ) -> list[Any]:
        """What forward returns in each call, read before the next call can overwrite it."""
        results = []
        names = states.state_names(twin)
        parameters = [each.name for each in states.forward_parameters(twin)]
        lengths = list(filter(states.LENGTHS.fullmatch, parameters))
        with ExitStack() as stack:
            stack.enter_context(isolated(twin, self.seed))
            state = tree_map_only(torch.Tensor, torch.clone, self.start)
            if tracer:
                keep_neurons_whole(twin, tracer)
                tracer.name_layers(twin)
                stack.enter_context(Escapes(tracer))
                stack.enter_context(tracer)
            for chunk in rows[:, None] if self.stepped else [rows]:
                arranged = np.ascontiguousarray(self.layout.arrange(chunk, self.batch))
                x = torch.tensor(tracer.tape.values(arranged) if tracer else arranged)
                if tracer:
                    tracer.write(x, arranged)
                arguments = dict.fromkeys(lengths, torch.full([self.batch], len(chunk)))
                result = twin(x, **arguments, **dict(zip(names, state, strict=False)))
                results.append(read(result))
                state = self.threading(result, state) if self.threading else state
        return results

    def last_result(self, inputs: Floats) -> Any:
        """What forward last returns, or None if it fails."""
        try:
            return self.results(fresh_copy(self.twin), inputs)[-1]
        except Exception:  # whatever the model raises on arguments that it does not take
            return None


def _named_tensors(result: Any, bins: int, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor of a result, named by its keys and positions, such as "0" or "state.1"."""
    if hasattr(result, "bit_width"):  # a Brevitas QuantTensor
        result = result.value
    if isinstance(result, torch.Tensor):
        yield name or "0", result
        return
    if dataclasses.is_dataclass(result):
        result = vars(result)
    elif hasattr(result, "_asdict"):
        result = result._asdict()
    elif isinstance(result, list) and _is_record(result, bins):
        yield name or "0", torch.stack(result)
        return
    elif isinstance(result, tuple | list):
        result = dict(enumerate(result))
    for key, part in result.items() if isinstance(result, dict) else ():
        yield from _named_tensors(part, bins, f"{name}.{key}".lstrip("."))


def _is_record(items: list[Any], bins: int) -> bool:
    """Whether a list holds one tensor for each bin, rather than a few different things."""
    shapes = {item.shape if isinstance(item, torch.Tensor) else None for item in items}
    are_alike = len(shapes) == 1 and None not in shapes
    return are_alike and (len(items) == bins or len(items) > MOST_OUTPUTS)
