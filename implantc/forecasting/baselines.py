"""What a forecaster has to beat: ridge regression from the same history, and a hold of it."""

from collections.abc import Callable

import torch
from torch import Tensor

from implantc.forecasting.steps import Steps
from implantc.training.ridge import ridge_solutions

PENALTIES = torch.logspace(0, 6, 13)
MOST_WINDOWS, MOST_VALUES = 40_000, 60_000_000  # the latter are windows x regressors
MOST_FORMED_REGRESSORS = 4_096


def _examples(steps: Steps) -> tuple[Tensor, Tensor]:
    """Flat histories, and the behaviour from the history's last step on."""
    regressors = steps.history * steps.known.neurons
    windows = steps.spread(min(MOST_WINDOWS, MOST_VALUES // regressors))
    behaviour = steps.behaviour(windows)[:, steps.history - 1 :]
    return steps.past(windows).flatten(1), behaviour


def _gram(inputs: Tensor) -> Callable[[Tensor], Tensor]:
    """Multiplication by X'X, which is quicker to form once only where it is small."""
    if inputs.shape[1] <= MOST_FORMED_REGRESSORS:
        return (inputs.T @ inputs).matmul
    return lambda weights: inputs.T @ (inputs @ weights)


class Ridge:
    """Each horizon has its own weights, and its own penalty, chosen on the validation part.

    All share one covariance of the inputs, and take their moments from the labelled windows.
    """

    def __init__(self, train: Steps, validation: Steps) -> None:
        inputs, targets = _examples(train)
        labelled = (~targets.isnan()).float().mean(0).clamp(min=1e-9)
        moments = inputs.T @ (targets.nan_to_num() / labelled).flatten(1)
        options = ridge_solutions(_gram(inputs), moments, PENALTIES)
        checked, truth = _examples(validation)
        errors = [
            ((checked @ each).view_as(truth) - truth).square().nansum((0, 2)) for each in options
        ]
        options = options.unflatten(2, targets.shape[1:])  # penalty, regressor, horizon, output
        self.weights = options[torch.stack(errors).argmin(0), :, torch.arange(targets.shape[1])]

    def forecasts(self, past: Tensor) -> dict[str, Tensor]:
        """The ridge forecast, and the value decoded for the history's last step, held."""
        outputs = torch.einsum("wr,hro->who", past.flatten(1), self.weights)
        return {"ridge": outputs[:, 1:], "hold": outputs[:, :1].expand_as(outputs[:, 1:])}
