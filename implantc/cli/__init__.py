"""The command line, a thin layer on the Python API. Commands import what they need as they run."""

import io
import os
import signal
import sys
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

from implantc.support.errors import InputError, InternalError
from implantc.support.spelling import with_flags

INTERNAL_FAULT, BAD_INPUT = 1, 2

# (command, its module in this package), in the order that --help shows them.
COMMANDS = [
    ("demo", "main_job"),
    ("inspect", "inspect"),
    ("download", "download"),
    ("train", "main_job"),
    ("compile", "main_job"),
    ("build", "main_job"),
    ("simulate", "simulate"),
    ("recalibrate", "simulate"),
    ("evaluate", "evaluate"),
    ("sweep", "sweep"),
    ("compare", "compare"),
    ("learn", "learn"),
    ("loop", "loop"),
    ("synthesize", "synthesize"),
    ("forecast", "forecast"),
    ("benchmark", "benchmark"),
    ("export", "export"),
    ("explain", "explain"),
    ("profile", "profile"),
    ("targets", "presets"),
    ("budgets", "presets"),
]


class _PlainHelp:
    """Shows --help as the switch that it is."""

    def get_help_option(self, ctx: Any) -> Any:
        switch: Any = super().get_help_option(ctx)  # type: ignore[misc]
        switch.metavar = " "
        return switch


class _Command(_PlainHelp, TyperCommand):
    pass


class _Commands(_PlainHelp, TyperGroup):
    pass


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 done, 1 internal fault, 2 bad input, 3 over budget, 4 the firmware "
    "falls short of the float model.",
)
for command, module in COMMANDS:
    app.command(command, cls=_Command)(getattr(import_module(f"{__name__}.{module}"), command))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"implantc {version('implantc')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", metavar=" ", callback=_print_version, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Compile neural decoders to fixed-point firmware, and simulate them against a budget."""


def _fail(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)


def main() -> None:
    # Our matrices are small: a second BLAS thread only spins, and could change a sum's last bit.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # A polite kill unwinds as Ctrl-C does, which removes half-written files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with with_flags():
            app(prog_name="implantc")
    except InputError as error:
        _fail(f"error: {error}", BAD_INPUT)
    except MemoryError:
        _fail("error: Out of memory. Use a shorter recording or a smaller model.", BAD_INPUT)
    except OSError as error:  # such as a full disk under the cache or the temporary folder
        place = f" ({error.filename})" if error.filename else ""
        _fail(f"error: {error.strerror or error}{place}. Put that right and run again.", BAD_INPUT)
    except InternalError as error:
        _fail(
            f"internal error: {error}\nThis is a fault in implantc. Please report it.",
            INTERNAL_FAULT,
        )
