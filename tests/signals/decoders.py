"""Decoders that only hand on their inputs, so that a front end's features can be seen."""

import numpy as np

from implantc import signals
from implantc.ir import program as ir
from implantc.ir.program_builder import ProgramBuilder
from implantc.ir.quantized import Quantized, Scaling
from tests.signals.samples import spiky


def passing_on(front_end, features, used=None):
    """The inputs are scaled as the quantizer would. `used` are those that reach the output."""
    size = front_end.feature_count
    if front_end.gives_counts:
        port, scaling = ir.Input("x", size, 0, 255), Scaling.identity(size)
    else:
        low, high = features.min(axis=0).astype(float), features.max(axis=0).astype(float)
        scaling = Scaling(np.maximum(high - low, 1e-3) / 16384, (high + low) / 2)
        port = ir.Input("x", size, -32768, 32767)
    builder, used = ProgramBuilder(port), range(size) if used is None else used
    output = builder.emit(ir.Gather, "output", ("x",), builder.constant(list(used)))
    return Quantized(builder.finish(output), scaling, Scaling.identity(len(used)))


def trying_samples(front_end, blocks, seed=0):
    """Ordinary samples, then silence, the rails, full-scale noise, and ordinary ones again."""
    rows, width = blocks * front_end.block_samples, front_end.width
    random, samples = np.random.default_rng(seed), spiky(rows, width, seed)
    eighth = rows // 8
    samples[2 * eighth : 4 * eighth, ::2] = 0
    samples[4 * eighth : 5 * eighth] = random.choice([-32768, -32768, 32767], (eighth, width))
    samples[5 * eighth : 6 * eighth] = random.integers(-32768, 32768, (eighth, width))
    return samples


def attached(recipe, width, used=None):
    samples = spiky(max(6 * recipe.bin_samples, 600 * (recipe.decimation or 1)), width, seed=9)
    front_end = signals.fit(recipe, [samples])
    decoder = passing_on(front_end, signals.features(front_end, samples), used)
    return signals.attach(front_end, decoder)


# Between them they use every option, and blocks and widths that suit no loop.
RECIPES = {
    "crossings": (signals.Recipe("crossings", 30_000, 10, order=1), 6),
    "crossings-options": (
        signals.Recipe(
            "crossings", 19_531, 6, order=2, dead_ms=0, follow_s=0.2, common_average=True,
            blank_share=0.5, channels=(5, 0, 2, 3), block_samples=13,
        ),
        7,
    ),
    "sbp": (signals.Recipe("sbp", 2000, 50, order=1), 5),
    "sbp-decimated": (signals.Recipe("sbp", 20_000, 10, order=3, decimation=4), 3),
    "sbp-unfiltered": (signals.Recipe("sbp", 2000, 35, order=0, block_samples=35), 7),
    "bands": (signals.Recipe("bands", 1000, 50, order=2, block_samples=25, blank_share=0.5), 3),
    "bands-referenced": (
        signals.Recipe("bands", 2000, 33, ((8, 30),), 1, common_average=True, decimation=2), 4
    ),
    "emg": (signals.Recipe("emg", 1000, 50, order=2, mains_hz=60), 3),
    "emg-high-pass": (
        signals.Recipe("emg", 1000, 9, ((30, 500),), 3, mains_hz=0, block_samples=1), 2
    ),
}  # fmt: skip
