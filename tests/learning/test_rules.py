from dataclasses import replace

import numpy as np
import pytest

from implantc.firmware_gen import link
from implantc.learning.rules import RULES, FloatPupil
from implantc.recordings import from_arrays
from implantc.simulator.cores import Firmware, load_image
from implantc.simulator.executors import Executor
from implantc.simulator.teaching import Pupil
from implantc.targets.cores import CORTEX_M0PLUS, CORTEX_M4, IBEX_SMALL
from tests.engines import assert_engines_agree
from tests.host import sources_of
from tests.learning.lessons import rule_and_lessons, tuned

ONLINE = [name for name, rule in RULES.items() if not rule.tutor]


@pytest.mark.parametrize("name", [*ONLINE, "agrel-transfer"])
def test_every_engine_learns_the_same_bits(name):
    rule, lessons = rule_and_lessons(name, tuned(7, 3, 400), units=9, wrong=0.2, withheld=0.2)
    lessons.inputs[50], lessons.inputs[51] = 255, 0
    actions = Pupil(rule.program).play(lessons)
    outputs = assert_engines_agree(rule.program, lessons.inputs, lessons.rewards(actions))
    np.testing.assert_array_equal(outputs[:, 0], actions)
    assert len(set(actions)) == 3


@pytest.mark.parametrize("core", [CORTEX_M0PLUS, IBEX_SMALL])
def test_the_default_rule_agrees_on_other_cores_with_wide_counts_and_short_bins(core):
    rule, lessons = rule_and_lessons("adaptive", tuned(5, 2, 200, rate=400, bin_ms=20))
    lessons.inputs[100] = 32767
    rewards = lessons.rewards(Pupil(rule.program).play(lessons))
    assert_engines_agree(rule.program, lessons.inputs, rewards, core=core)


def test_banditron_follows_the_published_equations():
    rule, lessons = rule_and_lessons("banditron", tuned(bins=300), wrong=0.1, withheld=0.3)
    weights, expected = np.zeros((4, 12)), []
    for counts, label, wrong in zip(lessons.inputs, lessons.taught, lessons.wrong, strict=True):
        expected.append(best := np.argmax(weights @ counts))
        if label >= 0:  # 300 bins are too few for an exploration
            weights[best] += counts * (((best == label) != wrong) / (1 - 0.75e-4) - 1)
    np.testing.assert_array_equal(FloatPupil(rule).play(lessons), expected)


def test_q_learning_takes_the_gradient_step_that_torch_takes():
    import torch

    rule, lessons = rule_and_lessons("q-learning", tuned(bins=200), units=16)
    pupil, layers = FloatPupil(rule), ("first", "second", "readout")
    matrices = [torch.tensor(pupil.state[name], requires_grad=True) for name in layers]
    (action,) = pupil.play(lessons[:1])
    values = torch.tensor((lessons.inputs[0] - rule.problem.statistics.offset) * rule.gains)
    for matrix in matrices:
        values = matrix[:, :-1] @ values + matrix[:, -1]
        values = values if matrix is matrices[-1] else values.relu()
    target = (1 if action == lessons.labels[0] else -1) + 0.1 * values.max().detach()
    (0.5 * (target - values[action]) ** 2).backward()
    for name, matrix in zip(layers, matrices, strict=True):
        stepped = matrix - 2.0**-rule.rate_bits * matrix.grad
        assert matrix.grad.any()
        np.testing.assert_allclose(pupil.state[name], stepped.detach(), atol=1e-12)


@pytest.mark.parametrize("name", ["adaptive", "agrel", "hrl", "q-learning"])
def test_fixed_point_weights_move_as_the_float_ones_do(name):
    rule, lessons = rule_and_lessons(name, tuned(bins=200), seed=1)
    # Three lessons, once the running statistics have settled: the rules are chaotic beyond that.
    opening = replace(lessons, withheld=np.arange(200) < 30)[:33]
    fixed, floating = Pupil(rule.program), FloatPupil(rule)
    np.testing.assert_array_equal(fixed.play(opening)[30:], floating.play(opening)[30:])
    values, state = rule.values(fixed.state), floating.state
    if name == "adaptive":  # in fixed point, scores are relative to the first action's
        state = {"readout": (state["readout"][1:] - state["readout"][0])[:, :-1]}
    tolerance = 0.3 if name == "q-learning" else 0.1  # its steps are of one or two last bits
    for key in state.keys() - {"generator"}:
        start = 0 if name == "adaptive" else rule.initial[key]
        assert np.linalg.norm(values[key] - state[key]) < tolerance * np.linalg.norm(
            state[key] - start
        )


def test_float_and_fixed_point_explore_in_the_same_bins():
    rule, lessons = rule_and_lessons("banditron", tuned(2, bins=1000), withheld=1)
    long = lessons[np.arange(200_000) % 1000]
    actions = Pupil(rule.program).play(long)
    np.testing.assert_array_equal(FloatPupil(rule).play(long), actions)
    assert 5 <= np.count_nonzero(actions) <= 30  # 1e-4 of the bins, less those that draw action 0


