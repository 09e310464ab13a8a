"""NIR's primitives: as graph nodes, and as the plain equations that those are replayed against."""

from collections import deque
from typing import Any

import numpy as np

from implantc.importers import operations
from implantc.importers.problems import Unsupported
from implantc.ir.cells import LifReset, compact, scaled, shifted
from implantc.ir.graph import Floats
from implantc.ir.graph_builder import GraphBuilder, floats
from implantc.support.limits import check_limit

WIRES = ("Input", "Output", "Flatten", "Identity")
STATELESS = (*WIRES, "Affine", "Linear", "Scale")
NEURONS = ("I", "IF", "LI", "LIF", "CubaLI", "CubaLIF")
KINDS = (*STATELESS, *NEURONS, "Threshold", "Delay")
TIMES = ("tau", "tau_mem", "tau_syn")
PARAMETERS = (
    *("weight", "bias", "scale", "threshold", "delay"),
    *("r", "w_in", "v_leak", "v_threshold", "v_reset", *TIMES),
)
# NIR defines the first. The others are for graphs whose exporter dropped the neurons' own rule.
RESETS = (LifReset.ZERO, LifReset.SUBTRACT, LifReset.SUBTRACT_DELAYED)
MAX_DELAY_STEPS = 100_000
ROUNDING = 1e-4  # allowed in a ratio of two times, which files hold in float32


def kind_of(node: Any) -> str:
    return type(node).__name__


def _parameters(node: Any) -> dict[str, np.ndarray]:
    return {name: np.asarray(getattr(node, name)) for name in PARAMETERS if hasattr(node, name)}


def misfitting(node: Any, inputs: int) -> list[str]:
    """The parameters whose sizes do not suit this many inputs."""
    given = _parameters(node)
    outputs, width = given.pop("weight").shape if "weight" in given else (inputs, inputs)
    vectors = [name for name, values in given.items() if values.size not in (1, outputs)]
    return ["weight"] * (width != inputs) + vectors


def _field(node: Any, *names: str) -> Floats | None:
    return next((floats(getattr(node, name)) for name in names if hasattr(node, name)), None)


def _delay_steps(node: Any, dt: float) -> np.ndarray:
    return np.rint(floats(node.delay) / dt).astype(int)


def lag(node: Any, dt: float) -> int:
    """1 for a Delay of at least a step, whose first step is taken by the edges into it."""
    return int(kind_of(node) == "Delay" and _delay_steps(node, dt).min() > 0)


def check_node(node: Any, dt: float) -> None:
    kind = kind_of(node)
    if kind not in KINDS or np.ndim(getattr(node, "weight", [[]])) != 2:
        raise Unsupported(
            f"a NIR {kind} like this is not supported", "Use an Affine node of one matrix."
        )
    for name, values in _parameters(node).items():
        if values.dtype.kind not in "fiub" or not values.size or np.isnan(values).any():
            raise Unsupported(f"its {name} is not numbers", "Export the graph again.")
    remedy = "Check --dt-ms. Times in NIR are in seconds."
    for name in TIMES:
        if (tau := _field(node, name)) is not None and not (tau >= dt * (1 - ROUNDING)).all():
            raise Unsupported(
                f"its {name}, {tau.min() * 1000:g} ms, is below the time step", remedy
            )
    if kind == "Delay":
        longest = float(np.abs(floats(node.delay)).max()) / dt
        check_limit("steps of delay", longest, MAX_DELAY_STEPS, remedy)
        steps = _delay_steps(node, dt)
        if steps.min() < 0 or not np.allclose(steps, floats(node.delay) / dt, ROUNDING, ROUNDING):
            raise Unsupported("its delay is not a whole number of time steps", remedy)


def _rates(tau: Floats | None, gain: Any, dt: float) -> tuple[Floats, Floats]:
    """For tau v' = -v + gain x: the share of v that leaks in a step, and of x that enters."""
    if tau is None:  # v' = gain x
        return np.zeros(1), floats(gain) * dt
    with np.errstate(invalid="ignore"):  # snntorch writes no leak as an infinite tau and gain
        return dt / tau, np.where(
            np.isinf(tau) & np.isinf(floats(gain)), 1.0, floats(gain) * dt / tau
        )


def translate(builder: GraphBuilder, node: Any, source: str, dt: float, reset: LifReset) -> str:
    kind = kind_of(node)
    if kind in ("Affine", "Linear"):
        return builder.linear(source, node.weight, getattr(node, "bias", None))
    if kind == "Scale":
        return scaled(builder, source, floats(node.scale))
    if kind == "Threshold":
        return builder.greater(source, compact(floats(node.threshold)), "spikes")
    if kind == "Delay":
        return _delay(builder, source, _delay_steps(node, dt) - lag(node, dt))
    return _neurons(builder, node, source, dt, reset) if kind in NEURONS else source


