"""Proven limits on what a given policy loses on a model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nearsight.core.aliases import Floats, Ints, Label
from nearsight.core.checks import check_count, check_planning_discount, check_positive
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION, Policy, rows_of_policy
from nearsight.core.solver import Run
from nearsight.exact.backups import Lookahead, action_values, greedy
from nearsight.exact.evaluation import policy_values
from nearsight.theory.bounds import check_below_one, horizon_gap
from nearsight.theory.model_bounds import check_model, check_values, range_over

BACKUPS = 20
# A solver's bound goes on to more backups while they cost only milliseconds in all.
MOST_BACKUPS, SPARE_TRANSITIONS = 400, 10_000_000
ROWS_AT_ONCE = 4096


@dataclass(frozen=True, kw_only=True)
class Certificates:
    """Four proven bounds on how far below optimal a policy is, in any state.

    Attributes
    ----------
    trivial
        The span of rewards over ``1 - discount``, at which the others are capped.
    residual
        `residual_bound` for the fitted values. None without them.
    variation
        From how much one backup of the fitted values varies over states. None without them.
    advantage
        The most that one step's deviation gains, over ``1 - discount``. It is 0 exactly when the
        policy is optimal.
    sandwich
        An upper limit on the optimal values less a lower limit on the policy's. It tends to the
        true loss as the backups grow.
    """

    trivial: float
    residual: float | None
    variation: float | None
    advantage: float
    sandwich: float

    @property
    def least(self) -> float:
        """The smallest of the four bounds."""
        return min(bound for bound in vars(self).values() if bound is not None)


def certify(
    model: Model,
    policy: Policy | Mapping[Label, Label],
    *,
    discount: float,
    fitted_values: ArrayLike | None = None,
    planning_discount: float | None = None,
    lookahead_weight: float | None = None,
    backups: int = BACKUPS,
) -> Certificates:
    """Bound the loss of any policy at a discount below 1, without solving the model.

    Parameters
    ----------
    fitted_values
        Shape (n_states,). Any values give valid bounds; those the policy is greedy for give the
        best. The sandwich starts from them, or else from the policy's true values.
    planning_discount, lookahead_weight
        What the values were fitted at, and their weight in the policy's greedy step.
        They default to `discount` and to `planning_discount`.
    backups
        Of the sandwich.
    """
    discount = check_below_one("discount", discount)
    planning = discount if planning_discount is None else planning_discount
    planning = check_planning_discount(planning, discount)
    if lookahead_weight is not None:
        check_positive("lookahead_weight", lookahead_weight, or_zero=True)
    backups = check_count("backups", backups)
    rows = rows_of_policy(check_model(model), policy)
    fitted = None if fitted_values is None else check_values(model, fitted_values)
    values = policy_values(model, rows, discount)
    run = Run.planned(
        discount=discount, planning_discount=planning, lookahead_weight=lookahead_weight
    )
    return certificates_of(model, rows, run, fitted, values, backups)


def least_loss_bound(
    model: Model, rows: Ints, run: Run, fitted_values: Floats | None, values: Floats
) -> float | None:
    """Return the best certificate of a policy whose true `values` are known; None at discount 1.

    It costs about 25 backups on a large model, and holds even if `values` are inexact.
    """
    if (discount := run.discount) == 1:
        return None
    fitted = None if fitted_values is None else check_values(model, fitted_values)
    spare = 1 + SPARE_TRANSITIONS // (model.transitions.nnz + model.n_rows + 1)
    found = certificates_of(model, rows, run, fitted, values, min(spare, BACKUPS))
    return min(found.least, _long_sandwich(model, rows, values, discount, min(spare, MOST_BACKUPS)))


def certificates_of(
    model: Model, rows: Ints, run: Run, fitted: Floats | None, values: Floats, backups: int
) -> Certificates:
    discount, planning = run.discount, run.planning_discount
    reward_span = range_over(model, model.rewards).span
    trivial = reward_span / (1 - discount)
    residual = variation = None
    if fitted is not None:
        shift = reward_span * horizon_gap(planning, discount)
        residual = min(trivial, shift + bellman_error(model, rows, fitted, planning))
        variation = min(trivial, _variation(model, rows, fitted, run.lookahead_weight, discount))
    start = values if fitted is None else fitted
    return Certificates(
        trivial=trivial,
        residual=residual,
        variation=variation,
        # One backup from the policy's own values is the advantage bound.
        advantage=min(trivial, _sandwich(model, rows, values, discount, 1)),
        sandwich=min(trivial, _sandwich(model, rows, start, discount, backups)),
    )


def bellman_error(model: Model, rows: Ints, fitted: Floats, planning_discount: float) -> float:
    """Bound the policy's loss at the planning discount, whether or not it is greedy."""
    best, shortfall = _best_and_shortfall(model, rows, fitted, planning_discount)
    span = range_over(model, best - fitted).span
    return (planning_discount * span + shortfall) / (1 - planning_discount)


