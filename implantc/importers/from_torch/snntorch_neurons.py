"""Keeps snntorch's four LIF neurons whole, as Lif cells.

Any other neuron, and any setting that no cell covers, is traced operation by operation instead.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from implantc.importers import operations
from implantc.importers.from_torch.copies import numbers
from implantc.importers.from_torch.tracer import Tracer
from implantc.importers.problems import Obstacle, Unsupported
from implantc.importers.tracing import algebra
from implantc.ir.cells import LifReset, compact
from implantc.ir.graph import Floats
from implantc.ir.graph_builder import GraphBuilder

KINDS = ("Leaky", "RLeaky", "Synaptic", "RSynaptic")
# The update that a neuron really runs, in the order of its reset_mechanism_val. It is bound at
# construction, and neither setting reset_mechanism nor loading a state dict changes it.
UPDATES = {"_base_sub": "subtract", "_base_zero": "zero", "_base_int": "none"}


def _neurons(module: nn.Module) -> Iterator[tuple[str, str, Any]]:
    """The path, kind and module of each neuron that has its library's own forward."""
    if snntorch := sys.modules.get("snntorch"):
        for path, child in module.named_modules():
            for kind in KINDS:
                known = getattr(snntorch, kind)
                if isinstance(child, known) and type(child).forward is known.forward:
                    yield path, kind, child


def _mechanisms(neuron: Any) -> tuple[str | None, str]:
    """The reset that a neuron runs, and the one that it is labelled with."""
    label = list(UPDATES.values())[int(neuron.reset_mechanism_val)]
    return UPDATES.get(neuron.state_function.__name__), label


def relabelled_neurons(module: nn.Module) -> list[Obstacle]:
    """Neurons into which a state dict of another reset mechanism was loaded."""
    return [
        Obstacle(
            path,
            f"it was saved with the {label} reset, but is built with the {update} reset",
            f'Build it with reset_mechanism="{label}".',
        )
        for path, _, neuron in _neurons(module)
        for update, label in [_mechanisms(neuron)]
        if update != label
    ]


def _reset(kind: str, neuron: Any) -> LifReset | None:
    update, label = _mechanisms(neuron)
    delayed = neuron.reset_delay or kind == "RSynaptic"  # which drops its undelayed result
    if neuron.inhibition or neuron.state_quant or not (delayed or update == label):
        return None
    if update == "subtract":
        return LifReset.SUBTRACT_DELAYED if delayed else LifReset.SUBTRACT_GUARDED
    if update == "zero" and delayed:
        return LifReset.ZERO_DELAYED if kind == "Leaky" else LifReset.ZERO_REFRACTORY
    if update == "zero":  # a membrane reset to zero would still be above a negative threshold
        return LifReset.ZERO if (neuron.threshold >= 0).all() else None
    return LifReset.NONE if update == "none" else None


def _fires_on_a_step(neuron: Any) -> bool:
    margins = torch.tensor([-1.0, -1e-9, 0.0, 1e-9, 1.0])
    return neuron.spike_grad(margins).tolist() == [0, 0, 0, 1, 1]


def keep_neurons_whole(twin: nn.Module, tracer: Tracer) -> None:
    """Wrap the forward method of each neuron that a cell covers."""
    for _, kind, neuron in _neurons(twin):
        if _levels(neuron) is not None:
            problem = Unsupported(
                "its state_quant has uneven levels", "Train it with uniform=True."
            )
            neuron.state_quant = _refused(neuron.state_quant, problem, tracer)
        if neuron.inhibition:
            neuron.fire_inhibition = _refused(
                neuron.fire_inhibition,
                Unsupported("it uses inhibition", "Train it with inhibition=False."),
                tracer,
            )
        subclass_changes = set(vars(type(neuron))) & {"fire", "mem_reset", "_base_state_function"}
        standard = type(neuron).__name__ == kind or not subclass_changes
        if standard and (reset := _reset(kind, neuron)) and _fires_on_a_step(neuron):
            neuron.forward = _as_cell(neuron, reset, tracer)


