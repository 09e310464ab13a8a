"""Following a learner bin by bin: traces, streams, the example notebook and a saved build."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import implantc
from implantc import InputError
from tests.learning.lessons import tuned
from tests.mutation import damaged_bytes, message_of, outcomes

SAVED = Path(__file__).parent / "saved"
NOTEBOOK = Path(__file__).parents[2] / "examples" / "learning_traces.ipynb"


@pytest.fixture(scope="module")
def recording():
    recording = tuned(7, 3, 400, rate=2, hold=40, bin_ms=20)
    recording.labels[::9] = np.nan
    return replace(recording, resets=np.array([200]))


@pytest.fixture(scope="module")
def build(recording):
    return implantc.learn(recording, untrained=True, repeats=1)


def test_a_trace_of_an_untrained_build_is_the_run_that_its_report_shows(build, recording):
    trace = build.trace(recording)
    actions, weights = trace["action"].integers, trace["readout.weights"].integers
    np.testing.assert_array_equal(actions, build.report.outputs)
    np.testing.assert_array_equal(actions, build.simulate(recording).outputs)
    np.testing.assert_array_equal(actions[:, 0], trace["scores"].integers.argmax(axis=1))
    rewards = np.where(np.isnan(recording.labels), -1, actions == recording.labels)
    np.testing.assert_array_equal(trace["reward"].integers, rewards)
    assert weights.shape == (400, 2, 7) and not weights[0].any() and weights[200].any()
    moved = np.diff(weights, axis=0).any(axis=(1, 2))
    assert moved.any() and not moved[rewards[:-1, 0] < 0].any()


def test_the_traced_values_satisfy_the_rules_equation(build, recording):
    values = {name: each.values for name, each in build.trace(recording).items()}
    sums = np.einsum("tac,tc->ta", values["readout.weights"], values["normalise.features"])
    logits = np.pad(sums + values["readout.biases"], ((0, 0), (1, 0)))
    expected = logits + values["choice.trust"] * values["choice.memory"]
    np.testing.assert_allclose(values["scores"], expected, atol=2**-7)


@pytest.mark.parametrize(
    ("rule", "units", "target"),
    [
        ("adaptive", None, "stm32l053"),
        ("banditron", None, "stm32l476"),
        ("agrel-transfer", 5, "stm32l476"),
        ("q-learning", 5, "stm32l476"),
    ],
)
def test_the_firmwares_memory_holds_the_executors_integers(recording, rule, units, target):
    build = implantc.learn(recording, rule, units=units, repeats=1, untrained=True, target=target)
    expected, actual = build.trace(recording), build.trace(recording, firmware=True)
    assert {"readout.weights", "action"} <= set(actual) and expected["scores"].scale
    assert np.diff(actual["readout.weights"].integers, axis=0).any()
    for name, tensor in actual.items():
        np.testing.assert_array_equal(tensor.integers, expected[name].integers)


def test_a_firmware_trace_comes_from_the_machine_code(build, recording):
    taught = implantc.learn(recording, repeats=1)
    swapped = replace(build, elf=taught.elf, sources=taught.sources)
    assert swapped.trace(recording, firmware=True)["readout.weights"].integers[0].any()
    assert not swapped.trace(recording)["readout.weights"].integers[0].any()


def test_a_column_of_whole_numbers_is_classes_to_learn_simulate_and_trace_alike(recording):
    numbered = implantc.from_arrays(recording.inputs, recording.labels * 10, bin_ms=20)
    build = implantc.learn(numbered, untrained=True, repeats=1)
    assert not numbered.classes and build.interface.classes == ("0", "10", "20")
    np.testing.assert_array_equal(build.simulate(numbered).outputs, build.report.outputs)
    np.testing.assert_array_equal(build.trace(numbered)["action"].integers, build.report.outputs)


@pytest.mark.parametrize("kind", [np.uint8, int, float])
def test_a_stream_learns_as_a_trace_with_its_rewards_does(build, recording, kind):
    stream, actions = build.stream(), []
    rewards = np.random.default_rng(0).integers(-1, 2, recording.bins)
    for counts, reward in zip(recording.inputs.astype(kind), rewards, strict=True):
        actions.append(stream.step_integers(counts))
        if reward >= 0:
            stream.feedback(reward)
    np.testing.assert_array_equal(build.trace(recording, "action", rewards)["action"][0], actions)


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda build, data: build.trace(data, "weights"), "Did you mean readout.weights?"),
        (lambda build, data: build.trace(data, rewards=[1, 0]), "each of the 400 bins"),
        (lambda build, data: build.trace(data, rewards=np.full(400, 0.5)), "1 for right"),
        (lambda build, data: build.trace(data.part(9, 9)), "has no bins"),
        (lambda build, data: build.stream().feedback(-1), "True for right"),
        (lambda build, data: build.stream().step(data.inputs[:2]), "one bin of 7 channels"),
        (lambda build, data: build.stream().step([np.nan] * 7), "finite numbers"),
        (lambda build, data: build.stream().step([256] * 7), "at most 255"),
        (lambda build, data: build.stream().step([-1] * 7), "takes spike counts"),
        (lambda build, data: setattr(build.stream(), "state", 3), "Assign the state"),
        (lambda build, data: implantc.learn(data.part(9, 9)), "No bin"),
        (lambda build, data: implantc.learn(data, repeats=2.5), "must be int"),
    ],
)
def test_slips_are_refused(build, recording, slip, words):
    with pytest.raises(InputError) as refusal:
        slip(build, recording)
    assert words in str(refusal.value)


def test_the_notebook_runs_and_is_saved_without_outputs(monkeypatch, capsys):
    monkeypatch.setenv("MPLBACKEND", "agg")
    cells, names = json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"], {}
    for cell in cells:
        if cell["cell_type"] == "code":
            assert not cell["outputs"]
            exec("".join(cell["source"]), names)
    assert all(each.lines for each in names["axes"])
    names["plt"].close(names["figure"])
    assert "readout.weights: 0 of 108,000 integers differ" in capsys.readouterr().out


@pytest.fixture(params=sorted(SAVED.glob("format-*.zip")), ids=lambda path: path.stem)
def saved(request, tmp_path):
    """A learner, another synthetic recording, and its trace on that. Never regenerate these."""
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_a_saved_learner_learns_as_it_did(saved):
    build = implantc.load_build(saved / "build")
    recording, then = (
        implantc.load_recording(saved / "recording.npz"),
        np.load(saved / "trace.npz"),
    )
    np.testing.assert_array_equal(build.simulate(recording).outputs, then["action"])
    for firmware in (False, True):
        for name, tensor in build.trace(recording, then.files, firmware=firmware).items():
            np.testing.assert_array_equal(tensor.integers, then[name])


def trace_too_much(folder):
    build = implantc.load_build(folder)
    inputs = np.zeros((20_000_000, build.interface.channels), np.uint8)
    build.trace(implantc.Recording(inputs, build.interface.bin_ms))


def test_a_trace_past_the_limit_is_refused_at_once(saved):
    assert "past the limit" in message_of(trace_too_much, saved / "build")


def trace_with_damaged_header(case):
    folder, seed = case
    build = implantc.load_build(folder / "build")
    header = build.sources.files["decoder.h"].encode()
    struct = range(header.index(b"typedef struct"), header.index(b"} decoder_state"))
    build.sources.files["decoder.h"] = damaged_bytes(header, seed, struct).decode(errors="replace")
    build.trace(implantc.load_recording(folder / "recording.npz").part(0, 3), firmware=True)


def test_a_damaged_header_is_refused_or_harmless(saved):
    counts = outcomes(trace_with_damaged_header, [(saved, seed) for seed in range(20)])
    assert counts["refused"] and counts["accepted"]
