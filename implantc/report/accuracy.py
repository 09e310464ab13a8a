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
    if not classifies:
        scores = (scoring.r2_by_output(each, truth) for each in (floating, fixed))
        rows = zip(output_names, *scores, strict=True)
        result["by_output"] = [{"name": name, "float": a, "fixed": b} for name, a, b in rows]
    elif len(classes) <= MAX_CONFUSION_CLASSES:
        result["confusion"] = _confusion(fixed[:, 0], truth[:, 0], len(classes))
    return result


def _confusion(decoded: np.ndarray, truth: np.ndarray, classes: int) -> np.ndarray:
    """Bins by true class (rows) and decoded class (columns)."""
    edges = np.arange(classes + 1) - 0.5
    known = ~np.isnan(truth)
    return np.histogram2d(truth[known], decoded[known], (edges, edges))[0].astype(np.int64)
