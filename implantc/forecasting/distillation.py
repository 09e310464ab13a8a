"""Distillation: a decoder's training labels, blended with what a forecaster expects of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from implantc.forecasting.forecaster import Forecaster, mean_behaviour
from implantc.recordings import Recording
from implantc.support.errors import InputError

TEACHER_SHARE = 0.5


def taught(
    recordings: Sequence[Recording], teacher: Forecaster, lead_ms: float, split: Sequence[float]
) -> list[Recording]:
    """Blend the training part of each recording that the teacher knows. The rest stays true."""
    check_teacher(teacher, recordings[-1], lead_ms)
    indices = {known.digest: index for index, known in enumerate(teacher.known)}
    return [
        _blended(each, teacher, indices[each.digest], lead_ms, split)
        if each.digest in indices
        else each
        for each in recordings
    ]


def check_teacher(teacher: Forecaster, recording: Recording, lead_ms: float) -> None:
    known = next((each for each in teacher.known if each.digest == recording.digest), None)
    if known is None:
        raise InputError(
            f"The teacher has not learned {recording.name} as it is read here. Give the same "
            "reading options, or adapt it with implantc forecast RECORDING --from FORECAST."
        )
    if not 0 <= lead_ms <= teacher.horizon * known.step_ms:
        raise InputError(
            f"The teacher forecasts up to {teacher.horizon * known.step_ms:g} ms, and cannot "
            f"teach a lead of {lead_ms:g} ms. Change --lead-ms, or leave out --teacher."
        )


def _blended(
    recording: Recording, teacher: Forecaster, index: int, lead_ms: float, split: Sequence[float]
) -> Recording:
    """Each label meets the forecast that was made of it one lead earlier."""
    part, known = recording.split(split).train, teacher.known[index]
    steps, ahead = teacher.steps(part, index), round(lead_ms / known.step_ms)
    scores = mean_behaviour(teacher.module, steps, index, torch.arange(len(steps)))
    within = steps.nows + ahead < steps.stops
    expected = np.full((len(steps.inputs), known.outputs), np.nan)
    expected[(steps.nows + ahead)[within].numpy()] = known.behaviour.restored(
        scores[within, teacher.history - 1 + ahead]
    )
    ratio = round(known.step_ms / part.bin_ms)
    firsts = np.concatenate([np.arange(a, b - ratio + 1, ratio) for a, b in part.segments()])
    labels = np.array(recording.labels)
    for column, values in zip(labels[: part.bins].T, expected.T, strict=True):
        by_bin = np.interp(np.arange(part.bins), firsts + (ratio - 1) / 2, values)
        column += TEACHER_SHARE * np.nan_to_num(by_bin - column)
    return replace(recording, labels=labels)
