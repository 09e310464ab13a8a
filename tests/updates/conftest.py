import numpy as np
import pytest

import implantc
from tests.command_line import succeeds


@pytest.fixture(scope="session")
def days(tmp_path_factory):
    """day1.npz and its updatable build `first`, and day2.npz, with other rates, and `second`."""
    folder, random = tmp_path_factory.mktemp("days"), np.random.default_rng(0)
    day = implantc.synthetic_reaching(seed=1, seconds=120, channels=24, bin_ms=20)
    gains = random.lognormal(0, 0.4, day.channels)
    later = random.binomial(day.inputs, gains.clip(max=1))
    later += random.poisson(day.inputs * (gains - 1).clip(0))
    for name, spikes in (("day1", day.inputs), ("day2", later)):
        np.savez(folder / f"{name}.npz", spikes=spikes, velocity=day.labels, bin_ms=20)
    quickly = ["--units", 12, "--effort", 0.05]
    succeeds("build", folder / "day1.npz", *quickly, "--updatable", "-o", folder / "first")
    succeeds("recalibrate", folder / "first", folder / "day2.npz", "-o", folder / "second")
    return folder
