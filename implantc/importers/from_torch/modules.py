"""Imports a torch module by running copies of it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

from implantc.importers.from_torch import states
from implantc.importers.from_torch.callers import Caller
from implantc.importers.from_torch.copies import (
    fresh_copy,
    isolated,
    numbers,
    private_copy,
    unseen,
    widened_copy,
)
from implantc.importers.from_torch.described import append_layer, describes_itself
from implantc.importers.from_torch.quantization import freeze_observers
from implantc.importers.from_torch.snntorch_neurons import round_even_levels
from implantc.importers.problems import Obstacle, Refusal, wrong_width
from implantc.importers.replay import Translation, check_replay, probe
from implantc.importers.tracing.capture import capture, explain
from implantc.importers.tracing.forms import (
    MAX_WINDOW_BINS,
    Form,
    Layout,
    Readout,
    Stream,
    Wanted,
    our_fault,
)
from implantc.importers.tracing.trials import TRIAL_BINS, DoesNotRun, choose_stream
from implantc.ir.graph import Floats, Graph
from implantc.ir.graph_builder import GraphBuilder
from implantc.support.errors import InputError

SEQUENCE_LAYOUTS = (Layout.BTC, Layout.TBC, Layout.BCT)
IMAGE_LAYOUTS = (Layout.B1CT, Layout.B1TC)
STEP_LAYOUTS = (Layout.BC, Layout.BTC, Layout.C)
MOST_BATCH_SIZES = 4


def import_module(
    module: nn.Module,
    sample_inputs: np.ndarray,
    wanted: Wanted | None = None,
    initial_state: Any = None,
) -> Graph:
    """Return a module's graph, checked against it on inputs like the [bins, channels] given."""
    return translate_module(module, sample_inputs, wanted, initial_state).graph


def translate_module(
    module: nn.Module, sample_inputs: np.ndarray, wanted: Wanted | None, initial_state: Any
) -> Translation:
    module = unwrapped(module)
    twin, name = private_copy(module), type(module).__name__
    if describes_itself(twin):
        return _import_described(twin, sample_inputs, name)
    round_even_levels(twin)
    freeze_observers(twin)
    wanted = wanted or Wanted()
    offered = tree_map_only(torch.Tensor, widened_copy, initial_state)
    if offered is None and (needed := states.required_settings(twin)):
        reason = f"forward requires {' and '.join(needed)}, and firmware is given only the bins"
        raise Refusal([Obstacle(name, reason, "Give it a default, or pass it as initial_state.")])
    try:
        stream = _find_stream(twin, offered, sample_inputs, wanted, name)
    except DoesNotRun:
        _check_precision(twin, probe(sample_inputs, wanted.window_bins or TRIAL_BINS[0]))
        raise
    if (rested := _without_leftovers(stream, sample_inputs)) is not None:
        stream = _find_stream(rested, offered, sample_inputs, wanted, name)
    translation = capture(stream, sample_inputs, name)
    explain(stream, translation.graph, name)
    return translation


def _check_precision(twin: nn.Module, rows: Floats) -> None:
    """Take the blame if the module runs in float32, and fails only in our float64."""
    for layout in Layout:
        x = torch.tensor(layout.arrange(rows if "t" in layout else rows[:1]))
        try:
            with unseen(narrow := fresh_copy(twin, share_parameters=False).float()):
                narrow(x.float())
        except Exception:  # whatever the model raises on a shape that it does not take
            continue
        try:
            with isolated(used := fresh_copy(twin)):
                used(x)
        except Exception as error:
            raise our_fault(type(twin).__name__, error) from error


