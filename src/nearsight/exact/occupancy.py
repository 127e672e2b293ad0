"""The linear program over occupancies, solved by generating its columns.

Every occupancy is a mixture of those of deterministic policies. So a small program mixes the
policies found so far, and its prices turn the limits into a reward, for which an ordinary solver
finds the next policy. That is the decomposition of Dantzig and Wolfe, and it takes a dozen or so
solves of the model where the whole program would have a variable for each row.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.core.solver import Run
from nearsight.exact.average import solve_average
from nearsight.exact.backups import best_rows, is_small
from nearsight.exact.bellman import Bellman, magnitude
from nearsight.exact.chains import Chain
from nearsight.exact.discounted import auto
from nearsight.exact.evaluation import LongRun
from nearsight.exact.graphs import only_rows
from nearsight.exact.solver import solve_return

# A limit counts as met if it is missed by less than this share of the amounts in it.
ROUNDING = 1e-8
# With prices, a loop may gain for ever at discount 1. This discount keeps every total finite.
_NEARLY_ONE = 1 - 1e-11
# For an average on a large model, most columns come from this discount and tolerance a step.
_ROUGH_DISCOUNT, _ROUGH_TOLERANCE = 1 - 1e-6, 1e-6
_MOST_COLUMNS = 500
_NOTHING_BANNED: frozenset[int] = frozenset()


class PolicyColumn(NamedTuple):
    """A deterministic policy.

    Attributes
    ----------
    plan
        The row that it plays, by step and state. Without a horizon there is one step.
    totals
        Its score for the reward, for each measure, and for the constant 1.
    """

    plan: Ints
    totals: Floats


class Mixture(NamedTuple):
    """The best shares of some columns, what they score, and the price of each constraint."""

    shares: Floats
    value: float
    prices: Floats


class Relaxation(NamedTuple):
    """The best mixture of policies, and a `bound` that no mixture can beat."""

    columns: list[PolicyColumn]
    mixture: Mixture
    bound: float

    @property
    def support(self) -> list[tuple[float, PolicyColumn]]:
        return [(w, one) for w, one in zip(self.mixture.shares, self.columns, strict=True) if w > 0]

    @property
    def totals(self) -> Floats:
        return np.sum([share * one.totals for share, one in self.support], axis=0)


def best_mixture(values: Floats, slacks: Floats, most_price: float = np.inf) -> Mixture:
    """Maximise ``shares @ values`` subject to ``shares @ slacks >= 0``.

    The prices sum to `most_price` at most. Where that binds, the constraints may be missed.
    """
    size = float(np.ptp(values)) or 1.0
    worth = min(most_price / size, 1 / ROUNDING)
    shares, prices = _solved((values - values.max()) / size, slacks, worth, 0.0)
    return Mixture(shares, float(shares @ values), size * prices)


def nearest_mixture(slacks: Floats) -> Mixture:
    """Maximise the least entry of ``shares @ slacks``."""
    shares, prices = _solved(np.zeros(len(slacks)), slacks, 1.0, None)
    return Mixture(shares, float((shares @ slacks).min()), prices)


def _solved(
    values: Floats, slacks: Floats, worth: float, highest: float | None
) -> tuple[Floats, Floats]:
    """The last variable is a level that every slack must reach, with a `worth` and a `highest`."""
    from scipy.optimize import linprog

    n_columns, n_limits = slacks.shape
    found = linprog(
        -np.append(values, worth),
        A_ub=np.column_stack([-slacks.T, np.ones(n_limits)]),
        b_ub=np.zeros(n_limits),
        A_eq=[np.append(np.ones(n_columns), 0.0)],
        b_eq=[1.0],
        bounds=[(0, None)] * n_columns + [(None, highest)],
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    return np.maximum(found.x[:-1], 0.0), np.maximum(-found.ineqlin.marginals, 0.0)


class OccupancyProgram:
    """A model and its objective. Goals and constraints are weights on a column's totals.

    A banned decision is numbered ``step * n_rows + row``.

    Attributes
    ----------
    columns
        Those that were generated without bans.
    work
        The solves and evaluations so far.
    """

    def __init__(self, model: Model, names: Sequence[str], run: Run) -> None:
        self.model, self._run = model, run
        self.amounts = np.array([model.rewards, *(model.measures[name] for name in names)])
        self.columns: list[PolicyColumn] = []
        self.work = 0
        objective = run.objective
        self._values: Floats = np.zeros(model.n_states)
        self._discount = objective.discount if objective.steps else min(run.discount, _NEARLY_ONE)
        self._has_rough_solves = objective.is_average and not is_small(model)
        final = objective.final_rewards
        self._final = np.where(model.terminal, 0.0, 0.0 if final is None else final)

    def relaxed(
        self,
        goal: Floats,
        constraints: Floats,
        *,
        precision: float = 1e-7,
        is_proven: bool = True,
        banned: frozenset[int] = _NOTHING_BANNED,
        columns: Sequence[PolicyColumn] | None = None,
        cutoff: float = -np.inf,
    ) -> Relaxation | None:
        """Maximise ``goal @ totals`` subject to ``constraints @ totals >= 0``, over mixtures.

        It begins from `columns`. It returns None if no mixture meets the constraints, or if none
        can beat `cutoff`. Unless it `is_proven`, that and the bound may rest on rough solves.
        """
        found, bound = self.columns if columns is None else list(columns), np.inf
        if not found:
            found.append(self.better(goal, banned, -np.inf))
        while True:
            totals = np.array([one.totals for one in found])
            slacks = totals @ constraints.T
            if (slacks.min(axis=1, initial=0) < -ROUNDING).all():
                nearest = nearest_mixture(slacks)
                if nearest.value < -ROUNDING:
                    weights = nearest.prices @ constraints
                    found.append(self.better(weights, banned, 0.0 if is_proven else -np.inf))
                    if weights @ found[-1].totals < -ROUNDING or len(found) > _MOST_COLUMNS:
                        return None
                    continue
            mixture = best_mixture(totals @ goal, slacks)
            weights = goal + mixture.prices @ constraints
            enough = mixture.value + precision * abs(mixture.value) if is_proven else -np.inf
            column = self.better(weights, banned, enough)
            value = float(weights @ column.totals)
            bound = value if self._has_rough_solves else min(bound, value)
            if bound <= cutoff and (value <= enough or not self._has_rough_solves):
                return None
            is_known = (totals == column.totals).all(axis=1).any()
            is_close = bound - mixture.value <= precision * abs(mixture.value)
            relaxation = Relaxation(list(found), mixture, max(bound, mixture.value))
            if not is_known:
                found.append(column)
            if is_known or is_close:
                return relaxation
            if len(found) > _MOST_COLUMNS or not self._run.seconds_left:
                bound = float(weights @ self._best(weights, banned).totals)
                return relaxation._replace(bound=max(bound, mixture.value))

    def better(self, weights: Floats, banned: frozenset[int], enough: float) -> PolicyColumn:
        """Return a policy whose ``weights @ totals`` is above `enough`, or else the highest."""
        if self._has_rough_solves:
            column = self._best(weights, banned, is_rough=True)
            if weights @ column.totals > enough:
                return column
        return self._best(weights, banned)

    def _best(
        self, weights: Floats, banned: frozenset[int], *, is_rough: bool = False
    ) -> PolicyColumn:
        self.work += 1
        self._run.progress("meeting the limits", self.work / (self.work + 30))
        model, run = self.model, self._run
        rewards, allowed = weights[:-1] @ self.amounts, self._allowed(banned)
        if run.objective.steps is not None:
            return self.column(self._backwards(rewards, weights[0] * self._final, allowed))
        size, kept = magnitude(rewards) or 1.0, np.flatnonzero(allowed[0])
        priced = replace(model, rewards=rewards / size)
        priced = only_rows(priced, kept) if banned else priced
        if is_rough:
            bellman = Bellman(priced, _ROUGH_DISCOUNT, run.jobs)
            rough = auto(bellman, self._values, _ROUGH_TOLERANCE / (1 - _ROUGH_DISCOUNT))
            rows, self._values = rough.rows, rough.estimate()
        elif run.objective.is_average:
            rows = solve_average(Bellman(priced, 1.0, run.jobs), "auto", 1e-9).rows
        else:
            bellman, tolerance = Bellman(priced, self._discount, run.jobs), 1e-9
            rows, self._values, *_ = solve_return(bellman, "auto", tolerance, self._values)
        return self.column(np.where(rows == NO_ACTION, NO_ACTION, kept[rows])[None])

    def column(self, plan: Ints) -> PolicyColumn:
        """Score a plan."""
        visits, last = self.visits(plan)
        acting = plan != NO_ACTION
        totals = self.amounts @ np.bincount(plan[acting], visits[acting], self.model.n_rows)
        totals[0] += last @ self._final
        return PolicyColumn(plan.astype(np.int32), np.append(totals, 1.0))

    def visits(self, plan: Ints) -> tuple[Floats, Floats]:
        """Return how much each decision counts, and how much each state's final reward does."""
        self.work += 1
        model, jobs, here = self.model, self._run.jobs, self.model.start
        if self._run.objective.is_average:
            long_run = LongRun(Chain.of(model, plan[0], 1.0, jobs))
            return long_run.shares(long_run.arrivals(here))[None], here
        if self._run.objective.steps is None:
            return Chain.of(model, plan[0], self._discount, jobs).visits(here)[None], here
        visits = np.empty(plan.shape)
        for step, rows in enumerate(plan):
            visits[step], acting = here, rows != NO_ACTION
            flows = np.bincount(rows[acting], here[acting], model.n_rows)
            here = self._discount * (model.transitions.T @ flows)
        return visits, here

    def _allowed(self, banned: frozenset[int]) -> Bools:
        if not banned:
            return np.broadcast_to(True, (self._run.objective.steps or 1, self.model.n_rows))
        allowed = np.ones((self._run.objective.steps or 1, self.model.n_rows), bool)
        allowed.flat[list(banned)] = False
        return allowed

    def _backwards(self, rewards: Floats, values: Floats, allowed: Bools) -> Ints:
        model, plan = self.model, np.empty((len(allowed), self.model.n_states), np.int32)
        for step in reversed(range(len(allowed))):
            scores = rewards + self._discount * (model.transitions @ values)
            values, plan[step] = best_rows(model, np.where(allowed[step], scores, -np.inf))
            values[model.terminal] = 0.0
        return plan
