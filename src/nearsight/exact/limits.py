"""The best deterministic policy of a model that meets limits on its measures.

The linear program's solution chooses at random in a few states. Rounding it, under slightly
tighter limits, is enough where no one state matters much. Elsewhere, branch and bound settles
those states one at a time.
"""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.errors import InputError, LimitError
from nearsight.core.measures import Limit, parts_of
from nearsight.core.model import Model
from nearsight.core.policy import Layout, Policy, policy_from_rows
from nearsight.core.schedule import ScheduledPolicy, schedule_of
from nearsight.core.solver import Run
from nearsight.exact.backups import is_small
from nearsight.exact.occupancy import ROUNDING, OccupancyProgram, PolicyColumn, Relaxation

MOST_DECISIONS = 20_000_000
# The search may read about this many transitions, with each solve counted as at least so many.
_WORK, _LEAST_WORK_A_SOLVE = 150_000_000, 40_000
# It stops once it is this close to the best: within the first share early on, and then the second.
_FIRST_GAP, _LATER_GAP = 1e-6, 2e-3
_ROUNDINGS, _RATIO_STEPS = 8, 20


class LimitedOptimum(NamedTuple):
    """A policy that meets the limits, a score that no policy can beat, and the limits' prices."""

    policy: Policy
    bound: float
    prices: dict[str, float]
    solves: int


