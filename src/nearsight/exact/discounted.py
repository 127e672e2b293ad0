"""The best policy at a discount below 1: four classic methods, and `auto`, which mixes three.

Each method starts from any values, and returns its last bounds whether or not they are tight.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.exact.backups import LAST_DIGITS, is_small, repeated_backups, row_advantages
from nearsight.exact.bellman import Bellman, Optimum, ValueBounds, magnitude
from nearsight.exact.chains import Chain
from nearsight.exact.current_policy import MANY_ACTIONS, CurrentPolicy
from nearsight.exact.graphs import flow_direction

MAX_SWEEPS = 1_000_000
MAX_POLICIES = 10_000
# A small model that needs more policies than this is worth loading the kernels for.
PLAIN_POLICIES = 30
# In a small model, sweeps evaluate up to one policy for this many states, within these limits.
_STATES_PER_ROUGH_POLICY, _FEWEST_ROUGH_POLICIES, _MOST_ROUGH_POLICIES = 25, 3, 30
_SWEEPS_PER_CHECK = 32
_SWEEPS_PER_POLICY = 100
# Evaluating a policy further than this is wasted while it may still change.
_EVALUATION_SHRINK = 0.25
# Until one has been seen, a linear solve is taken to cost this many sweeps of a policy.
_SWEEPS_PER_SOLVE = 40
_SWEEPS_PER_TURN = 20
# Modified policy iteration opens with the credit for this many sweeps and greedy steps.
_OPENING_SWEEPS, _OPENING_PASSES = 30, 2.5
# The powers of e by which a round of policy iteration shrinks the bound, early and late.
_EARLY_PROGRESS, _LATE_PROGRESS = 2, 4
# The share of a round's work that is granted to sweeps, if it halved the bound and if it did not.
_TRIAL_SHARE, _STALLED_SHARE = 0.03, 0.5
# A linear solve shrinks the residual by this much, and by more after each round that is no gain.
_FIRST_SHRINK, _TIGHTENING = 0.15, 0.7
# Gauss-Seidel also improves the policy, so it may move values this much slower than a solve.
_HANDICAP = 0.02
# Sweeps that move values this much less than earlier ones have done their part.
_FADED = 1e-3
# After this many linear solves that rounding kept from narrowing the bounds, more will not help.
_MAX_STALLS = 2
# Sweeping in a good order copies the model, which is not worth the memory beyond this many entries.
MAX_COPIED = 2**25


def solve_discounted(
    bellman: Bellman, method: str, tolerance: float, start: Floats | None = None
) -> Optimum:
    """Maximise the return from every state, beginning at the values `start` if there are any."""
    model, zeros = bellman.model, np.zeros(bellman.model.n_states)
    start = zeros if start is None else np.where(np.isfinite(start) & ~model.terminal, start, 0.0)
    found = METHODS[method](bellman, start, tolerance)
    values = found.estimate()
    if found.width <= tolerance or not found.is_near_rounding:
        return Optimum(found.rows, values, found.width)
    # Rounding in large values hides what is left. Paying each row its advantage over those values
    # gives a model with the same best policies, whose own values are only that remainder.
    gains, errors = row_advantages(model, model.rewards, values, bellman.discount)
    rest = METHODS[method](bellman.on(replace(model, rewards=gains + errors)), zeros, tolerance / 2)
    overstated = 2 * errors[rest.rows[~model.terminal]].max() * (1 + bellman.remaining.longest)
    bound = float(rest.width + overstated + LAST_DIGITS * magnitude(values))
    if bound >= found.width:
        return Optimum(found.rows, values, found.width)
    return Optimum(rest.rows, values + rest.estimate(), bound)


def value_iteration(bellman: Bellman, values: Floats, tolerance: float) -> ValueBounds:
    bellman.counter.use("value-iteration")
    for _ in range(MAX_SWEEPS):
        found = bellman.step(values)
        if found.is_tight(tolerance):
            break
        values = found.backed_up
    return found


def gauss_seidel(bellman: Bellman, values: Floats, tolerance: float) -> ValueBounds:
    """Sweep in place, in each direction by turns."""
    bellman.counter.use("gauss-seidel")
    found = bellman.step(values)
    # From below, the maximum prefers successors that this sweep has already raised.
    values = found.lower_values()
    for _ in range(0, MAX_SWEEPS, _SWEEPS_PER_CHECK):
        if found.is_tight(tolerance):
            break
        for sweep in range(_SWEEPS_PER_CHECK):
            change, _ = bellman.sweep(values, backwards=sweep % 2 == 1)
            if change * bellman.remaining.longest <= tolerance / 2:
                break
        found = bellman.step(values)
    return found


def policy_iteration(bellman: Bellman, values: Floats, tolerance: float) -> ValueBounds:
    return _iterate_policies(bellman, bellman.step(values), tolerance, MAX_POLICIES)


def _iterate_policies(
    bellman: Bellman, found: ValueBounds, tolerance: float, plain_policies: int
) -> ValueBounds:
    """Evaluate each greedy policy exactly.

    That carries news only one state a policy along a corridor. So after `plain_policies`, a
    sweep in each direction follows each evaluation, and carries it the whole way.
    """
    bellman.counter.use("policy-iteration")
    values = found.backed_up
    for policies in range(MAX_POLICIES):
        if found.is_tight(tolerance):
            break
        rows, before = found.rows, values
        values = Chain.of(bellman.model, rows, bellman.discount, bellman.jobs).values(values)
        found = bellman.step(values)
        if np.array_equal(found.rows, rows) or (policies and np.array_equal(values, before)):
            break
        if policies >= plain_policies and not found.is_tight(tolerance):
            bellman.counter.use("gauss-seidel")
            bellman.sweep(values, backwards=False)
            bellman.sweep(values, backwards=True)
            found = bellman.step(values)
    return found


def modified_policy_iteration(bellman: Bellman, values: Floats, tolerance: float) -> ValueBounds:
    """Evaluate each greedy policy roughly, by sweeps."""
    bellman.counter.use("modified-policy-iteration")
    policy = CurrentPolicy(bellman)
    found, settled = policy.begin(values), False
    for _ in range(MAX_SWEEPS // _SWEEPS_PER_POLICY):
        if found.is_tight(tolerance):
            break
        values = sweep_policy(policy, found, tolerance, settled, _SWEEPS_PER_POLICY)
        rows, found = found.rows, policy.improve(values)
        settled = np.array_equal(rows, found.rows)
    return found


def sweep_policy(
    policy: CurrentPolicy, found: ValueBounds, tolerance: float, settled: bool, most_sweeps: int
) -> Floats:
    """Evaluate a policy a little further, or to the end if it has `settled`."""
    target = max(tolerance, found.rounding, 0.0 if settled else found.width * _EVALUATION_SHRINK)
    values = found.backed_up
    for _ in range(most_sweeps):
        values, width = policy.follow(values)
        if width <= target:
            break
    return values


def auto(bellman: Bellman, values: Floats, tolerance: float) -> ValueBounds:
    """Sweep in a good order if the model has one, and leave the rest to a portfolio of methods."""
    model = bellman.model
    if is_small(model):
        return _solve_small(bellman, values)
    # With many actions, it is quicker to rule rows out than to copy and sweep them.
    can_sweep = model.transitions.nnz <= MAX_COPIED and model.n_rows < MANY_ACTIONS * model.n_states
    if not (direction := can_sweep and flow_direction(model)):
        # A model that mixes quickly is solved before it could be put in order.
        portfolio = _Portfolio(bellman, values, tolerance).open()
        if portfolio.is_over or not (can_sweep and bellman.can_be_absorbed) or portfolio.is_direct:
            return portfolio.play()
        del portfolio  # Its memory is needed for the copy.
    from nearsight.exact.components import swept_values

    found = bellman.step(values := swept_values(bellman, values, tolerance, direction))
    return found if found.is_tight(tolerance) else _Portfolio(bellman, values, tolerance).play()


def _solve_small(bellman: Bellman, values: Floats) -> ValueBounds:
    """Solve in NumPy, and to the last digits, which cost only a policy or two more."""
    model, discount = bellman.model, bellman.discount
    # From a cold start, sweeps evaluate the first policies well enough. That saves time if a
    # direct solve costs more than a greedy step.
    rough_policies = min(model.n_states // _STATES_PER_ROUGH_POLICY, _MOST_ROUGH_POLICIES)
    if rough_policies and model.transitions.nnz < 10 * model.n_states**2 and not values.any():
        bellman.counter.use("modified-policy-iteration")
        backed_up, rows = bellman.greedy(values, discount)
        for policies in range(rough_policies):
            bellman.counter.count()
            chain, before = Chain.of(model, rows, discount), rows
            chain.moves.data *= discount
            values = repeated_backups(chain.moves, chain.rewards, backed_up, _SWEEPS_PER_TURN)
            backed_up, rows = bellman.greedy(values, discount)
            if policies >= _FEWEST_ROUGH_POLICIES and (rows == before).all():
                break
        found = bellman.bounds(values, backed_up, rows)
    else:
        found = bellman.step(values)
    return _iterate_policies(bellman, found, 0.0, PLAIN_POLICIES)


class _Portfolio:
    """Modified policy iteration, policy iteration and Gauss-Seidel, taking turns on one model."""

    def __init__(self, bellman: Bellman, values: Floats, tolerance: float) -> None:
        self._bellman, self._counter, self._tolerance = bellman, bellman.counter, tolerance
        self._policy = CurrentPolicy(bellman)
        self.found, self._settled = self._policy.begin(values), False
        self._shrink, self._solves = _FIRST_SHRINK, 0
        self._credit, self._narrowest, self._stalls = 0.0, math.inf, 0
        self._spread_share, self._spread_credit = 1.0, 0.0

    @property
    def is_over(self) -> bool:
        return self.found.is_tight(self._tolerance) or self._stalls >= _MAX_STALLS

    @property
    def is_direct(self) -> bool:
        """Whether the policy's equations can be solved exactly at little cost."""
        return self._policy.factored().is_exact

    def open(self) -> Self:
        sweep_work, pass_work = self._policy.sweep_work, self._bellman.pass_work
        price = (_SWEEPS_PER_SOLVE * sweep_work + pass_work) / _EARLY_PROGRESS
        self._sweep_while_it_pays(_OPENING_SWEEPS * sweep_work + _OPENING_PASSES * pass_work, price)
        return self

    def play(self) -> ValueBounds:
        least_credit = 4 * self._policy.sweep_work + self._bellman.pass_work
        while not self.is_over and self._solves < MAX_POLICIES:
            work, width = self._solve_and_spread(), self.found.width
            share = _TRIAL_SHARE if width <= self._narrowest / 2 else _STALLED_SHARE
            self._credit += work * share
            if width > self._narrowest / 2 and self.found.is_near_rounding:
                self._stalls += 1
            if width >= self._narrowest:
                # Rough solves can go round in circles, and exact ones cannot.
                self._shrink *= _TIGHTENING
            self._narrowest = min(self._narrowest, width)
            if self._credit >= least_credit and not self._settled:
                self._credit = self._sweep_while_it_pays(self._credit, work / _LATE_PROGRESS)
        return self.found

    def _sweep_while_it_pays(self, credit: float, price: float) -> float:
        """Run modified policy iteration until its `credit` of work is spent, and return the debt.

        For each factor of e off the bound it earns the `price` that policy iteration would charge.
        """
        narrowest, most_credit = self.found.width, credit
        while credit > 0 and not self.is_over:
            self._counter.use("modified-policy-iteration")
            began, policy = self._counter.work, self._policy
            sweeps = min(math.ceil(credit / policy.sweep_work), _SWEEPS_PER_TURN)
            self._improve(sweep_policy(policy, self.found, self._tolerance, self._settled, sweeps))
            if 0 < self.found.width < narrowest:
                credit += price * math.log(narrowest / self.found.width)
                narrowest = self.found.width
            credit = min(credit - (self._counter.work - began), most_credit)
        # That a few sweeps leave a policy unchanged says little about what a solve will do.
        self._settled = False
        return credit

    def _solve_and_spread(self) -> int:
        """Run a round of policy iteration with Gauss-Seidel in it, and return the former's work."""
        self._counter.use("policy-iteration")
        began, found = self._counter.work, self.found
        goal = max(self._tolerance / 4, found.rounding / 8) / found.width
        shrink = goal if self._settled or goal > self._shrink**2 else max(goal, self._shrink)
        values, moved = self._policy.solve(found.backed_up, shrink)
        solve_work = self._counter.work - began
        round_work = solve_work + self._bellman.pass_work
        self._spread_credit += self._spread_share * solve_work
        if self._spread_credit >= 2 * self._bellman.pass_work and not self._settled:
            self._counter.use("gauss-seidel")
            # How far the first solve moves the values depends only on where they started.
            self._spread(values, moved / round_work if self._solves else 0.0)
        self._solves += 1
        self._improve(values)
        return round_work

    def _spread(self, values: Floats, rival_rate: float) -> None:
        """Sweep while that moves the values about as fast as the linear solve did.

        Each sweep goes in the direction that moved them more when it was last tried.
        """
        bellman, moves, sweeps = self._bellman, [math.inf, math.inf], 0
        enough = _HANDICAP * rival_rate * bellman.pass_work
        while self._spread_credit > 0 and max(moves) > enough:
            backwards = moves[1] > moves[0]
            moves[backwards] = bellman.sweep(values, backwards=backwards)[1]
            enough = max(enough, _FADED * moves[backwards])
            self._spread_credit -= bellman.pass_work
            sweeps += 1
        self._spread_credit = min(self._spread_credit, 0.0)
        # While sweeps keep losing at once, they are tried less and less often.
        self._spread_share = 1.0 if sweeps > 2 else self._spread_share / 2

    def _improve(self, values: Floats) -> None:
        rows, self.found = self.found.rows, self._policy.improve(values)
        self._settled = np.array_equal(rows, self.found.rows)


METHODS: dict[str, Callable[[Bellman, Floats, float], ValueBounds]] = {
    "auto": auto,
    "value-iteration": value_iteration,
    "gauss-seidel": gauss_seidel,
    "policy-iteration": policy_iteration,
    "modified-policy-iteration": modified_policy_iteration,
}
