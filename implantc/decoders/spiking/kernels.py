"""The time loop of a recurrent LIF layer and its gradient. `neurons.Neurons` gives the equations.

Sequences are [bins, batch, units]. The saved `current` and `membrane` start with one extra row of
zeros, the state at reset, so row t is the state before bin t and row t + 1 the state after it.
"""

import numpy as np

from implantc.support.cache import jit

SURROGATE_SLOPE = 20.0  # d spike / du = 1 / (slope |u - 1| + 1)^2


@jit(error_model="numpy")
def forward(
    drive: np.ndarray,
    kept: np.ndarray,
    outgoing: np.ndarray,  # the recurrent weights, a row for each source; no rows if there are none
    constants: np.ndarray,  # rows a, b and g
    delay: int,
    refractory: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    bins, batch, units = drive.shape
    zero, one = drive.dtype.type(0), drive.dtype.type(1)
    synapse_decay, membrane_decay, gain = constants[0], constants[1], constants[2]
    current = np.empty((bins + 1, batch, units), drive.dtype)
    membrane, spikes = np.empty_like(current), np.empty_like(drive)
    current[0] = membrane[0] = 0
    for time in range(bins):
        for row in range(batch):
            charge, before, inflow = current[time + 1, row], current[time, row], drive[time, row]
            for unit in range(units):
                charge[unit] = synapse_decay[unit] * before[unit] + inflow[unit]
            for source in range(len(outgoing) if time >= delay else 0):
                spike = spikes[time - delay, row, source]
                if spike != 0:
                    for unit in range(units):
                        charge[unit] += spike * outgoing[source, unit]
            old, new = membrane[time, row], membrane[time + 1, row]
            for unit in range(units):
                quiet = zero if old[unit] > 1 else one
                charged = gain[unit] * charge[unit] * (quiet if refractory else one)
                new[unit] = membrane_decay[unit] * old[unit] * quiet + charged
            fired, survives = spikes[time, row], kept[time, row]
            for unit in range(units):
                fired[unit] = survives[unit] * (one if new[unit] > 1 else zero)
    return spikes, current, membrane


@jit(error_model="numpy")
def backward(
    spikes_gradient: np.ndarray,
    kept: np.ndarray,
    incoming: np.ndarray,  # the recurrent weights, a row for each target
    constants: np.ndarray,
    current: np.ndarray,
    membrane: np.ndarray,
    delay: int,
    refractory: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradients of the drive and of the constants. None passes through the reset."""
    bins, batch, units = kept.shape
    zero, one, slope = kept.dtype.type(0), kept.dtype.type(1), kept.dtype.type(SURROGATE_SLOPE)
    synapse_decay, membrane_decay, gain = constants[0], constants[1], constants[2]
    drive_gradient = np.empty((bins + 1, batch, units), kept.dtype)
    drive_gradient[bins] = 0
    constants_gradient = np.zeros_like(constants)
    by_synapse, by_membrane, by_gain = constants_gradient
    fed_back = np.zeros((batch, units), kept.dtype)
    membrane_gradient = np.zeros_like(fed_back)
    through_gain = np.empty(units, kept.dtype)
    for time in range(bins - 1, -1, -1):
        if len(incoming) and time + delay < bins:
            np.dot(drive_gradient[time + delay], incoming, fed_back)
        for row in range(batch):
            # Each loop writes one or two arrays, which lets the compiler vectorise it.
            old, new, total = membrane[time, row], membrane[time + 1, row], membrane_gradient[row]
            outside, inside, survives = spikes_gradient[time, row], fed_back[row], kept[time, row]
            for unit in range(units):
                distance = slope * abs(new[unit] - one) + one
                by_spike = (outside[unit] + inside[unit]) * survives[unit] / (distance * distance)
                quiet = zero if new[unit] > 1 else one
                total[unit] = by_spike + total[unit] * membrane_decay[unit] * quiet
            for unit in range(units):
                quiet = zero if old[unit] > 1 else one
                by_membrane[unit] += total[unit] * old[unit] * quiet
                through_gain[unit] = total[unit] * (quiet if refractory else one)
            now, later = drive_gradient[time, row], drive_gradient[time + 1, row]
            for unit in range(units):
                now[unit] = through_gain[unit] * gain[unit] + later[unit] * synapse_decay[unit]
            charge, before = current[time + 1, row], current[time, row]
            for unit in range(units):
                by_gain[unit] += through_gain[unit] * charge[unit]
                by_synapse[unit] += now[unit] * before[unit]
    return drive_gradient[:bins], constants_gradient