@pytest.mark.parametrize("name", ONLINE)
def test_a_million_updates_neither_overflow_nor_stall(name):
    rule, lessons = rule_and_lessons(name, tuned(8, bins=20_000, hold=25), units=24, wrong=0.1)
    pupil, half = Pupil(rule.program), lessons[np.arange(500_000) % len(lessons)]
    pupil.play(half)
    restored = Pupil(rule.program)
    restored.state = pupil.state
    np.testing.assert_array_equal(restored.play(lessons), pupil.play(lessons))
    pupil.play(half)

    for register in rule.program.registers:
        values = pupil.state[register.name]
        assert register.low <= values.min() <= values.max() <= register.high
    relabelled = replace(lessons, labels=(lessons.labels + 1) % 4)
    finals = []
    for each in (pupil, Pupil(rule.program)):
        each.play(relabelled[np.arange(40_000) % len(lessons)])
        finals.append(relabelled.accuracy(each.play(relabelled)))
    veteran, beginner = finals
    assert veteran > max(beginner - 0.05, 0.4)


def test_a_rewarded_exploration_costs_banditron_only_a_few_mistakes():
    rule, lessons = rule_and_lessons("banditron", tuned(8, bins=2000))
    for pupil in (Pupil(rule.program), FloatPupil(rule)):
        usual, before = lessons.accuracy(pupil.play(lessons)), pupil.state
        generator = rule.learned["generator"] if isinstance(pupil, Pupil) else "generator"
        pupil.state = before | {generator: np.array([exploring_seed(action=3)])}
        mistake = replace(lessons, wrong=np.ones(2000, bool))[lessons.labels == 0][:1]
        assert pupil.play(mistake)[0] == 3  # wrong, and rewarded all the same
        assert lessons.accuracy(pupil.play(lessons)) > usual - 0.05


def exploring_seed(action):
    """A generator state whose next two draws explore, and pick this one of four actions."""
    seeds = bits = np.arange(1, 200_000, dtype=np.uint32)
    draws = []
    for _ in range(2):
        bits = bits ^ (bits << 13)
        bits ^= bits >> 17
        bits ^= bits << 5
        draws.append(bits >> 17)
    return int(seeds[(draws[0] < 3) & (draws[1] >> 13 == action)][0])


def test_firmware_state_saved_halfway_continues_bit_for_bit():
    rule, lessons = rule_and_lessons("agrel", tuned(bins=1000), units=10, wrong=0.1)
    expected = Pupil(rule.program).play(lessons)
    rewards, core = lessons.rewards(expected), CORTEX_M4
    image = load_image(link(sources_of(rule.program), core), core)
    first, second = Firmware(image, "decoder"), Firmware(image, "decoder")
    first.run(lessons.inputs[:500], 1, rewards[:500])
    second.state = first.state
    outputs = second.run(lessons.inputs[500:], 1, rewards[500:]).outputs
    np.testing.assert_array_equal(outputs[:, 0], expected[500:])


def test_the_teacher_gives_the_rewards_that_a_caller_would():
    rule, lessons = rule_and_lessons("adaptive", tuned(bins=200), wrong=0.3, withheld=0.3)
    lessons.labels[::7] = -1
    executor, expected = Executor(rule.program), []
    for row in range(len(lessons)):
        expected.append(executor.run(lessons.inputs[row : row + 1]).outputs[0, 0])
        if lessons.labels[row] >= 0 and not lessons.withheld[row]:
            executor.call("feedback", (expected[-1] == lessons.labels[row]) != lessons.wrong[row])
    np.testing.assert_array_equal(Pupil(rule.program).play(lessons), expected)


def continuous(recording):
    scales = np.random.default_rng(0).lognormal(-8, 2, recording.channels)
    inputs = (recording.inputs + 1000.0) * scales
    return from_arrays(
        inputs, recording.labels, bin_ms=100, classes=recording.classes, features=True
    )


@pytest.mark.parametrize(
    "recording",
    [
        tuned(3, 2, depth=1, seed=2),
        tuned(40, 12, 6000),
        tuned(600, 3, rate=0.5, depth=0.25),
        tuned(rate=2000, depth=0.04),
        continuous(tuned()),
    ],
    ids=["3 channels", "12 actions", "600 channels", "large counts", "features"],
)
def test_the_default_rule_learns_other_shapes_and_ranges(recording):
    rule, lessons = rule_and_lessons("adaptive", recording, wrong=0.1)
    half = len(lessons) // 2
    for pupil in (Pupil(rule.program), FloatPupil(rule)):
        assert lessons[half:].accuracy(pupil.play(lessons)[half:]) > 0.9
