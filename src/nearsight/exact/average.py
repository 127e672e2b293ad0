"""The best long-run reward per step, on any finite model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.exact.backups import (
    EPSILON,
    LAST_DIGITS,
    action_values,
    best_rows,
    is_small,
    reduce_rows,
    row_advantages,
)
from nearsight.exact.bellman import (
    Bellman,
    Optimum,
    WorkCounter,
    longest_row,
    magnitude,
    relative_rounding,
)
from nearsight.exact.discounted import MAX_POLICIES, auto
from nearsight.exact.evaluation import gain_changes, policy_gains
from nearsight.exact.graphs import (
    crosses,
    end_components,
    flow_direction,
    links_of,
    merge_free_loops,
    only_rows,
    rows_of_states,
)
from nearsight.exact.undiscounted import solve_undiscounted

_METHODS = ("auto", "policy-iteration")
# The best policy at a discount near 1 is seldom far from the best on average. The second one
# is for rewards from which the gain has been taken, so that the values stay small.
_OPENING_DISCOUNT, _CLOSING_DISCOUNT = 1 - 1e-6, 1 - 1e-11
# A linear solve may err by this share of a value. A switch needs this many times as much.
_NOISE, _CLEAR = 1e-14, 30
_MAX_RELAPSES = 20
# Rounding below this share of the tolerance is not worth slower, compensated sums.
_HARMLESS = 1e-3


def solve_average(bellman: Bellman, method: str, tolerance: float) -> Optimum:
    """Maximise the long-run reward per step from every state."""
    if method not in _METHODS:
        raise InputError(f"the average reward needs {' or '.join(_METHODS)}; got {method!r}")
    model, jobs, counter = bellman.model, bellman.jobs, bellman.counter
    zeros = np.zeros(model.n_states)
    if not model.n_rows:
        return Optimum(best_rows(model, model.rewards)[1], zeros, 0.0, zeros)

    if method == "auto" and not is_small(model) and (found := _solve_absorbing(bellman, tolerance)):
        return found

    def best_at(discount: float, gain: float, values: Floats) -> _AveragePolicy:
        shifted = replace(model, rewards=model.rewards - gain) if gain else model
        nearly = Bellman(shifted, discount, jobs, counter)
        found = auto(nearly, values, tolerance / (1 - discount) / 4)
        return _evaluated(model, found.rows, tolerance, jobs, found.backed_up)

    if method == "auto":
        policy = best_at(_OPENING_DISCOUNT, 0.0, zeros)
        # No policy narrows the span below the rounding in its bias.
        floor = LAST_DIGITS * magnitude(policy.bias)
        if policy.span > max(tolerance, floor) and policy.has_one_gain:
            policy = best_at(_CLOSING_DISCOUNT, policy.gains[0], policy.bias)
    else:
        policy = _evaluated(model, best_rows(model, model.rewards)[1], tolerance, jobs)
    policy = _policy_iteration(policy, tolerance, jobs, counter)
    return Optimum(policy.rows, policy.gains, _prove_loss(policy, tolerance), policy.bias)


def _solve_absorbing(bellman: Bellman, tolerance: float) -> Optimum | None:
    """Solve a model in which all states can be absorbed at the best reward of any loop.

    That reward is the gain. The bias is the total of the rewards less the gain, which is finite
    for just these models. Returns None for all others.
    """
    model = bellman.model
    if not (bellman.can_be_absorbed or flow_direction(model)):
        return None
    order, strong = bellman.components
    # No row leaves the first component, so its best rows show what the gain must be.
    closed = np.flatnonzero(strong == strong[order[0]])
    rows, borders = rows_of_states(model, closed)
    best = np.append(reduce_rows(np.maximum, model.rewards[rows], borders), _ended(model))
    if np.ptp(best):
        return None
    gain = float(best[0])
    if (is_richer := model.rewards > gain).any():
        # Most such rows lead straight out of their component, which spares the full search.
        is_richer &= ~crosses(links_of(model.transitions), strong[model.row_states], strong)
    if is_richer.any() and is_richer[end_components(model, model.endings == 0, strong)[1]].any():
        return None
    from nearsight.exact.components import solve_by_components

    shifted = bellman.on(replace(model, rewards=model.rewards - gain)) if gain else bellman
    shifted.components = bellman.components
    found = solve_by_components(shifted, tolerance)
    if found is None or found.loss_bound == np.inf:
        return None
    return Optimum(found.rows, np.full(model.n_states, gain), EPSILON * abs(gain), found.values)


@dataclass(frozen=True, eq=False)
class _AveragePolicy:
    """A policy, and each row's advantage over its bias, give or take `errors`.

    Over any long run the changes in bias cancel, so the average reward is the average advantage.
    """

    model: Model
    rows: Ints
    gains: Floats
    bias: Floats
    advantages: Floats
    errors: Floats

    @cached_property
    def played(self) -> Ints:
        return self.rows[self.rows != NO_ACTION]

    @property
    def has_one_gain(self) -> bool:
        return np.ptp(np.append(self.gains, _ended(self.model))) == 0

    @cached_property
    def span(self) -> float:
        """The width of one range that holds `gains`, the true gains and the optimal ones."""
        floor = (self.advantages[self.played] - self.errors[self.played]).min()
        ends = [floor, (self.advantages + self.errors).max(), *_ended(self.model)]
        return float(np.ptp(np.append(self.gains, ends)))


def _evaluated(
    model: Model, rows: Ints, tolerance: float, jobs: int, guess: Floats | None = None
) -> _AveragePolicy:
    gains, bias = policy_gains(model, rows, jobs=jobs, guess=guess)
    size = magnitude(model.rewards) + 2 * magnitude(bias)
    error = relative_rounding(longest_row(model.transitions)) * size
    if error > _HARMLESS * tolerance:
        return _AveragePolicy(
            model, rows, gains, bias, *row_advantages(model, model.rewards, bias, 1.0)
        )
    advantages = action_values(model, bias, 1.0) - bias[model.row_states]
    return _AveragePolicy(model, rows, gains, bias, advantages, np.full(model.n_rows, error))


def _ended(model: Model) -> list[float]:
    """The gain after an ending, if there can be one."""
    return [0.0] if model.can_end else []


def _policy_iteration(
    policy: _AveragePolicy, tolerance: float, jobs: int, counter: WorkCounter
) -> _AveragePolicy:
    """Howard's method: move towards a higher gain, or failing that, towards a higher bias."""
    counter.use("policy-iteration")
    model, seen, relapses = policy.model, set(), 0
    best_gains = np.full(model.n_states, -np.inf)
    for _ in range(MAX_POLICIES):
        counter.count(policy.span)
        if policy.span <= tolerance:
            break
        seen.add(hash(policy.rows.tobytes()))
        rises = gain_changes(model, policy.gains)
        rises[policy.played] = 0.0
        rise, higher = best_rows(model, rises)
        if (rise > 0).any():
            rows = np.where(rise > 0, higher, policy.rows)
            # Gains that all but tie can be traded for bias and won back, without end.
            relapses = 0 if (policy.gains > best_gains).any() else relapses + 1
        else:
            rows = _towards_higher_bias(policy, rises >= 0, tolerance)
        best_gains = np.maximum(best_gains, policy.gains + _NOISE * tolerance)
        if hash(rows.tobytes()) in seen or relapses > _MAX_RELAPSES:
            break
        policy = _evaluated(model, rows, tolerance, jobs, policy.bias)
    return policy


