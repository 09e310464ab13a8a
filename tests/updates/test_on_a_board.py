"""Updates and the self-test, in QEMU and under sanitizers."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import implantc
from implantc.firmware_gen import text
from implantc.firmware_gen.blob import definition
from implantc.simulator.executors import Executor
from tests.firmware.test_dropin import firmware_files, readme_blocks
from tests.host import SANITIZERS, STRICT, run_checked, write_files
from tests.needs import tool

BINS = 400


def firmware_of(build_folder):
    folder = build_folder / "firmware"
    files = (each for each in folder.rglob("*") if each.is_file())
    return {each.relative_to(folder).as_posix(): each.read_text() for each in files}


def array(name, values):
    opening = f"const {text.c_type(values.dtype)} {name}[] __attribute__((aligned(4))) ="
    return [*text.block(opening, text.initializer(values))[:-1], "};"]


def test_qemu_takes_a_new_blob_while_it_runs_and_no_bad_one(days, tmp_path):
    first, second = (implantc.load_build(days / name) for name in ("first", "second"))
    day2 = first.load_recording(days / "day2.npz")
    foreign = implantc.compile(first, day2, updatable=True, name="other")
    _, _, carried, afresh = parts = np.split(first.encode(day2)[:BINS], 4)
    old, new = Executor(first.program), Executor(second.program)
    outputs = [old.run(np.vstack(parts[:2])).outputs]
    new.state = old.state
    outputs += [new.run(carried).outputs, Executor(second.program).decode(afresh).outputs]
    assert (outputs[1] != old.run(carried).outputs).any()
    data = [f"#define BINS {BINS}u", *array("inputs", np.vstack(parts))]
    data += array("outputs", np.vstack(outputs))
    for name, build in (("first", first), ("second", second), ("foreign", foreign)):
        data += definition(build.parameters, name)
    board = Path(__file__).with_name("updating_board.c").read_text()
    write_files(
        firmware_of(days / "first") | {"data.h": "\n".join(data), "board.c": board}, tmp_path
    )

    flags = ["-mcpu=cortex-m4", "-mthumb", "-O2", "-nostdlib", "-DIMPLANTC_SELFTEST_MAIN"]
    units = ["decoder.c", "board.c", "selftest/qemu/startup.c", "-Tselftest/qemu/mps2-an386.ld"]
    run_checked([tool("arm-none-eabi-gcc"), *flags, *units, "-lgcc", "-o", "board.elf"], tmp_path)
    qemu = [tool("qemu-system-arm"), "-machine", "mps2-an386", "-nographic", "-monitor", "none"]
    qemu += ["-serial", "none", "-semihosting-config", "enable=on,target=native"]
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 300}
    result = subprocess.run([*qemu, "-kernel", "board.elf"], **options)
    assert (result.returncode, result.stdout + result.stderr) == (0, "PASS\n")


def test_the_self_test_and_the_readme_of_an_updatable_build_work(days, tmp_path):
    files = firmware_of(days / "second")
    write_files(files | {"readme.c": "".join(readme_blocks(files, "c"))}, tmp_path)
    units = ["decoder.c", "readme.c", "selftest/decoder_selftest.c", "selftest/main.c"]
    flags = [*STRICT, *SANITIZERS, "-Iselftest", "-DIMPLANTC_SELFTEST_MAIN"]
    run_checked([tool("gcc"), *flags, *units, "-o", "run"], tmp_path)
    assert b"PASS" in run_checked([tmp_path / "run"], tmp_path)


FLIPPER = """
#include <stdio.h>
#include "decoder.c"
#include "selftest/decoder_selftest.c"

static int missed, tried;

static void flip_bits(void *table, size_t bytes)
{
    static decoder_state state;
    decoder_selftest_result result;
    for (size_t bit = 0; bit < 8 * bytes; bit += 1 + 8 * bytes / 97, tried++) {
        ((unsigned char *)table)[bit / 8] ^= 1 << bit %% 8;
        missed += !decoder_selftest(&state, &result);
        ((unsigned char *)table)[bit / 8] ^= 1 << bit %% 8;
    }
    missed += decoder_selftest(&state, &result);
}

int main(void)
{
    %s
    printf("%%d %%d", missed, tried);
}
"""


@pytest.mark.parametrize("which", ["gru", "updatable"])
def test_the_self_test_catches_every_flipped_bit(which, days, tmp_path):
    files = firmware_of(days / "first") if which == "updatable" else dict(firmware_files(which))
    names = []
    for name in files.keys() & {"decoder_tables.h", "selftest/decoder_blob.h"}:
        names += re.findall(r"static const \w+ (\w+)\[", files[name])
        files[name] = files[name].replace("static const", "static")  # so that they can be flipped
    main = FLIPPER % "".join(f"flip_bits({name}, sizeof {name});" for name in names)
    write_files(files | {"flipper.c": main}, tmp_path)
    run_checked([tool("gcc"), "-O1", "-Iselftest", "flipper.c", "-o", "run"], tmp_path)
    missed, tried = map(int, run_checked([tmp_path / "run"], tmp_path).split())
    assert (missed, tried >= 80 * len(names) > 0) == (0, True)
