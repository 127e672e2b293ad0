"""The least cost at a 95% fill rate:

nearsight solve examples/shop.py:problem --average --at-least sold/demand=0.95
"""

import nearsight as ns

SHELF = 24


def step(stock, order, rng):
    """An order costs 30 and arrives at once. A unit left overnight costs 1."""
    demand = rng.poisson(4)
    sold = min(stock + order, demand)
    left = stock + order - sold
    cost = left + 30 * (order > 0)
    return left, -cost, False, {"sold": sold, "demand": demand, "orders": order > 0}


problem = ns.Simulator(
    reset=lambda rng: 0,
    step=step,
    actions=SHELF + 1,
    allowed=lambda stock, order: stock + order <= SHELF,
)


def today(stock):
    return 20 - stock if stock < 6 else 0
