"""The files that make generated firmware a drop-in: build files, a README and a self-test."""

from pathlib import Path

import jinja2
import numpy as np

from implantc.firmware_gen import blob, text
from implantc.firmware_gen.dropin import vectors
from implantc.firmware_gen.toolchain import Sources, clang_flags
from implantc.ir.program import filter_states
from implantc.ir.quantized import Quantized
from implantc.targets.cores import Core

SPEED_FLAGS = ["-O2", "-ffunction-sections", "-fdata-sections"]


def _rows(values: np.ndarray) -> str:
    """The initializer of a two-dimensional array."""
    lines = []
    for row in values.tolist():
        first, *rest = text.filled_lines([str(value) for value in row])
        *lines_of_row, last = ["{" + first, *(" " + line for line in rest)]
        lines += [*lines_of_row, last.removesuffix(",") + "},"]
    return "\n".join(text.indented(lines))


def dropin_files(
    sources: Sources,
    quantized: Quantized,
    name: str,
    core: Core,
    inputs: np.ndarray,
    outputs: np.ndarray,
) -> dict[str, str]:
    """Text by path. `outputs` are what the integer `inputs` give from reset, one row a bin."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    bins = vectors.recorded_bins(inputs, outputs)
    instructions = core.instruction_set
    context = {
        "name": name,
        "NAME": name.upper(),
        "core": core,
        "has_assembly": bool(instructions.guard),
        "board": instructions.board,
        "machine_flags": " ".join(instructions.flags),
        "speed_flags": SPEED_FLAGS,
        # The ABI is the user's choice.
        "clang_flags": " ".join(flag for flag in clang_flags(instructions) if "abi" not in flag),
        "units": sorted(file for file in sources.files if file.endswith((".c", ".S"))),
        "learns": quantized.program.learns,
        "takes_counts": quantized.inputs.is_identity,
        "bins": bins,
        "inputs": _rows(inputs[:bins]),
        "outputs": _rows(outputs[:bins]),
        "resting": vectors.resting_value(quantized.program.input),
        "patterns": vectors.checked_patterns(quantized.program),
        "pattern_steps": vectors.PATTERN_STEPS,
        "front_end": quantized.front_end,
        "blob": "\n".join(blob.definition(sources.blob, f"{name}_blob")) if sources.blob else "",
        "and_parameters": ", parameters" * bool(sources.blob),
        # The code of a build that an earlier release saved has no such function.
        "checks_tables": f"{name}_tables_intact(" in sources.files[f"{name}.h"],
    }
    if front_end := quantized.front_end:
        context |= {
            "sample_patterns": vectors.checked_sample_patterns(quantized.program, front_end),
            "pattern_blocks": vectors.pattern_blocks(front_end),
            "filters": [text.identifier(each) for each in filter_states(quantized.program)],
        }
    files = {}
    for template in environment.list_templates():
        is_wanted = sources.blob or "_blob" not in template
        if is_wanted and (instructions.board or "/qemu/" not in template):
            path = template.removesuffix(".jinja").replace("PREFIX", name)
            path = (
                path.replace("/BOARD.", f"/{instructions.board.name}.")
                if instructions.board
                else path
            )
            files[path] = environment.get_template(template).render(context)
    return files
