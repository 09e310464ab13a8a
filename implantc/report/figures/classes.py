"""What accuracy by bin hides in a classifier: rare classes, trials and events."""

import numpy as np

from implantc.recordings import scoring, uncertainty
from implantc.recordings.uncertainty import Estimate
from implantc.report.records import Amount, Count, Interval, Record, Score

# A class is rare if another holds most of the bins, and this many times as many as it does.
RARE_RATIO = 4
MAX_RARE_CLASSES = 64
TOLERANCE_MS = 200  # how early or late an event may be named, and the pause that parts two events
BACKGROUND_SHARE = 0.9  # a class in this many of the trials, such as rest, is no trial's own


class ClassScore(Record):
    """The firmware's, beside that of always naming one class."""

    fixed: Score
    fixed_interval: Interval = None
    chance: Amount
    count: Count  # of the classes or trials that it averages


class Events(Record):
    name: str
    events: Count
    found: Amount  # a share of them
    found_interval: Interval = None
    false_per_minute: Amount
    false_per_minute_interval: Interval = None
    delay_ms: Score  # the mean, over those found
    delay_ms_interval: Interval = None


def class_score(estimate: Estimate, chance: float, count: int) -> ClassScore:
    return ClassScore(
        fixed=estimate.value, fixed_interval=estimate.interval, chance=chance, count=count
    )


def rare_classes(labels: np.ndarray) -> list[int]:
    classes, counts = np.unique(labels[~np.isnan(labels)], return_counts=True)
    most = counts.max(initial=0)
    rare = classes[(RARE_RATIO * counts <= most) & (2 * most > counts.sum())]
    return rare.astype(int).tolist()


def score_trials(decoded: np.ndarray, labels: np.ndarray, starts: np.ndarray) -> ClassScore | None:
    """Each trial's commonest choice against its commonest label. None if trials do not differ."""
    pieces = zip(np.split(decoded, starts)[1:], np.split(labels, starts)[1:], strict=True)
    trials = [(own[known], truth[known]) for own, truth in pieces if (known := truth >= 0).any()]
    if not trials:
        return None
    held = np.concatenate([np.unique(truth) for _, truth in trials])
    classes, counts = np.unique(held, return_counts=True)
    background = classes[counts >= BACKGROUND_SHARE * len(trials)]
    votes = [
        (_commonest(own[cued]), _commonest(truth[cued]))
        for own, truth in trials
        if (cued := ~np.isin(truth, background)).any()
    ]
    if len({truth for _, truth in votes}) < 2:
        return None
    chosen, truths = np.array(votes).T
    right = uncertainty.share(chosen == truths, np.ones(len(votes)))
    return class_score(right, scoring.commonest_share(truths), len(votes))


def _commonest(values: np.ndarray) -> float:
    classes, counts = np.unique(values, return_counts=True)
    return float(classes[counts.argmax()])


def score_events(
    decoded: np.ndarray, labels: np.ndarray, names: list[str], bin_ms: float, lag_ms: float
) -> list[Events]:
    """For each rare class. `labels` are those that each bin describes, from `lag_ms` earlier."""
    known = ~np.isnan(labels)
    return [
        _events(names[each], (decoded == each) & known, labels == each, known, bin_ms, lag_ms)
        for each in rare_classes(labels)[:MAX_RARE_CLASSES]
        if each < len(names)
    ]


def _events(
    name: str, named: np.ndarray, true: np.ndarray, known: np.ndarray, bin_ms: float, lag_ms: float
) -> Events:
    """An event is found if the decoder starts to name it in time. Any other start is false."""
    slack = round(TOLERANCE_MS / bin_ms)
    (starts, lasts), onsets = _runs(true, slack), _runs(named, slack)[0]
    nearest = np.searchsorted(starts - slack, onsets, "right") - 1
    timely = np.flatnonzero((nearest >= 0) & (onsets <= lasts[nearest] + slack))
    events, firsts = np.unique(nearest[timely], return_index=True)
    hits = onsets[timely[firsts]]
    false = np.zeros(len(true), bool)
    false[np.setdiff1d(onsets, hits)] = True
    found = uncertainty.share(np.isin(np.arange(len(starts)), events), np.ones(len(starts)))
    # A share of the bins, so that a count of none has an interval too.
    per_bin = uncertainty.share(false[known], known[known])
    rate = Estimate(*(each * 60_000 / bin_ms for each in per_bin))
    delay = uncertainty.ratio((hits - starts[events]) * bin_ms + lag_ms, np.ones(len(hits)))
    return Events(
        name=name,
        events=len(starts),
        found=found.value,
        found_interval=found.interval,
        false_per_minute=rate.value,
        false_per_minute_interval=rate.interval,
        delay_ms=delay.value,
        delay_ms_interval=delay.interval,
    )


def _runs(active: np.ndarray, slack: int) -> tuple[np.ndarray, np.ndarray]:
    """The first and last bin of each run, bridging pauses of up to `slack` bins."""
    bins = np.flatnonzero(active)
    opens = np.diff(bins, prepend=-np.inf) > slack + 1
    return bins[opens], bins[np.roll(opens, -1)]
