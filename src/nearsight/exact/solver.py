"""The exact methods as a solver: it picks one for the objective, and judges its bound."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from nearsight.core.aliases import Floats, Status
from nearsight.core.checks import check_positive
from nearsight.core.errors import InputError
from nearsight.core.iterates import Iterations, ModelSolver
from nearsight.core.model import Model
from nearsight.core.notes import note
from nearsight.core.policy import NO_ACTION, policy_from_rows
from nearsight.core.schedule import ScheduledPolicy
from nearsight.core.solver import Fit, Run
from nearsight.exact.backups import EPSILON, greedy, sampled
from nearsight.exact.bellman import Bellman, Optimum, WorkCounter, magnitude
from nearsight.exact.discounted import METHODS, solve_discounted

# Sums of rewards below this cannot overflow.
MAX_REWARD = 1e200
# By default a solve aims for this bound, or for this share of a typical reward if that is less.
_DEFAULT_TOLERANCE = 1e-6
# Where rounding keeps it from that aim, this share of the largest value is enough.
_SHARE_OF_VALUES = 1e-8


@dataclass(frozen=True, kw_only=True)
class ExactSolver(ModelSolver):
    """Find an optimal policy of a model, with a proof.

    Parameters
    ----------
    method
        `auto`, `value-iteration`, `gauss-seidel`, `policy-iteration` or
        `modified-policy-iteration`.
    tolerance
        The most that the policy may lose, and its values be off, in any state. The default is
        1e-6, or less if the rewards are small, or more if the values are too large for that.
    """

    method: str = "auto"
    tolerance: float | None = None

    _name: ClassVar[str] = "exact"

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"method must be one of {', '.join(METHODS)}; got {self.method!r}")
        if self.tolerance is not None:
            check_positive("tolerance", self.tolerance)

    def _on_model(self, model: Model, run: Run) -> Iterations:
        if run.objective.steps is not None and run.lookahead_weight != run.planning_discount:
            raise InputError("backward induction has no lookahead weight to set; leave it out")
        return Iterations.direct(partial(self._fit, model, run))

    def _fit(self, model: Model, run: Run) -> Fit:
        _check_rewards(model)
        aim = self.tolerance or default_tolerance(model)
        counter = WorkCounter(run.progress, aim)
        found = self._optimum(Bellman(model, run.planning_discount, run.jobs, counter), run, aim)
        policy, bound = policy_from_rows(model, found.rows), found.loss_bound
        if found.schedule is not None:
            policy = ScheduledPolicy(model.states, model.actions, found.schedule, policy.layout)
        if run.lookahead_weight != run.planning_discount:
            ahead = found.values if found.relative_values is None else found.relative_values
            _, rows = greedy(model, ahead, run.lookahead_weight, jobs=run.jobs)
            policy, bound = policy_from_rows(model, rows), None
        return Fit(
            policy=policy,
            status=self._status(model, found, aim),
            iterations=counter.iterations,
            method=counter.method or self.method,
            fitted_values=found.values,
            relative_values=found.relative_values,
            loss_bound=None if bound == np.inf else bound,
        )

    def _optimum(self, bellman: Bellman, run: Run, aim: float) -> Optimum:
        if run.objective.steps is not None:
            from nearsight.exact.horizon import solve_horizon

            return solve_horizon(bellman, run.objective.steps, run.objective.final_rewards)
        if run.is_relative:
            from nearsight.exact.average import solve_average

            return solve_average(bellman, self.method, aim)
        return solve_return(bellman, self.method, aim, run.warm_start)

    def _status(self, model: Model, found: Optimum, aim: float) -> Status:
        """Say whether the bound meets the tolerance, and note why if it does not."""
        if (bound := found.loss_bound) is None or bound <= aim:
            return "converged"
        largest = magnitude(found.values[np.isfinite(found.values)])
        tolerance = self.tolerance or max(
            aim, _SHARE_OF_VALUES * max(largest, _typical_reward(model))
        )
        if bound <= tolerance:
            return "converged"
        if bound < 1e6 * EPSILON * largest:
            cause = f"floating point cannot resolve values as large as {largest:.3g} more finely"
        else:
            cause = "the method went as far as it could"
        note(
            f"the loss is proven to be below {bound:.3g}, but not below the tolerance "
            f"{tolerance:.3g}: {cause}"
        )
        return "not_converged"


def solve_return(
    bellman: Bellman, method: str, tolerance: float, warm_start: Floats | None = None
) -> Optimum:
    """Maximise the return until the episode ends, from every state, at any discount."""
    model = bellman.model
    if not model.n_rows:
        return Optimum(np.full(model.n_states, NO_ACTION, np.int64), np.zeros(model.n_states), 0.0)
    if bellman.discount < 1:
        return solve_discounted(bellman, method, tolerance, warm_start)
    from nearsight.exact.undiscounted import solve_undiscounted

    return solve_undiscounted(bellman, method, tolerance)


def default_tolerance(model: Model) -> float:
    """Return the bound to aim for, so that rewards in a tiny unit are solved as well as any."""
    return _DEFAULT_TOLERANCE * min(_typical_reward(model), 1.0)


def _typical_reward(model: Model) -> float:
    """Return about the median size of the rewards that are not 0, which ignores a few penalties."""
    sample = model.rewards[sampled(model.n_rows)]
    if np.count_nonzero(sample) < len(sample) / 2:
        sample = model.rewards
    if not len(sample := np.abs(sample[sample != 0])):
        return 1.0
    return float(np.partition(sample, middle := (len(sample) - 1) // 2)[middle])


def _check_rewards(model: Model) -> None:
    if not magnitude(model.rewards) <= MAX_REWARD:
        row = int(np.argmax(~(np.abs(model.rewards) <= MAX_REWARD)))
        (state,) = model.states[model.row_states[[row]]].tolist()
        (action,) = model.actions[model.row_actions[[row]]].tolist()
        raise InputError(
            f"the reward of state {state!r}, action {action!r} is {model.rewards[row]:g}, and the "
            f"limit is {MAX_REWARD:g} either way; scale the rewards, or leave the action out"
        )
