"""Compiles generated firmware for the host, under sanitizers, and runs inputs through it."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from implantc.firmware_gen import generate
from implantc.ir.intervals import prove
from implantc.ir.quantized import Quantized, Scaling
from implantc.targets.cores import CORTEX_M4
from tests.needs import tool

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

# Each record is a reset flag, a reward (negative: none) and a bin. The buffers are heap blocks of
# the exact size, so that ASan sees any access past them, and the state starts as junk.
DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "{name}.h"

int main(void)
{{
    {name}_state *state = malloc(sizeof *state);
    {name}_input *counts = malloc({macro}_INPUTS * sizeof *counts);
    int16_t *out = malloc({macro}_OUTPUTS * sizeof *out);
    int8_t flags[2];
    memset(state, 0x5a, sizeof *state);
    while (fread(flags, 2, 1, stdin) && fread(counts, sizeof *counts, {macro}_INPUTS, stdin)) {{
        if (flags[0]) {name}_reset(state);
        {name}_step(state, counts, out);
        {feedback}
        fwrite(out, sizeof *out, {macro}_OUTPUTS, stdout);
    }}
    free(state), free(counts), free(out);
    return 0;
}}
"""


def unscaled(program):
    """A program as a Quantized whose integers are its real values."""
    outputs = prove(program)[program.output].size
    return Quantized(program, Scaling.identity(program.input.size), Scaling.identity(outputs))


def sources_of(program, core=CORTEX_M4, **options):
    return generate(unscaled(program), core=core, bin_ms=4, **options)


def write_files(files, folder):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def run_checked(command, folder, data=b""):
    result = subprocess.run(command, cwd=folder, input=data, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()[:4000]
    return result.stdout


def run_on_host(sources, inputs, *, resets=(), rewards=None, cc="gcc", flags=("-O0", *SANITIZERS)):
    """Return the [bins, outputs] of the C, from reset. `inputs` must have the firmware's type."""
    name, bins = sources.name, len(inputs)
    learns = "feedback" in sources.entries
    feedback = f"if (flags[1] >= 0) {name}_feedback(state, flags[1]);" if learns else ""
    driver = DRIVER.format(name=name, macro=name.upper(), feedback=feedback)
    marks = np.zeros((bins, 2), np.int8)
    marks[[0, *resets], 0] = 1
    marks[:, 1] = -1 if rewards is None else rewards
    records = np.hstack([marks.view(np.uint8), np.ascontiguousarray(inputs).view(np.uint8)])
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_files(sources.files | {"host-driver.c": driver}, folder)
        run_checked([tool(cc), *STRICT, *flags, f"{name}.c", "host-driver.c", "-o", "run"], folder)
        outputs = run_checked([folder / "run"], folder, records.tobytes())
    return np.frombuffer(outputs, np.int16).reshape(bins, -1)
