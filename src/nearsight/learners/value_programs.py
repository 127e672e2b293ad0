"""Linear programs over the weights of state values, solved by HiGHS."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array

from nearsight.core.aliases import Floats, Ints
from nearsight.core.errors import InputError, SolverError
from nearsight.learners.features import Matrix
from nearsight.learners.features.base import indicator_matrix

# HiGHS takes some hundreds of bytes for each.
MAX_COEFFICIENTS = 10_000_000
_SOLVED, _INFEASIBLE, _UNBOUNDED = 0, 2, 3
_SMALLEST_COEFFICIENT, _MOST_REFINEMENTS = 1e-9, 10


class Program(NamedTuple):
    """Minimise ``mean_features @ w`` subject to ``differences @ w >= rewards``.

    There is a row for each action of each constrained state. `differences` holds the state's
    features less the discounted expected next ones, and `owners` numbers the states from 0.
    """

    mean_features: Floats
    differences: Matrix
    rewards: Floats
    owners: Ints


def check_coefficients(count: int) -> None:
    """Refuse a program too large to hold."""
    if count > MAX_COEFFICIENTS:
        raise InputError(
            f"the linear program would have over {MAX_COEFFICIENTS:,} coefficients; "
            "constrain fewer states with steps, or use fewer features"
        )


def solve_program(program: Program, violation_budget: float) -> tuple[Floats, int]:
    """Return the best weights and the iterations spent, or say why there are none."""
    # HiGHS's tolerances are absolute, so bring the features and a typical reward near 1.
    differences = csr_array(program.differences)
    sizes = np.maximum(abs(differences).max(axis=0).toarray().ravel(), abs(program.mean_features))
    scales = np.divide(1.0, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
    paying = np.abs(program.rewards[program.rewards != 0])
    unit = float(np.quantile(paying, 0.5, method="lower")) if paying.size else 1.0
    differences = differences @ diags_array(scales)
    scaled = program._replace(
        mean_features=program.mean_features * scales,
        differences=differences,
        rewards=program.rewards / unit,
    )
    result = _refined(scaled, violation_budget / unit)
    if result.status == _SOLVED:
        return result.x[: len(scales)] * scales * unit, int(result.nit)
    # HiGHS may only learn that it is one or the other. Without an objective, it is not unbounded.
    aimless = _minimise(scaled._replace(mean_features=0 * scales), violation_budget / unit)
    if aimless.status == _INFEASIBLE:
        raise SolverError(
            "the linear program is infeasible: no weights make every value as large as its "
            "backups; add a constant feature, a violation_budget or a lower planning discount"
        )
    if aimless.status == _SOLVED and (result.status == _UNBOUNDED or "unbounded" in result.message):
        raise SolverError(
            "the linear program is unbounded: its constraints let values fall for ever; "
            "constrain more states with steps, or use fewer features or a lower planning discount"
        )
    raise SolverError(f"HiGHS could not solve the linear program: {result.message}")


def _refined(program: Program, violation_budget: float) -> Any:
    """Solve, counting the coefficients that HiGHS drops as rewards, at the weights last found.

    A rare transition can matter, if it leads to a state of enormous value.
    """
    small = csr_array(program.differences, copy=True)
    small.data[np.abs(small.data) > _SMALLEST_COEFFICIENT] = 0
    large = program._replace(differences=program.differences - small)
    missed = np.zeros(len(program.rewards))
    for _ in range(_MOST_REFINEMENTS):
        result = _minimise(large._replace(rewards=program.rewards - missed), violation_budget)
        if result.status != _SOLVED:
            break
        earlier, missed = missed, small @ result.x[: small.shape[1]]
        if np.allclose(missed, earlier, rtol=1e-9, atol=_SMALLEST_COEFFICIENT):
            break
    return result


def _minimise(program: Program, violation_budget: float) -> Any:
    from scipy.optimize import linprog

    costs, constraints, limits = program.mean_features, -program.differences, -program.rewards
    bounds = [(-np.inf, np.inf)] * len(costs)
    if violation_budget:
        n_states = int(program.owners.max()) + 1
        slacks = indicator_matrix(program.owners[:, None], n_states)
        total_slack = csr_array(np.ones((1, n_states)))
        constraints = block_array([[constraints, -slacks], [None, total_slack]])
        limits = np.append(limits, violation_budget * n_states)
        costs = np.append(costs, np.zeros(n_states))
        bounds += [(0, np.inf)] * n_states
    return linprog(costs, A_ub=constraints, b_ub=limits, bounds=bounds, method="highs")
