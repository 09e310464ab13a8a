"""A learner's scores, each beside what needs no neural input, and whether that input helped.

A score is given as hits: for each recording, the share of the runs that were right in each bin,
in time order, and NaN where a bin is not scored.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from implantc.recordings import uncertainty
from implantc.recordings.uncertainty import Estimate
from implantc.report import Headline, Table, scores

Hits = Sequence[np.ndarray]
Figures = Mapping[str, Mapping[str, Any]]  # what `controlled` gives, by each score's label

CONTROL_NOTE = (
    "Where labels last for many bins, a learner scores well just by switching when it is told that "
    "it is wrong. The no-input control, whose every channel is held at its mean, shows how well. "
    "Shuffling the bins takes that strategy away. But where neighbouring bins share spikes, as "
    "they do after smoothing, a learner partly remembers them. So the strictest measure of "
    "decoding is the score on bins that came later and got no feedback."
)


def _weighted(hits: Hits) -> tuple[np.ndarray, np.ndarray]:
    """The scored bins' hits and weights, such that recordings count equally."""
    scored = [each[~np.isnan(each)] for each in hits]
    weights = np.concatenate([np.full(len(each), 1 / len(each)) for each in scored])
    return np.concatenate(scored) * weights, weights


def accuracy_of(hits: Hits) -> Estimate:
    return uncertainty.share(*_weighted(hits))


def _constant(hits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    commonest = np.bincount(labels[~np.isnan(hits)]).argmax()
    return np.where(np.isnan(hits), np.nan, labels == commonest)


def controlled(
    hits: Hits, labels: Sequence[np.ndarray], no_input: Hits | None = None
) -> dict[str, Any]:
    """Against the best constant choice on the same bins, or the run with no input if better.

    Shuffled or without feedback, nothing that lacks the input can beat a constant.
    """
    rivals = {"commonest class": list(map(_constant, hits, labels))}
    rivals |= {"no input": list(no_input)} if no_input else {}
    name = max(rivals, key=lambda each: _weighted(rivals[each])[0].sum())
    control = accuracy_of(rivals[name])
    gain = uncertainty.ratio(*_weighted(list(map(np.subtract, hits, rivals[name]))))
    own = accuracy_of(hits)
    return {
        "fixed": own.value,
        "fixed_interval": own.interval,
        "control_name": name,
        "control": control.value,
        "control_interval": control.interval,
        "gain": gain.value,
        "gain_interval": gain.interval,
        "helped": gain.low > 0,
    }


def highlight(label: str, figures: Mapping[str, Any], detail: str) -> Headline:
    control = scores.shown(figures, "control", "accuracy")
    return scores.headline(label, figures, "accuracy", f"{detail}; control {control}")


def help_highlight(figures: Figures) -> Headline:
    helped = [label.lower() for label, each in figures.items() if each["helped"]]
    others = [label.lower() for label, each in figures.items() if not each["helped"]]
    if not helped:
        return Headline("Neural input", "no help", "no score is measurably above its control")
    if not others:
        return Headline("Neural input", "helped", "every score is measurably above its control")
    detail = f"measurably {' and '.join(helped)}, but not {' or '.join(others)}"
    return Headline("Neural input", "helped in part", detail)


def control_table(figures: Figures) -> Table:
    rows = [
        [
            label,
            scores.shown(each, "fixed", "accuracy"),
            each["control_name"],
            *(scores.shown(each, key, "accuracy") for key in ("control", "gain")),
            "yes" if each["helped"] else "not measurably",
        ]
        for label, each in figures.items()
    ]
    columns = ("Bins", "Fixed point", "Control", "Its score", "Gain", "Did the input help?")
    caption = (
        "Each control is scored on the same bins. In order, it is the better of the learner with "
        f"no input and always naming the commonest class. {scores.INTERVALS}"
    )
    return Table("Each score against its own control", columns, rows, "lrlrrl", caption)
