"""train, compile, build and simulate, as a user runs them."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

import implantc
from implantc import api
from implantc.builds import linking
from implantc.recordings.scoring import score
from tests import needs
from tests.command_line import implantc_command, refusal, succeeds
from tests.engines import run_onnx
from tests.report.test_figures import REQUIRED
from tests.workloads import NAMES, WORKLOADS

UNLABELLED = ["--calibrate", WORKLOADS / "calibration.npy", "--bin-ms", 4]


def report_of(folder):
    return json.loads((folder / "report.json").read_text())


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def test_a_build_has_its_files_and_a_sound_report(built):
    for name in ("report.html", "decoder.onnx", "decoder.int.onnx", "firmware/decoder.h"):
        assert (built / name).stat().st_size > 0
    report = report_of(built)
    for section, keys in REQUIRED.items():
        assert all(report[section][key] is not None for key in keys.split())
    assert report["accuracy"]["fixed"] > 0.2
    assert report["accuracy"]["fixed"] == pytest.approx(report["accuracy"]["float"], abs=0.005)
    assert report["verified"] == {"steps": 1500, "mismatches": 0}
    assert report["cycles"]["mean"] <= report["cycles"]["max"] <= report["cycles"]["bound"]


def test_the_exported_models_give_the_reported_scores(built, recording_file):
    data, report = np.load(recording_file), report_of(built)
    spikes, velocity = data["spikes"][4500:], data["velocity"][4500:]
    floating = run_onnx(onnx.load(built / "decoder.onnx"), spikes.astype(np.float32))
    integers = run_onnx(onnx.load(built / "decoder.int.onnx"), spikes)
    fixed = integers * np.array(report["io"]["output_scale"]) + report["io"]["output_offset"]
    assert score(floating, velocity) == pytest.approx(report["accuracy"]["float"], abs=1e-5)
    assert score(fixed, velocity) == pytest.approx(report["accuracy"]["fixed"], abs=1e-9)


def test_train_then_compile_gives_the_same_firmware_as_build(
    built, recording_file, quick_training, tmp_path
):
    succeeds(
        "train", recording_file, "--behavior", "velocity", *quick_training, "-o", tmp_path / "m"
    )
    succeeds("compile", tmp_path / "m", "--calibrate", recording_file, "-o", tmp_path / "out")
    assert contents(tmp_path / "out" / "firmware") == contents(built / "firmware")
    assert (tmp_path / "out" / "decoder.elf").read_bytes() == (built / "decoder.elf").read_bytes()


def test_nothing_depends_on_the_test_part(built, recording_file, quick_training, tmp_path):
    data = dict(np.load(recording_file))
    data["spikes"][4500:] = 9
    data["velocity"][4500:] *= -5
    np.savez(tmp_path / "other.npz", **data)
    succeeds(
        "build",
        tmp_path / "other.npz",
        "--behavior",
        "velocity",
        *quick_training,
        "-o",
        tmp_path / "out",
    )
    assert (tmp_path / "out" / "decoder.elf").read_bytes() == (built / "decoder.elf").read_bytes()


def test_a_split_that_would_test_on_training_data_is_refused(built, recording_file, tmp_path):
    arguments = ["compile", built, "--calibrate", recording_file, "-o", tmp_path / "out"]
    assert "first 4,500 bins" in refusal(*arguments, "--split", "30,20,50")
    assert "first 4,500 bins" in refusal(*arguments, "--test", recording_file)


def test_the_calibration_data_is_refused_as_the_test_recording(built, reaching):
    with pytest.raises(implantc.InputError, match="first 6,000 bins"):
        implantc.compile(built, reaching, test=reaching)


def test_build_refuses_a_test_on_its_own_data_before_training(
    recording_file, tmp_path, monkeypatch
):
    monkeypatch.setattr(api, "train", lambda *_, **__: pytest.fail("It began to train."))
    arguments = ["build", recording_file, "--test", recording_file, "-o", tmp_path / "out"]
    assert "first 6,000 bins" in refusal(*arguments)


def test_recalibrating_never_tests_on_training_data(built, recording_file, tmp_path):
    arguments = ["recalibrate", built, recording_file, "-o", tmp_path / "out"]
    assert "first 4,500 bins" in refusal(*arguments, "--split", "30,20,50")


@pytest.mark.parametrize("garbled", [{"split": 1}, {"footprint_bytes": "x"}])
def test_a_model_with_a_garbled_record_is_refused(built, recording_file, tmp_path, garbled):
    model = implantc.load_build(built).model
    replace(model, settings=model.settings | garbled).save(tmp_path / "model")
    arguments = [tmp_path / "model", "--calibrate", recording_file, "-o", tmp_path / "out"]
    assert "is damaged" in refusal("compile", *arguments)


@pytest.mark.parametrize("name", NAMES)
def test_a_workload_compiles_from_counts_alone(name, tmp_path):
    succeeds("compile", WORKLOADS / f"{name}.onnx", *UNLABELLED, "-o", tmp_path / "out")
    accuracy = report_of(tmp_path / "out")["accuracy"]
    assert accuracy["metric"] == "agreement"
    assert accuracy["fixed"] > (0.5 if name == "lif" else 0.999)


def test_simulate_writes_the_firmwares_integers_and_leaves_the_build_alone(
    built, recording_file, tmp_path
):
    before, build = contents(built), implantc.load_build(built)
    for name in ("outputs.npy", "outputs.csv", "outputs.npy"):
        printed = succeeds(
            "simulate", built, recording_file, "--outputs", tmp_path / name, "--json"
        )
    stream = build.stream()
    expected = [stream.step_integers(row) for row in np.load(recording_file)["spikes"]]
    np.testing.assert_array_equal(np.load(tmp_path / "outputs.npy"), expected)
    np.testing.assert_array_equal(
        np.loadtxt(tmp_path / "outputs.csv", delimiter=",", skiprows=1), expected
    )
    assert json.loads(printed.out)["verified"]["steps"] == 6000
    assert contents(built) == before


def test_another_target_gives_the_same_outputs_in_other_cycles(built, reaching):
    build, recording = implantc.load_build(built), reaching.part(0, 200)
    own, other = build.simulate(recording), build.simulate(recording, target="stm32l053")
    np.testing.assert_array_equal(other.outputs, own.outputs)
    assert other.target.core == "cortex-m0plus" and other.cycles.mean > own.cycles.mean


def test_help_is_light_and_simulating_never_imports_torch(built, recording_file):
    script = f"""
