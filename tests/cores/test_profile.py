"""`implantc profile` runs any bare-metal function."""

import json

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from implantc.cli.profile import profile as command
from implantc.simulator.cores.profiling import profile
from implantc.support.errors import InputError
from implantc.targets.cores import CORTEX_M0PLUS, CORTEX_M4, IBEX_SMALL
from tests.cores.toolchains import link

SOURCE = """
#include <stdint.h>
int16_t samples[4] = {10, 20, 30, 40};
int32_t offset;
void set_up(void) { offset = 1000; }
__attribute__((noinline)) int32_t twice(int32_t x) { return 2 * x; }
int32_t total(const int16_t *values, int count, int32_t (*map)(int32_t)) {
    int32_t sum = offset;
    while (count--) sum += map(*values++);
    return sum;
}
int32_t mixed(int a, float x, int b, int c, int d, float y, int e, int f, int g, int h, int i) {
    return (int32_t)(x * 100 - y) + a - b + c - d + e - f + g - h + 1000 * i;
}
"""
BUILDS = {
    "stm32l476": {"core": CORTEX_M4, "compiler": "gcc"},
    "stm32l053": {"core": CORTEX_M0PLUS, "flash": 0x100, "ram": 0x60000000},
    "ibex": {"core": IBEX_SMALL, "flash": 0x80000000, "ram": 0xFFFF0000},
}


@pytest.fixture
def write(tmp_path):
    def write(target="stm32l476"):
        (tmp_path / "own.elf").write_bytes(link(SOURCE, **BUILDS[target]))
        return tmp_path / "own.elf"

    return write


@pytest.mark.parametrize("target", BUILDS)
def test_arguments_reach_the_function_on_any_memory_map(write, target, tmp_path):
    def result(function, *arguments, **options):
        return profile(write(target), function, arguments, target=target, **options).result

    np.save(tmp_path / "values.npy", np.array([5, -7], np.int16))
    assert result("total", "samples", "4", "twice") == 200
    assert result("total", "&samples + 4", "0x2", "twice", setup="set_up") == 1140
    assert result("total", "zeros:8", 4, "twice") == 0
    assert result("total", f"@{tmp_path / 'values.npy'}", 2, "twice") == -4
    assert result("total", np.array([1, 2], np.int16), 2, "twice") == 6
    assert result("mixed", 1, "1.5f", "-2", 0, 0, 10.0, 0, 0, 0, 4, 7) == 140 + 3 - 4 + 7000


def test_the_profile_splits_cycles_by_symbol_and_leaves_out_the_set_up(write):
    found = profile(write(), "total", ["samples", 4, "twice"], setup="set_up")
    assert found.cycles_by_symbol == {"twice": 4 * (1 + 2), "total": found.cycles - 12}
    assert found.stack_bytes > 0
    assert (
        profile(write(), "total", ["samples", 4, "twice"], target="stm32l476@80").cycles
        > found.cycles
    )


def test_the_c_library_has_a_heap(tmp_path):
    source = """#include <stdio.h>
    char text[32];
    int format(int n) { return snprintf(text, sizeof text, "%.3f", n / 8.0); }"""
    flags = ("-O2", "--specs=nosys.specs")
    (tmp_path / "own.elf").write_bytes(link(source, CORTEX_M4, compiler="gcc", flags=flags))
    found = profile(tmp_path / "own.elf", "format", [-1001])
    assert found.result == len("-125.125")
    assert "_malloc_r" in found.cycles_by_symbol


def test_the_command_prints_text_or_json(write):
    app = typer.Typer()
    app.command()(command)
    line = [str(write()), "--function", "twice", "--argument", "-21"]
    figures = json.loads(CliRunner().invoke(app, [*line, "--json"]).stdout)
    assert (figures["cycles"], figures["result"], figures["core"]) == (3, -42, "cortex-m4")
    text = CliRunner().invoke(app, line).stdout
    assert "100.0%  twice" in text
    assert "-10 to +9 %" in text


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("totl", [], "no symbol 'totl'. Did you mean total"),
        ("samples", [], "samples is data"),
        ("total", ["1,2"], "Cannot read the argument '1,2'"),
        ("total", ["@missing.npy"], "no file missing.npy"),
        ("total", ["0x100000000"], "does not fit in 32 bits"),
        ("total", ["zeros:99999999999"], "past the limit"),
        ("total", [], "arguments"),
    ],
)
def test_a_bad_request_is_explained(write, function, arguments, message):
    with pytest.raises(InputError, match=message):
        profile(write(), function, arguments)
