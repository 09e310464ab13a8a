"""A push gives the same bits in every engine."""

import numpy as np
import pytest

from implantc import signals
from implantc.export import integer_onnx
from implantc.ir import storage
from implantc.ir.printing import program_text
from implantc.ir.program import PUSH
from implantc.ir.quantized import Quantized
from implantc.ir.reference import Reference
from implantc.simulator.executors import Executor
from implantc.support.errors import InputError
from tests.engines import OnnxStepper
from tests.signals.decoders import RECIPES, attached, trying_samples


def pushed(engine, blocks):
    outputs = [engine.call(PUSH, block) for block in blocks]
    return np.array([each for each in outputs if each is not None])


def blocks_for(quantized, seconds=0.3):
    front_end = quantized.front_end
    count = max(round(seconds * front_end.recipe.sample_hz / front_end.block_samples), 16)
    samples = trying_samples(front_end, count)
    return samples, samples.reshape(count, -1)


@pytest.mark.parametrize("name", RECIPES)
def test_the_reference_the_executor_and_onnx_agree_with_the_features(name):
    quantized = attached(*RECIPES[name])
    program, (samples, blocks) = quantized.program, blocks_for(quantized)
    features = signals.features(quantized.front_end, samples)
    expected = quantized.inputs.to_integers(features, program.input)
    assert len(np.unique(expected)) > 2

    executor, reference = Executor(program), Reference(program)
    np.testing.assert_array_equal(pushed(executor, blocks), expected)
    np.testing.assert_array_equal(pushed(reference, blocks), expected)
    for register, values in executor.state.items():
        np.testing.assert_array_equal(values, reference.values[register], register)

    stepper, outputs = OnnxStepper(integer_onnx(program, entry_name=PUSH)), []
    state = stepper.zeros
    for block in blocks:
        output, ready, *state = stepper(block[None], state)
        outputs += [output[0]] * ready.item()
    np.testing.assert_array_equal(outputs, expected)


def test_channels_that_the_decoder_ignores_are_not_filtered():
    recipe, used = signals.Recipe("emg", 1000, 50, common_average=True), [1, 8, 17]
    quantized = attached(recipe, 7, used)
    assert signals.filtered_channels(quantized) == [1, 3]
    filters = [each for each in quantized.program.registers if "filter" in each.name]
    assert [len(each.initial) for each in filters] == [2]
    samples, blocks = blocks_for(quantized, 1)
    features = signals.features(quantized.front_end, samples)
    expected = quantized.inputs.to_integers(features, quantized.program.input)[:, used]
    np.testing.assert_array_equal(pushed(Executor(quantized.program), blocks), expected)


@pytest.mark.parametrize("name", ["sbp", "bands", "emg"])
def test_attaching_hardly_moves_the_decoder_s_scales(name):
    first = attached(*RECIPES[name])
    decoder = signals.detach(first)
    assert not decoder.program.registers and decoder.front_end is None
    uneven = np.geomspace(0.1, 30, decoder.program.input.size)
    decoder.inputs.scale[:] *= uneven
    again = signals.attach(first.front_end, decoder)
    np.testing.assert_allclose(again.inputs.scale, decoder.inputs.scale, rtol=2e-3)
    samples, blocks = blocks_for(again, 1)
    expected = again.inputs.to_integers(
        signals.features(first.front_end, samples), again.program.input
    )
    np.testing.assert_array_equal(pushed(Executor(again.program), blocks), expected)


def test_a_model_for_other_features_is_refused():
    with pytest.raises(InputError, match="takes 5 inputs, and the emg front end gives 12"):
        signals.attach(attached(*RECIPES["emg"]).front_end, attached(*RECIPES["sbp"]))


def test_a_saved_front_end_opens_whole(tmp_path):
    quantized = attached(*RECIPES["bands"])
    storage.save(quantized, tmp_path / "program")
    loaded = storage.load(Quantized, tmp_path / "program")
    assert loaded.front_end.recipe == quantized.front_end.recipe
    assert program_text(loaded.program) == program_text(quantized.program)
    np.testing.assert_array_equal(loaded.inputs.grid, quantized.inputs.grid)
