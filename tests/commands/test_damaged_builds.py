"""A damaged build is refused with a message, or gives the outputs that it always gave."""

import functools
import json
import shutil
import stat
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import implantc
from tests.command_line import refusal, succeeds
from tests.mutation import damaged_bytes, damaged_tree, message_of, outcomes

CHECKSUMMED = ["build.json", "decoder.elf", "model.safetensors", "program.safetensors"]
CHECKSUMMED += ["firmware/decoder.h"]


def use_damaged(built, case):
    name, damage, seed = case
    recording = implantc.synthetic_reaching(seed=1, seconds=2, channels=24, bin_ms=20)
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(built, Path(scratch, "build"))
        (folder / name).write_bytes(damage((folder / name).read_bytes(), seed))
        build = implantc.load_build(folder)
        build.save(Path(scratch, "copy"))
    whole = implantc.load_build(built).stream()
    expected = [whole.step(counts) for counts in recording.inputs]
    unlabelled = implantc.from_arrays(recording.inputs, bin_ms=20)
    np.testing.assert_allclose(build.simulate(unlabelled).outputs, expected, rtol=1e-6)


def damaged_json(data, seed):
    return json.dumps(damaged_tree(json.loads(data), seed)).encode()


def test_damage_to_any_file_is_refused_or_harmless(built):
    cases = [
        (name, damaged_bytes, seed) for name in [*CHECKSUMMED, "report.json"] for seed in range(6)
    ]
    cases += [("build.json", damaged_json, seed) for seed in range(60)]
    cases += [("report.json", damaged_json, seed) for seed in range(8)]
    found = outcomes(functools.partial(use_damaged, built), cases)
    assert found["refused"] > 60 and found["accepted"]


@pytest.mark.parametrize("name", CHECKSUMMED)
def test_a_huge_file_is_refused_unread(built, tmp_path, name):
    folder = shutil.copytree(built, tmp_path / "out")
    with (folder / name).open("r+b") as stream:
        stream.truncate(10**11)  # sparse
    assert "past the limit" in message_of(implantc.load_build, folder)


def test_a_changed_target_is_not_taken_for_a_fault_of_ours(built, recording_file, tmp_path):
    record = shutil.copytree(built, tmp_path / "out") / "build.json"
    record.write_text(json.dumps(json.loads(record.read_text()), indent=4))
    succeeds("simulate", record.parent, recording_file)
    record.write_text(record.read_text().replace("cortex-m4", "cortex-m0plus"))
    assert "build.json has changed" in refusal("simulate", record.parent, recording_file)


def test_edited_c_is_said_not_to_be_simulated(built, recording_file, tmp_path):
    source = shutil.copytree(built, tmp_path / "out") / "firmware" / "decoder.c"
    source.write_text(source.read_text() + "/* mine */\n")
    assert "decoder.c was edited" in succeeds("simulate", tmp_path / "out", recording_file).err


def test_a_compiler_that_a_saved_build_names_is_not_run(built, recording_file, tmp_path):
    compiler = tmp_path / "gcc"
    compiler.write_text(f"#!/bin/sh\ntouch '{tmp_path}/ran'\nexit 1\n")
    compiler.chmod(stat.S_IRWXU)
    build = implantc.load_build(built)
    build = replace(build, settings=build.settings.model_copy(update={"cc": str(compiler)}))
    build.save(tmp_path / "theirs")
    again = ["recalibrate", tmp_path / "theirs", recording_file, "-o", tmp_path / "out"]
    succeeds(*again)
    assert not (tmp_path / "ran").exists()
    refusal(*again, "--cc", compiler)
    assert (tmp_path / "ran").exists()
