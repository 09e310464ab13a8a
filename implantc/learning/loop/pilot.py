"""One instance of a build's machine code, in charge of the cursor for trial after trial."""

from dataclasses import dataclass

import numpy as np

from implantc.learning.loop.coupling import Coupling
from implantc.learning.loop.task import CursorTask
from implantc.simulator.cores import Firmware
from implantc.simulator.teaching import NONE


@dataclass(frozen=True, eq=False)
class Trial:
    target: np.ndarray
    succeeded: bool
    # One row for each bin.
    inputs: np.ndarray
    outputs: np.ndarray
    labels: np.ndarray  # a classifier's right choice, or NONE
    rewards: np.ndarray
    path: np.ndarray  # the cursor's position after the bin

    def __len__(self) -> int:
        return len(self.path)


class Pilot:
    """The decoder is never reset between trials. A `blind` one gets each channel's mean."""

    def __init__(
        self,
        coupling: Coupling,
        seed: tuple[int, ...],
        error: float,
        missing: float,
        *,
        blind: bool = False,
    ) -> None:
        build = coupling.build
        self.task = CursorTask(coupling.population, build.interface.bin_ms)
        self._coupling, self._firmware = coupling, Firmware(build.image, build.settings.name)
        self._outputs = len(build.quantized.outputs.scale)
        self._faults, self._error, self._missing = np.random.default_rng([*seed, 1]), error, missing
        self._seeds = np.random.default_rng([*seed, 2])
        statistics, self._constant = build.quantized.input_statistics, None
        if blind and statistics:
            means = statistics.offset[None]
            self._constant = coupling.inputs(np.ceil(means)) if coupling.takes_counts else means

    def trial(self, *, feedback: bool) -> Trial:
        """A choice is right if no other points nearer to the target. Inside it, none is judged."""
        coupling, rows, ended = self._coupling, [], False
        counts, info = self.task.reset(seed=int(self._seeds.integers(2**31)))
        while not ended:
            inputs = coupling.inputs(counts[None]) if self._constant is None else self._constant
            outputs = self._firmware.run(coupling.integers(inputs), self._outputs).outputs
            label = reward = NONE
            if coupling.build.interface.classes and not info["inside"]:
                label = int(np.argmax(coupling.headings @ info["intended"]))
            if feedback and label != NONE and self._faults.random() >= self._missing:
                reward = int((outputs[0, 0] == label) != (self._faults.random() < self._error))
                self._firmware.feedback(reward)
            counts, _, succeeded, timed_out, info = self.task.step(coupling.velocities(outputs)[0])
            rows.append((inputs[0], outputs[0], label, reward, info["position"]))
            ended = succeeded or timed_out
        return Trial(info["target"], succeeded, *map(np.array, zip(*rows, strict=True)))
