"""What an environment must offer, and the ways in which it may mask its actions."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from nearsight.core.aliases import Bools
from nearsight.core.errors import InputError


def layers(env: Any) -> list[Any]:
    """Return the wrappers from the outside in, and then the environment itself."""
    inner = vars(env).get("env") if env is not env.unwrapped else None
    return [env] if inner is None else [env, *layers(inner)]


def is_discrete(space: Any) -> bool:
    return hasattr(space, "n") and hasattr(space, "start")


def action_mask(env: Any, observation: Any, info: Mapping[str, Any]) -> Bools | None:
    """Find the mask where Gymnasium, RLlib or Stable-Baselines3 would look for it."""
    for holder in (info, observation):
        if isinstance(holder, Mapping) and "action_mask" in holder:
            return np.array(holder["action_mask"], bool)
    for layer in layers(env):
        if callable(method := getattr(layer, "action_masks", None)):
            return np.array(method(), bool)
    return None


def some_action(env: Any, observation: Any, info: Any, rng: np.random.Generator) -> int:
    """Draw one of the actions that are not masked."""
    space, mask = env.action_space, action_mask(env, observation, info)
    options = np.arange(space.n) if mask is None else np.flatnonzero(mask)
    return int(space.start + (rng.choice(options) if options.size else 0))


def check_interface(env: Any) -> None:
    """Play one step, and refuse an environment written for the older Gym."""
    if not is_discrete(env.action_space):
        raise InputError(
            f"the environment's actions must be Discrete, got {type(env.action_space).__name__}; "
            "wrap it in a gymnasium.ActionWrapper that numbers a few of them"
        )
    try:
        inspect.signature(env.unwrapped.reset).bind(seed=0)
    except TypeError:
        raise InputError("the environment's reset must take the keyword seed") from None
    if not (_is_tuple_of(opening := env.reset(seed=0), 2) and isinstance(opening[1], Mapping)):
        raise InputError("the environment's reset must return (observation, info)")
    step = env.step(some_action(env, opening[0], opening[1], np.random.default_rng(0)))
    if not _is_tuple_of(step, 5) or np.ndim(step[1]):
        raise InputError(
            "the environment's step must return (observation, reward, terminated, truncated, "
            "info), with one number as the reward"
        )


def _is_tuple_of(value: object, length: int) -> bool:
    return isinstance(value, tuple | list) and len(value) == length