def _as_cell(neuron: Any, reset: LifReset, tracer: Tracer) -> Callable[..., Any]:
    forward, signature, tape = neuron.forward, inspect.signature(neuron.forward), tracer.tape
    has_synapse = "syn" in signature.parameters

    def traced_forward(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        current = given["input_"]
        if not isinstance(current, torch.Tensor) or not current.ndim:
            return forward(*args, **kwargs)

        def state(name: str) -> torch.Tensor:
            held = getattr(neuron, name) if given.get(name) is None else given[name]
            return held if held.shape == current.shape else torch.zeros_like(current)

        drive = (
            current + neuron.recurrent(state("spk")) if "spk" in signature.parameters else current
        )
        names = ("mem", "syn") if has_synapse else ("mem",)
        sources = [tracer.read(each) for each in (drive, *map(state, names))]
        with tracer.paused():
            result = forward(*args, **kwargs)
            decays = [neuron.beta.clamp(0, 1), *([neuron.alpha.clamp(0, 1)] if has_synapse else [])]
            constants = [numbers(each) for each in (decays[0], neuron.threshold, *decays[1:])]
            factor = numbers(neuron.graded_spikes_factor)
        # Neurons lie along the last axis, or along all that their constants vary over.
        spread = np.broadcast_shapes(*(each.shape for each in constants))
        axes = max([1, *(len(spread) - axis for axis, size in enumerate(spread) if size > 1)])
        rows = [source.reshape(*current.shape[:-axes], -1) for source in sources]
        whole = (
            np.broadcast_to(each, current.shape).reshape(-1, rows[0].shape[-1])
            for each in constants
        )
        fields = [compact(each[0]) for each in whole]
        widths = [rows[0].shape[-1]] * len(rows)
        cell: Any = _lif_with_synapse if has_synapse else operations.lif
        spikes, *states = tape.vectors(cell, rows, widths, reset, *fields)
        for name, ids in zip(names, states, strict=True):
            tracer.write(getattr(neuron, name), ids)
        spikes = spikes.reshape(current.shape)
        graded = spikes if (factor == 1).all() else algebra.multiply(tape, spikes, factor)
        tracer.write(result if isinstance(result, torch.Tensor) else result[0], graded)
        return result

    return traced_forward


def _lif_with_synapse(
    builder: GraphBuilder, x: str, membrane: str, synapse: str, *fields: Any
) -> Any:
    reset, decay, threshold, synapse_decay = fields
    return operations.lif(builder, x, membrane, reset, decay, threshold, synapse, synapse_decay)


def _refused(
    function: Callable[..., Any], problem: Unsupported, tracer: Tracer
) -> Callable[..., Any]:
    def refused(*args: Any) -> torch.Tensor:
        with tracer.paused():
            result = function(*args)
        source = tracer.tape.ids(tracer.read(args[-1]))
        tracer.write(result, tracer.tape.refuse(problem, source, [result.shape])[0])
        return result

    return refused


def _levels(neuron: Any) -> Floats | None:
    """The table from which snntorch's state_quant picks the nearest level."""
    if not inspect.isfunction(neuron.state_quant):
        return None
    levels = inspect.getclosurevars(neuron.state_quant).nonlocals.get("levels")
    return numbers(levels) if isinstance(levels, torch.Tensor) else None


def round_even_levels(twin: nn.Module) -> None:
    """Write the search among evenly spaced levels as the rounding that it is."""
    for _, _, neuron in _neurons(twin):
        if (levels := _levels(neuron)) is not None:
            step = float(levels[-1] - levels[0]) / (len(levels) - 1)
            if np.allclose(np.diff(levels), step, 0.01, 0):
                neuron.state_quant = partial(_nearest_level, float(levels[0]), step, len(levels))


def _nearest_level(lowest: float, step: float, count: int, state: torch.Tensor) -> torch.Tensor:
    return ((state - lowest) / step).round().clamp(0, count - 1) * step + lowest
