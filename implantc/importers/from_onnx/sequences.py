"""Lists of tensors. A list's ids are those of its tensors, flattened and end to end."""

from collections.abc import Callable, Sequence

import numpy as np

from implantc.importers.from_onnx.sites import Site
from implantc.ir.graph import split_by


def flattened(tensors: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int64), *map(np.ravel, tensors)])


def _tensors(site: Site) -> list[np.ndarray]:
    parts = split_by(site.tape.ids(site.x), [each.size for each in site.inputs[0]])
    return [part.reshape(each.shape) for part, each in zip(parts, site.inputs[0], strict=True)]


def _position(site: Site, index: int) -> int:
    return int(site.tape.fixed(site.operands[index], "indices").item())


def _split(site: Site) -> np.ndarray:
    axis, keeps_axis = site.get("axis", 0), site.operand(1) is not None or site.get("keepdims", 1)
    sizes = [each.shape[axis] if keeps_axis else 1 for each in site.results[0]]
    return flattened(np.split(site.tape.ids(site.x), np.cumsum(sizes)[:-1], axis))


def _insert(site: Site) -> np.ndarray:
    tensors = _tensors(site)
    position = len(tensors) if site.operand(2) is None else _position(site, 2)
    tensors.insert(position, site.tape.ids(site.operands[1]))
    return flattened(tensors)


def _join(site: Site) -> np.ndarray:
    join: Callable[..., np.ndarray] = np.stack if site.get("new_axis") else np.concatenate
    return join(_tensors(site), site.get("axis"))


SEQUENCES: dict[str, Callable[[Site], np.ndarray]] = {
    "SplitToSequence": _split,
    "SequenceConstruct": lambda site: flattened([site.tape.ids(each) for each in site.operands]),
    "SequenceInsert": _insert,
    "SequenceAt": lambda site: _tensors(site)[_position(site, 1)],
    "ConcatFromSequence": _join,
}
