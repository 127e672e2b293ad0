"""Opening the problems, policies and solvers that flags name."""

import json
import re
from contextlib import suppress
from dataclasses import fields, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from nearsight.cli.options import (
    LimitFlags,
    ObjectiveFlags,
    PlayedFlags,
    ProblemFlags,
    Request,
    ScoringRequest,
    SolverFlags,
    given,
)
from nearsight.core.errors import InputError
from nearsight.core.model import MAX_STATES, Model
from nearsight.core.notes import note
from nearsight.core.policy import Policy
from nearsight.core.problems import Problem
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Solver

_Request = TypeVar("_Request", Request, ScoringRequest)


class Opened:
    """A problem from a file, a user's code, Gymnasium or our own, and the policies for it."""

    def __init__(self, name: str, flags: ProblemFlags, *, minimize: bool) -> None:
        self._columns = pairs("--column", flags.column)
        self._given = self.problem = _named_problem(name, flags)
        if flags.exact and isinstance(self._given, Simulator):
            limit = MAX_STATES if flags.max_states is None else flags.max_states
            self.problem = Model.from_simulator(self._given, max_states=limit)
        elif flags.max_states is not None:
            raise InputError(
                "--max-states limits --exact on a simulator; in code, give from_function max_states"
            )
        elif flags.exact and not isinstance(self._given, Model):
            raise InputError("--exact lists a simulator's states, and this is a log; leave it out")
        if (column := self._columns.get("reward")) and isinstance(self.problem, Model):
            from nearsight.io.tables.columns import names_cost

            if names_cost(column) and not minimize:
                note(f"column {column!r} is being maximised; if it holds costs, add --minimize")

    def policy(self, name: str | None) -> Any:
        """Read a saved policy, a folder of results or a table, or run ``file.py:function``."""
        if name is None:
            return None
        from nearsight.api.settings import read_listed_policy, read_policy
        from nearsight.io.python_files import load_name

        if name.endswith(".py"):
            raise InputError(f"name the policy's function in the file, as in {name}:rule")
        if ".py:" in name:
            return load_name(name)
        if isinstance(self._given, Simulator) and isinstance(self.problem, Model):
            return read_listed_policy(Path(name), self.problem, self._given)
        return read_policy(Path(name), self.problem, self._columns)


def _named_problem(name: str, flags: ProblemFlags) -> Problem:
    parameters = {key: parsed(text) for key, text in pairs("--set", flags.parameters).items()}
    reading = given(replace(flags, parameters=None, max_states=None, measures=None))
    del reading["exact"]
    is_code = name.startswith("gym:") or name.endswith(".py") or ".py:" in name
    if flags.actions and not is_code:
        raise InputError(f"--actions is for an environment, and {name} is not one")
    if not is_code and (Path(name).suffix or Path(name).is_file()):
        if parameters:
            raise InputError(f"--set is for built-in problems and code, and {name} is a file")
        from nearsight.io.problem_files import read_problem

        if flags.measures:
            reading["measures"] = _measure_columns(flags)
        return read_problem(
            name, columns=pairs("--column", reading.pop("column", None)) or None, **reading
        )
    hosting = {key: reading.pop(key) for key in ("kind", "actions") if is_code and key in reading}
    if "actions" in hosting:
        labels = [parsed(text.strip()) for text in hosting["actions"].split(",")]
        hosting["actions"] = labels if len(labels) > 1 else labels[0]
    for key in reading:
        raise InputError(f"--{key.replace('_', '-')} is for table files, and {name} is not one")
    if name.startswith("gym:"):
        from nearsight.environments.reading import make_env, read_environment

        return read_environment(make_env(name.removeprefix("gym:"), parameters), **hosting)
    from nearsight.io.python_files import load_problem, made_with

    if is_code:
        return load_problem(name, parameters, **hosting)
    from nearsight import domains

    if (function := name.lower().replace("-", "_")) not in domains.__all__:
        advice = f"the built-in ones are {', '.join(domains.__all__).replace('_', '-')}"
        if re.search(r"-v\d+$", name):
            advice = f"for a Gymnasium environment, give gym:{name}"
        raise InputError(f"there is no file or built-in problem {name!r}; {advice}")
    return made_with(name, getattr(domains, function), parameters)


def _measure_columns(flags: ProblemFlags) -> list[str]:
    """Split each ratio into its two columns, unless --column says that it is one."""
    whole = pairs("--column", flags.column).get("measure")
    parts = ([name] if name == whole else name.split("/") for name in flags.measures or ())
    return list(dict.fromkeys(filter(None, [whole, *map(str.strip, chain(*parts))])))


