"""A variant of a core takes one description and its timing rules."""

from dataclasses import replace

import implantc
from implantc.simulator.cores.instruction import Kind
from implantc.simulator.cores.timing import TIMINGS
from implantc.simulator.cores.timing.cortex_m import CortexM0Plus
from implantc.targets.cores import CORES, CORTEX_M0PLUS

SMALL_MULTIPLIER = replace(
    CORTEX_M0PLUS,
    name="cortex-m0plus-small",
    title="Cortex-M0+ with the small multiplier",
    timing_note="A multiplication takes 32 cycles.",
)


class SlowMultiplies(CortexM0Plus):
    def cycles(self, instruction, before):
        return super().cycles(instruction, before) + 31 * (instruction.kind is Kind.MULTIPLY)


def test_a_variant_builds_and_is_timed_by_its_own_rules(monkeypatch, tmp_path):
    monkeypatch.setitem(CORES, SMALL_MULTIPLIER.name, SMALL_MULTIPLIER)
    monkeypatch.setitem(TIMINGS, SMALL_MULTIPLIER, SlowMultiplies())
    target = tmp_path / "small.toml"
    target.write_text('base = "stm32l053"\ncore = "cortex-m0plus-small"\n')
    recording = implantc.synthetic_reaching(seconds=20.0, channels=12, bin_ms=20.0)
    model = implantc.train(recording, "wiener")

    usual = implantc.compile(model, recording, target="stm32l053").report
    implantc.compile(model, recording, target=target).save(tmp_path / "build")
    report = implantc.load_build(tmp_path / "build").report

    assert report.target.core == "cortex-m0plus-small"
    assert report.target.timing.startswith(SMALL_MULTIPLIER.timing_note)
    assert report.verified.steps > 0
    assert report.verified.mismatches == 0
    assert report.cycles.instructions == usual.cycles.instructions
    assert usual.cycles.max < report.cycles.max <= report.cycles.bound
    assert SMALL_MULTIPLIER.title in (tmp_path / "build" / "report.html").read_text()
