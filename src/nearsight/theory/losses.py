"""What a lower planning discount costs on a model, found by solving the model exactly."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nearsight.core.aliases import Floats, Ints, Label, Progress, Status
from nearsight.core.checks import check_fraction, check_planning_discount
from nearsight.core.errors import InputError, UndefinedReturnError
from nearsight.core.iterates import ModelSolver
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION, Policy, rows_of_policy
from nearsight.core.solver import Fit, Run, Solver, no_progress, part_of
from nearsight.exact.bellman import Bellman
from nearsight.exact.evaluation import policy_values
from nearsight.exact.graphs import only_rows
from nearsight.exact.solver import solve_return
from nearsight.learners.driver import trained
from nearsight.theory.bounds import discount_error_bound, horizon_gap
from nearsight.theory.certificates import BACKUPS, bellman_error, certificates_of
from nearsight.theory.model_bounds import (
    RewardRate,
    check_model,
    check_values,
    range_over,
    reward_rates,
    tightest,
    window_bound,
)

# A loss below this share of the largest value is rounding error.
NEGLIGIBLE = 1e-9
# Solves go to this share of the largest value that the rewards allow.
PRECISION = 1e-13
# Each step of the scan adds 2% to 1 - discount, which starts from no less than this.
SCAN_GROWTH, SCAN_START = 1.02, 1e-6
BISECTIONS = 24


@dataclass(frozen=True, kw_only=True)
class LossSplit:
    """A policy's loss and its two parts, each taken in the state where it is largest.

    Attributes
    ----------
    loss
        How far below optimal the policy is at the true discount.
    discount_error
        How far apart the optimal values at the two discounts are.
    approximation_error
        How far below optimal the policy is at the planning discount.
    bound
        What the two causes imply for the loss. It is at most their sum when no reward is
        negative; otherwise their sum can be less than the loss.
    """

    loss: float
    discount_error: float
    approximation_error: float
    bound: float


def split_loss(
    model: Model,
    policy: Policy | Mapping[Label, Label],
    *,
    planning_discount: float,
    discount: float,
) -> LossSplit:
    """Split a policy's loss into discount error and approximation error.

    Notes
    -----
    Section 2, for rewards of any sign: with ``D = 1/(1-γ) - 1/(1-β)``, the loss is at most
    ``max(v_γ - v_β) - D min(r) + approximation_error``.
    """
    gap = horizon_gap(planning_discount, discount)
    rows = rows_of_policy(check_model(model), policy)
    best, planned = optimal_values(model, discount), optimal_values(model, planning_discount)
    approximation_error = largest_loss(planned, policy_values(model, rows, planning_discount))
    return LossSplit(
        loss=largest_loss(best, policy_values(model, rows, discount)),
        discount_error=float(np.abs(best - planned).max()),
        approximation_error=approximation_error,
        bound=discounts_share(model, best, planned, gap) + approximation_error,
    )


def discounts_share(model: Model, best: Floats, planned: Floats, gap: float) -> float:
    """Bound the part of a loss that is owed to the discount, from both optimal values."""
    return max(0.0, float((best - planned).max()) - gap * range_over(model, model.rewards).least)


def blackwell_discount(model: Model, *, discount: float) -> float:
    """Return the least planning discount from which exact planning stays optimal at `discount`.

    `discount` may be 1, which is the paper's reason to treat Tetris as a discounted problem.

    Notes
    -----
    Optimality can be lost and then regained as the planning discount falls, so this scans down
    from `discount`, shortening the horizon by 2% a step, and bisects the first step that loses.
    A losing stretch narrower than one step can be missed: this is a measurement, not a bound.
    A discount so low that distant rewards are lost to rounding counts as losing.
    """
    discount = check_fraction("discount", discount)
    stays_optimal = _optimality_test(check_model(model), discount)
    safe = discount
    while safe > 0:
        lower = max(0.0, 1 - max(SCAN_GROWTH * (1 - safe), SCAN_START))
        if not stays_optimal(lower):
            return _bisect(stays_optimal, lower, safe)
        safe = lower
    return 0.0


def _optimality_test(model: Model, discount: float) -> Callable[[float], bool]:
    passed = optimal_rows(model, discount)
    best = policy_values(model, passed, discount)
    slack = NEGLIGIBLE * np.abs(best).max() + _tolerance(model, discount)

    def stays_optimal(planning_discount: float) -> bool:
        nonlocal passed
        rows = optimal_rows(model, planning_discount)
        if not np.array_equal(rows, passed):
            if largest_loss(best, policy_values(model, rows, discount)) > slack:
                return False
            passed = rows
        return True

    return stays_optimal


def _bisect(passes: Callable[[float], bool], failing: float, passing: float) -> float:
    for _ in range(BISECTIONS):
        middle = (failing + passing) / 2
        failing, passing = (failing, middle) if passes(middle) else (middle, passing)
    return passing


def optimal_rows(model: Model, discount: float) -> Ints:
    """Solve to within rounding error, whatever the scale of the rewards."""
    return solve_return(Bellman(model, discount), "auto", _tolerance(model, discount)).rows


def _tolerance(model: Model, discount: float) -> float:
    largest_reward = float(np.abs(model.rewards).max(initial=0)) or 1.0
    return PRECISION * largest_reward / max(1 - discount, SCAN_START)


def optimal_values(model: Model, discount: float) -> Floats:
    return policy_values(model, optimal_rows(model, discount), discount)


def largest_loss(best: Floats, values: Floats) -> float:
    """At discount 1 values may be minus infinity, and two such are equal."""
    differ = best != values
    return float((best[differ] - values[differ]).max(initial=0))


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
    """Fit at each planning discount, and compare the policy's true loss with each bound."""
    for planning in planning_discounts:
        check_planning_discount(planning, discount)
    if not isinstance(solver, ModelSolver):
        raise InputError(f"bounds need a solver of models, and {solver._name} is not one")
    best, paid, table = optimal_values(check_model(model), discount), reward_rates(model), []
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


def _row(model: Model, fit: Fit, run: Run, best: Floats, paid: list[RewardRate]) -> BoundRow:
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
    model: Model, rows: Ints, fitted: Floats, run: Run, paid: list[RewardRate]
) -> tuple[dict[str, float], dict[str, float]]:
    """Return bounds on the two parts of the loss, and the bounds on the loss that they make."""
    planning, discount = run.planning_discount, run.discount
    rewards = range_over(model, model.rewards)
    bellman = bellman_error(model, rows, fitted, planning)
    rise, fall = (
        window_bound(tightest(found, planning, discount), planning, discount)
        for found in (paid, reward_rates(_costs_along(model, rows)))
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
    return only_rows(model, rows[rows != NO_ACTION])._negated()
