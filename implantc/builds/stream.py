"""Runs a build one bin at a time, for a user's own loop."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from implantc.ir.program import FEEDBACK, FREEZE
from implantc.ir.quantized import Quantized
from implantc.ir.tracking import STATUS, Status
from implantc.simulator.executors import Executor
from implantc.support.errors import InputError


class Stream:
    """One instance of a decoder, giving the firmware's bits. It starts from reset."""

    def __init__(self, quantized: Quantized, order: Sequence[int] = (), width: int = 0) -> None:
        """With an `order`, a bin has `width` channels, and the firmware takes those listed."""
        self._order = np.array(order) if order else None
        self._width = width or quantized.program.input.size
        self._quantized, self._port = quantized, quantized.program.input
        self._executor = Executor(quantized.program)
        self._tracks = STATUS in quantized.program.lasting
        self._takes_counts = quantized.inputs.is_identity
        self._takes_any_byte = self._takes_counts and self._port.high >= 255

    def __repr__(self) -> str:
        learns = ", learning" if self._quantized.program.learns else ""
        return f"<Stream of {self._port.size} channels{learns}>"

    def step_integers(self, inputs: ArrayLike) -> np.ndarray:
        """Take one bin of counts or features, and return what `decoder_step` would write."""
        return self._executor.step(self._encoded(np.asarray(inputs)))

    def step(self, inputs: ArrayLike) -> np.ndarray:
        """The same in the behaviour's own units."""
        return self._quantized.outputs.to_real(self.step_integers(inputs))

    def _encoded(self, row: np.ndarray) -> np.ndarray:
        """Checking a bin can take longer than decoding it, so counts that fit return early."""
        if row.size != self._width:
            raise InputError(
                f"A step takes one bin of {self._width} channels, not an array of shape "
                f"{row.shape}. To run many bins, use build.simulate or build.trace."
            )
        row = row.ravel() if self._order is None else row.take(self._order)
        if self._takes_any_byte and row.dtype == np.uint8:
            return row
        whole = self._takes_counts and row.dtype.kind in "iu"
        if whole and row.min() >= 0 and row.max() <= self._port.high:
            return row
        if row.dtype.kind not in "biuf" or not np.isfinite(row).all():
            raise InputError("A step takes finite numbers. Replace or skip what is missing.")
        return self._quantized.inputs.to_integers(row[None], self._port)[0]

    def feedback(self, rewarded: bool) -> None:
        """Tell a decoder that learns whether its last output was right."""
        if not self._quantized.program.learns:
            raise InputError("This build does not learn. Make one that does with implantc.learn.")
        verdict = np.ravel(rewarded).tolist()
        if verdict not in ([0], [1]):
            raise InputError(
                f"Feedback is True for right or False for wrong, not {rewarded!r}. Leave the call "
                "out when that is not known."
            )
        self._executor.call(FEEDBACK, verdict)

    def reset(self) -> None:
        """Start afresh, and forget what was tracked or learned."""
        self._executor.reset()

    def restart(self) -> None:
        """Start a new trial: forget the movement, and keep what was tracked of the inputs."""
        self._executor.restart()

    @property
    def status(self) -> Status:
        """Why the output should not be trusted, as `decoder_status` gives it."""
        self._check_tracks()
        return Status(int(self._executor.read(STATUS)[0]))

    def freeze(self, frozen: bool = True) -> None:
        """Stop following the inputs' statistics, or go on again. What was tracked stays in use."""
        self._check_tracks()
        self._executor.call(FREEZE, [bool(frozen)])

    def _check_tracks(self) -> None:
        if not self._tracks:
            raise InputError("This build does not track its inputs. Compile it with track=True.")

    @property
    def state(self) -> dict[str, np.ndarray]:
        """A copy of the state. Assign it to any stream of this build to go on from there."""
        return self._executor.state

    @state.setter
    def state(self, values: dict[str, np.ndarray]) -> None:
        if not isinstance(values, Mapping):
            raise InputError("Assign the state that a stream of this build gave you.")
        self._executor.state = values