def _towards_higher_bias(policy: _AveragePolicy, allowed: Bools, tolerance: float) -> Ints:
    model = policy.model
    leads = policy.advantages - policy.advantages[policy.rows[model.row_states]]
    # An error in a state's own bias cancels for as long as a row stays in that state.
    moves, owners = model.transitions, model.row_states
    is_onward = moves.indices != np.repeat(owners, np.diff(moves.indptr))
    sizes = reduce_rows(
        np.add, is_onward * moves.data * np.abs(policy.bias)[moves.indices], moves.indptr
    )
    noise = _CLEAR * _NOISE * (np.abs(model.rewards) + sizes)
    lead, better = best_rows(model, np.where(allowed, leads - noise, -np.inf))
    return np.where(lead > tolerance / 10, better, policy.rows)


def _prove_loss(policy: _AveragePolicy, tolerance: float) -> float:
    """Return a width that in each state holds its gain, its true gain and its optimal one."""
    model, gains, width = policy.model, policy.gains, policy.span
    if width > tolerance:
        highest = _most_per_step(model, policy.advantages + policy.errors, tolerance)
        costs = (policy.errors - policy.advantages)[policy.played]
        lowest = -_most_per_step(only_rows(model, policy.played), costs, tolerance)
        width = min(width, (np.maximum(highest, gains) - np.minimum(lowest, gains)).max())
    return float(width + EPSILON * magnitude(gains))


def _most_per_step(model: Model, advantages: Floats, tolerance: float) -> Floats:
    """Bound the gains, as if each end component paid its greatest advantage at every step."""
    merged = merge_free_loops(replace(model, rewards=np.zeros(model.n_rows)))
    greatest = np.full(merged.model.n_states, -np.inf)
    inside = np.flatnonzero(merged.roaming)
    np.maximum.at(greatest, merged.groups[model.row_states[inside]], advantages[inside])
    outcomes = np.append(greatest[np.isfinite(greatest)], _ended(model))
    if np.ptp(outcomes) <= tolerance / 4:
        return np.full(model.n_states, outcomes.max())
    prizes = np.where(merged.old_rows == NO_ACTION, greatest[merged.model.row_states], 0.0)
    quotient = Bellman(replace(merged.model, rewards=prizes), 1.0)
    best = solve_undiscounted(quotient, "auto", tolerance / 4)
    slack = np.inf if best.loss_bound is None else best.loss_bound
    return np.minimum(best.values[merged.groups] + slack, outcomes.max())
