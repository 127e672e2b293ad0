"""A solver's true loss on a model, and every bound on it, at each planning discount."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nearsight.core.aliases import Floats, Ints, Progress, Status
from nearsight.core.checks import check_planning_discount
from nearsight.core.errors import InputError, UndefinedReturnError
from nearsight.core.iterates import ModelSolver
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION, rows_of_policy
from nearsight.core.solver import Fit, Run, Solver, no_progress, part_of
from nearsight.exact.policy_values import policy_values
from nearsight.learners.driver import trained
from nearsight.theory.bounds import discount_error_bound, horizon_gap
from nearsight.theory.certificates import BACKUPS, bellman_error, certificates_of
from nearsight.theory.losses import discounts_share, largest_loss, optimal_values
from nearsight.theory.rates import Allowance, allowances, tightest, window_bound
from nearsight.theory.spans import check_model, check_values, range_over


@dataclass(frozen=True, kw_only=True)
class BoundRow:
    """One planning discount. Diverged fits have no errors, and discount 1 has no bounds.

    Attributes
    ----------
    part_bounds
        On the discount error, `theorem_2` and `sparse_rise`, which limits only how far values
        rise; on the approximation error, `bellman`.
    bounds
        On the loss. `split` needs the model solved; `global` and `sparse` add `bellman` to a
        bound on the discount's share; the rest are the `Certificates`.
    """

    planning_discount: float
    status: Status
    loss: float | None = None
    discount_error: float | None = None
    approximation_error: float | None = None
    part_bounds: dict[str, float] | None = None
    bounds: dict[str, float] | None = None


def bound_profile(
    model: Model,
    solver: Solver,
    planning_discounts: Sequence[float],
    *,
    discount: float,
    lookahead_weight: float | None = None,
    seed: int = 0,
    jobs: int = 1,
    progress: Progress = no_progress,
) -> list[BoundRow]:
    """Fit at each planning discount, and set what the policy loses beside what can be proven."""
    for planning in planning_discounts:
        check_planning_discount(planning, discount)
    if not isinstance(solver, ModelSolver):
        raise InputError(f"bounds need a solver of models, and {solver._name} is none")
    best, paid, table = optimal_values(check_model(model), discount), allowances(model), []
    for done, planning in enumerate(planning_discounts):
        run = Run.planned(
            discount=discount,
            planning_discount=planning,
            lookahead_weight=lookahead_weight,
            seed=seed,
            jobs=jobs,
            progress=part_of(progress, "bounding", done, len(planning_discounts)),
        )
        table.append(_row(model, trained(partial(solver._on_model, model), run), run, best, paid))
    return table


def _row(model: Model, fit: Fit, run: Run, best: Floats, paid: list[Allowance]) -> BoundRow:
    planning, discount = run.planning_discount, run.discount
    row = BoundRow(planning_discount=planning, status=fit.status)
    if fit.policy is None or fit.fitted_values is None:
        return row
    rows, fitted = rows_of_policy(model, fit.policy), check_values(model, fit.fitted_values)
    try:
        values = policy_values(model, rows, discount)
    except UndefinedReturnError:
        return row
    planned = optimal_values(model, planning)
    approximation_error = largest_loss(planned, policy_values(model, rows, planning))
    row = replace(
        row,
        loss=largest_loss(best, values),
        discount_error=max(largest_loss(best, planned), largest_loss(planned, best)),
        approximation_error=approximation_error,
    )
    if discount == 1:
        return row
    part_bounds, sums = _bounds_by_parts(model, rows, fitted, run, paid)
    split = discounts_share(model, best, planned, horizon_gap(planning, discount))
    certificates = certificates_of(model, rows, run, fitted, values, BACKUPS)
    bounds = {"split": split + approximation_error, **sums, **vars(certificates)}
    return replace(row, part_bounds=part_bounds, bounds=bounds)


def _bounds_by_parts(
    model: Model, rows: Ints, fitted: Floats, run: Run, paid: list[Allowance]
) -> tuple[dict[str, float], dict[str, float]]:
    """Return bounds on the two parts of the loss, and the bounds on the loss that they make."""
    planning, discount = run.planning_discount, run.discount
    rewards, bellman = (
        range_over(model, model.rewards),
        bellman_error(model, rows, fitted, planning),
    )
    rise, fall = (
        window_bound(tightest(found, planning, discount), planning, discount)
        for found in (paid, allowances(_costs_along(model, rows)))
    )
    theorem_2 = discount_error_bound(
        planning_discount=planning,
        discount=discount,
        min_reward=rewards.least,
        max_reward=rewards.most,
    )
    return {"theorem_2": theorem_2, "sparse_rise": rise, "bellman": bellman}, {
        # This takes the least ε that the last residual allows. As it exceeds the residual bound,
        # it holds for a finite run too.
        "global": rewards.span * horizon_gap(planning, discount) + bellman / (1 - planning),
        "sparse": max(0.0, rise + fall) + bellman,
    }


def _costs_along(model: Model, rows: Ints) -> Model:
    """Keep only the policy's rows, and turn their rewards into costs."""
    played = rows[rows != NO_ACTION]
    return replace(
        model,
        transitions=model.transitions[played],
        rewards=-model.rewards[played],
        endings=model.endings[played],
        first_row=np.append(0, np.cumsum(rows != NO_ACTION)),
        row_actions=model.row_actions[played],
    )
