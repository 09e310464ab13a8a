"""Adapts any model to a later day without labels, as far as what is known of it allows."""

from dataclasses import replace

import numpy as np

from implantc.ir.model import Model
from implantc.ir.tracking import Track, tracker_of, without_tracker
from implantc.recordings import Recording
from implantc.support.errors import InputError
from implantc.tracking.alignment import settled_gains
from implantc.tracking.fitting import with_tracker
from implantc.tracking.mixing import with_scaling


def retracked(model: Model, old: Track, recording: Recording) -> Model:
    """The model behind its old tracker, for which this recording's channels are now the norm."""
    graph = with_tracker(model, recording).graph
    if not (new := tracker_of(graph)):
        raise InputError(
            f"{recording.name} is too short to recalibrate on, or its inputs never change. Give "
            "at least a minute of ordinary use."
        )
    moved = replace(old, mean=new.mean, variance=new.variance, patience=new.patience)
    return replace(model, graph=graph.with_nodes({new.output: replace(moved, output=new.output)}))


def settled(model: Model, old: Track, recording: Recording) -> Model:
    """The model with no tracker, and with the scaling that its tracker would settle at."""
    new = tracker_of(retracked(model, old, recording).graph)
    assert new
    variance = np.where(new.used, new.variance - new.floor, 0)
    gain, _ = settled_gains((old.variance - old.floor).clip(0), variance, float(old.floor.max()))
    graph = without_tracker(model.graph)
    return replace(
        model, graph=with_scaling(graph, old.sources[0], gain, old.mean - gain * new.mean)
    )
