"""Adapts a build to a later day's recording, without labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from implantc.api.options import RecalibrateOptions
from implantc.api.splits import check_testable
from implantc.arguments import takes
from implantc.builds import Build, load_build
from implantc.errors import InputError
from implantc.extraction.features import remeasured
from implantc.ir.quantized import Scaling
from implantc.quantize.interface import channel_statistics, with_input_scaling
from implantc.recordings import Recording, Split
from implantc.stages import compile_into, compile_parts

# Added to both days' variances, so that a channel gone nearly silent is not amplified without
# limit: a share of that channel's own earlier variance, and of the median channel's.
OWN_VARIANCE_SHARE, MEDIAN_VARIANCE_SHARE = 0.01, 0.02


def correction(before: Scaling, now: Scaling, *, shared_units: bool) -> Scaling:
    """The map that gives each channel the mean and the deviation that it had before."""
    floor = OWN_VARIANCE_SHARE * before.scale**2
    floor += shared_units * MEDIAN_VARIANCE_SHARE * np.median(before.scale**2)
    variance_now = now.scale**2 + floor
    gain = np.sqrt((before.scale**2 + floor) / np.where(variance_now > 0, variance_now, 1))
    return Scaling(gain, before.offset - gain * now.offset)


@takes(RecalibrateOptions)
def recalibrate(
    build: Build | str | Path, recording: Recording, options: RecalibrateOptions
) -> Build:
    """Make a new build whose inputs are re-standardised for this recording.

    Args:
        build: The earlier build, or its folder. It is never altered.
        recording: The later day. Only the inputs before its test part are used. Labels, if there
            are any, only score the result.
    """
    split, cc = options.shares, options.cc
    build = build if isinstance(build, Build) else load_build(build)
    pruned, before = build.quantized.pruned, build.quantized.input_statistics
    quantization = build.origin.options
    if not (build.model and pruned and before and quantization):
        raise InputError("A decoder that learns on the device adapts by itself: leave it as it is.")
    matched = build.interface.matched(recording)
    if build.model.front_end and not build.updatable:  # whose front end is part of its code
        matched = remeasured(matched, matched.split(split).train)
    train, validation, test = matched.split(split)
    if not test.bins:
        raise InputError("This split leaves nothing to verify the firmware on. Change --split.")
    check_testable(recording, split, None, build.model.seen)
    now = channel_statistics(train.inputs)
    change = correction(before, now, shared_units=not matched.is_continuous)
    # Pruning is already in the graph. Without one, the model's cells are kept whole.
    graph = pruned if quantization.sparsity else build.model.graph
    model = replace(
        build.model,
        graph=with_input_scaling(graph, change),
        channel_names=matched.channel_names,
        read_as=build.interface.read_as,
        seen=build.all_seen,
        front_end=build.model.front_end and (matched.front_end or build.model.front_end),
    )
    parts = Split(replace(train, labels=None), replace(validation, labels=None), test)
    if build.updatable:
        return compile_into(model, build, parts, "test part", split=list(split), recalibrated=True)
    quantization = replace(quantization, sparsity=0.0)
    settings = build.settings.model_copy(update={"cc": cc or build.settings.cc})
    return compile_parts(
        model, parts, settings, quantization, "test part", split=list(split), recalibrated=True
    )
