"""The firmware's score beside the float model's."""

from typing import Any

import numpy as np

from implantc import scoring

MAX_CONFUSION_CLASSES = 64


def measure_accuracy(
    fixed: np.ndarray,
    floating: np.ndarray,
    labels: np.ndarray | None,
    classes: tuple[str, ...],
    output_names: list[str],
) -> dict[str, Any]:
    """`labels` are already shifted by the decoder's lag. Without any, float is the truth."""
    classifies = bool(classes)
    agreement = scoring.agreement(fixed, floating, classes=classifies)
    result: dict[str, Any] = {"metric": "agreement", "float": 1.0, "fixed": agreement}
    if labels is not None:
        result = {
            "metric": "accuracy" if classifies else "r2",
            "float": scoring.score(floating, labels, classes=classifies),
            "fixed": scoring.score(fixed, labels, classes=classifies),
        }
    truth = floating if labels is None else labels
    result |= {"agreement": agreement, "scored_bins": (~np.isnan(truth).all(axis=1)).sum()}
    if classifies:
        scores = (_recalls(each[:, 0], truth[:, 0], len(classes)) for each in (floating, fixed))
    else:
        scores = (scoring.r2_by_output(each, truth) for each in (floating, fixed))
    rows = zip(classes or output_names, *scores, strict=True)
    parts = [{"name": name, "float": before, "fixed": after} for name, before, after in rows]
    result["by_class" if classifies else "by_output"] = parts
    if 0 < len(classes) <= MAX_CONFUSION_CLASSES:
        result["confusion"] = _confusion(fixed[:, 0], truth[:, 0], len(classes))
    return result


def _recalls(decoded: np.ndarray, truth: np.ndarray, classes: int) -> np.ndarray:
    """The share of each class's bins that were decoded as it. NaN for a class that never comes."""
    edges = np.arange(classes + 1) - 0.5
    right, present = (np.histogram(each, edges)[0] for each in (truth[decoded == truth], truth))
    return right / np.where(present, present, np.nan)


def _confusion(decoded: np.ndarray, truth: np.ndarray, classes: int) -> np.ndarray:
    """Bins by true class (rows) and decoded class (columns)."""
    edges = np.arange(classes + 1) - 0.5
    known = ~np.isnan(truth)
    return np.histogram2d(truth[known], decoded[known], (edges, edges))[0].astype(np.int64)
