"""Finding the problem that a command line names."""

import json
import re
from pathlib import Path
from typing import Any

from nearsight.cli.problem_flags import ProblemFlags
from nearsight.core.errors import InputError
from nearsight.core.notes import note
from nearsight.core.problems import Problem


def open_problem(name: str, flags: ProblemFlags, *, minimize: bool) -> Problem:
    """Read a file, run a user's code, or make a Gymnasium or built-in problem.

    `minimize` is the command's flag, without which a column of costs gets a note.
    """
    problem = _named_problem(name, flags, minimize)
    if not flags.exact and flags.max_states is None:
        return problem
    from nearsight.io.python_files import enumerated

    return enumerated(problem, exact=flags.exact, max_states=flags.max_states)


def _named_problem(name: str, flags: ProblemFlags, minimize: bool) -> Problem:
    parameters = {key: _value(text) for key, text in _pairs("--set", flags.parameters).items()}
    table: dict[str, Any] = {
        "kind": flags.kind,
        "columns": named_columns(flags) or None,
        "rewards": flags.rewards,
        "terminal": flags.terminal or None,
        "start": flags.start,
        "sheet": flags.sheet,
        "early_exit": flags.early_exit,
        "state_kind": flags.state_kind,
    }
    is_code = name.startswith("gym:") or name.endswith(".py") or ".py:" in name
    if not is_code and (Path(name).suffix or Path(name).is_file()):
        if parameters:
            raise InputError(f"--set is for built-in problems and code, and {name} is a file")
        from nearsight.io.problem_files import read_problem

        problem = read_problem(name, **table)
        if not minimize:
            _note_maximised_cost(named_columns(flags).get("reward", ""))
        return problem
    kind = table.pop("kind") if name.startswith("gym:") else None
    if given := [key.removesuffix("s") for key, value in table.items() if value is not None]:
        flag = given[0].replace("_", "-")
        raise InputError(f"the {flag} flag is for table files, and {name} is not one")
    if name.startswith("gym:"):
        from nearsight.environments.reading import make_env, read_environment

        return read_environment(make_env(name.removeprefix("gym:"), parameters), kind=kind)
    from nearsight.io.python_files import load_problem, made_with

    if is_code:
        return load_problem(name, parameters)
    from nearsight import domains

    if (function := name.lower().replace("-", "_")) not in domains.__all__:
        advice = f"built in are {', '.join(domains.__all__).replace('_', '-')}"
        if re.search(r"-v\d+$", name):
            advice = f"for a Gymnasium environment, give gym:{name}"
        raise InputError(f"there is no file or built-in problem {name!r}; {advice}")
    return made_with(name, getattr(domains, function), parameters)


def named_columns(flags: ProblemFlags) -> dict[str, str]:
    """Return the name that `--column` gives for each role."""
    return _pairs("--column", flags.column)


def _note_maximised_cost(column: str) -> None:
    from nearsight.io.tables.columns import names_cost

    if names_cost(column):
        note(f"column {column!r} is being maximised; if it holds costs, add --minimize")


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    for pair in given or ():
        if "=" not in pair:
            raise InputError(f"{flag} takes two parts joined by =, got {pair!r}")
    return dict(pair.split("=", 1) for pair in given or ())


def _value(text: str) -> Any:
    """Read numbers, lists and truth values as such, and anything else as text."""
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
