from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx

import implantc
from implantc.forecasting import fits
from implantc.forecasting.baselines import PENALTIES, Ridge
from implantc.forecasting.diffusion import Diffusion
from implantc.training import seeded
from tests.forecasting.conftest import circling

BRIEF = {"effort": 0.002, "history_ms": 250, "diffusion": False}


def scrambled_from(recording, first):
    inputs, labels = recording.inputs.copy(), recording.labels.copy()
    inputs[first:], labels[first:] = inputs[first:][::-1] + 3, -5 * labels[first:]
    return replace(recording, inputs=inputs, labels=labels)


@pytest.mark.parametrize("samples", [0, 1])
def test_nothing_after_the_history_and_no_label_reaches_the_model(joint, days, samples):
    part = days[1].part(0, 24)
    changed = replace(scrambled_from(part, 13), labels=np.zeros_like(part.labels))
    before, after = (joint.forecaster.predict(each, samples) for each in (part, changed))
    same = before.last_steps < 13
    for first, second in zip(before[1:], after[1:], strict=True):
        equal = (first == second).all(axis=(-1, -2)).reshape(-1)
        assert equal.tolist() == same.tolist()


def test_the_test_part_does_not_reach_training():
    recording = circling(3, bins=400)
    pair = (recording, scrambled_from(recording, 300))
    first, second = (implantc.forecast(each, **BRIEF).forecaster for each in pair)
    assert first.digest == second.digest


def test_one_model_forecasts_recordings_of_different_widths(joint):
    for result in joint.report.recordings:
        assert [row.ms for row in result.horizons] == list(range(50, 501, 50))
        assert all(row.forecaster > 0.8 and row.activity > 0.3 for row in result.horizons)
        # Half a turn later the held value is the truth's opposite: R2 = 1 - 4.
        assert result.horizons[-1].hold == approx(-3, abs=0.3)


def test_a_part_of_one_of_two_namesakes_is_not_given_the_others_embedding(joint, days):
    known = joint.forecaster.known[1]
    twins = replace(joint.forecaster, known=(replace(known, digest="another"), known))
    assert twins.index_of(days[1]) == 1
    with pytest.raises(implantc.InputError, match="2 recordings named day2"):
        twins.predict(days[1].part(0, 30))


def test_occlusion_is_the_forecast_with_every_other_neuron_at_its_mean(joint, days):
    test, found = joint.forecaster.steps(days[1].split().test, 1), joint.report.recordings[1]
    windows = test.spread(30)
    shown = test.past(windows) * (torch.arange(8) == 5)
    forecast = joint.forecaster.module.run(shown, 1, 2)[1][:, test.history + 1, 0]
    expected = np.corrcoef(forecast, test.truth(windows)[:, 1, 0])[0, 1]
    assert found.occlusion.correlation[5][0] == approx(expected, abs=1e-3)


def test_reported_scores_are_those_of_the_public_forecast(joint, days):
    test = days[1].split().test
    forecast = joint.forecaster.predict(test)
    truth, guess = test.labels[forecast.last_steps[:-5] + 5], forecast.behaviour[:-5, 4]
    r2 = 1 - ((guess - truth) ** 2).mean(0) / truth.var(0)
    assert joint.report.horizons[4].forecaster == approx(r2.mean(), abs=1e-4)


@pytest.mark.parametrize("formed", [0, 4096])
def test_ridge_solves_the_normal_equations(joint, days, formed, monkeypatch):
    monkeypatch.setattr("implantc.forecasting.baselines.MOST_FORMED_REGRESSORS", formed)
    train, validation, _ = (joint.forecaster.steps(each, 1) for each in days[1].split())
    windows = torch.arange(len(train))
    x, y = train.past(windows).flatten(1).double(), train.behaviour(windows)[:, 4].double()
    solutions = [torch.linalg.solve(x.T @ x + p * torch.eye(40), x.T @ y) for p in PENALTIES]
    found = Ridge(train, validation).weights[0]
    assert min((found - each).abs().max() for each in solutions) < 1e-4


def test_sampling_recovers_the_spread_of_white_data():
    """With no correction, the denoiser is the exact one for standard normal data."""

    class Silent(torch.nn.Module):
        def forward(self, activity, behaviour, *_):
            return torch.zeros_like(activity), torch.zeros_like(behaviour)

    with seeded(0):
        module = Diffusion(Silent(), 2, 4, 1, diffuses=True)
        activity, _ = module._reverse(torch.zeros(1, 2000, 2, 3), torch.tensor([0]), 1, 50)
    assert (activity.mean(), activity.std()) == approx((0, 1), abs=0.06)


def test_padding_is_masked_from_the_loss(joint, days):
    data = [joint.forecaster.steps(each, index) for index, each in enumerate(days)]
    module = joint.forecaster.loaded_module()
    module.loss(*fits.draw(data, 8, shuffle=False)).backward()
    own = module.network.embeddings
    for table, used in [(own.neurons_out, 8), (own.outputs_out, 2), (own.neurons_in, 8)]:
        assert table.grad[1, :used].all() and not table.grad[1, used:].any()


def test_shuffling_gives_each_window_its_own_order(joint, days):
    steps = joint.forecaster.steps(days[1], 1)
    steps.activity = lambda windows: torch.arange(8.0).repeat(len(windows), 15, 1)
    orders = fits.draw([steps], 6, shuffle=True)[0][0, :, 5:7, :8]
    assert (orders == orders[:, :1]).all() and (orders.sort().values == torch.arange(8)).all()
    assert len(orders[:, 0].unique(dim=0)) > 1


def test_windows_do_not_cross_a_reset(joint, days):
    steps = joint.forecaster.steps(replace(days[1].part(0, 20), resets=np.array([8])), 1)
    assert steps.nows.tolist() == [4, 5, 6, 7, *range(12, 20)]
    assert steps.truth(torch.tensor([1]))[0, :, 0].isnan().tolist() == [False] * 2 + [True] * 8


def test_a_few_trials_fit_the_embedding_alone(joint):
    adapted = implantc.forecast(
        circling(4, channels=14), start_from=joint.forecaster, trials=4, effort=0.15
    )
    assert adapted.report.adaptation.fitted_ms == 12_000
    assert adapted.report.horizons[1].forecaster > 0.7
    for name, values in adapted.forecaster.weights.items():
        assert np.array_equal(values, joint.forecaster.weights[name]) == name.startswith("unet")


def test_no_trials_find_the_nearest_recording_without_labels(joint, days):
    later = replace(circling(1, channels=11, outputs=3), name="later", inputs=days[0].inputs + 1)
    assert fits.nearest(joint.forecaster, replace(later, labels=None), [0, 1]) == 0
    assert fits.nearest(joint.forecaster, replace(days[1], labels=None), [0, 1]) == 1
    adapted = implantc.forecast(later, start_from=joint.forecaster, trials=0)
    assert adapted.report.adaptation.nearest == "day1"
    assert adapted.report.horizons[1].forecaster > 0.8


def test_the_papers_size_runs_on_an_odd_number_of_steps(joint):
    activity, behaviour = (
        replace(joint.forecaster, size="paper").new_module().run(torch.zeros(2, 5, 8), 1, 2)
    )
    assert (activity.shape, behaviour.shape) == ((2, 10, 8), (2, 15, 2))
