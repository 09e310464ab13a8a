"""Gives a model and the recordings that train or calibrate it one front end."""

from collections.abc import Sequence
from dataclasses import replace

from implantc import signals
from implantc.extraction.features import fitted_within, refitted, through
from implantc.ir.model import Model
from implantc.recordings import Recording
from implantc.recordings.matching import channel_order, read_as
from implantc.support.errors import InputError

RAM_SHARE = 0.25  # for each of the two blocks that a DMA fills in turn


def sharing_a_front_end(
    recordings: Sequence[Recording], start: Model | None, split: Sequence[float]
) -> list[Recording]:
    """That of the model that training starts from, or else that of the last recording."""
    if start and start.front_end:
        return [through(each, start.front_end, start.read_as) for each in recordings]
    last = fitted_within(recordings[-1], recordings[-1].split(split).train)
    if start and last.front_end:
        last = put_behind(start, last, split)[1]
    return [*(through(each, last.front_end, last.read_as) for each in recordings[:-1]), last]


def put_behind(
    model: Model, recording: Recording, split: Sequence[float]
) -> tuple[Model, Recording]:
    """Give a model that was made for bins the front end that this recording was read through."""
    origin, names = recording.origin, model.channel_names
    assert origin is not None
    recipe, train = origin.asked or origin.front_end.recipe, recording.split(split).train
    if model.read_as.features is not None and model.read_as.features != recording.is_continuous:
        takes = "continuous features" if model.read_as.features else "counts"
        raise InputError(
            f"The model takes {takes}, which the {recipe.kind} front end does not give. Choose "
            "the --front-end that it was trained on, or train one on these samples."
        )
    if names and recording.channel_names and names != recording.channel_names:
        if len(origin.front_end.recipe.features) > 1:
            raise InputError(
                f"The model names its inputs otherwise than the {recipe.kind} front end. If they "
                "are the same features in the same order, pass --ignore-channel-names."
            )
        columns = origin.front_end.channels
        order = channel_order(recording.channel_names, names, recording.name)
        if order != list(range(len(columns))):
            recipe = replace(recipe, channels=tuple(columns[at] for at in order))
            recording = refitted(recording, train, recipe)
    recording = fitted_within(recording, train)
    return replace(model, front_end=recording.front_end, read_as=read_as(recording)), recording


def within_ram(model: Model, recording: Recording, ram_bytes: int) -> Model:
    """Shorten the blocks for a small chip, unless their length was asked for or has a meaning."""
    front_end, origin = model.front_end, recording.origin
    most = int(RAM_SHARE * ram_bytes)
    if not front_end or 2 * front_end.block_samples * front_end.width <= most:
        return model
    asked = origin and getattr(origin.electrodes.files[0].options, "block_samples", None)
    own = front_end.recipe
    recipe = signals.planned(replace(own, block_samples=None), front_end.width, most)
    if 2 * (recipe.block_samples or 0) * front_end.width > most:  # to divide a bin, it may be twice
        recipe = signals.planned(replace(own, block_samples=None), front_end.width, most // 2)
    if asked or own.blank_share or recipe.bin_samples != own.bin_samples:
        return model
    return replace(model, front_end=replace(front_end, recipe=recipe))
