"""What a reader is asked for, and what it finds on the way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from implantc.errors import InputError


class AmbiguityError(InputError):
    """The file is sound, but the user has to say which part of it to read, or how."""


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `load_recording`. docs/recordings.md describes each."""

    bin_ms: float | None = None
    spikes: str | None = None
    behavior: str | None = None
    behavior_file: str | Path | None = None
    classes: bool = False
    features: bool = False
    ignore_channel_names: bool = False
    rebin_ms: float | None = None
    time_unit: str | None = None
    protocol: str | None = None
    dataset: str | None = None
    animal: str | None = None
    session: str | None = None
    keep_results: str | None = None
    align_event: str | None = None
    before_ms: float = 0.0
    after_ms: float | None = None
    # What the model that will run on the recording expects. Used only where neither the file nor
    # the user says.
    default_bin_ms: float | None = None
    default_channels: int | None = None
    default_outputs: Sequence[str] | None = None

    @property
    def unlabelled(self) -> bool:
        return self.behavior is not None and self.behavior.casefold() == "none"


@dataclass
class Reading:
    """One attempt to read one file."""

    options: Options = field(default_factory=Options)
    surveying: bool = False  # go on past open questions, to tell as much as can be told
    contents: dict[str, str] = field(default_factory=dict)  # what the file holds, by name
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # the notes that a user has to see
    questions: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        self.notes.append(text)

    def warn(self, text: str) -> None:
        self.notes.append(text)
        self.warnings.append(text)

    def ask(self, question: str) -> None:
        """Stop with a question, unless this is a survey. The caller then goes on without it."""
        if not self.surveying:
            raise AmbiguityError(question)
        self.questions.append(question)


@contextmanager
def parsing() -> Iterator[None]:
    """Wrap a call into a format's library, which may raise nearly anything on a damaged file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"The file is truncated, damaged or not what its ending says ({reason}). "
            "Copy or export it again."
        ) from error
