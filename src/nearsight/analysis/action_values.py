"""The value of every action under a given policy, for each objective."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from nearsight.analysis.reward_ranges import GainLeads, Leads, RewardRanges, extremes
from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.model import Model
from nearsight.core.objectives import Objective
from nearsight.core.policy import NO_ACTION, Policy, TabularPolicy, rows_of_policy
from nearsight.core.schedule import ScheduledPolicy, over_steps
from nearsight.exact.backups import action_values, best_rows
from nearsight.exact.chains import Chain
from nearsight.exact.evaluation import LongRun, gain_changes, policy_values
from nearsight.exact.graphs import closed_classes, end_components
from nearsight.exact.horizon import horizon_values
from nearsight.exact.solver import default_tolerance

# Rounding may leave a rival ahead by this share of the values.
_ROUNDING = 1e-13
_HUGE = float(np.finfo(float).max) / 2
# Two rows lose as much of the gain if their losses agree to this share.
_SAME_LOSS = 1e-10
# A step that changes no more than this share of anything is only rounding.
_SETTLED = 2e-15


class ActionValues(ABC):
    """One policy on a model of steps whose rewards are maximised.

    Attributes
    ----------
    rows
        The row played in each state.
    values, row_values
        Of following the policy from a state, and of playing a row first.
    """

    model: Model
    rows: Ints
    values: Floats
    row_values: Floats

    @abstractmethod
    def time_spent(self) -> Floats:
        """Return the time in each state from the start, in any unit."""

    @abstractmethod
    def ranges(self, model: Model) -> RewardRanges:
        """Find what may be added to each action's rewards with the policy still optimal.

        `model` is this one, with `NO_ACTION` as the action of any row that gets nothing added.
        """

    def runner_up_rows(self, rivals: Bools) -> Ints:
        """Return each state's best row among `rivals`."""
        return best_among(self.model, self.row_values, rivals)

    def lead_of(self, own: Floats, rival: Floats) -> Floats:
        """Subtract. Equal infinities tie, and so does a shortfall that a solver may leave."""
        with np.errstate(invalid="ignore"):
            leads = own - rival
        behind = np.flatnonzero(~(leads >= 0))
        allowed = self._tolerance + _ROUNDING * np.abs(np.nan_to_num(own[behind], neginf=0.0))
        leads[behind[~(leads[behind] < -allowed)]] = 0.0
        return leads

    def _leads(self, rows: Ints, row_values: Floats) -> Floats:
        """Return how far each row is behind its state's played one, which gets infinity."""
        leads = self.lead_of(row_values[rows][self.model.row_states], row_values)
        leads[rows[rows != NO_ACTION]] = np.inf
        return leads

    @cached_property
    def _tolerance(self) -> float:
        return default_tolerance(self.model)


def best_among(model: Model, scores: Floats, allowed: Bools) -> Ints:
    """Return each state's best allowed row, or `NO_ACTION` if it has none."""
    rows = best_rows(model, np.where(allowed, np.clip(scores, -_HUGE, _HUGE), -np.inf))[1]
    return np.where(allowed[rows] & (rows != NO_ACTION), rows, NO_ACTION)


def choices_of(model: Model, rows: Ints) -> Ints:
    return np.where(rows == NO_ACTION, NO_ACTION, model.row_actions[rows])


def played_actions(choices: Ints) -> Ints:
    return np.flatnonzero(np.bincount(choices[choices != NO_ACTION]))


class DiscountedValues(ActionValues):
    """At a discount below 1."""

    def __init__(self, model: Model, rows: Ints, discount: float, jobs: int) -> None:
        self.model, self.rows, self._discount = model, rows, discount
        self._chain = Chain.of(model, rows, discount, jobs)
        self.values = self._chain.values()
        self.row_values = action_values(model, self.values, discount)

    def time_spent(self) -> Floats:
        return self._chain.visits(self.model.start)

    def ranges(self, model: Model) -> RewardRanges:
        choices = choices_of(model, self.rows)
        ranges = RewardRanges(model, played_actions(choices))
        # A new chain tries sweeps first, which are quicker than the solver that visits needed.
        counts = _counts(replace(self._chain), choices, ranges.played)
        sizes = self._leads(self.rows, self.row_values)
        ranges.narrow(Leads(model, sizes, counts, self._discount * counts))
        return ranges


