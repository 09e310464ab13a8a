import numpy as np
import pytest

import implantc
from tests.command_line import succeeds


@pytest.fixture(scope="session")
def reaching():
    return implantc.synthetic_reaching(seed=1, seconds=120, channels=24, bin_ms=20)


@pytest.fixture(scope="session")
def recording_file(reaching, tmp_path_factory):
    """With a silent channel, and labels that go missing in each part."""
    spikes, velocity = reaching.inputs.copy(), reaching.labels.copy()
    spikes[:, 3] = 0
    velocity[200:260] = velocity[3500:3520] = velocity[5000:5100] = np.nan
    path = tmp_path_factory.mktemp("data") / "day1.npz"
    np.savez(path, spikes=spikes, velocity=velocity, bin_ms=20)
    return path


@pytest.fixture(scope="session")
def quick_training():
    return ["--decoder", "gru", "--units", 9, "--set", "features=7", "--effort", 0.1]


@pytest.fixture(scope="session")
def built(recording_file, quick_training, tmp_path_factory):
    folder = tmp_path_factory.mktemp("built") / "out"
    succeeds("build", recording_file, "--behavior", "velocity", *quick_training, "-o", folder)
    return folder
