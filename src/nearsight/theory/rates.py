"""How fast a model can pay."""

from typing import NamedTuple

import numpy as np

from nearsight.core.model import Model
from nearsight.exact.backups import greedy
from nearsight.theory.assumptions import check_discounts
from nearsight.theory.spans import check_model, range_over
from nearsight.theory.sparse import sparse_reward_bound

BACKUPS = 200


class Allowance(NamedTuple):
    """From any state, no policy expects more than ``burst + rate * m`` in its first m steps."""

    rate: float
    burst: float


def reward_rate(model: Model, *, planning_discount: float, discount: float) -> tuple[float, float]:
    """Return a `rate` and a `burst` that hold for the model, for `sparse_reward_bound`.

    Many pairs hold. This is the one, of those met, whose bound at these discounts is least.
    It is never worse than the largest reward with no burst, which gives Theorem 2.

    Notes
    -----
    For any vector h, rewards telescope to ``rate = max(L h - h)`` and ``burst = span(h)``, where
    L is the undiscounted backup. The vectors tried are those of damped value iteration.
    """
    check_discounts(planning_discount, discount)
    rate, burst = tightest(allowances(check_model(model)), planning_discount, discount)
    return rate, burst


def allowances(model: Model) -> list[Allowance]:
    """List valid pairs, which trade a falling rate for a rising burst."""
    potential, found = np.zeros(model.n_states), []
    for _ in range(BACKUPS):
        gain = greedy(model, potential, 1.0)[0] - potential
        found.append(Allowance(range_over(model, gain).most, range_over(model, potential).span))
        # Half steps settle even where the model is periodic.
        potential = potential + gain / 2
    return found


def tightest(found: list[Allowance], planning_discount: float, discount: float) -> Allowance:
    return min(found, key=lambda allowance: window_bound(allowance, planning_discount, discount))


def window_bound(allowance: Allowance, planning_discount: float, discount: float) -> float:
    return sparse_reward_bound(
        planning_discount=planning_discount,
        discount=discount,
        rate=allowance.rate,
        burst=allowance.burst,
    )
