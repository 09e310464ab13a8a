"""Works out how a model takes bins and gives outputs, by trying each form it might have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto

import numpy as np

from implantc.errors import InputError
from implantc.importers.problems import Problem, Refusal, first_line
from implantc.importers.replay import probe
from implantc.importers.tape import NEVER, Ids, Tape

# Lengths to try. Each divides by the usual strides; the longer ones suit long unpadded kernels.
TRIAL_BINS = (24, 120, 600)
STEPPED_TRIAL_BINS = 12


class Layout(StrEnum):
    """The axes of a model's input: batch, time and channels."""

    BTC = "btc"
    TBC = "tbc"
    BCT = "bct"
    BC = "bc"  # one bin a call, or a window flattened bin by bin
    TC = "tc"
    C = "c"

    @property
    def shape(self) -> str:
        names = {"b": "batch", "t": "bins", "c": "channels"}
        return f"[{', '.join(names[axis] for axis in self)}]"

    def arrange(self, rows: np.ndarray, batch: int = 1) -> np.ndarray:
        """Lay out [bins, channels], repeated for each member of a batch."""
        if "t" not in self:
            return np.tile(rows.ravel(), (batch, 1)) if "b" in self else rows.ravel()
        axes = ["btc".index(axis) for axis in self]
        return np.tile(rows, (batch, 1, 1)).transpose(axes) if "b" in self else rows


# Runs a model from reset on [bins, channels] and returns each of its outputs by name. Given a tape
# it takes and returns ids, and otherwise numbers.
Forward = Callable[[np.ndarray, Tape | None], dict[str, np.ndarray]]


@dataclass(frozen=True)
class Form:
    """One way to call a model."""

    layout: Layout
    forward: Forward
    stepped: bool = False  # it is called once a bin, and its outputs are stacked on a first axis
    bins: int | None = None  # the only length that it takes
    batch: int = 1  # copies of the input that it is given

    def run(self, rows: np.ndarray, tape: Tape | None) -> dict[str, np.ndarray]:
        """The outputs for the first member of the batch."""

        def first_member(output: np.ndarray) -> np.ndarray:
            axes = [
                axis
                for axis in range(self.stepped, output.ndim)
                if output.shape[axis] == self.batch
            ]
            if self.batch == 1 or not axes:
                return output
            return output.take(
                [0], axes[-1] if self.layout is Layout.TBC and axes[:2] == [0, 1] else axes[0]
            )

        return {key: first_member(output) for key, output in self.forward(rows, tape).items()}


class Readout(Enum):
    EVERY_BIN = auto()
    WINDOW = auto()  # one output for a window of fixed length, which slides by one bin
    LAST_BIN = auto()  # one output for a sequence of any length


@dataclass(frozen=True)
class Wanted:
    """What the user or the recording says about a model."""

    outputs: int = 0  # how many, if known
    output: str | None = None
    layout: Layout | None = None
    window_bins: int | None = None


@dataclass(frozen=True)
class Stream:
    """A form, and how to get one output for each step out of it."""

    form: Form
    output: str
    readout: Readout
    size: int
    time_axis: int | None = None
    stride: int = 1
    history: int = 0  # bins of zeros that it is given before the first real one
    alternatives: tuple[str, ...] = ()  # other outputs that might be the prediction

    def outputs(self, rows: np.ndarray, tape: Tape | None, steps: Sequence[int]) -> np.ndarray:
        """Return [steps, size] for inputs that begin with the history."""
        if self.readout is Readout.EVERY_BIN:
            return self._by_time(rows, tape)[steps]
        sliding = self.readout is Readout.WINDOW
        spans = (rows[step if sliding else 0 : step + self.history + 1] for step in steps)
        return np.stack([self._by_time(span, tape)[-1] for span in spans])

    def _by_time(self, rows: np.ndarray, tape: Tape | None) -> np.ndarray:
        output = self.form.run(rows, tape)[self.output]
        by_time = output[None] if self.time_axis is None else np.moveaxis(output, self.time_axis, 0)
        return by_time.reshape(len(by_time), -1)


@dataclass(frozen=True)
class Trial:
    stream: Stream
    remembers: bool  # whether an output depends on more than one bin
    foresees: bool  # whether the first of several outputs depends on the last bin
    refused: bool


def choose_stream(forms: Sequence[Form], samples: np.ndarray, wanted: Wanted, name: str) -> Stream:
    """Pick the form in which the model runs and carries information from bin to bin.

    The test of memory matters: given the wrong layout a GRU takes time for its batch, and runs
    without complaint as a model that has none.
    """
    forms = [form for form in forms if wanted.layout in (None, form.layout)]
    errors: dict[Layout, Exception] = {}
    for length in TRIAL_BINS:
        trials = []
        for form in forms:
            bins = form.bins or wanted.window_bins or length * (1 + (length == samples.shape[1]))
            try:
                trial = _try(
                    form, probe(samples, STEPPED_TRIAL_BINS if form.stepped else bins), wanted
                )
            except InputError:
                raise
            except Exception as error:  # whatever the model raises on a shape that it does not take
                errors.setdefault(form.layout, error)
                continue
            if trial.remembers and not trial.foresees and _fits(trial, wanted):
                return trial.stream
            trials.append(trial)
        if trials:
            return _best(trials, wanted).stream
        forms = [form for form in forms if not form.stepped and not form.bins]
    failures = "".join(f"\n  as {layout.shape}: {first_line(e)}" for layout, e in errors.items())
    raise InputError(
        f"{name} does not run on {samples.shape[1]} channels.{failures}\n"
        "Check that it was trained on this recording's channels. Give a window's length as "
        "window_bins (--window-bins), and state that forward requires as initial_state."
    )