def solve_within_limits(model: Model, limits: Sequence[Limit], run: Run) -> LimitedOptimum:
    """Maximise the score from the start distribution, by the run's objective."""
    if (decisions := (run.objective.steps or 1) * model.n_states) > MOST_DECISIONS:
        raise InputError(
            f"limits take at most {MOST_DECISIONS:,} pairs of a step and a state, and there are "
            f"{decisions:,}; shorten the horizon, or ask for the average"
        )
    search = _Search(model, limits, run)
    root = search.relaxed(search.constraints, precision=1e-7 if is_small(model) else 2e-4)
    if root is None:
        raise LimitError(search.why_impossible())
    search.round(root)
    is_complete = search.branch(root)
    if search.best is None:
        raise LimitError(
            f"the limits ({'; '.join(map(str, limits))}) can be met by choosing actions at random, "
            f"but {'not by any' if is_complete else 'no way was found with a'} policy that has one "
            "action for each state; loosen them a little"
        )
    policy = _policy(model, search.best.plan, run)
    return LimitedOptimum(policy, root.bound, search.prices(root), search.program.work // 2)


class _Search:
    """One search. `best` is the best policy so far that meets every limit."""

    def __init__(self, model: Model, limits: Sequence[Limit], run: Run) -> None:
        self.limits, self._run, self._known = limits, run, model.measures
        parts = [parts_of(one.name, model.measures) for one in limits]
        for below in (below for _, below in parts if below and model.measures[below].min() < 0):
            raise InputError(f"a limit divides by {below!r}, so that must never be negative")
        self._names = sorted({name for pair in parts for name in pair if name is not None})
        self.program = OccupancyProgram(model, self._names, run)
        self.goal = np.eye(len(self._names) + 2)[0]
        self.program.columns.append(free := self.program.better(self.goal, frozenset(), -np.inf))
        # The unit of each constraint is the size of the amounts in it.
        weights = np.array([self._weights(one) for one in limits])
        self._units = np.abs(weights) @ np.abs(free.totals)
        self._units[self._units == 0] = 1.0
        self.constraints = weights / self._units[:, None]
        self.best: PolicyColumn | None = None
        size = model.transitions.nnz + model.n_rows + _LEAST_WORK_A_SOLVE / 20
        self._most_work = _WORK / (_LEAST_WORK_A_SOLVE + size * (run.objective.steps or 1))

    def relaxed(self, constraints: Floats, **how: Any) -> Relaxation | None:
        found = self.program.relaxed(self.goal, constraints, **how)
        for column in found.columns if found else ():
            self._offer(column)
        return found

    def round(self, root: Relaxation) -> None:
        """Round the best mixture, and tighten each limit that this misses until none is missed."""
        relaxation: Relaxation | None = root
        tightened = self.constraints.copy()
        for attempt in range(_ROUNDINGS):
            if relaxation is None or root.bound <= self._cutoff:
                return
            column = self._rounded(relaxation)[0]
            if not (missed := np.minimum(self.constraints @ column.totals, 0.0)).any():
                return
            tightened[:, -1] += missed * 1.5**attempt
            relaxation = self.relaxed(tightened, precision=_LATER_GAP / 5, is_proven=False)

    def branch(self, root: Relaxation) -> bool:
        """Split the policies by one decision at a time. Return whether none is left unexplored."""
        order, begun = count(), self.program.work
        waiting = [(-root.bound, next(order), frozenset[int](), root)]
        while waiting and -waiting[0][0] > self._cutoff:
            patience = 1 if self.best else 3
            if self.program.work - begun > patience * self._most_work or not self._run.seconds_left:
                return False
            _, _, banned, node = heapq.heappop(waiting)
            for bans in self._rounded(node)[1]:
                kept = [one for one in node.columns if not self._plays(one, bans)]
                child = self.relaxed(
                    self.constraints,
                    precision=self._gap / 4,
                    banned=banned | bans,
                    columns=kept,
                    cutoff=self._cutoff,
                )
                if child is not None:
                    heapq.heappush(waiting, (-child.bound, next(order), banned | bans, child))
        return True

    def prices(self, root: Relaxation) -> dict[str, float]:
        """Return how fast the bound falls as each limit is tightened."""
        prices = dict.fromkeys((one.name for one in self.limits), 0.0)
        for limit, price in zip(self.limits, root.mixture.prices / self._units, strict=True):
            prices[limit.name] += float(price * self._parts(limit, root.totals)[1])
        return prices

    def why_impossible(self) -> str:
        """Name a limit that cannot be met, alone or beside those before it, and what can be."""
        limits = list(self.limits)
        alone = [(one, limits[:0]) for one in limits]
        cases = alone + [(one, limits[:at]) for at, one in enumerate(limits)]
        for limit, others in cases:
            reached = self._reach(limit, others)
            if limit.sign * (reached - limit.value) < -ROUNDING * abs(limit.value):
                break
        beside = f" together with {' and '.join(map(str, others))}" if others else ""
        return f"no policy has {limit}{beside}; the best that can be reached is {reached:.6g}"

    def _reach(self, limit: Limit, others: Sequence[Limit]) -> float:
        """Return the best value of a limit's measure, by Dinkelbach's method for a ratio."""
        constraints = self.constraints[[self.limits.index(one) for one in others]]
        value = limit.value
        for _ in range(_RATIO_STEPS):
            found = self.program.relaxed(self._weights(replace(limit, value=value)), constraints)
            above, below = self._parts(limit, found.totals) if found else (0.0, 0.0)
            if not below or np.isclose(above / below, value, 1e-9, 0):
                break
            value = above / below
        return value

    def _rounded(self, relaxation: Relaxation) -> tuple[PolicyColumn, list[frozenset[int]]]:
        """Round a mixture. Also return two sets of bans that part its most divided decision."""
        support, model = relaxation.support, self.program.model
        plans = np.array([one.plan.ravel() for _, one in support])
        differing = np.flatnonzero((plans != plans[0]).any(axis=0))
        if not differing.size:
            return support[0][1], []
        rows = plans[:, differing]
        flows = np.array(
            [w * self.program.visits(one.plan)[0].flat[differing] for w, one in support]
        )
        # Each policy takes a run of the decisions, in proportion to how much it counts there.
        through = flows.sum(axis=0)
        place = (through.cumsum() - through / 2) / (through.sum() or 1.0)
        plan = plans[0].copy()
        owners = (flows.cumsum(axis=0) < place * through).sum(axis=0).clip(max=len(support) - 1)
        plan[differing] = rows[owners, np.arange(len(differing))]
        column = self.program.column(plan.reshape(-1, model.n_states))
        self._offer(column)
        leading = rows[flows.argmax(axis=0), np.arange(len(differing))]
        at = int(((flows * (rows != leading)).sum(axis=0) + 1e-6 * through).argmax())
        step, state = divmod(int(differing[at]), model.n_states)
        options = step * model.n_rows + np.arange(*model.first_row[state : state + 2])
        chosen = step * model.n_rows + int(leading[at])
        return column, [frozenset([chosen]), frozenset(options.tolist()) - {chosen}]

    def _plays(self, column: PolicyColumn, decisions: frozenset[int]) -> bool:
        model = self.program.model
        steps, rows = np.divmod(list(decisions), model.n_rows)
        return bool((column.plan[steps, model.row_states[rows]] == rows).any())

    def _offer(self, column: PolicyColumn) -> None:
        is_better = self.best is None or column.totals[0] > self.best.totals[0]
        if is_better and (self.constraints @ column.totals >= -ROUNDING).all():
            self.best = column

    @property
    def _gap(self) -> float:
        return _FIRST_GAP if self.program.work < self._most_work / 8 else _LATER_GAP

    @property
    def _cutoff(self) -> float:
        """The bound that a set of policies must beat to be worth exploring."""
        score = -np.inf if self.best is None else self.best.totals[0]
        return score if self.best is None else score + self._gap * abs(score)

    def _weights(self, limit: Limit) -> Floats:
        weights, floor = limit.weights(self._known)
        return np.array([0.0, *(weights.get(name, 0.0) for name in self._names), -floor])

    def _parts(self, limit: Limit, totals: Floats) -> tuple[float, float]:
        """Return a limit's numerator and denominator, which is 1 for a plain measure."""
        by_name = dict(zip([*self._names, None], totals[1:].tolist(), strict=True))
        above, below = parts_of(limit.name, self._known)
        return by_name[above], by_name[below]


def _policy(model: Model, plan: Ints, run: Run) -> Policy:
    if run.objective.steps is None:
        return policy_from_rows(model, plan[0])
    choices = [policy_from_rows(model, rows).choices for rows in plan]
    schedule = schedule_of(choices.__getitem__, len(plan), len(model.actions))
    return ScheduledPolicy(model.states, model.actions, schedule, Layout.of(model))
