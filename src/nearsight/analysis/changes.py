"""Where a new policy differs from current practice, and what each difference is worth.

The performance difference lemma (Kakade and Langford, 2002) splits the whole gain exactly. It is
the sum, over states, of the time that current practice spends there times what its action loses
there against the new policy.
"""

from dataclasses import dataclass, replace

import numpy as np

from nearsight.analysis.action_values import Phases
from nearsight.analysis.explanations import explain_policy
from nearsight.core.aliases import Floats, Ints, Labels
from nearsight.core.model import Model
from nearsight.core.objectives import Objective
from nearsight.core.policy import Policy

# A horizon is not split up if it has more pairs of a state and a step than this.
_MOST_PAIRS = 20_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Changes:
    """The states in which two policies differ. Each array has an item for each change.

    Attributes
    ----------
    today, new
        The two actions.
    shares
        The share of its time that current practice spends there.
    worth
        Each change's part of the whole gain, if that is known.
    steps
        With a horizon, the first and the last step of each change; shape (n_changes, 2).
    n_states
        How many states were compared; None if they are those met in play or in a log.
    """

    states: Labels
    components: tuple[str, ...] | None
    today: Labels
    new: Labels
    shares: Floats
    worth: Floats | None = None
    steps: Ints | None = None
    n_states: int | None = None


def model_changes(
    model: Model, new: Policy, current: Policy, objective: Objective, gain: float
) -> Changes | None:
    """List the changes on a model, and split between them the `gain` of making them all."""
    if objective.steps is not None:
        is_small = objective.steps * model.n_states <= _MOST_PAIRS
        return _over_steps(model, new, current, objective, objective.steps) if is_small else None
    after, before = (explain_policy(model, policy, objective) for policy in (new, current))
    states = np.flatnonzero(after.choices != before.choices)
    theirs, ours = before.choices[states], after.choices[states]
    changes = _listed(model, states, theirs, ours, before.occupancy[states])
    better, worse = after.action_values[states, ours], after.action_values[states, theirs]
    # These action values count steps, so they do not hold where steps take different times.
    if model.duration or not all(np.isfinite(numbers).all() for numbers in (gain, better, worse)):
        return changes
    parts = changes.shares * (better - worse)
    # The shares leave out how long an episode lasts, which the whole gain supplies.
    if abs(total := parts.sum()) <= 1e-9 * np.abs(parts).sum():
        return changes
    return replace(changes, worth=gain * parts / total)


def _over_steps(
    model: Model, new: Policy, current: Policy, objective: Objective, steps: int
) -> Changes:
    """Follow current practice forwards for its time, and the new policy back for its values."""
    discount = objective.discount
    after, before = (rows_by_step(model, policy, steps) for policy in (new, current))
    weights, times, total_time = model.start, [], 0.0
    for ours, theirs in zip(after, before, strict=True):
        times.append(weights[ours != theirs])
        acting = theirs >= 0
        total_time += weights[acting].sum()
        weights = discount * (weights[acting] @ model.transitions[theirs[acting]])

    final = 0.0 if objective.final_rewards is None else objective.final_rewards
    values = np.where(model.terminal, 0.0, final)
    keys, gains = [], []
    for step in reversed(range(steps)):
        row_values = model.rewards + discount * (model.transitions @ values)
        states = np.flatnonzero(after[step] != before[step])
        ours, theirs = after[step][states], before[step][states]
        keys.append(np.column_stack([theirs, ours, np.full(len(states), step)]))
        gains.append(times[step] * (row_values[ours] - row_values[theirs]))
        values = np.where(after[step] < 0, 0.0, row_values[after[step]])

    theirs, ours, when = np.concatenate(keys[::-1]).T
    pairs = theirs * model.n_rows + ours
    _, first, groups = np.unique(pairs, return_index=True, return_inverse=True)
    last = np.zeros(len(first), int)
    np.maximum.at(last, groups, when)
    choices = model.row_actions[theirs[first]], model.row_actions[ours[first]]
    shares = np.bincount(groups, np.concatenate(times)) / total_time
    return replace(
        _listed(model, model.row_states[ours[first]], *choices, shares),
        worth=np.bincount(groups, np.concatenate(gains[::-1]))
        * (-1.0 if objective.minimize else 1),
        steps=np.column_stack([when[first], last]),
    )


def rows_by_step(model: Model, policy: Policy, steps: int) -> list[Ints]:
    phases = Phases(model, policy, steps)
    return [rows for run in phases.steps for rows in [phases.rows_at(run.start)] * len(run)]


def _listed(model: Model, states: Ints, today: Ints, new: Ints, shares: Floats) -> Changes:
    return Changes(
        states=model.states[states],
        components=model.components,
        today=model.actions[today],
        new=model.actions[new],
        shares=shares,
        n_states=int((~model.terminal).sum()),
    )
