"""Runs a build one bin at a time, for a user's own loop."""

import numpy as np
from numpy.typing import ArrayLike

from implantc.ir.quantized import Quantized
from implantc.simulator.executors import Executor


class Stream:
    """One instance of a decoder, giving the firmware's bits. It starts from reset."""

    def __init__(self, quantized: Quantized) -> None:
        self._quantized = quantized
        self._executor = Executor(quantized.program)

    def step_integers(self, inputs: ArrayLike) -> np.ndarray:
        """Take one bin of counts or features, and return what `decoder_step` would write."""
        port = self._quantized.program.input
        row = self._quantized.inputs.to_integers(np.reshape(inputs, (1, -1)), port)
        return self._executor.run(row).outputs[0]

    def step(self, inputs: ArrayLike) -> np.ndarray:
        """The same in the behaviour's own units."""
        return self._quantized.outputs.to_real(self.step_integers(inputs))

    def feedback(self, rewarded: bool) -> None:
        """Tell a decoder that learns whether its last output was right."""
        self._executor.feedback(int(rewarded))

    def reset(self) -> None:
        self._executor.reset()

    @property
    def state(self) -> dict[str, np.ndarray]:
        """A copy of the state. Assign it to any stream of this build to go on from there."""
        return self._executor.state

    @state.setter
    def state(self, values: dict[str, np.ndarray]) -> None:
        self._executor.state = values
