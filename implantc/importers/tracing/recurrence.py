"""Recurrent layers written onto a tape, one step at a time."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from implantc.importers import activations, operations
from implantc.importers.tracing import algebra, products
from implantc.importers.tracing.tape import Ids, Tape
from implantc.ir.cells import GruVariant
from implantc.ir.graph import Curve, Floats


class Weights(NamedTuple):
    """One layer's, with its gates in torch's order."""

    input: Floats
    hidden: Floats
    input_bias: Floats
    hidden_bias: Floats
    projection: Floats | None = None  # of an LSTM's output


# Maps an input and the states, each [batch, size], to the next states. The first is the output.
Step = Callable[[Tape, Weights, np.ndarray, Sequence[np.ndarray]], list[Ids]]


def gru_step(variant: GruVariant) -> Step:
    def step(tape: Tape, w: Weights, x: np.ndarray, states: Sequence[np.ndarray]) -> list[Ids]:
        fields = (variant, w.input, w.input_bias, w.hidden, w.hidden_bias)
        return tape.vectors(operations.gru, [x, *states], [len(w.hidden) // 3], *fields)

    return step


def lstm_step(tape: Tape, w: Weights, x: np.ndarray, states: Sequence[np.ndarray]) -> list[Ids]:
    fields = (w.input, w.hidden, w.input_bias + w.hidden_bias)
    hidden, memory = tape.vectors(operations.lstm, [x, *states], [len(w.hidden) // 4] * 2, *fields)
    return [hidden if w.projection is None else products.linear(tape, hidden, w.projection), memory]


def rnn_step(curve: Curve | None) -> Step:
    """h' = curve(W x + U h + b), where no curve means ReLU."""

    def step(tape: Tape, w: Weights, x: np.ndarray, states: Sequence[np.ndarray]) -> list[Ids]:
        from_input = products.linear(tape, x, w.input, w.input_bias + w.hidden_bias)
        drive = algebra.add(tape, from_input, products.linear(tape, states[0], w.hidden))
        if curve is None:
            return [tape.elementwise(activations.relu, [drive])]
        return [algebra.curve(tape, drive, curve)]

    return step


def as_leak(tape: Tape, x: np.ndarray, kernel: Floats) -> Ids | None:
    """h' = decay h + gain x, if a convolution of [batch, channels, bins] is that in parallel form.

    It is when each channel has one geometric kernel as long as the sequence, which follows zeros.
    """
    taps = kernel.shape[-1]
    if kernel.shape[:2] != (x.shape[1], 1) or x.shape[-1] != 2 * taps - 1 or taps < 3:
        return None
    padding, by_age = x[..., : taps - 1], kernel[:, 0, ::-1]
    if tape.varies(padding) or tape.values(padding).any() or not by_age[:, 0].all():
        return None
    decay = by_age[:, 1] / by_age[:, 0]
    if not np.allclose(by_age[:, 1:], by_age[:, :-1] * decay[:, None], 1e-6, 1e-30):
        return None
    states: list[Any] = [np.zeros(x.shape[:2])]
    for drive in np.moveaxis(algebra.multiply(tape, x[..., taps - 1 :], by_age[:, :1]), -1, 0):
        states.append(algebra.add(tape, algebra.multiply(tape, states[-1], decay), drive))
    return np.stack(states[1:], -1)


def unroll(
    tape: Tape, step: Step, weights: Weights, sequence: np.ndarray, states: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Run over [bins, batch, size]. Returns the output of every bin, then each last state."""
    outputs = []
    for x in sequence:
        states = step(tape, weights, x, states)
        outputs.append(states[0])
    return [np.stack(outputs), *states]
