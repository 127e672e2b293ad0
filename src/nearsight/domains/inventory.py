"""Lost-sales inventory with a lead time, written as any user could write it."""

import math

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.checks import check_count, check_positive
from nearsight.core.errors import InputError
from nearsight.core.simulator import Simulator

MOST_DEMAND, MOST_LEAD_TIME = 20, 10


def inventory(
    *,
    lead_time: int = 4,
    mean_demand: float = 5.0,
    holding_cost: float = 1.0,
    lost_sale_cost: float = 9.0,
) -> Simulator:
    """Order stock that arrives later, while the demand that finds none is lost.

    A state is an array of `lead_time` whole numbers: the stock on hand, then the orders that
    arrive in 1, 2, ... periods. An action is the quantity to order. Poisson demand is then met
    from stock, and the reward is minus the period's cost. Episodes start empty and never end.
    """
    check_count("lead_time", lead_time, most=MOST_LEAD_TIME)
    mean_demand = check_positive("mean_demand", mean_demand)
    holding_cost = check_positive("holding_cost", holding_cost)
    lost_sale_cost = check_positive("lost_sale_cost", lost_sale_cost)
    if mean_demand > MOST_DEMAND:
        raise InputError(f"mean_demand must be at most {MOST_DEMAND}; count in larger units")

    # An optimal policy never orders past these newsvendor levels, so nothing is lost by them.
    service = lost_sale_cost / (lost_sale_cost + holding_cost)
    orders = np.arange(_quantile(mean_demand, service) + 1)
    most_stock = _quantile(mean_demand * (lead_time + 1), service)
    # For each stock on hand, the units that a period is expected to leave over and to lose.
    chances = _poisson(mean_demand, most_stock + 1)
    left_over = np.concatenate([[0.0], np.cumsum(np.cumsum(chances))])
    lost = mean_demand - np.arange(len(left_over)) + left_over
    mean_costs = holding_cost * left_over + lost_sale_cost * lost

    def reset(rng: np.random.Generator) -> Ints:
        return np.zeros(lead_time, np.int64)

    def legal(state: Ints) -> Bools:
        return orders <= most_stock - state.sum()

    def step(state: Ints, order: int, rng: np.random.Generator) -> tuple[Ints, float, bool]:
        surplus = state[0] - rng.poisson(mean_demand)
        cost = holding_cost * surplus if surplus > 0 else -lost_sale_cost * surplus
        return _advanced(state, order, max(surplus, 0)), -cost, False

    def features(state: Ints) -> Floats:
        """Project the stock through the lead time, and describe each period's."""
        vector, stock = np.ones(1 + 3 * lead_time), 0.0
        for period in range(lead_time):
            stock += state[period]
            vector[1 + 3 * period] = stock / mean_demand
            vector[2 + 3 * period] = (stock / mean_demand) ** 2
            vector[3 + 3 * period] = _interpolated(mean_costs, stock)
            stock = _interpolated(left_over, stock)
        return vector

    def lookahead(state: Ints, order: int) -> tuple[float, Floats]:
        expected = (1 - chances[: state[0]].sum()) * features(_advanced(state, order, 0))
        for demand in range(state[0]):
            expected += chances[demand] * features(_advanced(state, order, state[0] - demand))
        return -mean_costs[state[0]], expected

    from nearsight.learners.linear.solver import LambdaPolicyIteration

    return Simulator(
        reset=reset,
        step=step,
        actions=len(orders),
        legal=legal,
        features=features,
        lookahead=lookahead,
        discount=0.99,
        solver=LambdaPolicyIteration(iterations=20, steps=3000),
    )


def _advanced(state: Ints, order: int, left_over: int) -> Ints:
    """Move every order one period closer."""
    following = np.empty_like(state)
    for period in range(1, len(state)):
        following[period - 1] = state[period]
    following[-1] = order
    following[0] += left_over
    return following


def _interpolated(table: Floats, position: float) -> float:
    below = min(int(position), len(table) - 2)
    return table[below] + (position - below) * (table[below + 1] - table[below])


def _poisson(mean: float, count: int) -> Floats:
    return np.exp([k * math.log(mean) - mean - math.lgamma(k + 1) for k in range(count)])


def _quantile(mean: float, level: float) -> int:
    ample = int(mean + 10 * math.sqrt(mean) + 20)
    return int(np.searchsorted(np.cumsum(_poisson(mean, ample)), level))
