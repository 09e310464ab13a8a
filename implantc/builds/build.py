"""The Build, and what can be done with one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from implantc.builds.evaluation import evaluate
from implantc.builds.explanation import explanation
from implantc.builds.feedback import simulate_learning
from implantc.builds.folder import read_folder, write_folder
from implantc.builds.linking import LinkedDecoder, link_decoder
from implantc.builds.stream import Stream
from implantc.builds.traces import TensorTrace, tensor_names, trace_build
from implantc.extraction import load_recording
from implantc.recordings import Recording
from implantc.recordings.matching import channel_order
from implantc.report import Report, load_report
from implantc.report.figures.timeline import Day
from implantc.report.shortfall import falls_short
from implantc.support.arguments import one_or_several, takes, verb
from implantc.support.errors import InputError
from implantc.targets.budgets import load_budget
from implantc.targets.chips import load_target
from implantc.targets.options import SimulateOptions

SELF_TEST_BINS = 256  # offered to the self-test, which takes as many as suit the part's flash


@dataclass(frozen=True, eq=False, repr=False)
class Build(LinkedDecoder):
    """A linked decoder that has been verified, and the report on that run."""

    report: Report
    self_test_inputs: np.ndarray

    @classmethod
    def of(cls, decoder: LinkedDecoder, report: Report, tested: Recording) -> "Build":
        """The self-test takes the first inputs of a recording that the decoder was `tested` on."""
        inputs = decoder.encode(tested.part(0, SELF_TEST_BINS)).copy()
        return cls(**vars(decoder), report=report, self_test_inputs=inputs)

    def load_recording(self, path: str | Path, **options: Any) -> Recording:
        """`implantc.load_recording`, which reads the file as this build's first one was read."""
        return load_recording(path, **(self.interface.reading_defaults | options))

    @takes(SimulateOptions)
    def simulate(
        self, recording: Recording | Sequence[Recording], options: SimulateOptions
    ) -> Report:
        """Report on a whole recording, for any target and budget. The build never changes.

        Args:
            recording: The data to run, whole, from reset. With several, the report is on the last,
                and has the score of each under `days`.
        """
        target, budget = options.target, options.budget
        recordings = one_or_several(recording, "Simulating")
        for each in recordings:
            if not each.bins:
                raise InputError(f"{each.name} has no bins. Give a longer part.")
        decoder: LinkedDecoder = self
        settings = self.settings
        if budget is not None:
            settings = settings.model_copy(update={"budget": load_budget(budget)})
            decoder = replace(self, settings=settings)
        if target is not None:
            settings = settings.model_copy(update={"target": load_target(target), "cc": None})
            decoder = link_decoder(
                self.model, self.quantized, self.interface, settings, self.origin, self.seen
            )
        days = []
        for each in recordings:
            report = self._report_on(decoder, each)
            status = dict(report.timeline.status_shares) if report.timeline else {}
            days.append(Day(name=each.name, score=report.accuracy.fixed, status=status))
        if days[1:]:
            report.extend(days=days)
        return report

    def _report_on(self, decoder: LinkedDecoder, recording: Recording) -> Report:
        if self.program.learns:
            return simulate_learning(decoder, recording)
        passed_with = None if falls_short(self.report) else self.report.accuracy
        return evaluate(decoder, recording, part="whole recording", passed_with=passed_with)

    @verb
    def stream(self, channel_names: Sequence[str] | None = None) -> Stream:
        """Run a bin at a time. Bins are in the build's order, or in that of `channel_names`."""
        own = self.interface.channel_names
        if not (own and channel_names):
            return Stream(self.quantized)
        order = channel_order(channel_names, own, "The stream")
        return Stream(self.quantized, order, len(channel_names))

    @property
    def tensors(self) -> dict[str, str]:
        """The names that `trace` takes, each with the program's own name for that value."""
        return tensor_names(self.quantized)

    @verb
    def trace(
        self,
        recording: Recording,
        names: str | Iterable[str] | None = None,
        rewards: "ArrayLike | None" = None,
        *,
        firmware: bool = False,
    ) -> dict[str, TensorTrace]:
        """The integers that the named tensors, or all of them, hold in each bin of a recording.

        A build that learns gets its feedback from the labels, as in `simulate`, or else from
        `rewards`: for each bin 1, 0, or -1 for none. `firmware` runs the machine code in place of
        the executor, and reads the output and the state from the simulated chip's memory.
        """
        return trace_build(self, recording, names, rewards, firmware=firmware)

    @verb
    def save(self, folder: str | Path) -> None:
        """Write the build folder, whole or not at all."""
        write_folder(self, self.report, self.self_test_inputs, Path(folder))

    @verb
    def explain(self, stage: str | None = None) -> str:
        """The decoder as text, after one stage of the compiler. With none, it lists the stages."""
        return explanation(self, stage)


@verb
def load_build(folder: str | Path) -> Build:
    """Read a folder that `Build.save` or a command wrote."""
    decoder, inputs = read_folder(Path(folder))
    return Build(**vars(decoder), report=load_report(folder), self_test_inputs=inputs)
