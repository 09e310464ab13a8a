"""The Wiener and Kalman filters, fitted in closed form on sums of 50 ms."""

from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from implantc.console import progress
from implantc.decoders.base import Task
from implantc.decoders.layers import append_layers, causal, delayed, while_held
from implantc.decoders.stepped import SteppedDecoder
from implantc.decoders.trainer import Trainer
from implantc.errors import InputError
from implantc.importers.from_torch.copies import numbers
from implantc.ir.graph_builder import GraphBuilder, floats
from implantc.limits import check_limit
from implantc.training import Recipe
from implantc.training.windows import targets_of

MAX_REGRESSORS = 16_384  # their covariance takes 2 GB
BLOCK_VALUES = 4_000_000
RIDGES = (1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)  # for inputs of unit variance
# Added to the Kalman filter's noise variances. Labels that change only where they are missing, as
# classes between trials do, would else give it no process noise, and it would ignore its input.
CHANNEL_NOISE_FLOORS = (1e-3, 0.03, 0.3)
PROCESS_NOISE_FLOORS = (0.0, 0.003, 0.03)
RICCATI_STEPS = 300
SETTLING_STEPS = 40


class LinearFilter(SteppedDecoder):
    def solutions(self, trainer: Trainer) -> Iterator[dict[str, Tensor]]:
        """Yield candidate weights, by name, of which validation picks one."""
        raise NotImplementedError

    def recipe(self) -> Recipe:
        """Only says how validation is cut into windows."""
        return Recipe(warm_up_ms=self.settings.get("taps", SETTLING_STEPS) * self.step_ms)

    @torch.no_grad()
    def learn(self, trainer: Trainer) -> None:
        def validated(weights: dict[str, Tensor]) -> float:
            self.load_state_dict(weights, strict=False)
            return trainer.score(self, self.recipe(), trainer.validation)

        start = {name: weight.clone() for name, weight in self.named_parameters()}
        self.load_state_dict(max([*self.solutions(trainer), start], key=validated), strict=False)

    def examples(self, trainer: Trainer, context: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield runs of scaled sums, each with the mean scaled label over the bins that hold it.

        A long run is cut up. Each piece then repeats `context` steps, with NaN for their labels.
        """
        piece = self.summed * max(
            1, BLOCK_VALUES // (self.task.channels * max(context, self.summed))
        )
        labelled = False
        for recording in trainer.train:
            labels = torch.tensor(targets_of(recording, trainer.lag_bins))
            for first, stop in recording.segments():
                for start in range(first, stop - self.summed + 1, piece):
                    begin = max(first, start - context * self.summed)
                    end = min(start + piece, stop - (stop - first) % self.summed)
                    inputs = torch.tensor(recording.inputs[None, begin:end]).double()
                    sums = self.scaled_sums(inputs)[0]
                    scores = self._held_scores(labels[begin:stop], len(sums))
                    scores[: (start - begin) // self.summed] = torch.nan
                    labelled |= bool(_complete(scores).any())
                    yield sums, scores
        if not labelled:
            raise InputError(
                f"The training part of {trainer.train[-1].name} has no whole step of "
                f"{self.summed} bins with every output labelled. Choose another decoder."
            )

    def _held_scores(self, labels: Tensor, steps: int) -> Tensor:
        labels = labels[: (steps + 1) * self.summed].double()
        if self.task.classifier:
            labels = (labels == torch.arange(self.task.outputs)) + 0 * labels  # NaN stays NaN
        scaling = self.output_scaling
        scores = (labels - scaling.mean) / scaling.deviation.clamp(min=1e-30)
        return while_held(scores[None], self.summed, steps)[0].nanmean(1)


def _complete(rows: Tensor) -> Tensor:
    return ~rows.isnan().any(1)


class _Regression:
    """Mean products of regressors x and targets y, over the rows in which nothing is NaN."""

    def __init__(self, regressors: int, targets: int) -> None:
        self.xx = torch.zeros(regressors, regressors, dtype=torch.float64)
        self.yx = torch.zeros(targets, regressors, dtype=torch.float64)
        self.rows = 0

    def add(self, x: Tensor, y: Tensor) -> None:
        known = _complete(x) & _complete(y)
        x, y = x[known], y[known]
        self.xx.addmm_(x.T, x)
        self.yx.addmm_(y.T, x)
        self.rows += len(x)

    def solve(self, ridge: float, prior: Tensor | None = None) -> Tensor:
        """The W of least mean |y - W x|^2 + ridge |W - prior|^2."""
        penalty = ridge * max(self.rows, 1)
        normal = self.xx.clone()
        normal.diagonal().add_(penalty)
        moments = self.yx if prior is None else self.yx + penalty * prior
        return torch.cholesky_solve(moments.T, torch.linalg.cholesky(normal)).T


class Wiener(LinearFilter):
    """Ridge regression on the latest sums. Fine-tuning shrinks towards the earlier weights."""

    defaults: ClassVar = {"taps": 10, "step_ms": 50.0}

    def __init__(self, task: Task, **settings: float) -> None:
        super().__init__(task, **settings)
        regressors = self.size("taps") * task.channels
        check_limit("taps times channels", regressors, MAX_REGRESSORS, "Use fewer taps.")
        self.taps = nn.Conv1d(task.channels, task.outputs, self.size("taps"))
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def steps(self, sums: Tensor) -> Tensor:
        return causal(self.taps, sums)

    def describe_step(self, builder: GraphBuilder, sums: str) -> str:
        return append_layers(builder, self, sums, "taps")

    def solutions(self, trainer: Trainer) -> Iterator[dict[str, Tensor]]:
        kernel, taps = self.taps.weight, self.size("taps")
        prior = torch.column_stack([kernel.flatten(1), self.taps.get_parameter("bias")]).double()
        regression = _Regression(prior.shape[1], len(prior))
        steps = sum(recording.bins for recording in trainer.train) / self.summed
        with progress(trainer.description, 2) as advance:
            for sums, scores in self.examples(trainer, context=taps):
                history = functional.pad(sums, (0, 0, taps - 1, 0)).unfold(0, taps, 1).flatten(1)
                regression.add(functional.pad(history, (0, 1), value=1.0), scores)
                advance(len(sums) / steps)
            for ridge in RIDGES:
                weight, bias = regression.solve(ridge, prior).tensor_split([-1], dim=1)
                yield {"taps.weight": weight.reshape(kernel.shape), "taps.bias": bias[:, 0]}
                advance(1 / len(RIDGES))


class Kalman(LinearFilter):
    """The steady-state filter of x' = A x + w and z = H x + q, for scaled sums z.

    The state x is the behaviour and its change since the last step. Once the gain K has settled,
    a step is x' = (A - K H A) x + K z.
    """

    defaults: ClassVar = {"step_ms": 50.0}

    def __init__(self, task: Task, **settings: float) -> None:
        super().__init__(task, **settings)
        states = 2 * task.outputs
        self.gain = nn.Parameter(torch.zeros(states, task.channels))
        self.transition = nn.Parameter(torch.zeros(states, states))
        self.offset = nn.Parameter(torch.zeros(task.outputs))

    def steps(self, sums: Tensor) -> Tensor:
        """Each round doubles the number of past steps that every state has taken in."""
        states, transition, span = sums @ self.gain.T, self.transition.T, 1
        while span < sums.shape[1]:
            states = states + delayed(states, span) @ transition
            span, transition = 2 * span, transition @ transition
        return states[..., : self.task.outputs] + self.offset

    def describe_step(self, builder: GraphBuilder, sums: str) -> str:
        builder.layer = "kalman"
        state = builder.state(floats(0, len(self.gain)), period=self.summed)
        observed = builder.linear(sums, numbers(self.gain), name="observed")
        predicted = builder.linear(state, numbers(self.transition), name="predicted")
        estimate = builder.add(observed, predicted, "estimate")
        builder.set_next(state, estimate)
        behaviour = builder.gather(estimate, range(self.task.outputs), "behaviour")
        return builder.add(behaviour, numbers(self.offset))

    def solutions(self, trainer: Trainer) -> Iterator[dict[str, Tensor]]:
        examples = list(self.examples(trainer, context=1))
        offset = torch.cat([scores for _, scores in examples]).nanmean(0)
        runs = [(sums, _with_change(scores - offset)) for sums, scores in examples]
        transition, process_noise = _fitted([(x[:-1], x[1:]) for _, x in runs])
        tuning, channel_noise = _fitted([(x, sums) for sums, x in runs])
        identity = torch.eye(len(transition)).double()
        for floor in CHANNEL_NOISE_FLOORS:
            noise = channel_noise + floor * torch.eye(len(channel_noise))
            weighted = torch.linalg.solve(noise, tuning).T  # H' Q^-1
            for drift in PROCESS_NOISE_FLOORS:
                settled = _covariance(
                    transition, process_noise + drift * identity, weighted @ tuning
                )
                gain = settled @ weighted
                closed_loop = (identity - gain @ tuning) @ transition
                yield {"gain": gain, "transition": closed_loop, "offset": offset}


def _covariance(transition: Tensor, noise: Tensor, information: Tensor) -> Tensor:
    """The settled covariance of the estimate, in a form that inverts nothing channels wide."""
    covariance, identity = noise, torch.eye(len(noise))
    for _ in range(RICCATI_STEPS):
        prior = transition @ covariance @ transition.T + noise
        covariance = torch.linalg.solve(identity + prior @ information, prior)
    return covariance


def _with_change(behaviour: Tensor) -> Tensor:
    """The change is taken as zero where the label before is missing."""
    return torch.column_stack(
        [behaviour, behaviour.diff(dim=0, prepend=behaviour[:1]).nan_to_num()]
    )


def _fitted(pairs: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Regress y on x, and return the weights and the covariance of what they leave."""
    x, y = (torch.cat(side) for side in zip(*pairs, strict=True))
    regression = _Regression(x.shape[1], y.shape[1])
    regression.add(x, y)
    weights = regression.solve(1e-6)
    residuals = y - x @ weights.T
    residuals = residuals[_complete(residuals)]
    if not len(residuals):  # no two labels are adjacent, so the past says nothing
        return weights, torch.eye(y.shape[1]).double()
    return weights, residuals.T @ residuals / len(residuals)