import sys, implantc, implantc.cli
assert not {{"numpy", "numba", "torch"}} & set(sys.modules)
recording = implantc.load_recording({str(recording_file)!r}, behavior="velocity")
implantc.load_build({str(built)!r}).simulate(recording)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_traces_and_streams_give_the_reports_outputs(built, recording_file):
    build = implantc.load_build(built)
    recording = implantc.load_recording(recording_file, behavior="velocity").part(0, 100)
    first, second = build.stream(), build.stream()
    outputs = [first.step(row) for row in recording.inputs[:50]]
    second.state = first.state
    outputs += [second.step(row) for row in recording.inputs[50:]]
    np.testing.assert_array_equal(outputs, build.simulate(recording).outputs)
    integers, scale = build.trace(recording, "gru.update")["gru.update"]
    assert integers.shape == (100, 9) and 0.3 < (integers * scale).max() <= 1
    with pytest.raises(implantc.InputError, match=r"Did you mean gru\.update"):
        build.trace(recording, "gru.updat")


def test_a_build_over_budget_is_written_and_exits_3(tmp_path):
    budget = succeeds("budgets", "harvested").out.replace("0.73", "0.001")
    (tmp_path / "tiny.toml").write_text(budget)
    arguments = [*UNLABELLED, "--budget", tmp_path / "tiny.toml", "-o", tmp_path / "out"]
    assert implantc_command("compile", WORKLOADS / "mlp.onnx", *arguments).status == 3
    assert report_of(tmp_path / "out")["budget"]["passed"] is False


def test_firmware_that_differs_from_its_program_fails_the_build(monkeypatch, tmp_path):
    generate = linking.generate

    def with_other_weights(quantized, **options):
        constants = quantized.program.constants
        changed = {name: each[::-1] if each.ndim == 2 else each for name, each in constants.items()}
        program = replace(quantized.program, constants=changed)
        return generate(replace(quantized, program=program), **options)

    monkeypatch.setattr(linking, "generate", with_other_weights)
    result = implantc_command(
        "compile", WORKLOADS / "mlp.onnx", *UNLABELLED, "-o", tmp_path / "out"
    )
    assert result.status == 1 and "differs from its program" in result.err
    assert not (tmp_path / "out").exists()


def test_an_imported_model_that_scores_below_zero_is_refused(built, recording_file, tmp_path):
    data = dict(np.load(recording_file))
    np.savez(tmp_path / "flipped.npz", **data | {"velocity": -data["velocity"]})
    model = replace(implantc.load_build(built).model, imported=True)
    model.save(tmp_path / "model")
    arguments = [
        "compile",
        tmp_path / "model",
        "--calibrate",
        tmp_path / "flipped.npz",
        "-o",
        tmp_path / "out",
    ]
    assert "--input-mean" in refusal(*arguments)
    succeeds(*arguments, "--allow-low-score")


def test_a_classifier_outputs_its_class(reaching, quick_training, tmp_path):
    direction = (reaching.labels[:, 0] > 0) + 2 * (reaching.labels[:, 1] > 0)
    np.savez(tmp_path / "day.npz", spikes=reaching.inputs, direction=direction, bin_ms=20)
    np.save(tmp_path / "counts.npy", reaching.inputs[:300])
    reading = [tmp_path / "day.npz", "--behavior", "direction", "--classes"]
    succeeds("build", *reading, *quick_training, "--weight-bits", 4, "-o", tmp_path / "out")
    accuracy = report_of(tmp_path / "out")["accuracy"]
    assert accuracy["metric"] == "accuracy" and accuracy["fixed"] > 0.3
    succeeds("simulate", tmp_path / "out", tmp_path / "counts.npy", "--outputs", tmp_path / "o.npy")
    assert set(np.load(tmp_path / "o.npy").ravel()) <= {0, 1, 2, 3}


def test_continuous_features_reach_the_firmware(reaching, quick_training, tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.2, reaching.inputs.shape)
    power = (reaching.inputs + noise) * 1e-5 - 3e-5
    np.savez(tmp_path / "day.npz", power=power, velocity=reaching.labels, bin_ms=20)
    reading = [tmp_path / "day.npz", "--spikes", "power", "--behavior", "velocity"]
    succeeds("build", *reading, *quick_training, "-o", tmp_path / "out")
    report = report_of(tmp_path / "out")
    assert report["io"]["input_type"] == "int16" and report["accuracy"]["fixed"] > 0.2
    assert report["accuracy"]["fixed"] == pytest.approx(report["accuracy"]["float"], abs=0.005)


def test_each_report_names_the_compiler_of_the_code_that_ran(built, reaching, tmp_path):
    gcc = needs.tool("arm-none-eabi-gcc")
    implantc.compile(built, reaching, cc=gcc).save(tmp_path / "out")
    build, minute = implantc.load_build(tmp_path / "out"), reaching.part(0, 100)
    assert build.simulate(minute).provenance.cc == gcc
    assert build.simulate(minute, target="nrf52840").provenance.cc is None