def with_limits(request: _Request, flags: LimitFlags) -> tuple[_Request, dict[str, Any]]:
    """Return the request with the limited measures added, and the limits as `solve` takes them."""
    limits: dict[str, Any] = {
        setting: {
            name.strip(): _limit_values(name, values)
            for name, values in pairs(f"--{setting.replace('_', '-')}", texts).items()
        }
        for setting, texts in given(flags).items()
    }
    names = [*chain(*limits.values()), *(request.problem.measures or ())]
    return replace(request, problem=replace(request.problem, measures=names or None)), limits


def _limit_values(name: str, text: str) -> list[float]:
    with suppress(ValueError):
        if not re.fullmatch(r"\s*0,\d+\s*", text):  # That is probably a decimal comma.
            return [float(part) for part in text.split(",")]
    raise InputError(f"write a limit as {name}=0.95, or as {name}=0.9,0.95,0.98; got {text!r}")


def objective_arguments(flags: ObjectiveFlags) -> dict[str, Any]:
    if ".py:" not in (flags.final_rewards or ""):
        return vars(flags)
    from nearsight.io.python_files import load_name

    return vars(flags) | {"final_rewards": load_name(str(flags.final_rewards))}


def open_request(request: Request) -> tuple[Opened, dict[str, Any]]:
    """Open the problem, and return it with the arguments that `solve` and `tune` share."""
    opened = Opened(request.name, request.problem, minimize=request.objective.minimize)
    arguments = objective_arguments(request.objective) | given(request.planning)
    arguments["measures"] = request.problem.measures
    arguments["solver"] = choose_solver(opened.problem, request.solver)
    arguments["current"] = opened.policy(request.planning.current)
    return opened, arguments


def open_weights(problem: Problem, flags: PlayedFlags, objective: dict[str, Any]) -> Policy:
    """Return the policy that looks ahead on the features with the weights in a file."""
    from nearsight.api.settings import open_job
    from nearsight.io.tables.keyed import read_weights

    with open_job(problem, lookahead_weight=flags.lookahead_weight, **objective) as (job, _):
        weights = read_weights(Path(str(flags.weights))) * (-1 if objective["minimize"] else 1)
        features = read_features(flags.features)
        return job.task.greedy_policy(features, weights, job.run.lookahead_weight)


def choose_solver(problem: Problem, flags: SolverFlags) -> Solver | None:
    """Build the solver that the flags describe. None leaves the choice to the problem."""
    from nearsight.api.settings import named_solver

    if flags == SolverFlags():
        return None
    settings = given(flags)
    method = settings.pop("method")
    if method.lower() == "auto" and "trace_decay" in settings:
        method = "lambda-policy-iteration"
    solver: Any = named_solver(problem, method, has_features="features" in settings)
    known, budgets = {field.name for field in fields(solver)}, {"episodes", "steps"}
    for name in sorted(settings.keys() - known):
        if name in budgets and "iterations" in known:
            note(f"--{name} is not used, because {solver._name} decides how much to play")
            del settings[name]
            continue
        raise InputError(
            f"--{name.replace('trace_decay', 'lambda')} is not a setting of the {solver._name} "
            "solver; leave it out, or choose another solver with --method or --features"
        )
    if "features" in settings:
        settings["features"] = read_features(settings["features"])
    # A budget in either unit replaces the problem's own.
    return replace(
        solver, **dict.fromkeys(budgets & known if budgets & settings.keys() else ()) | settings
    )


def read_features(spec: str | None) -> Any:
    """Read a table of features if `spec` names a file. Solvers understand the other specs."""
    if spec is None or not (Path(spec).is_file() or Path(spec).suffix[1:].isalpha()):
        return spec
    from nearsight.io.tables.keyed import read_feature_table

    return read_feature_table(spec)


def pairs(flag: str, texts: list[str] | None) -> dict[str, str]:
    for text in texts or ():
        if "=" not in text:
            raise InputError(f"{flag} takes two parts joined by =, got {text!r}")
    return dict(text.split("=", 1) for text in texts or ())


def parsed(text: str) -> Any:
    """Read numbers, lists and truth values as such, and anything else as text."""
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def open_scoring(request: ScoringRequest) -> tuple[Opened, dict[str, Any], dict[str, Any]]:
    """Return the problem, the objective's arguments, and the others of `evaluate` and `compare`."""
    opened = Opened(request.name, request.problem, minimize=request.objective.minimize)
    scoring = given(request.scoring) | {"measures": request.problem.measures}
    return opened, objective_arguments(request.objective), scoring