def _delay(builder: GraphBuilder, source: str, steps: np.ndarray) -> str:
    lengths, which = np.unique(np.broadcast_to(steps, builder.size(source)), return_inverse=True)
    if len(lengths) == 1:
        return builder.delay(source, int(lengths[0]))
    groups = [np.flatnonzero(which == index) for index in range(len(lengths))]
    parts = [
        builder.delay(builder.gather(source, group), int(length))
        for group, length in zip(groups, lengths, strict=True)
    ]
    return builder.gather(builder.join(parts), np.argsort(np.concatenate(groups)))


def _neurons(builder: GraphBuilder, node: Any, source: str, dt: float, reset: LifReset) -> str:
    """The membrane is counted from the reset potential, and the synapse in the membrane's units."""
    size, threshold = builder.size(source), _field(node, "v_threshold")
    rest = floats(getattr(node, "v_leak", 0.0), size)
    fires = threshold is not None
    origin = floats(node.v_reset, size) if fires and reset is LifReset.ZERO else rest
    leak, gain = _rates(_field(node, "tau", "tau_mem"), node.r, dt)
    steady = leak * (rest - origin)  # the drive that pulls the membrane towards rest
    states = [builder.state(rest - origin, "previous_membrane")]
    synapse_fields: list[Any] = []
    if hasattr(node, "tau_syn"):
        synapse_leak, synapse_gain = _rates(floats(node.tau_syn), node.w_in, dt)
        states.append(builder.state(steady, "previous_synapse"))
        gain, steady = gain * synapse_gain, steady * synapse_leak
        synapse_fields = [states[1], compact(1 - synapse_leak)]
    gain = np.where(np.abs(gain - 1) < 1e-6, 1.0, gain)  # an exporter's 1, after float32
    drive = shifted(builder, scaled(builder, source, gain, "current"), steady, "drive")
    level = compact(threshold - origin) if threshold is not None else np.ones(1)
    rule = reset if fires else LifReset.NONE
    spikes, *following = operations.lif(
        builder, drive, states[0], rule, compact(1 - leak), level, *synapse_fields
    )
    for state, value in zip(states, following, strict=True):
        builder.set_next(state, value)
    return spikes if fires else shifted(builder, following[0], origin, "potential")


class Stepper:
    """One node, stepped by NIR's own equations from rest."""

    def __init__(self, node: Any, dt: float, reset: LifReset) -> None:
        self.node, self.kind, self.dt, self.reset = node, kind_of(node), dt, reset
        self.potential = self.rest = floats(getattr(node, "v_leak", 0.0))
        self.current = floats(0.0)
        self.spikes: Any = 0.0
        self.past: deque[Floats] = deque()

    def __call__(self, x: Any) -> Floats:
        node = self.node
        if self.kind in ("Affine", "Linear"):
            return np.asarray(node.weight) @ x + floats(getattr(node, "bias", 0.0))
        if self.kind == "Scale":
            return x * floats(node.scale)
        if self.kind == "Threshold":
            return 1.0 * (x > floats(node.threshold))
        if self.kind == "Delay":
            self.past.appendleft(x)
            ages = np.broadcast_to(_delay_steps(node, self.dt) - lag(node, self.dt), len(x))
            return np.array(
                [self.past[a][i] if a < len(self.past) else 0 for i, a in enumerate(ages)]
            )
        return self._integrate(x) if self.kind in NEURONS else x

    def _integrate(self, x: Floats) -> Floats:
        node = self.node
        if hasattr(node, "tau_syn"):
            leak, gain = _rates(floats(node.tau_syn), node.w_in, self.dt)
            x = self.current = self.current - leak * self.current + gain * x
        leak, gain = _rates(_field(node, "tau", "tau_mem"), node.r, self.dt)
        self.potential = self.potential + leak * (self.rest - self.potential) + gain * x
        if (threshold := _field(node, "v_threshold")) is None:
            return self.potential
        if self.reset is LifReset.SUBTRACT_DELAYED:
            self.potential = self.potential - self.spikes * (threshold - self.rest)
        self.spikes = 1.0 * (self.potential > threshold)
        if self.reset is LifReset.SUBTRACT:
            self.potential = self.potential - self.spikes * (threshold - self.rest)
        elif self.reset is LifReset.ZERO:
            self.potential = np.where(self.spikes, floats(node.v_reset), self.potential)
        return self.spikes
