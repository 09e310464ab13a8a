"""A trained forecaster: its file, and its forecasts for a recording."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from implantc.errors import InputError
from implantc.forecasting.diffusion import Diffusion
from implantc.forecasting.network import SIZES, Network
from implantc.forecasting.steps import Known, Steps
from implantc.ir import storage
from implantc.recordings import Recording
from implantc.training import seeded

FILE = "forecaster.safetensors"
WINDOWS_AT_ONCE = 4096


class Prediction(NamedTuple):
    """Step k of a forecast is the (k + 1)th after its history. Samples add a first axis."""

    last_steps: np.ndarray  # [windows]: the step, in the recording, that ends each history
    activity: np.ndarray  # [windows, steps, neurons], in counts a step
    behaviour: np.ndarray  # [windows, steps, outputs], in the labels' units


@dataclass(frozen=True, eq=False)
class Forecaster:
    size: str
    history: int  # steps
    horizon: int
    diffuses: bool
    known: tuple[Known, ...] = field(repr=False)
    seen_bins: dict[str, int] = field(repr=False)  # by digest: trained or chosen on
    weights: dict[str, np.ndarray] = field(repr=False)

    def new_module(self) -> Diffusion:
        """A module of this shape, with random weights."""
        neurons = max(each.neurons for each in self.known)
        outputs = max(each.outputs for each in self.known)
        steps = self.history + self.horizon
        network = Network(SIZES[self.size], steps, len(self.known), neurons, outputs)
        return Diffusion(network, self.history, self.horizon, outputs, diffuses=self.diffuses)

    @cached_property
    def module(self) -> Diffusion:
        with seeded(0):
            module = self.new_module()
        module.network.load_state_dict({k: torch.tensor(v) for k, v in self.weights.items()})
        return module.eval()

    @property
    def digest(self) -> str:
        arrays = (self.weights[name].tobytes() for name in sorted(self.weights))
        return hashlib.sha256(b"".join(arrays)).hexdigest()

    def steps(self, part: Recording, index: int) -> Steps:
        return Steps(part, self.known[index], self.history, self.horizon)

    def index_of(self, recording: Recording) -> int:
        """The embedding of this recording, or of the one that it is a part of."""
        for key in ("digest", "name"):
            for index, known in enumerate(self.known):
                same = getattr(known, key) == getattr(recording, key)
                if same and known.neurons == recording.channels:
                    return index
        raise InputError(
            f"The forecaster knows {', '.join(each.name for each in self.known)}, and not "
            f"{recording.name} with its {recording.channels} channels. Adapt it first, with "
            "implantc forecast RECORDING --from FORECAST."
        )

    def predict(self, recording: Recording, samples: int = 0, seed: int = 0) -> Prediction:
        """Forecast from each step's history: the mean, or that many samples."""
        if samples and not self.diffuses:
            raise InputError("A forecaster without diffusion has no samples. Ask for its mean.")
        index = self.index_of(recording)
        known = self.known[index]
        matched = recording.matched_to(recording.bin_ms, known.neurons, known.channel_names)
        steps = self.steps(matched, index)
        with seeded(seed):
            runs = [self._run(steps, index, sampled=samples > 0) for _ in range(samples or 1)]
        activity, behaviour = (
            torch.stack(each) if samples else each[0] for each in zip(*runs, strict=True)
        )
        return Prediction(
            steps.nows.numpy(),
            known.activity.restored(activity),
            known.behaviour.restored(behaviour[..., self.history :, :]),
        )

    def _run(self, steps: Steps, index: int, *, sampled: bool) -> tuple[torch.Tensor, torch.Tensor]:
        past = steps.past(torch.arange(len(steps)))
        return self.module.run(past, index, steps.known.outputs, sampled=sampled)

    def behaviour(self, steps: Steps, index: int, windows: torch.Tensor) -> torch.Tensor:
        """The mean forecast's standard scores, during and after each history."""
        return torch.cat(
            [
                self.module.run(steps.past(each), index, steps.known.outputs)[1]
                for each in windows.split(WINDOWS_AT_ONCE)
            ]
        )

    def save(self, path: str | Path) -> None:
        storage.save(self, Path(path))


def load_forecaster(source: Forecaster | str | Path) -> Forecaster:
    """Read a forecaster's file, or the folder that `implantc forecast` wrote."""
    if isinstance(source, Forecaster):
        return source
    path = Path(source) / FILE if Path(source).is_dir() else Path(source)
    forecaster = storage.load(Forecaster, path)
    try:
        forecaster.module  # noqa: B018 - loading the weights checks their shapes
    except (RuntimeError, KeyError, ValueError) as error:
        raise InputError(f"The weights in {path} do not fit its model. Save it again.") from error
    return forecaster
