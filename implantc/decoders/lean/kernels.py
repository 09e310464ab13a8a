"""The time loop of the lean core and its gradient. `core.Core` gives the equations.

Sequences are [steps, size, batch], so that each element-wise loop is one long run of memory.
"""

import numpy as np

from implantc.support.cache import jit

CEILING = 4.0  # of the candidate, and so of the state, which gives fixed point a known range


@jit(fastmath=True, error_model="numpy")
def forward(
    drive: np.ndarray,
    spreading: np.ndarray,  # [2 units, features + 1]: candidates, then gates; the bias comes last
    gathering: np.ndarray,  # [features + outputs, units]
    remembered: int,  # steps whose values are kept: all for a gradient, else one
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the outputs, the mixed features, the candidates with the gates, and the states."""
    steps, features, batch = drive.shape
    rows, units = gathering.shape
    zero, one, ceiling = drive.dtype.type(0), drive.dtype.type(1), drive.dtype.type(CEILING)
    outputs = np.empty((steps, rows - features, batch), drive.dtype)
    mixed = np.ones((remembered, features + 1, batch), drive.dtype)
    spread = np.empty((remembered, 2 * units, batch), drive.dtype)
    states = np.empty((remembered + 1, units, batch), drive.dtype)  # row t is before step t
    states[0] = 0
    gathered = np.zeros((rows, batch), drive.dtype)
    fed_back, read_out = gathered[:features].ravel(), gathered[features:].ravel()
    for step in range(steps):
        now, after = step % remembered, states[(step + 1) % (remembered + 1)]
        inflow, total = drive[step].ravel(), mixed[now].ravel()
        for i in range(len(inflow)):
            total[i] = inflow[i] + fed_back[i]
        np.dot(spreading, mixed[now], spread[now])
        candidate, gate = spread[now, :units].ravel(), spread[now, units:].ravel()
        old, new = states[step % (remembered + 1)].ravel(), after.ravel()
        # Each loop writes one array, which lets the compiler vectorise it.
        for i in range(len(new)):
            candidate[i] = min(max(candidate[i], zero), ceiling)
        for i in range(len(new)):
            gate[i] = min(max(gate[i], zero), one)
        for i in range(len(new)):
            new[i] = old[i] + gate[i] * (candidate[i] - old[i])
        np.dot(gathering, after, gathered)
        output = outputs[step].ravel()
        for i in range(len(output)):
            output[i] = read_out[i]
    return outputs, mixed, spread, states


@jit(fastmath=True, error_model="numpy")
def backward(
    by_outputs: np.ndarray,
    spreading: np.ndarray,
    gathering: np.ndarray,
    mixed: np.ndarray,
    spread: np.ndarray,
    states: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the gradients of the drive and of both matrices."""
    steps, outputs, batch = by_outputs.shape
    rows, units = gathering.shape
    features, kind = rows - outputs, mixed.dtype
    zero, one, ceiling = kind.type(0), kind.type(1), kind.type(CEILING)
    by_drive = np.empty((steps, features, batch), kind)
    by_spreading, spreading_term = np.zeros_like(spreading), np.empty_like(spreading)
    by_gathering, gathering_term = np.zeros_like(gathering), np.empty_like(gathering)
    unspreading, ungathering = spreading[:, :features].T.copy(), gathering.T.copy()
    by_gathered, by_spread = np.zeros((rows, batch), kind), np.empty((2 * units, batch), kind)
    by_candidate, by_gate = by_spread[:units].ravel(), by_spread[units:].ravel()
    through_gathering, by_state = np.empty((units, batch), kind), np.zeros(units * batch, kind)
    for step in range(steps - 1, -1, -1):
        _add(by_gathered[features:], by_outputs[step])
        np.dot(by_gathered, states[step + 1].T, gathering_term)
        _add(by_gathering, gathering_term)
        np.dot(ungathering, by_gathered, through_gathering)
        _add(by_state, through_gathering)
        candidate, gate = spread[step, :units].ravel(), spread[step, units:].ravel()
        old = states[step].ravel()
        for i in range(len(old)):
            inside = (candidate[i] > zero) & (candidate[i] < ceiling)
            by_candidate[i] = by_state[i] * gate[i] * (one if inside else zero)
        for i in range(len(old)):
            inside = (gate[i] > zero) & (gate[i] < one)
            by_gate[i] = by_state[i] * (candidate[i] - old[i]) * (one if inside else zero)
        for i in range(len(old)):
            by_state[i] *= one - gate[i]
        np.dot(by_spread, mixed[step].T, spreading_term)
        _add(by_spreading, spreading_term)
        np.dot(unspreading, by_spread, by_drive[step])
        by_gathered[:] = 0
        _add(by_gathered[:features], by_drive[step])
    return by_drive, by_spreading, by_gathering


@jit(fastmath=True)
def _add(total: np.ndarray, term: np.ndarray) -> None:
    """`total += term` for contiguous arrays of one size, several times faster than numba's."""
    flat_total, flat_term = total.ravel(), term.ravel()
    for i in range(len(flat_total)):
        flat_total[i] += flat_term[i]