def _fits(trial: Trial, wanted: Wanted) -> bool:
    return wanted.outputs in (0, trial.stream.size)


def _best(trials: list[Trial], wanted: Wanted) -> Trial:
    """Choose among forms of which none streams with memory."""
    # A model that treats the rows of a matrix alike takes one bin a call. Given three axes, its
    # softmax(dim=1) would seem to look ahead.
    by_rows = any(t.stream.form.layout is Layout.TC and not t.remembers for t in trials)
    return max(
        trials,
        key=lambda trial: (
            trial.remembers and not (by_rows and trial.foresees),
            _fits(trial, wanted),
            trial.stream.form.stepped,
            trial.stream.readout is Readout.EVERY_BIN,
        ),
    )


def _try(form: Form, inputs: np.ndarray, wanted: Wanted) -> Trial:
    tape = Tape(inputs)
    outputs = form.run(tape.inputs, tape)
    varying = {key: ids for key, ids in outputs.items() if tape.varies(ids)} or outputs
    if wanted.output is not None and wanted.output not in outputs:
        raise InputError(
            f"The model has no output {wanted.output}. Choose one of: {', '.join(outputs)}."
        )
    keys = list(varying) if wanted.output is None else [wanted.output]
    streams = [_stream(form, key, tape, outputs[key], wanted) for key in keys]
    fitting = [each for each in streams if each.size == wanted.outputs] or streams
    alike = [
        each
        for each in fitting
        if (each.size, each.readout) == (fitting[0].size, fitting[0].readout)
    ]
    # Of (spikes, membrane) it is the membrane that follows a behaviour from bin to bin.
    graded = [s for s in alike if not np.isin(tape.values(outputs[s.output]), (0, 1)).all()]
    stream = graded[-1] if graded and graded[0] is not alike[0] else alike[0]
    stream = replace(stream, alternatives=tuple(s.output for s in alike if s is not stream))

    elements = tape.elements[outputs[stream.output]]
    last = len(inputs) - 1
    first_row = elements if stream.time_axis is None else elements.take(0, stream.time_axis)
    foresees = stream.time_axis is not None and bool((first_row["newest"] == last).any())
    remembers = bool((elements["oldest"] < elements["newest"]).any())
    if form.stepped:  # state may reach the output a few bins late
        remembers |= bool(
            (elements["oldest"][-1] < last).any() or not tape.varies(outputs[stream.output])
        )
    return Trial(stream, remembers, foresees and last > 0, bool(tape.problems))


def _stream(form: Form, key: str, tape: Tape, ids: Ids, wanted: Wanted) -> Stream:
    bins = len(tape.inputs)
    axis = 0 if form.stepped else _time_axis(tape, ids)
    count = 1 if axis is None else ids.shape[axis]
    stream = Stream(form, key, Readout.EVERY_BIN, ids.size // count, axis)
    if form.stepped:
        return stream
    if wanted.window_bins or (axis is None and form.bins):
        return replace(stream, readout=Readout.WINDOW, history=bins - 1)
    if axis is None:
        return replace(stream, readout=Readout.LAST_BIN, history=_shortest(form, tape) - 1)
    if count > bins:
        reason = f"it gives {count} outputs for {bins} bins"
        remedy = "Trim what the padding adds from the end of its output."
        tape.problems.append(Problem(tape.calls[-1].layer, reason, remedy))
        return stream
    newest = np.moveaxis(tape.elements["newest"][ids], axis, 0).reshape(count, -1).max(axis=1)
    stride = 1 if count == bins else max(1, int(np.median(np.diff(newest))))
    missing = max(0, bins // stride - count) * stride
    unread = int(np.clip(bins - 1 - newest[-1], 0, stride - 1))
    return replace(stream, stride=stride, history=max(0, missing - unread))


def _time_axis(tape: Tape, ids: Ids) -> int | None:
    """The axis along which the latest bin read changes, or else one as long as the input."""
    newest = tape.elements["newest"][ids]
    axes = [axis for axis, size in enumerate(ids.shape) if size > 1]
    moving = [
        axis
        for axis in axes
        if len(np.unique(newest.max(axis=tuple(set(range(ids.ndim)) - {axis})))) > 1
    ]
    full = [axis for axis in axes if ids.shape[axis] == len(tape.inputs)]
    if not moving and len(axes) < 2 and (newest > -NEVER).any() and ids.ndim < 3:
        return None
    return next(iter(moving or full), None)


def _shortest(form: Form, tape: Tape) -> int:
    """The fewest bins on which the model runs."""
    inputs = tape.values(tape.inputs)
    for bins in range(1, len(inputs)):
        try:
            form.forward(inputs[:bins], None)
        except Exception:  # too short for one of its kernels
            continue
        return bins
    raise Refusal([Problem("model", "it takes a fixed number of bins", "Give it as window_bins.")])
