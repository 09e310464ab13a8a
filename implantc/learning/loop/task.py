"""The centre-out cursor task of NeuroBench's closed-loop benchmark, as a Gymnasium environment."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from implantc.learning.loop.neurons import Population, unit_vectors
from implantc.recordings.reading import check_bin_width

TARGET_DISTANCE, TARGET_RADIUS = 8.0, 2.5
TOP_SPEED = 20.0  # that the user intends, in units a second
HOLD_MS, TIMEOUT_MS = 500, 3000
SPEED_LIMIT = 10 * TOP_SPEED  # of the action space, on each axis


class CursorTask(gymnasium.Env):
    """An episode is one trial, from rest at the origin to a target in a random direction.

    The observation is a bin of spike counts, and the action is the cursor's velocity in units a
    second. The reward is 1 when the cursor has stayed in the target for 0.5 s, which ends the
    trial; after 3 s it is truncated. `info` has the position, target, intended velocity and
    whether the cursor is inside. Assign to `population` to change the neurons at any time.
    """

    def __init__(self, population: Population | None = None, bin_ms: float = 10.0) -> None:
        check_bin_width(bin_ms)
        self.population, self.bin_ms = population or Population.drawn(), bin_ms
        size, most = len(self.population), self.population.ticks(bin_ms)
        self.observation_space = spaces.Box(0, most, (size,), np.int32)
        self.action_space = spaces.Box(-SPEED_LIMIT, SPEED_LIMIT, (2,), np.float64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._target = TARGET_DISTANCE * unit_vectors(self.np_random.uniform(0, 2 * np.pi, ()))
        self._position = np.zeros(2)
        self._bins = self._bins_inside = 0
        return self._observe(np.zeros(2))

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        velocity = np.minimum(np.maximum(action, -SPEED_LIMIT), SPEED_LIMIT)
        self._position = self._position + velocity * (self.bin_ms / 1000)
        counts, info = self._observe(velocity)
        self._bins += 1
        self._bins_inside = self._bins_inside + 1 if info["inside"] else 0
        succeeded = self._bins_inside * self.bin_ms >= HOLD_MS
        timed_out = not succeeded and self._bins * self.bin_ms >= TIMEOUT_MS
        return counts, float(succeeded), succeeded, timed_out, info

    def _observe(self, velocity: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """The user slows down near the target, and the neurons encode what the cursor lacks."""
        gap = self._target - self._position
        distance = math.hypot(*gap)
        speed = TOP_SPEED * min(1, math.sqrt(distance / (2 * TARGET_RADIUS)))
        intended = gap * (speed / distance if distance else 0)
        effort = (intended - velocity) / TOP_SPEED
        return self.population.counts(effort, self.bin_ms, self.np_random), {
            "position": self._position,
            "target": self._target.copy(),
            "intended": intended,
            "inside": distance < TARGET_RADIUS,
        }
