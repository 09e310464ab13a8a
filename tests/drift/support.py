from dataclasses import replace

import numpy as np

from implantc.recordings import scoring
from implantc.simulator.executors import Executor

MINUTE = 1200  # bins


def decoded(build, inputs, resets=()):
    integers = build.quantized.inputs.to_integers(inputs, build.program.input)
    return build.quantized.outputs.to_real(Executor(build.program).decode(integers, resets).outputs)


def late_score(build, recording, bins=MINUTE):
    outputs = decoded(build, recording.inputs, recording.resets)
    return scoring.score(outputs[-bins:], recording.labels[-bins:], classes=False)


def with_inputs(recording, inputs):
    return replace(recording, inputs=np.ascontiguousarray(inputs, recording.inputs.dtype))


def noisier(recording):
    """A third of the electrodes also count noise, at several times their own rate."""
    noise = np.random.default_rng(0).poisson(2.0, recording.inputs.shape)
    return with_inputs(recording, recording.inputs + noise * (np.arange(recording.channels) < 16))


def swapped(recording):
    """A third of the electrodes hear other neurons."""
    order = np.arange(recording.channels)
    order[::3] = np.roll(order[::3], 1)
    return with_inputs(recording, recording.inputs[:, order])
