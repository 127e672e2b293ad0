"""Gymnasium environments as simulators."""

import copy
import math
import threading
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from nearsight.core.aliases import State
from nearsight.core.errors import InputError
from nearsight.core.masked_states import MaskReader
from nearsight.core.simulator import Simulator
from nearsight.environments.gym_copies import Copier, faithful_copier
from nearsight.environments.gym_interface import action_mask, is_discrete, layers

# More observations than this would seldom recur in play.
MOST_COUNTED = 20_000


def gym_simulator(env: Any) -> Simulator:
    """Wrap an environment with discrete actions.

    A state is an observation, or ``(observation, mask)`` if there is a mask after `reset`.
    Streams play copies of `env`.
    """
    space = env.action_space
    if not env.observation_space.is_np_flattenable:
        raise InputError(
            f"the environment's observations, {env.observation_space}, vary in size; "
            "wrap it in a gymnasium.ObservationWrapper that gives a fixed vector"
        )
    copier, count = faithful_copier(env), int(space.n)
    twin = copier(env)
    masked = action_mask(twin, *twin.reset(seed=0)) is not None
    player = EnvPlayer(copier(env), masked, copier)
    return Simulator(
        reset=player.reset,
        step=player.step,
        actions=range(space.start, space.start + count) if space.start else count,
        legal=MaskReader(count) if masked else None,
        explicit_states=False,
        discrete_states=_count_observations(env.observation_space) <= MOST_COUNTED,
        eval_steps=25_000,
        max_steps=_time_limit(env) or Simulator.max_steps,
    )


def _count_observations(space: Any) -> float:
    """Return how many observations there can be, which is infinite unless all are discrete."""
    if hasattr(space, "spaces"):
        parts = space.spaces.values() if isinstance(space.spaces, Mapping) else space.spaces
        return math.prod(map(_count_observations, parts))
    if hasattr(space, "nvec"):
        return math.prod(space.nvec.ravel().tolist())
    if hasattr(space, "n"):
        return int(space.n) if is_discrete(space) else 2 ** math.prod(space.shape)
    if hasattr(space, "high") and space.dtype.kind in "iub":
        return math.prod((space.high.astype(float) - space.low + 1).ravel().tolist())
    return math.inf


def _time_limit(env: Any) -> int | None:
    try:
        return int(env.get_wrapper_attr("_max_episode_steps"))
    except AttributeError:
        return None


class EnvPlayer:
    """Plays copies of `template`: one in each thread, and one in each deep copy of itself."""

    def __init__(self, template: Any, masked: bool, copier: Copier, own: Any = None) -> None:
        self.template, self._masked, self._copier = template, masked, copier
        self._own = own or threading.local()

    def __deepcopy__(self, memo: dict[int, Any]) -> "EnvPlayer":
        return EnvPlayer(self.template, self._masked, self._copier, SimpleNamespace())

    def __reduce__(self) -> tuple[Any, ...]:
        # `EzPickle` would lose what was set after construction, so the attributes go along.
        by_attributes = self._copier is not copy.deepcopy
        attributes = [vars(layer) for layer in layers(self.template) if by_attributes]
        return EnvPlayer, (self.template, self._masked, self._copier), attributes

    def __setstate__(self, attributes: list[dict[str, Any]]) -> None:
        for layer, own in zip(layers(self.template), attributes, strict=False):
            vars(layer).update(own)

    def reset(self, rng: np.random.Generator) -> State:
        if not hasattr(self._own, "env"):
            self._own.env = self._copier(self.template)
        return self._state(*self._own.env.reset(seed=int(rng.integers(2**32))))

    def step(self, state: State, action: int, rng: np.random.Generator) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = self._own.env.step(action)
        reached = self._state(observation, info, has_ended=terminated)
        return reached, float(reward), bool(terminated), bool(truncated)

    def _state(self, observation: Any, info: dict[str, Any], *, has_ended: bool = False) -> State:
        observation = copy.deepcopy(observation)  # an environment may reuse its arrays
        if not self._masked:
            return observation
        if (mask := action_mask(self._own.env, observation, info)) is None and not has_ended:
            raise InputError("the environment gives an action_mask in reset; give one in step")
        return observation, np.zeros(self.template.action_space.n, bool) if mask is None else mask
