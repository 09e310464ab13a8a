"""Translating hot traces changes no result, count or fault."""

import numpy as np
import pytest

from implantc.firmware_gen import link
from implantc.simulator.cores import Fault, Firmware, load_image, native
from implantc.simulator.cores.engine.operations import Op
from implantc.simulator.cores.machine import Machine
from implantc.targets.cores import CORTEX_M0PLUS, CORTEX_M4, CORTEX_M55, CV32E40P
from implantc.targets.flash import Flash
from tests.cores.toolchains import assemble
from tests.firmware.running import sources_of
from tests.workloads import workload_inputs, workload_program


def translate_after(monkeypatch, runs):
    monkeypatch.setattr(native, "HOT_RUNS", runs)
    monkeypatch.setattr(native, "REVIEW_CYCLES", 0)


@pytest.mark.parametrize(
    ("name", "core", "flash"),
    [
        ("lif", CORTEX_M4, Flash(3, 16, True, 2048, 256)),
        ("gru", CORTEX_M55, Flash()),
        ("lif", CORTEX_M0PLUS, Flash()),
        ("mlp", CV32E40P, Flash()),
    ],
)
def test_a_decoder_runs_alike(name, core, flash, monkeypatch):
    image = load_image(link(sources_of(workload_program(name), core), core), core, flash)
    inputs = workload_inputs()[:300].astype(np.uint8)
    interpreted = Firmware(image, "decoder").run(inputs, 2)
    translate_after(monkeypatch, 200)
    firmware = Firmware(image, "decoder")
    np.testing.assert_equal(vars(firmware.run(inputs, 2)), vars(interpreted))
    assert Op.TRANSLATED in firmware._machine._table.rows["op"]


@pytest.mark.parametrize(
    ("skew", "step", "count", "message"),
    [(0, 4, 17, "outside its sections"), (2, 4, 9, "misaligned"), (0, 0, 0, "has not returned")],
)
def test_translated_code_still_faults(skew, step, count, message, monkeypatch):
    translate_after(monkeypatch, 2)
    loop = "1: str r2, [r0]; add r0, r1; subs r2, #1; bne 1b; bx lr"
    machine = Machine(image := assemble({"f": loop}, CORTEX_M0PLUS), cycle_limit=10_000)
    function, buffer = image.symbols["f"].address, machine.allocate(64)
    machine.call(machine.prepare(function, [buffer, 4, 16]))
    assert Op.TRANSLATED in machine._table.rows["op"]
    with pytest.raises(Fault, match=message):
        machine.call(machine.prepare(function, [buffer, step + skew, count]))
