"""Building the solver that a command line describes."""

from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from nearsight.api.settings import named_solver
from nearsight.cli.options import SolverFlags
from nearsight.core.errors import InputError
from nearsight.core.problems import Problem
from nearsight.core.solver import Solver
from nearsight.exact.solver import ExactSolver


def choose_solver(problem: Problem, flags: SolverFlags) -> Solver | str:
    """Return an approximate solver, or the name of an exact method."""
    given = {name: value for name, value in asdict(flags).items() if value is not None}
    method = given.pop("method")
    if method.lower() == "auto" and "trace_decay" in given:
        method = "lambda-policy-iteration"
    solver: Any = named_solver(problem, method, has_features="features" in given)
    known_settings = {field.name for field in fields(solver)}
    for name in sorted(given.keys() - known_settings):
        raise InputError(
            f"--{name.replace('trace_decay', 'lambda')} is no setting of the {solver._name} "
            "solver; leave it out, or choose another with --method or --features"
        )
    if isinstance(solver, ExactSolver):
        return solver.method
    if "features" in given:
        given["features"] = read_features(given["features"])
    # A budget in either unit replaces the problem's own.
    units = known_settings & {"episodes", "steps"}
    return replace(solver, **(dict.fromkeys(units) if units & given.keys() else {}) | given)


def read_features(spec: str | None) -> Any:
    """Read a table of features if `spec` names a file. Solvers understand the other specs."""
    if spec is None or not (Path(spec).is_file() or Path(spec).suffix[1:].isalpha()):
        return spec
    from nearsight.io.vector_files import read_feature_table

    return read_feature_table(spec)
