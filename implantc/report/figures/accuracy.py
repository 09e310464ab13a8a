"""The firmware's score beside the float model's."""

from typing import Any

import numpy as np

from implantc import scoring

MAX_CONFUSION_CLASSES = 64


def measure_accuracy(
    fixed: np.ndarray,
    floating: np.ndarray | None,
    labels: np.ndarray | None,
    classes: tuple[str, ...],
    output_names: list[str],
) -> dict[str, Any]:
    """`labels` are already shifted by the decoder's lag. Without any, float is the truth.

    A score that lacks its outputs or its truth is NaN.
    """
    classifies, missing = bool(classes), np.broadcast_to(np.nan, fixed.shape)
    truth = next(each for each in (labels, floating, missing) if each is not None)
    agreement = (
        np.nan if floating is None else scoring.agreement(fixed, floating, classes=classifies)
    )
    names = classes or output_names
    result: dict[str, Any] = {
        "metric": "agreement" if labels is None else "accuracy" if classifies else "r2",
        "agreement": agreement,
        "scored_bins": (~np.isnan(truth).all(axis=1)).sum(),
    }
    parts: list[dict[str, Any]] = [{"name": name} for name in names]
    for key, decoded in (("float", floating), ("fixed", fixed)):
        if decoded is None:
            result[key], scores = np.nan, np.full(len(names), np.nan)
        else:
            result[key] = scoring.score(decoded, truth, classes=classifies)
            scores = (
                _recalls(decoded, truth, len(names))
                if classes
                else scoring.r2_by_output(decoded, truth)
            )
        for part, score in zip(parts, scores, strict=True):
            part[key] = score
    if labels is None and floating is not None:  # defined even if the float outputs are constant
        result |= {"float": 1.0, "fixed": agreement}
    result["by_class" if classifies else "by_output"] = parts
    if 0 < len(classes) <= MAX_CONFUSION_CLASSES and truth is not missing:
        result["confusion"] = _confusion(fixed[:, 0], truth[:, 0], len(classes))
    return result


def measure_unseen(
    fixed: np.ndarray,
    floating: np.ndarray | None,
    labels: np.ndarray | None,
    seen: np.ndarray | None,
    *,
    classes: bool,
) -> dict[str, Any]:
    """How many scored bins trained or calibrated the decoder and, if any, the others' scores."""
    truth = floating if labels is None else labels
    if truth is None or seen is None:
        return {"seen_bins": 0, "unseen": None}
    scored = ~np.isnan(truth).all(axis=1)
    count, others = int((scored & seen).sum()), scored & ~seen
    if not (count and others.any()):
        return {"seen_bins": count, "unseen": None}
    measure = scoring.agreement if labels is None else scoring.score
    scores = {
        key: np.nan if each is None else measure(each[others], truth[others], classes=classes)
        for key, each in (("float", floating), ("fixed", fixed))
    }
    return {"seen_bins": count, "unseen": {"scored_bins": others.sum(), **scores}}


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
