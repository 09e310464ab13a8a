"""Firmware runs a decoder's ELF file bin by bin."""

import numpy as np
import pytest

from implantc.simulator.cores import Fault, Firmware, load_image
from implantc.support.errors import InputError
from implantc.targets.cores import CORTEX_M0PLUS, CORTEX_M4, IBEX_SMALL
from tests.cores.toolchains import link

SOURCE = """
#include <stdint.h>
typedef struct { int32_t total, gain; } state;
state sum_instance, careless_instance;
const int8_t weights[3] = {1, -2, 3};

void sum_reset(state *s) { s->total = 0; s->gain = 1; }
void sum_feedback(state *s, int32_t reward) { s->gain += reward ? 2 : -1; }
void sum_step(state *s, const uint8_t *counts, int16_t *out) {
    for (int i = 0; i < 3; i++) s->total += weights[i] * counts[i];
    out[0] = (int16_t)s->total;
    out[1] = (int16_t)s->gain;
}

void careless_reset(state *s) { s->total = 0; }
void careless_step(state *s, const int16_t *features, int16_t *out) {
    volatile int16_t scratch[50];
    out[0] = (int16_t)s->gain;
    out[1] = scratch[features[0]];
    out[3] = scratch[features[0]] = features[1];
}
"""
COUNTS = np.random.default_rng(0).integers(0, 256, (40, 3), dtype=np.uint8)
JUNK = np.uint16(0xA5A5).view(np.int16)


@pytest.fixture(params=[CORTEX_M4, CORTEX_M0PLUS, IBEX_SMALL])
def image(request):
    return load_image(link(SOURCE, request.param), request.param)


@pytest.mark.parametrize("misalignment", [0, 3])
def test_outputs_follow_the_source(image, misalignment):
    run = Firmware(image, "sum", misalignment).run(COUNTS, 2)
    assert run.outputs[:, 0].tolist() == np.cumsum(COUNTS @ [1, -2, 3]).tolist()
    assert run.cycles_by_symbol == {"sum_step": run.cycles.sum()}
    assert run.instructions <= run.cycles.sum()
    assert image.static_ram_bytes == 16


def test_one_bin_at_a_time_gives_the_same(image):
    whole, firmware = Firmware(image, "sum").run(COUNTS, 2), Firmware(image, "sum")
    runs = [firmware.run(np.asfortranarray(COUNTS)[n : n + 1], 2) for n in range(len(COUNTS))]
    assert np.array_equal(np.concatenate([run.outputs for run in runs]), whole.outputs)
    assert np.array_equal(np.concatenate([run.cycles for run in runs]), whole.cycles)
    assert sum(run.loads for run in runs) == whole.loads
    assert firmware.run(COUNTS[:0], 2).outputs.shape == (0, 2)


def test_feedback_follows_each_rewarded_step(image):
    firmware = Firmware(image, "sum")
    run = firmware.run(COUNTS[:5], 2, rewards=[1, -1, 0, 1, -1])
    assert run.outputs[:, 1].tolist() == [1, 3, 3, 2, 4]
    assert (run.feedback_cycles > 0).tolist() == [True, False, True, True, False]
    assert run.cycles_by_symbol["sum_feedback"] == run.feedback_cycles.sum()
    assert firmware.feedback(1) == run.feedback_cycles[0]
    assert firmware.run(COUNTS[:1], 2).outputs[0, 1] == 6


def test_state_can_be_saved_restored_and_reset(image):
    firmware = Firmware(image, "sum")
    first = firmware.run(COUNTS, 2).outputs
    saved, second = firmware.state, firmware.run(COUNTS, 2).outputs
    firmware.state = saved
    assert np.array_equal(firmware.run(COUNTS, 2).outputs, second)
    firmware.reset()
    assert np.array_equal(firmware.run(COUNTS, 2).outputs, first)


def test_uninitialised_memory_reads_as_junk_in_every_bin(image):
    run = Firmware(image, "careless").run(np.array([[0, -300], [0, 7]], np.int16), 4)
    assert run.outputs.tolist() == [[JUNK, JUNK, JUNK, -300], [JUNK, JUNK, JUNK, 7]]
    assert 100 <= run.stack_bytes <= 128


def test_overrunning_a_buffer_is_a_fault(image):
    with pytest.raises(Fault, match=r"sum_step.* reads"):
        Firmware(image, "sum").run(COUNTS[:, :2], 2)
    with pytest.raises(Fault, match=r"sum_step.* writes"):
        Firmware(image, "sum").run(COUNTS, 1)


def test_bad_arguments_are_refused(image):
    firmware = Firmware(image, "careless")
    with pytest.raises(InputError, match="uint8 or int16, not float64"):
        firmware.run(np.zeros((2, 2)), 4)
    with pytest.raises(InputError, match="1 rewards do not match 40 bins"):
        firmware.run(COUNTS, 4, rewards=[1])
    with pytest.raises(InputError, match="no symbol 'careless_feedback'"):
        firmware.run(COUNTS[:1], 4, rewards=[1])
    with pytest.raises(InputError, match="8 bytes, not 3"):
        firmware.state = b"abc"
