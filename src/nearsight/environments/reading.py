"""Gymnasium environments: as the model that they publish, if it holds, or else as simulators."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nearsight.core.errors import InputError, import_extra
from nearsight.core.model import Model
from nearsight.core.notes import keeps_notes, note
from nearsight.core.problems import Problem
from nearsight.core.simulator import Simulator
from nearsight.environments.gym_copies import borrowed
from nearsight.environments.gym_interface import action_mask, check_interface, is_discrete
from nearsight.environments.gym_simulators import gym_simulator

KINDS = ("model", "simulator")


def checked_problem(problem: Any) -> Problem:
    """Accept a problem, a Gymnasium environment or its table."""
    if isinstance(problem, Problem):
        return problem
    if is_gym_env(problem):
        return read_environment(problem)
    from nearsight.environments.gym_models import is_gym_table, table_model

    if is_gym_table(problem):
        return table_model(problem)
    raise InputError(
        "the problem must be a Model, a Simulator, a Log or a Gymnasium environment, not a "
        f"{type(problem).__name__}; open a file with read_model or read_log"
    )


def is_gym_env(value: object) -> bool:
    """Tell whether `value` is an environment, without importing Gymnasium to find out."""
    return isinstance(value, getattr(sys.modules.get("gymnasium"), "Env", ()))


def make_env(name: str, settings: Mapping[str, Any]) -> Any:
    """Make the environment that is registered as `name`, or as ``module:name`` by that module."""
    gymnasium = import_extra("gymnasium", extra="gymnasium")
    if ":" in name and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return gymnasium.make(name, **settings)
    except Exception as error:
        is_usual = isinstance(error, gymnasium.error.Error | TypeError | ModuleNotFoundError)
        if not (is_usual or settings):
            raise
        given = ", ".join(f"{key}={value!r}" for key, value in settings.items())
        cause = " ".join((str(error) if is_usual else repr(error)).split())
        raise InputError(f"cannot make {name}{given and f' with {given}'}: {cause}") from None


@keeps_notes
def read_environment(env: Any, *, kind: str | None = None) -> Model | Simulator:
    """Turn a Gymnasium environment with discrete actions into a problem.

    Parameters
    ----------
    kind
        "model" takes its table `P` on trust, without its wrappers. "simulator" plays it, whether
        or not it has a table. By default the table is used if a short play agrees with it.
    """
    if kind is not None and kind not in KINDS:
        raise InputError(f"the kind of an environment must be model or simulator, got {kind!r}")
    if not is_gym_env(env):
        raise InputError(f"this needs a Gymnasium environment, not a {type(env).__name__}")
    if kind != "model":
        with borrowed(env):
            check_interface(env)
    if kind == "model" and not _has_table(env.unwrapped):
        raise InputError("the environment has no table P over discrete states and actions")
    if kind == "simulator" or not _has_table(env.unwrapped):
        return gym_simulator(env)
    with borrowed(env):
        found = _published(env, is_trusted=kind == "model")
    if isinstance(found, Model):
        return found
    note(
        f"the environment does not play as its table P says: {found}. It is played instead, so "
        "scores are estimates; to use the table all the same, give --kind model "
        '(in Python, read_environment(env, kind="model"))'
    )
    return gym_simulator(env)


def _has_table(core: Any) -> bool:
    spaces = (core.observation_space, core.action_space)
    return all(map(is_discrete, spaces)) and isinstance(getattr(core, "P", None), Mapping | list)


def _published(env: Any, *, is_trusted: bool) -> Model | str:
    """Return the model in the environment's table, or the reason not to believe it."""
    from nearsight.environments.gym_checks import Trial, start_of, without_masked
    from nearsight.environments.gym_models import table_moves

    core = env.unwrapped
    spaces = (core.observation_space, core.action_space)
    if (env.observation_space, env.action_space) != spaces:
        if not is_trusted:
            return "its wrappers change the observations or the actions"
        env = core
    states, actions = (int(space.start) + np.arange(space.n) for space in spaces)
    is_masked = action_mask(env, *env.reset(seed=0)) is not None
    try:
        moves = table_moves(core.P, states, actions, is_whole=not is_masked)
    except InputError as error:
        if is_trusted:
            raise
        return str(error)
    trial = Trial(env, moves)
    if difference := trial.difference():
        if not is_trusted:
            return difference
        note(f"results hold for the table P, and not for the environment: {difference}")
    return without_masked(moves, trial.masks).model(start=start_of(env, states))
