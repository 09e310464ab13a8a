"""Predicts a point's figures from the finished trials, with a Gaussian process.

Accuracy is modelled as merit = -log(best score + MARGIN - score), and costs as logarithms. Merit
weighs a loss of 0.03 beside the best score as much as a loss of 0.3 far below it, as users do.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from implantc.sweeps.fronts import COSTS, Figures
from implantc.sweeps.search.space import Point, Space

MARGIN = 0.03
# What one doubling along an axis is expected to add, before any trial has said otherwise, to
# (merit, log decoder power, log implant power, log flash, log latency, log share of the budget).
EXPECTED = {
    "units": (0.15, 0.45, 0.03, 0.45, 0.01, 0.3),
    "features": (0.15, 0.30, 0.02, 0.35, 0.01, 0.3),
    "taps": (0.10, 0.40, 0.01, 0.50, 0.01, 0.3),
    "step_ms": (-0.15, -0.45, -0.03, 0.00, 0.69, 0.0),
    "channels": (0.55, 0.20, 0.60, 0.20, 0.00, 0.4),
    "weight_bits": (0.03, 0.00, 0.00, 0.25, 0.00, 0.15),
    "sparsity": (-0.10, -0.10, -0.03, -0.25, 0.00, -0.2),  # a halving of the weights that are kept
    "sample_hz": (0.10, 0.55, 0.40, 0.00, 0.00, 0.65),
    "filter_order": (0.08, 0.50, 0.35, 0.03, 0.00, 0.55),  # a doubling of one more than it
    "front_end": (0.0,) * 6,  # each is KIND_RATIO times the last, and so far from it
}
KIND_RATIO = 8
# How far along each axis, in doublings, a trial still says much about its neighbours.
REACH = {"weight_bits": 4.0, "sparsity": 2.5}
USUAL_REACH = 2.0
# Variances in merit: of the overall level, a decoder's own level, each slope, the curvature that
# decoders share and that each has alone, a target's level, and the luck of one training.
LEVEL, DECODER, SLOPE, SHARED_CURVE, OWN_CURVE, TARGET, LUCK = 4, 0.4, 0.01, 0.03, 0.05, 0.3, 0.003


class Prediction(NamedTuple):
    merit: np.ndarray  # [points]
    merit_error: np.ndarray
    costs: np.ndarray  # [points, COSTS]
    budget: np.ndarray  # below 0 if within it
    budget_error: np.ndarray


class Surrogate:
    def __init__(self, space: Space, points: Sequence[Point], figures: Sequence[Figures]) -> None:
        self._space = space
        self._top = max(max(each.score or 0.0 for each in figures), 0.0) + MARGIN
        self._known = self._placed(points)
        observed = np.array([self.observed(each) for each in figures])
        residuals = observed - self._expected(self._known)
        self._level = residuals.mean(axis=0)
        self._residuals = residuals - self._level

    def observed(self, figures: Figures) -> list[float]:
        """The merit, the costs and the share of the budget, on the scales that are modelled."""
        gap = self._top - max(figures.score or 0.0, 0.0)
        return list(np.log([1 / gap, *(cost.of(figures) for cost in COSTS), figures.budget_used]))

    @property
    def least_merit(self) -> float:
        """That of a score of 0."""
        return -np.log(self._top)

    def _placed(self, points: Sequence[Point]) -> np.ndarray:
        """Each point's decoder, its target, and its doublings from the usual on each axis."""
        decoders, targets = list(self._space.settings), self._space.shared["target"]
        usual = {name: self._space.usual(name).choices for name in decoders}

        kinds = list(dict.fromkeys(each.front_end for each in self._space.variants))

        def size(axis: str, choices: Mapping[str, Any]) -> float:
            if axis not in choices:
                return 1
            if axis == "front_end":
                return KIND_RATIO ** kinds.index(choices[axis])
            value = choices[axis]
            return 1 / (1 - value) if axis == "sparsity" else value + (axis == "filter_order")

        def row(point: Point) -> list[float]:
            own, base = point.choices, usual[point.decoder]
            ratios = [size(axis, own) / size(axis, base) for axis in EXPECTED]
            return [decoders.index(point.decoder), targets.index(point.target), *np.log2(ratios)]

        return np.array([row(point) for point in points])

    def _expected(self, places: np.ndarray) -> np.ndarray:
        return places[:, 2:] @ np.array(list(EXPECTED.values()))

    def _covariance(self, left: np.ndarray, right: np.ndarray, *, by_target: bool) -> np.ndarray:
        """Between places whose last axes broadcast against each other."""
        same_decoder, same_target = left[..., 0] == right[..., 0], left[..., 1] == right[..., 1]
        reach = np.array([REACH.get(axis, USUAL_REACH) for axis in EXPECTED])
        near = np.exp(-0.5 * np.square((left[..., 2:] - right[..., 2:]) / reach).sum(axis=-1))
        slopes = SLOPE * (left[..., 2:] * right[..., 2:]).sum(axis=-1)
        shared = LEVEL + slopes + SHARED_CURVE * near + by_target * TARGET * same_target
        return shared + same_decoder * (DECODER + slopes + OWN_CURVE * near)

    def _posterior(self, places: np.ndarray, *, by_target: bool) -> tuple[np.ndarray, np.ndarray]:
        known = self._known
        among = self._covariance(known[:, None], known, by_target=by_target)
        across = self._covariance(known[:, None], places, by_target=by_target)
        weights = cho_solve(cho_factor(among + LUCK * np.eye(len(known))), across)
        means = self._expected(places) + self._level + weights.T @ self._residuals
        variance = self._covariance(places, places, by_target=by_target) - (weights * across).sum(0)
        return means, np.sqrt(np.maximum(variance, 1e-6))

    def predict(self, points: Sequence[Point]) -> Prediction:
        """One model gives the same bits on every target, so only its costs depend on that."""
        places = self._placed(points)
        merits, merit_error = self._posterior(places, by_target=False)
        costs, error = self._posterior(places, by_target=True)
        return Prediction(merits[:, 0], merit_error, costs[:, 1:-1], costs[:, -1], error)