class UndiscountedValues(ActionValues):
    """At discount 1, where a loop that pays nothing is worth 0 and a losing one minus infinity."""

    def __init__(self, model: Model, rows: Ints, jobs: int) -> None:
        self.model, self.rows = model, rows
        self._chain = Chain.of(model, rows, 1.0, jobs)
        self.values = policy_values(model, rows, 1.0, jobs=jobs)
        self._doomed = np.isneginf(self.values)
        finite = action_values(model, np.where(self._doomed, 0.0, self.values), 1.0)
        self.row_values = np.where(model.transitions @ self._doomed > 0, -np.inf, finite)

    def time_spent(self) -> Floats:
        """Entering a loop that pays nothing counts as an ending, unless every start is in one."""
        start = self.model.start
        idle = self._looping & ~self._doomed & start[~self._looping].any()
        time = lasting_time(LongRun(self._chain.stopped_at(idle)), start)
        return np.where(idle, 0.0, time)

    def ranges(self, model: Model) -> RewardRanges:
        choices = choices_of(model, self.rows)
        ranges = RewardRanges(model, played_actions(choices))
        stops = self._looping | self._doomed
        counts = _counts(self._chain.stopped_at(stops), np.where(stops, -1, choices), ranges.played)
        sizes = self._leads(self.rows, self.row_values)
        sizes[np.isneginf(self.row_values)] = np.inf
        ranges.narrow(Leads(model, sizes, counts, counts))
        ranges.cap(self.rows[self._looping & ~self._doomed], 0.0, both_ways=True)
        self._keep_ahead_of_idling(ranges, counts)
        self._keep_traps_losing(ranges)
        return ranges

    @cached_property
    def _looping(self) -> Bools:
        return closed_classes(self._chain.moves, self._chain.endings) >= 0

    def _keep_ahead_of_idling(self, ranges: RewardRanges, counts: Floats) -> None:
        """Idling for ever is worth 0, though one step of it always ties with the policy."""
        model = ranges.model
        free = end_components(model, model.rewards == 0)[1]
        columns = dict(zip(ranges.played.tolist(), counts.T, strict=True))
        for action in range(len(model.actions)) if free.any() else ():
            others = free & (model.row_actions != action)
            if (others != free).any():
                others = end_components(model, others)[1]
            rows = np.flatnonzero(others)
            states = model.row_states[rows]
            slopes = columns[action][states] if action in columns else np.zeros(len(rows))
            sizes = self.lead_of(self.values[states], np.zeros(len(rows)))
            ranges.require(np.array([action]), rows, sizes[:, None], slopes[:, None])

    def _keep_traps_losing(self, ranges: RewardRanges) -> None:
        """Stop, perhaps early, where one step of a loop among doomed states would not lose."""
        model = self.model
        rows = np.flatnonzero(end_components(model, self._doomed[model.row_states])[1])
        losses = -model.rewards[rows]
        ranges.cap(rows, losses if (losses >= 0).all() else 0.0)


def _counts(chain: Chain, choices: Ints, actions: Ints) -> Floats:
    """Return how often each action is played from each state, in discounted steps."""
    counts = np.empty((len(choices), len(actions)))
    for column, action in enumerate(actions):
        counts[:, column] = chain.total((choices == action).astype(float))
    return counts


class AverageValues(ActionValues):
    """Rows are ranked by the gain that they lead to, and then by their relative value."""

    def __init__(self, model: Model, rows: Ints, jobs: int) -> None:
        self.model, self.rows = model, rows
        chain = Chain.of(model, rows, 1.0, jobs)
        self._long_run = LongRun(chain)
        gains, self.values = self._long_run.gains_and_bias(chain.rewards)
        self._relative = action_values(model, self.values, 1.0) - gains[model.row_states]
        self._gain_leads = leads = 0.0 - gain_changes(model, gains)
        leads[rows[rows != NO_ACTION]] = np.inf
        # A lasting change in the average adds up to an infinite change in the total.
        lasting = (leads != 0) & np.isfinite(leads)
        self.row_values = np.where(lasting, np.copysign(np.inf, -leads), self._relative)

    def time_spent(self) -> Floats:
        return lasting_time(self._long_run, self.model.start)

    def runner_up_rows(self, rivals: Bools) -> Ints:
        model, leads = self.model, self._gain_leads
        least = leads[best_among(model, -leads, rivals)][model.row_states]
        return best_among(
            model, self._relative, rivals & (leads <= least + _SAME_LOSS * np.abs(least))
        )

    def ranges(self, model: Model) -> RewardRanges:
        choices = choices_of(model, self.rows)
        ranges = RewardRanges(model, played_actions(choices))
        gains, bias = np.empty((2, model.n_states, len(ranges.played)))
        for column, action in enumerate(ranges.played):
            paid = (choices == action).astype(float)
            gains[:, column], bias[:, column] = self._long_run.gains_and_bias(paid)
        prior = None
        if model.endings.any() or np.ptp(gains, axis=0).any():
            prior = GainLeads(model, self._gain_leads, gains, gains, pays=False)
            ranges.narrow(prior)
        leads = self._leads(self.rows, self._relative)
        sizes = np.where(self._gain_leads == 0, leads, np.inf)
        ranges.narrow(Leads(model, sizes, gains + bias, bias, prior=prior))
        return ranges


