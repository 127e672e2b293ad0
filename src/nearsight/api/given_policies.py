"""Every form in which a user may give a policy."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from nearsight.core.errors import InputError
from nearsight.core.policy import FunctionPolicy, Policy, TabularPolicy, as_policy
from nearsight.core.problems import Problem, outline
from nearsight.core.results import Solution
from nearsight.core.simulator import Simulator
from nearsight.core.states import state_like


def given_policy(given: Any, problem: Problem, name: str = "policy") -> Policy:
    """Accept a result, a path or a data frame, and whatever `as_policy` does."""
    if isinstance(given, Solution):
        if given.policy is None:
            raise InputError(f"the result given as {name} has no policy")
        return given.policy
    if isinstance(given, str | os.PathLike):
        return read_policy(Path(given), problem, {})
    if hasattr(given, "columns") and not callable(given):
        from nearsight.io.policies.tables import read_policy_table

        return read_policy_table(given, problem, {})
    return as_policy(given, name)


def given_current(given: Any, problem: Problem) -> Policy | None:
    return None if given is None else given_policy(given, problem, "current")


def read_listed_policy(path: Path, model: Problem, simulator: Simulator) -> Policy:
    """Read a policy for a simulator's model. It may still look ahead with the simulator."""
    from nearsight.io.policies.files import load_policy, policy_file

    if policy_file(path).suffix.lower() != ".json":
        return read_policy(path, model, {})
    policy, example = load_policy(path, simulator), outline(simulator).some_state()
    if isinstance(policy, TabularPolicy):
        return policy
    return FunctionPolicy(lambda label: policy.action(state_like(example, label)))


def read_policy(path: Path, problem: Problem, columns: Any) -> Policy:
    """Read a saved policy, a folder of results, or a table with the problem's `columns`."""
    from nearsight.io.policies.files import load_policy, policy_file

    path = policy_file(path)
    if path.suffix.lower() == ".json":  # which spares the usual case from loading Polars
        return load_policy(path, problem)
    from nearsight.io.policies.tables import read_policy_table
    from nearsight.io.tables.sources import TABLE_SUFFIXES

    if path.suffix.lower() not in TABLE_SUFFIXES:
        return load_policy(path, problem)
    policy = read_policy_table(path, problem, columns)
    # A table cannot say which log it was learned from, but its twin in a folder of results can.
    for twin in (path.with_suffix(".json"), path.with_suffix("") / "policy.json"):
        if twin.is_file():
            with suppress(InputError):
                return policy.with_learned_from(load_policy(twin).learned_from)
    return policy
