"""The Build, and what can be done with one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from implantc.arguments import verb
from implantc.builds.feedback import simulate_learning
from implantc.builds.linking import Bounds, image_on, link_firmware
from implantc.builds.saving import save_build
from implantc.builds.settings import Interface, Settings
from implantc.builds.stream import Stream
from implantc.builds.traces import TensorTrace, tensor_names, trace_build
from implantc.errors import InputError, InternalError
from implantc.firmware_gen import Sources
from implantc.ir.model import Model
from implantc.ir.program import Program
from implantc.ir.quantized import Quantized
from implantc.recordings import Recording, load_recording
from implantc.recordings.matching import channel_order
from implantc.recordings.seen import Seen
from implantc.report import Report, make_report
from implantc.simulator.cores import Image
from implantc.simulator.verification import run_verified
from implantc.targets.budgets import Budget, load_budget
from implantc.targets.chips import Target, load_target

SELF_TEST_BINS = 256  # offered to the self-test, which takes as many as suit the part's flash


@dataclass(eq=False, repr=False)
class Build:
    model: Model | None  # a decoder that learns on the device has no float model
    quantized: Quantized
    interface: Interface
    settings: Settings
    sources: Sources
    elf: bytes
    bounds: Bounds
    # The bins that calibrated or taught the firmware. The model knows those that trained it.
    seen: Seen = field(default_factory=Seen)
    # Set by `assess`: the report on the test part, and the first inputs of that part.
    report: Report = field(init=False)
    self_test_inputs: np.ndarray = field(init=False)

    @property
    def program(self) -> Program:
        return self.quantized.program

    @cached_property
    def image(self) -> Image:
        return image_on(self.settings.target, self.elf)

    def __repr__(self) -> str:
        name = self.model.name if self.model else self.settings.provenance.get("decoder", "decoder")
        return f"<Build of {name} for {self.settings.target.label}>"

    @property
    def all_seen(self) -> Seen:
        return self.model.seen | self.seen if self.model else self.seen

    def load_recording(self, path: str | Path, **options: Any) -> Recording:
        """`implantc.load_recording`, which reads the file as this build's first one was read."""
        return load_recording(path, **(self.interface.reading_defaults | options))

    @verb
    def encode(self, recording: Recording) -> np.ndarray:
        """The recording's inputs as the firmware takes them."""
        inputs = self.interface.with_matched_inputs(recording).inputs
        return self.quantized.inputs.to_integers(inputs, self.program.input)

    def evaluate(
        self,
        recording: Recording,
        *,
        part: str,
        rewards: np.ndarray | None = None,
        float_outputs: np.ndarray | None = None,
        sized_as: Image | None = None,
        built: Report | None = None,
    ) -> Report:
        """Run the machine code and the executor on a recording, from reset, and report.

        `sized_as` is the image whose memory is reported, if another is the one to be shipped.
        `built` is the build's own report, which says how like float a later run has to be.
        """
        given, recording, settings = recording, self.interface.matched(recording), self.settings
        inputs = self.encode(recording)
        run = run_verified(
            self.program, self.image, settings.name, inputs, recording.resets, rewards
        )
        if run.cycles.max() > self.bounds.step:
            raise InternalError(
                f"A step took {run.cycles.max():,} cycles, past its bound of {self.bounds.step:,}."
            )
        return make_report(
            model=self.model,
            quantized=self.quantized,
            recording=recording,
            run=replace(run, stack_bytes=max(run.stack_bytes, self.bounds.stack_bytes)),
            image=sized_as or self.image,
            bound=self.bounds.step,
            feedback_bound=self.bounds.feedback,
            layers=self.sources.layers,
            target=settings.target,
            budget=settings.budget,
            provenance={**settings.provenance, "part": part},
            float_outputs=float_outputs,
            seen=self.all_seen.among(recording, given),
            built=built,
        )

    def assess(
        self,
        recording: Recording,
        *,
        part: str,
        rewards: np.ndarray | None = None,
        float_outputs: np.ndarray | None = None,
    ) -> Report:
        """`evaluate`, and keep the result as this build's own report."""
        self.report = self.evaluate(
            recording, part=part, rewards=rewards, float_outputs=float_outputs
        )
        self.self_test_inputs = self.encode(recording.part(0, SELF_TEST_BINS)).copy()
        return self.report

    @verb
    def simulate(
        self,
        recording: Recording,
        *,
        target: str | Path | Target | None = None,
        budget: str | Path | Budget | None = None,
    ) -> Report:
        """Report on a whole recording, for any target and budget. The build never changes."""
        if not recording.bins:
            raise InputError(f"{recording.name} has no bins. Give a longer part.")
        build = self
        if budget is not None:
            settings = self.settings.model_copy(update={"budget": load_budget(budget)})
            build = replace(self, settings=settings)
        if target is not None:
            settings = build.settings.model_copy(update={"target": load_target(target), "cc": None})
            build = assemble(self.quantized, self.model, self.interface, settings, self.seen)
        if self.program.learns:
            return simulate_learning(build, recording)
        return build.evaluate(
            recording, part="whole recording", built=getattr(self, "report", None)
        )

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
        save_build(self, Path(folder))


def assemble(
    quantized: Quantized,
    model: Model | None,
    interface: Interface,
    settings: Settings,
    seen: Seen | None = None,
) -> Build:
    """The build has no report until `Build.assess` has verified it on a recording."""
    sources, elf, image, bounds = link_firmware(quantized, interface, settings)
    settings = settings.model_copy(update={"provenance": settings.provenance | {"cc": settings.cc}})
    build = Build(model, quantized, interface, settings, sources, elf, bounds, seen or Seen())
    build.image = image  # already decoded for the bound
    return build
