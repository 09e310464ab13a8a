"""The Build, and what can be done with one."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from implantc.arguments import verb
from implantc.builds.feedback import simulate_learning
from implantc.builds.linking import Bounds, image_on, link_firmware
from implantc.builds.saving import save_build
from implantc.builds.settings import Interface, Settings
from implantc.builds.stream import Stream
from implantc.errors import InputError, InternalError
from implantc.firmware_gen import Sources
from implantc.ir.model import Model
from implantc.ir.program import Program
from implantc.ir.quantized import Quantized
from implantc.recordings import Recording
from implantc.report import Report, make_report
from implantc.simulator.budgets import Budget, load_budget
from implantc.simulator.cores import Image
from implantc.simulator.executors import Executor
from implantc.simulator.targets import Target, load_target
from implantc.simulator.verification import run_verified

SELF_TEST_BINS = 256  # offered to the self-test, which takes as many as suit the part's flash


class TensorTrace(NamedTuple):
    integers: np.ndarray  # [bins, size], as at the end of each bin
    scale: float | None  # real value = integer * scale, if the integers stand for one


@dataclass(eq=False, repr=False)
class Build:
    model: Model | None  # a decoder that learns on the device has no float model
    quantized: Quantized
    interface: Interface
    settings: Settings
    sources: Sources
    elf: bytes
    bounds: Bounds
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
        name = self.model.name if self.model else "learning decoder"
        return f"<Build of {name} for {self.settings.target.label}>"

    @verb
    def encode(self, recording: Recording) -> np.ndarray:
        """The recording's inputs as the firmware takes them."""
        inputs = self.interface.matched(recording).inputs
        return self.quantized.inputs.to_integers(inputs, self.program.input)

    def evaluate(
        self,
        recording: Recording,
        *,
        part: str,
        rewards: np.ndarray | None = None,
        float_outputs: np.ndarray | None = None,
        sized_as: Image | None = None,
    ) -> Report:
        """Run the machine code and the executor on a recording, from reset, and report.

        `sized_as` is the image whose memory is reported, if another is the one to be shipped.
        """
        recording, settings = self.interface.matched(recording), self.settings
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
            build = assemble(self.quantized, self.model, self.interface, settings)
        if self.program.feedback:
            return simulate_learning(build, recording)
        return build.evaluate(recording, part="whole recording")

    def stream(self) -> Stream:
        return Stream(self.quantized)

    @property
    def tensors(self) -> dict[str, str]:
        """The names that `trace` takes, each with the program's own name for that value."""
        return {name: name for name in self.program.scales} | self.quantized.taps

    @verb
    def trace(
        self, recording: Recording, names: str | Sequence[str], rewards: np.ndarray | None = None
    ) -> dict[str, TensorTrace]:
        """The integers that the named tensors hold in each bin of a recording."""
        known, wanted = self.tensors, [names] if isinstance(names, str) else list(names)
        for name in set(wanted) - set(known):
            similar = difflib.get_close_matches(name, known, n=4, cutoff=0.3)
            hint = f"Did you mean {', '.join(similar)}? " if similar else ""
            raise InputError(f"This build has no tensor {name}. {hint}`build.tensors` lists them.")
        inputs, executor = self.encode(recording), Executor(self.program)
        values = [known[name] for name in wanted]
        trace = executor.decode(inputs, recording.resets, values, rewards)
        return {
            name: TensorTrace(trace.tensors[value], self.program.scales.get(value))
            for name, value in zip(wanted, values, strict=True)
        }

    @verb
    def save(self, folder: str | Path) -> None:
        """Write the build folder, whole or not at all."""
        save_build(self, Path(folder))


def assemble(
    quantized: Quantized, model: Model | None, interface: Interface, settings: Settings
) -> Build:
    """The build has no report until `Build.assess` has verified it on a recording."""
    sources, elf, image, bounds = link_firmware(quantized, interface.bin_ms, settings)
    build = Build(model, quantized, interface, settings, sources, elf, bounds)
    build.image = image  # already decoded for the bound
    return build
