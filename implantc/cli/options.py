"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from implantc.cli.groups import given, option_group
from implantc.decoders.catalog import DECODERS, DEFAULT_DECODER
from implantc.errors import InputError

TRAIN_ARGUMENTS = {"recordings", "decoder", "seed", "split", "device", "start_from", "teacher"}
HARDWARE, QUANTIZING, TRAINING = "Hardware", "Quantization", "Training"


def option(flags: str, metavar: str | None, text: str, panel: str | None = None) -> Any:
    """An option with no `metavar` is a switch, and its help shows no value."""
    return typer.Option(
        *flags.split(), metavar=metavar or " ", help=text, rich_help_panel=panel, show_default=False
    )


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, show_default=False)


OutputFolder = Annotated[Path, option("-o --output", "DIR", "The folder to write.")]
BuildFolder = Annotated[Path, argument("DIR", "A build. It is never altered.")]
ReportFolder = Annotated[
    Path | None, option("-o --output", "DIR", "Write report.html and report.json here.")
]
Seed = Annotated[int, option("--seed", "N", "Seeds every random choice. Default: 0.")]
Device = Annotated[str, option("--device", "NAME", "The torch device to train on. Default: cpu.")]
SplitText = Annotated[
    str | None,
    option("--split", "50,25,25", "Shares for training, validation and test, in time order."),
]
TestFile = Annotated[
    Path | None, option("--test", "RECORDING", "Score on this, in place of the test part.")
]
TargetName = Annotated[
    str | None,
    option("--target", "NAME", "A preset, NAME@MHZ or a TOML file. Default: stm32l476.", HARDWARE),
]
BudgetName = Annotated[
    str | None, option("--budget", "NAME", "A preset or a TOML file. Default: cortical.", HARDWARE)
]
Prefix = Annotated[
    str | None, option("--name", "PREFIX", "Prefix of the C names. Default: decoder.", HARDWARE)
]
Optimize = Annotated[str | None, option("--optimize", "speed|size", "Default: speed.", HARDWARE)]
Compiler = Annotated[
    str | None, option("--cc", "GCC", "Your own cross-compiler, not the bundled one.", HARDWARE)
]
MaxCount = Annotated[
    int | None,
    option("--max-count", "N", "Promise that no count exceeds this. Default: 255.", QUANTIZING),
]
Effort = Annotated[
    float | None, option("--effort", "FACTOR", "Multiplies the training's length.", TRAINING)
]
LeadMs = Annotated[
    float | None, option("--lead-ms", "MS", "Predict the behaviour this far ahead.", TRAINING)
]
Teacher = Annotated[
    Path | None, option("--teacher", "FORECAST", "Also learn from this forecaster.", TRAINING)
]


def fractions(split: str | None) -> tuple[float, float, float] | None:
    from implantc.recordings import parse_split

    return None if split is None else parse_split(split)


@option_group("hardware")
def takes_hardware(
    target: TargetName = None,
    budget: BudgetName = None,
    name: Prefix = None,
    optimize: Optimize = None,
    cc: Compiler = None,
) -> dict[str, Any]:
    """Keyword arguments for `compile` and for `Settings.checked`, which has accepted them."""
    from implantc.builds import Settings

    chosen = given(target=target, budget=budget, name=name, optimize=optimize, cc=cc)
    Settings.checked(**chosen)
    return chosen


@option_group("quantizing")
def takes_quantizing(
    weight_bits: Annotated[
        str | None,
        option(
            "--weight-bits",
            "4|8|16",
            "For all layers, or by layer as in 4,readout=8. Default: 8, or 16 where needed.",
            QUANTIZING,
        ),
    ] = None,
    sparsity: Annotated[
        float | None, option("--sparsity", "SHARE", "Prune this share of the weights.", QUANTIZING)
    ] = None,
    fine_tune: Annotated[
        bool | None,
        option(
            "--fine-tune/--no-fine-tune",
            None,
            "Train with rounded weights. Default: only to win back lost accuracy.",
            QUANTIZING,
        ),
    ] = None,
    max_count: MaxCount = None,
) -> dict[str, Any]:
    """Keyword arguments for `compile`, checked before any long work."""
    from implantc.quantize import Options, parse_weight_bits

    widths = None if weight_bits is None else parse_weight_bits(weight_bits)
    chosen = given(weight_bits=widths, sparsity=sparsity, fine_tune=fine_tune, max_count=max_count)
    Options(**chosen)
    return chosen


@option_group("training")
def takes_training(
    decoder: Annotated[
        str | None,
        option(
            "--decoder", "NAME", f"{', '.join(DECODERS)}. Default: {DEFAULT_DECODER}.", TRAINING
        ),
    ] = None,
    start_from: Annotated[
        Path | None, option("--from", "MODEL", "Fine-tune this model or build.", TRAINING)
    ] = None,
    units: Annotated[
        int | None, option("--units", "N", "The decoder's recurrent or hidden units.", TRAINING)
    ] = None,
    settings: Annotated[
        list[str] | None, option("--set", "NAME=VALUE", "Any setting of the decoder.", TRAINING)
    ] = None,
    effort: Effort = None,
    lead_ms: LeadMs = None,
    teacher: Teacher = None,
    channels: Annotated[
        str | None,
        option("--channels", "N", "Keep only the best N channels, or a share as in 25%.", TRAINING),
    ] = None,
) -> dict[str, Any]:
    """Keyword arguments for `train`."""
    own = {name: number(name, text) for name, text in map(setting, settings or [])}
    own = {name: int(value) if value % 1 == 0 else value for name, value in own.items()}
    for name in own.keys() & TRAIN_ARGUMENTS:
        raise InputError(f"{name} is not a setting of a decoder. See --help for its option.")
    if channels is not None:
        own["channels"] = number("--channels", channels)
    return own | given(
        decoder=decoder,
        start_from=start_from,
        units=units,
        effort=effort,
        lead_ms=lead_ms,
        teacher=teacher,
    )


def number(what: str, text: str) -> float:
    """A whole number as an int, and any other as a float. 25% is 0.25."""
    digits = text.strip().removesuffix("%")
    try:
        if "%" in text:
            return float(digits) / 100
        return int(digits) if digits.isdecimal() else float(digits)
    except ValueError:
        raise InputError(
            f"Cannot read {what} {text!r}. Give a number such as 24, or a share such as 25%."
        ) from None


def setting(text: str) -> tuple[str, str]:
    """The name and the text of the value in a --set option."""
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"Cannot read --set {text!r}. Write it as in --set units=64.")
    return name.strip().lower().replace("-", "_"), value
