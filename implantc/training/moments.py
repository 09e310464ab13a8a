"""Means and variances of columns, a block at a time, so that no long array is copied whole."""

from collections.abc import Sequence

import numpy as np

BLOCK_VALUES = 250_000


def moments(arrays: Sequence[np.ndarray], summed: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean in one row, and its variance in sums of `summed` adjacent rows.

    NaN is left out, and a column with nothing else gets zeros.
    """
    # Measured from one of its own values, a constant column has no variance whatever its offset.
    lowest = np.fmin.reduce([np.fmin.reduce(each) for each in arrays])
    origin = np.nan_to_num(lowest.astype(np.float64))
    count, total, squares = np.zeros((3, len(origin)))
    rows = summed * max(1, BLOCK_VALUES // (summed * len(origin)))
    for array in arrays:
        whole = array[: len(array) // summed * summed]
        for start in range(0, len(whole), rows):
            sums = (whole[start : start + rows] - origin).reshape(-1, summed, len(origin)).sum(1)
            missing = np.isnan(sums)
            sums[missing] = 0
            count += len(sums) - missing.sum(axis=0)
            total += sums.sum(axis=0)
            squares += np.square(sums).sum(axis=0)
    mean, mean_square = total / count.clip(1), squares / count.clip(1)
    return origin + mean / summed, (mean_square - np.square(mean)).clip(0)
