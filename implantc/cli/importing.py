"""The options for importing a model."""

from typing import Annotated, Any

from implantc.cli.groups import given, option_group
from implantc.cli.options import option


def _importing(flag: str, metavar: str, text: str) -> Any:
    return option(flag, metavar, text, "Importing a model")


@option_group("import_options")
def takes_import_options(
    module: Annotated[
        str | None,
        _importing(
            "--module", "FILE.py:NAME", "The code for a state dict: 'model.py:Net(96, 48)'."
        ),
    ] = None,
    input_mean: Annotated[
        str | None,
        _importing("--input-mean", "NUMBERS", "Taken off its inputs in training: a .npy or 1,2,3."),
    ] = None,
    input_std: Annotated[
        str | None, _importing("--input-std", "NUMBERS", "What its inputs were then divided by.")
    ] = None,
    output_mean: Annotated[
        str | None, _importing("--output-mean", "NUMBERS", "Taken off its labels in training.")
    ] = None,
    output_std: Annotated[
        str | None, _importing("--output-std", "NUMBERS", "What its labels were then divided by.")
    ] = None,
    model_bin_ms: Annotated[
        float | None,
        _importing("--model-bin-ms", "MS", "Its own bin width, if wider than the recording's."),
    ] = None,
    window_bins: Annotated[
        int | None,
        _importing("--window-bins", "N", "Run it from reset on its latest N bins, in every bin."),
    ] = None,
    layout: Annotated[
        str | None,
        _importing("--layout", "AXES", "Its input's batch, time and channel axes, as in tbc."),
    ] = None,
    model_output: Annotated[
        str | None,
        _importing("--model-output", "NAME", "Position or name of the prediction in its outputs."),
    ] = None,
    model_classes: Annotated[
        str | None,
        _importing("--model-classes", "NAMES", "Its classes in the order of its outputs: a,b,c."),
    ] = None,
    class_threshold: Annotated[
        float | None,
        _importing("--class-threshold", "VALUE", "A lone output above it means the second class."),
    ] = None,
    dt_ms: Annotated[
        float | None, _importing("--dt-ms", "MS", "The time that a NIR graph advances in a bin.")
    ] = None,
    nir_reset: Annotated[
        str | None,
        _importing("--nir-reset", "RULE", "zero (the default), subtract or subtract-delayed."),
    ] = None,
) -> dict[str, Any]:
    return given(**locals())