def lasting_time(long_run: LongRun, start: Floats) -> Floats:
    """Return long-run shares if the chain may go on for ever, and else the expected visits."""
    arrivals = long_run.arrivals(start)
    shares = long_run.shares(arrivals)
    return shares if shares.any() else arrivals


class Phases:
    """The runs of steps in which a policy plays the same rows."""

    def __init__(self, model: Model, policy: Policy, steps: int) -> None:
        policy = over_steps(model, policy, steps)
        self._model, self._policy = model, policy
        begins = [0]
        if isinstance(policy, ScheduledPolicy):
            begins = np.union1d(policy.schedule.key_steps, policy.schedule.change_steps).tolist()
        else:
            self._rows = rows_of_policy(model, policy)
        self.steps = [range(*ends) for ends in pairwise([*(b for b in begins if b < steps), steps])]

    def rows_at(self, step: int) -> Ints:
        if not isinstance(policy := self._policy, ScheduledPolicy):
            return self._rows
        table = TabularPolicy(policy.states, policy.action_labels, policy.schedule.choices_at(step))
        return rows_of_policy(self._model, table)

    def backwards_after(self, step: int) -> Iterator[Ints]:
        for steps in reversed(self.steps):
            if count := len(range(max(steps.start, step + 1), steps.stop)):
                yield from [self.rows_at(steps.start)] * count


class HorizonValues(ActionValues):
    """Rows and values are those of one step. Time and ranges cover every step."""

    def __init__(self, model: Model, policy: Policy, horizon: Objective, step: int) -> None:
        self.model, self._discount = model, horizon.discount
        self._phases = Phases(model, policy, horizon.steps or 1)
        self._final = horizon_values(model, [], 1.0, final_rewards=horizon.final_rewards)
        later = self._phases.backwards_after(step)
        onward = horizon_values(model, later, horizon.discount, final_rewards=self._final)
        self.rows = self._phases.rows_at(step)
        self.row_values = action_values(model, onward, horizon.discount)
        self.values = np.where(self.rows < 0, 0.0, self.row_values[self.rows])

    def time_spent(self) -> Floats:
        time, shares = np.zeros(self.model.n_states), self.model.start
        for steps in self._phases.steps:
            arrivals = self._chain(self._phases.rows_at(steps.start)).moves.T
            for step in steps:
                before, shares = shares, arrivals @ shares
                if np.abs(shares - before).sum() <= _SETTLED:
                    time += self._discount**step * self._weight(steps.stop - step) * before
                    break
                time += self._discount**step * before
        return time

    def ranges(self, model: Model) -> RewardRanges:
        phases, discount = self._phases, self._discount
        used = [played_actions(choices_of(model, phases.rows_at(s[0]))) for s in phases.steps]
        ranges = RewardRanges(model, np.unique(np.concatenate(used)))
        # Column 0 holds values, and the others how often each played action is still to come.
        totals = np.zeros((model.n_states, 1 + len(ranges.played)))
        totals[:, 0] = self._final
        for steps in reversed(phases.steps):
            chain = self._chain(rows := phases.rows_at(steps.start))
            pay = np.column_stack(
                [chain.rewards, choices_of(model, rows)[:, None] == ranges.played]
            )
            for ranges.step in reversed(steps):
                later, onward = totals, discount * totals
                totals = pay + chain.moves @ onward
                sizes = self._leads(rows, action_values(model, onward[:, 0], 1.0))
                ranges.narrow(Leads(model, sizes, totals[:, 1:], onward[:, 1:]))
                if self._is_even(change := totals - later, totals):
                    totals += change * discount * self._weight(ranges.step - steps.start)
                    break
        return ranges

    def _chain(self, rows: Ints) -> Chain:
        return Chain.of(self.model, rows, self._discount)

    def _weight(self, steps: int) -> float:
        discount = self._discount
        return steps if discount == 1 else (1 - discount**steps) / (1 - discount)

    def _is_even(self, change: Floats, totals: Floats) -> bool:
        """Whether a step added the same everywhere, so that earlier ones have the same leads."""
        low, high = extremes(change)
        spread = np.maximum(high, -low) if self.model.endings.any() else high - low
        return bool((spread <= _SETTLED * np.abs(extremes(totals)).max(axis=0)).all())
