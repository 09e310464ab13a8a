"""The usual split of a recording, and the check that it leaves a fair test."""

from collections.abc import Sequence

from implantc.recordings import DEFAULT_SPLIT, Recording
from implantc.recordings.seen import Seen
from implantc.support.errors import InputError

Fractions = Sequence[float]

# With a test recording of its own, all of the first one goes to training and validation.
SPLIT_WITHOUT_TEST = (2 / 3, 1 / 3, 0.0)


def default_split(*, separate_test: bool) -> Fractions:
    return SPLIT_WITHOUT_TEST if separate_test else DEFAULT_SPLIT


def check_testable(
    recording: Recording,
    split: Fractions,
    test: Recording | None,
    seen: Seen | None = None,
) -> None:
    """Refuse a test on nothing, or on the very recording that training or calibration uses.

    Used bins that turn up in any other way are told apart in the report.
    """
    first_unused = recording.split(split).used_bins
    if test is None and first_unused == recording.bins:
        raise InputError("This split leaves nothing to test on. Change --split, or give --test.")
    tested, start = (recording, first_unused) if test is None else (test, 0)
    seen = seen or Seen()
    if test is not None:
        seen |= Seen.start_of(recording, first_unused)
    used = seen.first_bins(tested)
    if start < used:
        raise InputError(
            f"The first {used:,} bins of {tested.name} serve to train, calibrate or choose the "
            f"decoder, and the test would start at bin {start:,}. Test on another recording, or on "
            "the part that the training's own --split left alone."
        )