def _variation(model: Model, rows: Ints, fitted: Floats, weight: float, discount: float) -> float:
    """Couple the policy with an optimal one: they earn alike until their paths part."""
    best, shortfall = _best_and_shortfall(model, rows, fitted, weight)
    parting = _parting_chance(model, rows)
    apart = parting / (1 - discount * (1 - parting))
    span = range_over(model, discount * best - weight * fitted).span
    return (apart * span + shortfall) / (1 - discount)


def _best_and_shortfall(
    model: Model, rows: Ints, fitted: Floats, weight: float
) -> tuple[Floats, float]:
    """Back up `fitted`, and find the most by which the policy falls short of being greedy."""
    best, _ = greedy(model, fitted, weight)
    acting = rows != NO_ACTION
    played = action_values(model, fitted, weight)[rows[acting]]
    return best, float((best[acting] - played).max(initial=0))


def _parting_chance(model: Model, rows: Ints) -> float:
    """Find the largest total variation between the policy's action and another in its state."""
    largest = 0.0
    for first in range(0, model.n_rows, ROWS_AT_ONCE):
        block = slice(first, first + ROWS_AT_ONCE)
        played = rows[model.row_states[block]]
        moves = abs(model.transitions[block] - model.transitions[played]).sum(axis=1)
        endings = np.abs(model.endings[block] - model.endings[played])
        largest = max(largest, float((moves + endings).max()) / 2)
        if largest > 1 - 1e-9:
            return 1.0
    return largest


def _sandwich(model: Model, rows: Ints, start: Floats, discount: float, backups: int) -> float:
    ceiling, _ = _ceiling(model, start, discount, backups)
    return _widest(ceiling, _floor(model, rows, start, discount, backups))


def _long_sandwich(
    model: Model, rows: Ints, values: Floats, discount: float, backups: int
) -> float:
    """Start from the policy's own values, and add whole rounds of backups while they help."""
    floor, bound = _floor(model, rows, values, discount, 1), math.inf
    for _ in range(0, backups, BACKUPS):
        ceiling, values = _ceiling(model, values, discount, BACKUPS)
        before, bound = bound, _widest(ceiling, floor)
        if bound >= 0.99 * before:
            break
    return bound


def _ceiling(model: Model, values: Floats, discount: float, backups: int) -> tuple[Floats, Floats]:
    """MacQueen's upper limit on the optimal values, and the backed-up values that it rests on."""
    lookahead = Lookahead(model, jobs=1)
    for _ in range(backups):
        before, values = values, lookahead.greedy(values, discount)[0]
    return values + discount / (1 - discount) * range_over(model, values - before).most, values


def _floor(model: Model, rows: Ints, values: Floats, discount: float, backups: int) -> Floats:
    """MacQueen's lower limit on the policy's values."""
    acting = rows != NO_ACTION
    rewards, moves = model.rewards[rows[acting]], model.transitions[rows[acting]]
    for _ in range(backups):
        before, values = values, np.zeros(model.n_states)
        values[acting] = rewards + discount * (moves @ before)
    return values + discount / (1 - discount) * range_over(model, values - before).least


def _widest(ceiling: Floats, floor: Floats) -> float:
    return float((ceiling - floor).max(initial=0))
