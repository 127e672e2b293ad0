"""From a policy and an objective to an `Explanation`."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from nearsight.analysis.action_values import (
    ActionValues,
    AverageValues,
    DiscountedValues,
    HorizonValues,
    UndiscountedValues,
    choices_of,
)
from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.explanation import Explanation, RangeEnd
from nearsight.core.model import Model
from nearsight.core.objectives import Objective
from nearsight.core.policy import NO_ACTION, Policy, rows_of_policy
from nearsight.core.results import objective_fields
from nearsight.exact.continuous_time import discrete_equivalent
from nearsight.exact.graphs import state_graph, steps_to

_ROUNDING = 1e-14


def explain_policy(
    model: Model, policy: Policy, objective: Objective, *, step: int = 0, jobs: int = 1
) -> Explanation:
    """Explain any policy. The model, final rewards and result all keep the user's sign."""
    sign = -1.0 if objective.minimize else 1.0
    valued = valued_policy(model, policy, objective, step, jobs)
    rows, row_values = valued.rows, valued.row_values
    groups = twin_groups(model, objective.final_rewards)
    seconds = valued.runner_up_rows(groups != groups[rows[model.row_states]])
    twinned = has_twin(groups)
    choices = choices_of(model, rows)
    # The spare last column takes the row by which a terminal state pays its own reward.
    action_values = np.full((model.n_states, len(model.actions) + 1), -sign * np.inf)
    action_values[model.row_states, model.row_actions] = sign * row_values + 0.0
    margins = valued.lead_of(row_values[rows], row_values[seconds])
    time = np.where(choices == NO_ACTION, 0.0, valued.time_spent())

    def limits() -> list[tuple[RangeEnd, RangeEnd]]:
        scale = _steps_per_unit(model, objective.discount)
        # Any amount at all would part two twins, so they get none.
        paid = replace(valued.model, row_actions=np.where(twinned, NO_ACTION, model.row_actions))
        return [
            (low._replace(amount=scale * low.amount), high._replace(amount=scale * high.amount))
            for low, high in valued.ranges(paid).limits(model.row_actions)
        ]

    return Explanation(
        model=model,
        notes=model.notes,
        policy=policy,
        step=step,
        choices=choices,
        runners_up=choices_of(model, seconds),
        values=sign * valued.values + 0.0,
        action_values=action_values[:, :-1],
        margins=np.where(seconds == NO_ACTION, np.nan, margins),
        occupancy=time / time.sum() if time.any() else model.start.copy(),
        _has_twins=bool(twinned.any()),
        _find_limits=limits,
        **objective_fields(objective, model),
    )


def valued_policy(
    model: Model, policy: Policy, objective: Objective, step: int, jobs: int
) -> ActionValues:
    signed = model._negated() if objective.minimize else model
    if objective.steps is not None:
        return HorizonValues(signed, policy, objective.with_final_costs_negated(), step)
    stepped, discount = discrete_equivalent(signed, float(objective.discount))
    rows = rows_of_policy(model, policy)
    if objective.is_average:
        return AverageValues(stepped, rows, jobs)
    if discount == 1:
        return UndiscountedValues(stepped, rows, jobs)
    return DiscountedValues(stepped, rows, discount, jobs)


def _steps_per_unit(model: Model, discount: float) -> float:
    """In continuous time, an amount paid at each step is this many times as much as a rate."""
    return (
        1.0 if model.event_rate is None or not discount else model.event_rate - math.log(discount)
    )


def twin_groups(model: Model, final_rewards: Floats | None = None) -> Ints:
    """Number the rows, giving one number to twins: a state's rows with equal outcomes and reward.

    All the rows of a state from which nothing more can be earned or lost are twins too.
    """
    states, rewards = model.row_states, model.rewards
    # Only equal distributions give random numbers the same mean.
    means = model.transitions @ np.random.default_rng(0).random(model.n_states)
    means[_is_spent(model, final_rewards)[states]] = 0.0
    # This spreads rewards of every size over (-1, 1), so that one sort brings twins together.
    marks = np.sign(rewards) * (1 + np.sin(np.log(np.abs(rewards) + 1e-300))) / 2
    order = np.argsort(4.0 * states + means + marks, kind="stable")
    differs = np.diff(states[order]) != 0
    differs |= np.abs(np.diff(means[order])) > _ROUNDING
    differs |= np.abs(np.diff(rewards[order])) > _ROUNDING * np.abs(rewards[order[1:]])
    groups = np.zeros(model.n_rows, np.int64)
    groups[order[1:]] = np.cumsum(differs)
    return groups


def has_twin(groups: Ints) -> Bools:
    return np.bincount(groups)[groups] > 1


def _is_spent(model: Model, final_rewards: Floats | None) -> Bools:
    paying = np.bincount(model.row_states[model.rewards != 0], minlength=model.n_states) > 0
    if final_rewards is not None:
        paying |= final_rewards != 0
    if (paying | model.terminal).all():
        return ~paying
    return np.isinf(steps_to(state_graph(model, ~paying[model.row_states]), paying))
