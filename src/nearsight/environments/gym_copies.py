"""Copies of a Gymnasium environment, checked to play as the one that the user set up."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CellType, FunctionType
from typing import Any

import numpy as np

from nearsight.core.errors import InputError
from nearsight.core.states import state_label
from nearsight.environments.gym_interface import layers, some_action

_CHECKED_STEPS = 300
Copier = Callable[[Any], Any]


@contextmanager
def borrowed(env: Any) -> Iterator[None]:
    """Let the user's own environment be played unseen, and put its attributes back afterwards."""
    saved = [(layer, dict(vars(layer))) for layer in layers(env)]
    try:
        for layer, attributes in saved:
            for name, value in attributes.items():
                if isinstance(value, list | dict | set | deque | np.ndarray):
                    vars(layer)[name] = copy.copy(value)
        _hide_window(env)
        yield
    finally:
        for layer, attributes in saved:
            vars(layer).clear()
            vars(layer).update(attributes)


def faithful_copier(env: Any) -> Copier:
    """Return a way to copy the environment, under which two copies at once each play like it."""
    with borrowed(env):
        own, again = (list(_play(env, seed=0)) for _ in range(2))
    fault = "a copy does not play as it does"
    for copier in (_copy_attributes, copy.deepcopy):
        try:
            first, second = copier(env), copier(env)
            _hide_window(first)
            _hide_window(second)
            # One that draws from an unseeded generator cannot be compared, even with itself.
            plays = zip(_play(first, seed=0), _play(second, seed=1), strict=True)
            if own != again or [step for step, _ in plays] == own:
                return copier
        except Exception as error:
            fault = f"copying it fails ({error})"
    raise InputError(
        f"each stream plays a copy of the environment, but {fault}; keep its state and settings in "
        "its own attributes, not in globals or closures, and pass one that has not been rendered"
    )


def _hide_window(env: Any) -> None:
    if vars(env.unwrapped).get("render_mode") == "human":
        env.unwrapped.render_mode = None


def _play(env: Any, *, seed: int) -> Iterator[str]:
    """Yield the text of each step of some random play, in which NaN equals itself."""
    rng, is_over = np.random.default_rng(seed), True
    for _ in range(_CHECKED_STEPS):
        if is_over:
            observation, info = env.reset(seed=int(rng.integers(2**32)))
        action = some_action(env, observation, info, rng)
        observation, reward, terminated, truncated, info = env.step(action)
        is_over = terminated or truncated
        yield repr((_digest(observation), float(reward), bool(terminated), bool(truncated)))


def _digest(observation: Any) -> object:
    is_array = isinstance(observation, np.ndarray)
    return hash(observation.tobytes()) if is_array else state_label(observation)


def _copy_attributes(env: Any) -> Any:
    """Copy each layer as it is now, where `EzPickle` would build it anew from its arguments."""
    originals = layers(env)
    memo: dict[int, Any] = {id(layer): object.__new__(type(layer)) for layer in originals}
    owned = {id(value) for layer in originals for value in vars(layer).values()} | set(memo)
    for layer in originals:
        for value in vars(layer).values():
            if isinstance(value, FunctionType):
                _copy_function(value, memo, owned)
    for layer in originals:
        vars(memo[id(layer)]).update(copy.deepcopy(vars(layer), memo))
    return memo[id(env)]


def _copy_function(function: FunctionType, memo: dict[int, Any], owned: set[int]) -> Any:
    """Point a function at the copies of what it refers to, which `deepcopy` does not do."""
    if id(function) in memo:
        return memo[id(function)]
    names, cells = function.__globals__, function.__closure__ or ()
    shared = [name for name in function.__code__.co_names if id(names.get(name, memo)) in owned]
    names = names | {name: copy.deepcopy(names[name], memo) for name in shared} if shared else names
    fresh = [cell for cell in cells if id(cell) not in memo]
    closure = tuple(memo.setdefault(id(cell), CellType()) for cell in cells)
    twin = memo[id(function)] = FunctionType(function.__code__, names, None, None, closure)
    twin.__defaults__ = copy.deepcopy(function.__defaults__, memo)
    twin.__kwdefaults__ = copy.deepcopy(function.__kwdefaults__, memo)
    for cell in fresh:
        memo[id(cell)].cell_contents = value = cell.cell_contents
        with suppress(TypeError):  # a module is shared
            is_function = isinstance(value, FunctionType)
            own = _copy_function(value, memo, owned) if is_function else copy.deepcopy(value, memo)
            memo[id(cell)].cell_contents = own
    return twin
