"""What every built-in decoder has: a task, settings, scaling, a recipe and a graph."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import ClassVar

import torch
from torch import Tensor, nn

from implantc.decoders.scaling import InputScaling, OutputScaling
from implantc.decoders.trainer import Trainer
from implantc.errors import InputError
from implantc.ir.graph_builder import GraphBuilder
from implantc.recordings import Recording
from implantc.training import Recipe, bins_in

MAX_SIZE = 2_048  # units of one layer
MAX_SPAN_MS = 10_000.0
# State that describes the decoder, folds into its weights or serves only training. It has no
# footprint, and a published checkpoint need not hold it.
WEIGHTLESS = ("facts.", "input_scaling.", "output_scaling.", "auxiliary.")


@dataclass(frozen=True)
class Task:
    channels: int
    outputs: int  # label columns, or classes
    bin_ms: float
    continuous: bool = False  # the inputs are features, not counts
    classifier: bool = False

    @classmethod
    def of(cls, recording: Recording) -> "Task":
        return cls(
            recording.channels,
            recording.outputs,
            recording.bin_ms,
            recording.is_continuous,
            bool(recording.classes),
        )

    def bins(self, milliseconds: float) -> int:
        return bins_in(milliseconds, self.bin_ms)


class Decoder(nn.Module):
    """Maps raw inputs [batch, bins, channels], from reset, to outputs [batch, bins, outputs].

    A subclass makes its layers in `__init__`, and gives `forward`, `describe` and `recipe`.
    """

    # Each setting and its default: whole numbers are sizes, and the others are milliseconds.
    defaults: ClassVar[Mapping[str, float]] = {}
    scale_counts = True  # False where the network's first step is defined on raw counts
    summed = 1  # how many bins the first layer sees added up
    lag_bins = 0  # how far it looks ahead
    published_unscaled = False  # the authors' checkpoints give standard scores, not labels

    def __init__(self, task: Task, **settings: float) -> None:
        super().__init__()
        self.task = task
        self.settings = {**self.defaults} | {
            name: _checked_setting(name, value, self.defaults) for name, value in settings.items()
        }
        # With these in it, a bare state dict says how to rebuild its decoder.
        self.facts = nn.Module()
        for name, value in (asdict(task) | self.settings).items():
            self.facts.register_buffer(name, torch.tensor(value, dtype=torch.float64))
        self.input_scaling = InputScaling(task.channels)
        self.output_scaling = OutputScaling(task.outputs)

    def size(self, setting: str) -> int:
        return int(self.settings[setting])

    def describe(self, builder: GraphBuilder, source: str) -> str:
        """Add the nodes of one bin of `forward`, in evaluation mode."""
        raise NotImplementedError

    def recipe(self) -> Recipe:
        raise NotImplementedError

    def estimate_input_scaling(self, recordings: Sequence[Recording]) -> None:
        self.input_scaling.estimate(recordings, self.summed, self.scale_counts)

    def initialise(self, recordings: Sequence[Recording]) -> None:
        """Set whatever depends on the training data, before any learning."""
        self.estimate_input_scaling(recordings)
        self.output_scaling.estimate(recordings)

    def learn(self, trainer: Trainer) -> None:
        """Improve the weights, whether they are new or already trained."""
        trainer.fit(self, self.recipe())

    def compress(self, trainer: Trainer) -> None:
        """Run the stage that ends a published recipe, if it has one."""

    def footprint_bytes(self) -> int:
        """NeuroBench's footprint: parameters and buffers, as the published model stores them."""
        state = self.state_dict()
        return sum(state[key].nbytes for key in state if not key.startswith(WEIGHTLESS))

    @classmethod
    def from_published(cls, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Give the tensors of the authors' checkpoint the names that they have here."""
        return state


def _checked_setting(name: str, value: float, defaults: Mapping[str, float]) -> float:
    if name not in defaults:
        remedy = f"Its settings are {', '.join(defaults)}." if defaults else "It has none."
        raise InputError(f"This decoder has no setting named {name!r}. {remedy}")
    whole = isinstance(defaults[name], int)
    most = MAX_SIZE if whole else MAX_SPAN_MS
    if not (isinstance(value, Real) and 0 < value <= most) or (whole and math.fmod(value, 1)):
        kind = "a whole number from 1" if whole else "milliseconds, above 0 and up"
        raise InputError(f"The setting {name} cannot be {value!r}. Give {kind} to {most:,.0f}.")
    return int(value) if whole else float(value)
