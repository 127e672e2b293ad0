"""λ-policy iteration on a model, with exact backups. At λ = 0 it is fitted value iteration."""

import time
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from nearsight.approximate.divergence import GrowthWatch, horizon
from nearsight.approximate.features import Matrix
from nearsight.approximate.projection import Projection, projection_onto
from nearsight.approximate.state_values import greedy_rows
from nearsight.core.aliases import Floats, Ints, Status
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION, policy_from_rows
from nearsight.core.solver import Fit, Run
from nearsight.exact.backups import Lookahead
from nearsight.exact.chains import Chain

# The values have converged when an iteration changes them by this share of their size.
TOLERANCE = 1e-12
# Errors summed along a policy that never ends have a total only if they decay.
SLOWEST_ERROR_DECAY = 1 - 1e-6
_SECONDS_BETWEEN_REPORTS = 0.1


class ModelStep(NamedTuple):
    """One iteration: `rows` are greedy for `before`, and `after` is the fit to `targets`.

    So ``after - targets`` is the iteration's approximation error in each state.
    """

    before: Floats
    rows: Ints
    targets: Floats
    after: Floats


def model_steps(
    model: Model,
    projection: Projection,
    *,
    planning_discount: float,
    trace_decay: float = 0.0,
    jobs: int = 1,
) -> Iterator[ModelStep]:
    """Iterate without end, from values of zero."""
    lookahead = Lookahead(model, jobs)
    decay = min(planning_discount * trace_decay, SLOWEST_ERROR_DECAY)
    values: Floats = np.zeros(model.n_states)
    followed = None
    while True:
        targets, rows = lookahead.greedy(values, planning_discount)
        if decay:
            if followed is None or not np.array_equal(rows, followed):
                chain, followed = Chain.of(model, rows, decay, jobs), rows
            targets = values + chain.total(targets - values)
        step = ModelStep(values, rows, targets, projection.values(targets))
        yield step
        values = step.after


def iteration_cap(planning_discount: float) -> int:
    """Allow about four times what a contraction at this discount needs to meet the tolerance."""
    steps = 1000 if planning_discount == 1 else min(horizon(planning_discount), 10_000)
    return 1000 + round(100 * steps)


def fit_model(
    model: Model, matrix: Matrix, run: Run, *, trace_decay: float, iterations: int | None
) -> Fit:
    """Iterate until the values settle or run away, or the iterations are spent."""
    projection = projection_onto(matrix)
    steps = model_steps(
        model,
        projection,
        planning_discount=run.planning_discount,
        trace_decay=trace_decay,
        jobs=run.jobs,
    )
    cap = iterations or iteration_cap(run.planning_discount)
    watch = GrowthWatch(run.planning_discount, trace_decay)
    status: Status = "budget" if iterations else "not_converged"
    done, report_at = 0, 0.0
    for step in islice(steps, cap):
        done += 1
        size, change = np.abs(step.after).max(), np.abs(step.after - step.before).max()
        # Only the rewards in play count, or a forbidding penalty would excuse any growth.
        watch.record(size, change, np.abs(model.rewards[step.rows[step.rows != NO_ACTION]]).max())
        if watch.hopeless():
            break
        if change <= TOLERANCE * np.abs(step.targets).max():
            status = "converged"
            break
        if time.monotonic() >= report_at:
            run.progress("fitting values", done / cap)
            report_at = time.monotonic() + _SECONDS_BETWEEN_REPORTS
    if status != "converged" and watch.diverged():
        return Fit(policy=None, status="diverged", iterations=done)
    return Fit(
        policy=policy_from_rows(model, greedy_rows(model, step.after, run.lookahead_weight)),
        status=status,
        iterations=done,
        fitted_values=step.after,
        weights=projection.weights(step.targets),
    )
