"""Environments as problems: the model that one publishes, if that holds, or else a simulator."""

import inspect
import sys
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nearsight.core.errors import InputError, import_extra
from nearsight.core.model import Model
from nearsight.core.notes import keeps_notes, note
from nearsight.core.objectives import Horizon, Objective
from nearsight.core.problems import Problem
from nearsight.core.simulator import Simulator
from nearsight.environments.adapter import AdapterMaker, is_environment
from nearsight.simulation.workers import Workers, supervising

KINDS = ("model", "simulator")


def checked_problem(problem: Any, *, actions: Any = None, average: bool = False) -> Problem:
    """Accept a problem, an environment, whatever makes one, or a table like Gymnasium's."""
    if isinstance(problem, Problem):
        if actions is not None:
            raise InputError("actions is for an environment that declares none; leave it out")
    elif is_environment(problem) or _is_maker(problem):
        problem = read_environment(problem, actions=actions)
    else:
        return _bare_table(problem)
    if average and isinstance(problem, Simulator) and not problem.explicit_states:
        from nearsight.environments.simulators import without_clock

        return without_clock(problem)
    return problem


def within_time_limit(problem: Problem, objective: Objective) -> Objective:
    """At discount 1, take the time limit of an environment's table as its horizon."""
    limit = getattr(problem, "time_limit", None)
    if not limit or objective.is_average or objective.steps_that_count(0.5) is not None:
        return objective
    note(f"the environment stops after {limit:,} steps, which is taken as the horizon")
    return Horizon(steps=limit, minimize=objective.minimize)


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
def read_environment(
    env: Any, *, kind: str | None = None, actions: Any = None, duration: str | None = None
) -> Model | Simulator:
    """Turn an environment into a problem. The environment itself is never played or changed.

    Parameters
    ----------
    env
        An object with `reset` and `step`, in the form of Gymnasium or of the old Gym; or a class
        or a function that makes one when it is called without arguments.
    kind
        "model" takes its table `P` on trust, without its wrappers. "simulator" plays it, whether
        or not it has a table. By default the table is used if a short play agrees with it.
    actions
        In the place of its `action_space`: how many there are, a list of them, or a `Box`.
    duration
        The name of the number in `info` that is the time a step takes, as for a `Simulator`.
    """
    from nearsight.environments.simulators import Survey, hosted_simulator

    if kind is not None and kind not in KINDS:
        raise InputError(f"the kind of an environment must be model or simulator, got {kind!r}")
    if not (is_environment(env) or _is_maker(env)):
        raise InputError(
            "this needs an environment with the methods reset and step, or a class or function "
            f"that makes one; got a {type(env).__name__}"
        )
    if duration is not None and kind == "model":
        raise InputError("a table P holds no durations; leave out the kind, or the duration")
    with supervising():
        survey = Workers(lambda: AdapterMaker(env)).lease(Survey, actions)
        facts = survey.call("facts")
        if kind == "model" and not facts.has_table:
            raise InputError("the environment has no table P over discrete states and actions")
        if kind != "model" and not is_environment(env) and survey.call("differs_when_remade"):
            note(
                "each environment that is made plays differently, so every episode has a new one; "
                "to solve one of them alone, give that object"
            )
            return hosted_simulator(AdapterMaker(env, remakes=True), facts, duration)
        if kind != "simulator" and facts.has_table and duration is None:
            found = survey.call("published_model", kind == "model")
            if isinstance(found, Model):
                return replace(found, time_limit=facts.time_limit)
            note(
                f"the environment does not play as its table P says: {found}. It is played "
                "instead, so scores are estimates; to use the table all the same, give --kind "
                'model (in Python, read_environment(env, kind="model"))'
            )
        return hosted_simulator(AdapterMaker(env), facts, duration)


def _is_maker(value: object) -> bool:
    """Tell whether `value` may make an environment. If it needs arguments, say how to give them."""
    if not callable(value) or isinstance(value, Collection):
        return False
    try:
        inspect.signature(value).bind()
    except TypeError as error:
        name = getattr(value, "__name__", "make")
        raise InputError(
            f"to make an environment, {name} is called without arguments, but it is {error}; "
            f"give lambda: {name}(...)"
        ) from None
    except ValueError:  # It is built in.
        return False
    return True


def _bare_table(problem: Any) -> Model:
    from nearsight.environments.tables import is_gym_table, table_model

    if not is_gym_table(problem):
        raise InputError(
            "the problem must be a Model, a Simulator, a Log or an environment, not a "
            f"{type(problem).__name__}; open a file with read_model or read_log"
        )
    return table_model(problem)
