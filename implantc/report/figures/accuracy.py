"""The firmware's score beside the float model's."""

from typing import Literal

import numpy as np

from implantc import scoring
from implantc.report.records import Amount, Count, Omissible, Record, Score
from implantc.report.series import Series

MAX_CONFUSION_CLASSES = 64


class NamedScores(Record):
    name: str
    float: Score
    fixed: Score


class Unseen(Record):
    scored_bins: Count
    float: Score
    fixed: Score


class Accuracy(Record):
    metric: Literal["r2", "accuracy", "agreement"]
    float: Score
    fixed: Score
    agreement: Score
    scored_bins: Count
    chance: Omissible[Amount] = None  # for classes, the score of always naming the commonest
    by_output: Omissible[list[NamedScores]] = None
    by_class: Omissible[list[NamedScores]] = None
    confusion: Omissible[list[list[Count]]] = None
    lookahead_ms: Amount
    forecast_ms: Amount
    may_include_training_data: bool
    seen_bins: Count = 0
    unseen: Unseen | None = None  # if some of the scored bins were seen, the others' scores


def measure_accuracy(
    series: Series,
    names: list[str],
    seen: np.ndarray,
    *,
    classes: bool,
    lag_ms: float,
    imported: bool,
) -> Accuracy:
    """`names` are those of the classes or else of the outputs. Without labels, float is the truth.

    `seen` marks the bins that trained or calibrated the decoder. A score that lacks its outputs or
    its truth is undefined.
    """
    fixed, floating, labels = series.fixed, series.floating, series.labels
    missing = np.broadcast_to(np.nan, fixed.shape)
    truth = next(each for each in (labels, floating, missing) if each is not None)
    scored = ~np.isnan(truth).all(axis=1)
    # Agreement is defined even if the float outputs are constant.
    measure = scoring.agreement if labels is None and floating is not None else scoring.score

    def score(decoded: np.ndarray | None, rows: np.ndarray | slice = slice(None)) -> Score:
        return None if decoded is None else measure(decoded[rows], truth[rows], classes=classes)

    def score_each(decoded: np.ndarray | None) -> np.ndarray:
        if decoded is None:
            return np.full(len(names), np.nan)
        return (
            _recalls(decoded, truth, len(names))
            if classes
            else scoring.r2_by_output(decoded, truth)
        )

    scores = zip(names, score_each(floating), score_each(fixed), strict=True)
    parts = [NamedScores(name=name, float=first, fixed=second) for name, first, second in scores]
    confusion = unseen = None
    if classes and len(names) <= MAX_CONFUSION_CLASSES and truth is not missing:
        confusion = _confusion(fixed[:, 0], truth[:, 0], len(names)).tolist()
    seen_bins, others = (scored & seen).sum(), scored & ~seen
    if seen_bins and others.any():
        unseen = Unseen(
            scored_bins=others.sum(), float=score(floating, others), fixed=score(fixed, others)
        )
    return Accuracy(
        metric="agreement" if labels is None else "accuracy" if classes else "r2",
        float=1.0 if truth is floating else score(floating),
        fixed=score(fixed),
        agreement=None if floating is None else scoring.agreement(fixed, floating, classes=classes),
        scored_bins=scored.sum(),
        chance=_commonest_share(labels[scored]) if classes and labels is not None else None,
        by_output=None if classes else parts,
        by_class=parts if classes else None,
        confusion=confusion,
        lookahead_ms=max(lag_ms, 0),
        forecast_ms=max(0, -lag_ms),
        may_include_training_data=(imported and labels is not None) or seen_bins > 0,
        seen_bins=seen_bins,
        unseen=unseen,
    )


def _commonest_share(labels: np.ndarray) -> float:
    return np.unique(labels, return_counts=True)[1].max(initial=0) / max(len(labels), 1)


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
