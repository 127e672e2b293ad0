"""λ-policy iteration on a model, with exact backups. At λ = 0 it is fitted value iteration."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.iterates import Growth, Iterate
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION, policy_from_rows
from nearsight.core.solver import Fit, Run
from nearsight.exact.backups import Lookahead, action_values, greedy
from nearsight.exact.chains import Chain
from nearsight.exact.graphs import rows_towards, state_graph, steps_to
from nearsight.learners.divergence import horizon
from nearsight.learners.features import FeaturesLike, Matrix, as_features, labelled_matrix
from nearsight.learners.least_squares import (
    Projection,
    has_relative_values,
    projection_onto,
    relative_step,
)

# The values have converged when an iteration changes them by this share of their size.
TOLERANCE = 1e-12
# Errors summed along a policy that never ends have a total only if they decay.
SLOWEST_ERROR_DECAY = 1 - 1e-6
# Fitted values are no more accurate than this share of their size.
_TIE = 1e-9


class ModelStep(NamedTuple):
    """One iteration: `rows` are greedy for `before`, and `after` is the fit to `targets`.

    So ``after - targets`` is the iteration's approximation error in each state.
    """

    before: Floats
    rows: Ints
    targets: Floats
    after: Floats
    coordinates: Floats


def model_steps(
    model: Model, projection: Projection, run: Run, trace_decay: float = 0.0
) -> Iterator[ModelStep]:
    """Iterate without end, from the run's warm start or else from values of zero."""
    lookahead = Lookahead(model, run.jobs)
    decay = min(run.planning_discount * trace_decay, SLOWEST_ERROR_DECAY)
    values = (
        np.zeros(model.n_states) if run.warm_start is None else projection.values(run.warm_start)
    )
    is_relative, followed = has_relative_values(model, run), None
    while True:
        targets, rows = lookahead.greedy(values, run.planning_discount)
        if is_relative:
            targets = values + relative_step(targets - values)
        if decay:
            if followed is None or not np.array_equal(rows, followed):
                chain, followed = Chain.of(model, rows, decay, run.jobs), rows
            targets = values + chain.total(targets - values)
        if is_relative:
            targets -= targets.mean()
        coordinates = projection.coordinates(targets)
        step = ModelStep(values, rows, targets, projection.values_at(coordinates), coordinates)
        yield step
        values = step.after


def iteration_cap(planning_discount: float) -> int:
    """Allow about four times what a contraction at this discount needs to meet the tolerance."""
    steps = 1000 if planning_discount == 1 else min(horizon(planning_discount), 10_000)
    return 1000 + round(100 * steps)


def model_iterates(model: Model, matrix: Matrix, run: Run, trace_decay: float) -> Iterator[Iterate]:
    """Go on until the values settle."""
    projection = projection_onto(matrix)

    def fit(coordinates: Floats) -> Fit:
        values, weights = projection.values_at(coordinates), projection.weights_at(coordinates)
        policy = policy_from_rows(model, greedy_rows(model, values, run.lookahead_weight))
        return Fit(policy=policy, fitted_values=values, weights=weights)

    for step in model_steps(model, projection, run, trace_decay):
        size, change = np.abs(step.after).max(), np.abs(step.after - step.before).max()
        # Only the rewards in play count, or a forbidding penalty would excuse any growth.
        largest_reward = np.abs(model.rewards[step.rows[step.rows != NO_ACTION]]).max()
        settled = change <= TOLERANCE * np.abs(step.targets).max()
        yield Iterate(
            partial(fit, step.coordinates),
            "converged" if settled else None,
            Growth(size, change, largest_reward),
        )


def model_matrix(model: Model, features: FeaturesLike | None) -> Matrix:
    """Return the features of a model's states, which are zero in the terminal ones."""
    if features is None:
        raise InputError("a model has no features of its own; give some, such as 'poly:2'")
    return labelled_matrix(as_features(features), model.states, model.terminal, model.components)


def greedy_rows(model: Model, values: Floats, weight: float) -> Ints:
    """Return greedy rows. Undiscounted, waiting can tie with leaving, and then leaving wins."""
    best, rows = greedy(model, values, weight)
    if weight != 1:
        return rows
    floor = best - _TIE * np.abs(best)
    tied = action_values(model, values, weight) >= floor[model.row_states]
    exits = model.terminal.copy()
    exits[model.row_states[tied & (model.endings > 0)]] = True
    distances = steps_to(state_graph(model, tied), exits)
    can_leave = np.isfinite(distances) & (rows != NO_ACTION)
    return np.where(can_leave, rows_towards(model, distances, tied), rows)
