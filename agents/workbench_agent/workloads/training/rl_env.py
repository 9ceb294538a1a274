"""An environment with the spaces and episode length of PyBullet's HalfCheetah, and no physics.

Simulation is not timed, so these shapes are all of the original that reaches a rate.
"""

from typing import Any, TypeAlias

import gymnasium
import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.float32]
OBSERVATIONS = 26
ACTIONS = 6
EPISODE_STEPS = 1000


class Cheetah(gymnasium.Env[Vector, Vector]):
    """The actions push a damped state, and the reward is its first component less their cost."""

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (OBSERVATIONS,))
        self.action_space = gymnasium.spaces.Box(-1, 1, (ACTIONS,))
        self._coupling = np.random.default_rng(0).normal(0, 0.1, (OBSERVATIONS, ACTIONS))
        self._state = np.zeros(OBSERVATIONS)
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Vector, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._steps = self.np_random.normal(0, 0.1, OBSERVATIONS), 0
        return self._state.astype(np.float32), {}

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        self._state = 0.9 * self._state + self._coupling @ action
        self._steps += 1
        reward = float(self._state[0] - 0.1 * np.square(action).mean())
        return self._state.astype(np.float32), reward, False, self._steps == EPISODE_STEPS, {}