def unwrapped(module: nn.Module) -> nn.Module:
    """The model inside torch.compile's or a data-parallel wrapper."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    return unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module  # type: ignore[arg-type]


def _import_described(twin: nn.Module, samples: np.ndarray, name: str) -> Translation:
    builder = GraphBuilder(samples.shape[1])
    graph = builder.finish(append_layer(builder, twin, builder.input, "decoder"))

    def run(inputs: Floats) -> Floats:
        with isolated(twin):
            return numbers(twin(torch.tensor(inputs)[None])[0])

    return check_replay(graph, run, samples, name)


def _find_stream(
    twin: nn.Module, offered: Any, samples: np.ndarray, wanted: Wanted, name: str
) -> Stream:
    failure = None
    for batch in _batch_sizes(twin):
        rested, own_start = states.reset(twin, batch)
        start = own_start if offered is None else offered
        try:
            forms = _forms(rested, start, batch, samples, wanted)
            stream = choose_stream(
                forms, samples, wanted, name, _length_hints(twin, samples.shape[1])
            )
        except InputError as error:
            failure = failure or error
            continue
        _check_unambiguous(stream, samples, wanted, name)
        return stream
    assert failure is not None
    raise failure


def _check_unambiguous(stream: Stream, samples: np.ndarray, wanted: Wanted, name: str) -> None:
    caller: Any = stream.form.forward
    if any(each is None for each in caller.start) and not stream.remembers and stream.other_outputs:
        names = " and ".join(states.state_names(caller.twin))
        reason = f"forward takes {names}, but nothing that it returns can be passed back there"
        raise Refusal([Obstacle(name, reason, "Return the prediction and then the next state.")])
    if stream.readout is Readout.WINDOW and not wanted.window_bins:
        window = probe(samples, stream.history + 1)
        if replace(caller, layout=Layout.BC).last_result(window) is not None:
            raise wrong_width(name, window.size, samples.shape[1], may_be_window=True)


def _batch_sizes(twin: nn.Module) -> list[int]:
    """One, and then any batch size that is built into the module or was left in its state."""
    stated = [
        value for each in twin.modules() for key, value in vars(each).items() if "batch" in key
    ]
    held = tree_leaves(list(states.plain_tensors(twin).values())) + list(twin.buffers())
    left = [each.shape[-2] for each in held if isinstance(each, torch.Tensor) and each.ndim > 1]
    sizes = [size for size in [1, *stated, *left] if type(size) is int and size > 0]
    return list(dict.fromkeys(sizes))[:MOST_BATCH_SIZES]


def _length_hints(twin: nn.Module, channels: int) -> list[int]:
    """Lengths that a model of fixed length might take."""
    widths = [each.shape[-1] for each in twin.parameters() if each.ndim == 2]
    flattened = [width // channels for width in widths if width % channels == 0]
    own = [each for each in twin.modules() if not type(each).__module__.startswith("torch.")]
    attributes = [item for each in own for item in vars(each).items()]
    stated = [value for key, value in attributes if type(value) is int and "batch" not in key]
    sizes = [size for each in twin.parameters() for size in each.shape]
    return [
        bins for bins in dict.fromkeys(flattened + stated + sizes) if 1 < bins <= MAX_WINDOW_BINS
    ]


def _forms(
    twin: nn.Module, start: Any, batch: int, samples: np.ndarray, wanted: Wanted
) -> Iterator[Form]:
    inputs = probe(samples, wanted.window_bins or 8)
    starts = list(states.starts(twin, start, batch))

    def started(layout: Layout, stepped: bool) -> Caller:
        callers = [Caller(twin, layout, batch, each, stepped) for each in starts]
        if len(callers) == 1:
            return callers[0]
        rows = inputs[:1] if stepped else inputs
        return next((each for each in callers if each.last_result(rows) is not None), callers[0])

    takes_images = wanted.layout or any(isinstance(each, nn.Conv2d) for each in twin.modules())
    for layout in SEQUENCE_LAYOUTS + (IMAGE_LAYOUTS if takes_images else ()):
        yield started(layout, False).form()
    if wanted.window_bins:
        yield started(Layout.BC, False).form()
    for layout in STEP_LAYOUTS:
        caller = started(layout, True)
        result = caller.last_result(inputs[:1]) if caller.start else None
        ways = () if result is None else states.threadings(result, caller.start)
        threaded = (replace(caller, threading=way) for way in ways)
        yield next(
            (each for each in threaded if each.last_result(inputs[:3]) is not None), caller
        ).form()
    # Last, because a stepping module that reads row 0 of its batch would seem to remember here.
    yield started(Layout.TC, False).form()


def _without_leftovers(stream: Stream, samples: np.ndarray) -> nn.Module | None:
    """The module with None in place of the state that its last use left, if it runs like that."""
    caller: Any = stream.form.forward
    used = fresh_copy(caller.twin)
    before = states.plain_tensors(used)
    if not before:
        return None
    inputs = probe(samples, stream.form.bins or stream.history + 8 * stream.stride)
    caller.results(used, inputs)
    after = states.plain_tensors(used)
    rested = fresh_copy(caller.twin)
    rebound = [key for key, value in before.items() if after.get(key) is not value]
    for path, name in rebound:
        setattr(rested.get_submodule(path), name, None)
    runs = rebound and replace(caller, twin=rested).last_result(inputs) is not None
    return rested if runs else None
