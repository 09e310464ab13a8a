"""Changes what a saved file holds. The checksum goes, so that the checks behind it are reached."""

import json

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from implantc.ir.storage import METADATA_KEY

ODD_ELEMENTS = {
    "f": [np.nan, np.inf, -np.inf, 0.0, -1.0, 1e308, -1e30, 1e12, 1e-300],
    "i": [-1, 0, 1000, 2**15, 2**31, -(2**31), 2**62, -(2**63)],
}


def read_saved(path):
    """The structure, as parsed JSON, and the arrays."""
    with safe_open(path, "numpy") as stream:
        content = json.loads(stream.metadata()[METADATA_KEY])["content"]
        return content, {key: stream.get_tensor(key) for key in sorted(stream.keys())}


def write_saved(path, content, arrays):
    """A file that is written over keeps its format version, and a new one has the first."""
    version = 1
    if path.exists():
        with safe_open(path, "numpy") as stream:
            version = json.loads(stream.metadata()[METADATA_KEY])["version"]
    save_file(arrays, path, {METADATA_KEY: json.dumps({"version": version, "content": content})})


def damaged_arrays(arrays, seed):
    """One array with another shape or type, or with one or all of its elements made odd."""
    random = np.random.default_rng(seed)
    key = random.choice(list(arrays))
    array = arrays[key].copy()
    if random.random() < 0.6:
        where = random.integers(array.size) if random.random() < 0.6 else slice(None)
        array.reshape(-1)[where] = random.choice(ODD_ELEMENTS[array.dtype.kind])
        return arrays | {key: array}
    others = [array[:-1], array[:1], array[:0], array[None], array.T, array.ravel()]
    others += [array.ravel()[:1].reshape(()), np.concatenate([array, array])]
    others += [array.astype(kind) for kind in (np.float32, np.float64, np.int64, np.bool_)]
    return arrays | {key: others[random.integers(len(others))].copy(order="C")}
