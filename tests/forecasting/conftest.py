import numpy as np
import pytest

import implantc

QUICK = {"effort": 0.04, "history_ms": 250}


def sample_few_windows(patch):
    for name, count in {
        "SAMPLED_WINDOWS": 4,
        "OCCLUDED_WINDOWS": 30,
        "SELECTIVE_NEURONS": 2,
    }.items():
        patch.setattr(f"implantc.forecasting.assessment.{name}", count)


def circling(seed, channels=8, outputs=2, bins=1200, bin_ms=50.0):
    """Synthetic: Poisson neurons tuned to a hand that circles once a second, so that the future
    can be told from the past and the present is a poor guess of it."""
    random = np.random.default_rng(seed)
    phase = np.cumsum(random.normal(2 * np.pi * bin_ms / 1000, 0.01, bins))[:, None]
    counts = random.poisson(4 + 3.5 * np.cos(phase + random.uniform(0, 2 * np.pi, channels)))
    labels = 10 + 3 * np.cos(phase + np.arange(outputs) * np.pi / 2)
    return implantc.from_arrays(counts, labels, bin_ms=bin_ms, name=f"day{seed}")


@pytest.fixture(scope="package")
def days():
    return [circling(1, channels=11, outputs=3), circling(2)]


@pytest.fixture(scope="package", autouse=True)
def few_samples():
    with pytest.MonkeyPatch.context() as patch:
        sample_few_windows(patch)
        yield


@pytest.fixture(scope="package")
def joint(days, few_samples):
    return implantc.forecast(days, **QUICK)
