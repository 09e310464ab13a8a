"""The optimizers, the moments and the ridge solver, each against a plain reference."""

import numpy as np
import pytest
import torch

from implantc.training import moments as moments_module
from implantc.training import seeded
from implantc.training.moments import moments
from implantc.training.optimizers import AdamW, Smorms3
from implantc.training.ridge import ridge_solutions

GRADIENTS = np.random.default_rng(0).normal(0.2, 1, (30, 5))


@pytest.mark.parametrize("fused", [None, True])
def test_adamw_takes_the_steps_of_torchs_optimizer(fused):
    ours, theirs, unused = (torch.ones(5, requires_grad=True) for _ in range(3))
    optimizer = AdamW([ours, unused], memory=0.99, fused=fused)
    reference = torch.optim.AdamW([theirs], 0.1, (0.9, 0.99), weight_decay=0.2, fused=fused)
    for gradient in torch.tensor(GRADIENTS).float():
        ours.grad = theirs.grad = gradient
        optimizer.step(0.1, 0.2)
        reference.step()
    assert torch.equal(ours, theirs) and (unused == 1).all()


def test_smorms3_follows_its_equations():
    weight = torch.zeros(5, dtype=torch.float64, requires_grad=True)
    optimizer = Smorms3([weight], {weight: 0.5})
    w, m, g, g2 = 0, 1, 0, 0
    for gradient in GRADIENTS:
        weight.grad = torch.tensor(gradient)
        optimizer.step(0.2, 0)
        r = 1 / (m + 1)
        g, g2 = (1 - r) * g + r * gradient, (1 - r) * g2 + r * gradient**2
        x = g**2 / (g2 + 1e-16)
        m, w = 1 + m * (1 - x), w - gradient * np.minimum(0.1, x) / (np.sqrt(g2) + 1e-16)
    np.testing.assert_allclose(weight.detach(), w)


def test_moments_skip_nan_and_give_a_constant_no_variance(monkeypatch):
    monkeypatch.setattr(moments_module, "BLOCK_VALUES", 50)
    values = np.float32(np.random.default_rng(0).normal(size=(90, 4)) * [1, 9, 0, 1] + 1e6)
    values[::3, 1] = values[:, 3] = np.nan
    mean, variance = moments([values[:30], values[30:]])
    known = values[:, :3].astype(float)
    np.testing.assert_allclose(mean, [*np.nanmean(known, axis=0), 0], rtol=1e-12)
    np.testing.assert_allclose(variance, [*np.nanvar(known, axis=0), 0], rtol=1e-12)
    sums = known[:, 0].reshape(-1, 3).sum(1)
    np.testing.assert_allclose(np.ravel(moments([values[:, :1]], 3)), [mean[0], sums.var()])


@pytest.mark.parametrize("rows", [20, 300])
def test_one_run_of_iterations_solves_every_ridge_and_target(rows):
    with seeded(0):
        x, y = torch.randn(rows, 40) + torch.randn(rows, 1), torch.randn(rows, 3)
    products, penalties = x.T @ (y * torch.tensor([1e-6, 1e6, 0])), torch.tensor([30, 1, 1e3, 1e8])
    found = ridge_solutions(lambda v: x.T @ (x @ v), products, penalties)
    exact = torch.linalg.solve(x.T @ x + penalties[:, None, None] * torch.eye(40), products)
    assert ((found - exact).norm(dim=1) <= 0.01 * exact.norm(dim=1)).all()
