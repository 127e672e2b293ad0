"""The four classic methods, for a discount below 1.

Each starts from any values and returns its last bracket, whether or not that is tight.
"""

import math

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.exact.bellman import Bellman
from nearsight.exact.brackets import Bracket, sweeps_needed
from nearsight.exact.chains import PATIENCE, SWEEPS_PER_LOOK, Chain
from nearsight.exact.incumbent import Incumbent

MAX_SWEEPS = 1_000_000
MAX_POLICIES = 10_000
# A small model that needs more policies than this is worth loading the kernels for.
PLAIN_POLICIES = 30
_SWEEPS_PER_BRACKET = 32
_SWEEPS_PER_POLICY = 100
_IMPATIENT_POLICIES = 100
# Evaluating a policy further than this is wasted while it may still change.
_EVALUATION_SHRINK = 0.25


def value_iteration(bellman: Bellman, values: Floats, tolerance: float) -> Bracket:
    for _ in range(MAX_SWEEPS):
        found = bellman.step(values)
        if found.is_tight(tolerance):
            break
        values = found.backed_up
    return found


def gauss_seidel(
    bellman: Bellman,
    values: Floats,
    tolerance: float,
    *,
    backwards_every: int = 2,
    patience: float = math.inf,
) -> Bracket:
    """Sweep in place. After `patience` sweeps, give up unless as many again should finish."""
    found = bellman.step(values)
    # From below, the maximum prefers successors that this sweep has already raised.
    values = found.lower_values()
    for sweeps in range(0, MAX_SWEEPS, _SWEEPS_PER_BRACKET):
        if found.is_tight(tolerance):
            break
        for sweep in range(1, _SWEEPS_PER_BRACKET + 1):
            change = bellman.sweep(values, backwards=sweep % backwards_every == 0)
            if change * bellman.horizon.longest <= tolerance / 2:
                break
        before, found = found.width, bellman.step(values)
        needed = sweeps_needed(before, found.width, _SWEEPS_PER_BRACKET, tolerance)
        if min(sweeps + _SWEEPS_PER_BRACKET, needed) > patience:
            break
    return found


def policy_iteration(
    bellman: Bellman, values: Floats, tolerance: float, *, plain_policies: int = MAX_POLICIES
) -> Bracket:
    """Evaluate each greedy policy exactly.

    That carries news only one state a policy along a corridor. So after `plain_policies`, a
    sweep in each direction follows each evaluation, and carries it the whole way.
    """
    found = bellman.step(values)
    for policies in range(MAX_POLICIES):
        if found.is_tight(tolerance):
            break
        rows, before = found.rows, values
        values = Chain.of(bellman.model, rows, bellman.discount, bellman.jobs).values(values)
        found = bellman.step(values)
        if np.array_equal(found.rows, rows) or np.array_equal(values, before):
            break
        if policies >= plain_policies and not found.is_tight(tolerance):
            bellman.sweep(values, backwards=False)
            bellman.sweep(values, backwards=True)
            found = bellman.step(values)
    return found


def modified_policy_iteration(
    bellman: Bellman, values: Floats, tolerance: float, *, impatient: bool = False
) -> Bracket:
    """Evaluate each greedy policy roughly. If `impatient`, give up once that proves slow."""
    policy = Incumbent(bellman)
    found, settled = policy.begin(values), False
    for _ in range(_IMPATIENT_POLICIES if impatient else MAX_SWEEPS // _SWEEPS_PER_POLICY):
        if found.is_tight(tolerance):
            break
        goal = max(tolerance, found.rounding)
        target = goal if settled else max(goal, found.width * _EVALUATION_SHRINK)
        values, before, slow = found.backed_up, found.width, False
        for sweep in range(1, _SWEEPS_PER_POLICY + 1):
            values, width = policy.follow(values)
            if impatient and sweep % SWEEPS_PER_LOOK == 0:
                slow = sweeps_needed(before, width, SWEEPS_PER_LOOK, goal) > PATIENCE
                before = width
            if slow or width <= target:
                break
        rows, found = found.rows, policy.improve(values)
        settled = np.array_equal(rows, found.rows)
        if slow:
            break
    return found
