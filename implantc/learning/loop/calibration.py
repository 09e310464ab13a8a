"""A recording of the task's neurons, to train a decoder on before it takes the cursor."""

import math

import numpy as np

from implantc.errors import InputError
from implantc.learning.loop.neurons import NEURONS, Population
from implantc.learning.loop.task import CursorTask
from implantc.recordings import Recording
from implantc.recordings.arrays import check_size, narrowed

# The neurons fall silent when the cursor does what is intended. So the cursor of the calibration
# block is a mediocre one: it follows a part of the intention, and wanders.
FOLLOWS, WANDER_SPEED, WANDER_MS = 0.5, 3.0, 200


def cursor_recording(
    neurons: int = NEURONS, *, seconds: float = 120.0, bin_ms: float = 10.0, seed: int = 0
) -> Recording:
    """Trials under an assisted cursor, labelled with the intended velocity."""
    task = CursorTask(Population.drawn(neurons, seed), bin_ms)
    if not seconds * 1000 >= bin_ms:
        raise InputError(f"{seconds:g} seconds are less than one bin. Ask for more.")
    check_size(seconds * 1000 / bin_ms, neurons)
    bins, random = round(seconds * 1000 / bin_ms), np.random.default_rng([seed, 1])
    counts = np.empty((bins, neurons), np.min_scalar_type(task.population.ticks(bin_ms)))
    intended, starts = np.empty((bins, 2), np.float32), [0]
    kept, wander = math.exp(-bin_ms / WANDER_MS), np.zeros(2)
    observation, info = task.reset(seed=int(random.integers(2**31)))
    for row in range(bins):
        counts[row], intended[row] = observation, info["intended"]
        wander = kept * wander + WANDER_SPEED * math.sqrt(1 - kept**2) * random.normal(size=2)
        observation, _, succeeded, timed_out, info = task.step(FOLLOWS * info["intended"] + wander)
        if (succeeded or timed_out) and row + 1 < bins:
            observation, info = task.reset()
            starts.append(row + 1)
    return Recording(
        narrowed(counts),
        float(bin_ms),
        intended,
        name="synthetic cursor calibration",
        channel_names=task.population.names,
        output_names=("velocity_x", "velocity_y"),
        trial_starts=np.array(starts),
        notes=(f"Synthetic data: the closed loop's neurons, seed {seed}.",),
    )
