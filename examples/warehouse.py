"""A warehouse that supplies three shops: nearsight solve examples/warehouse.py:problem --average"""

import numpy as np

import nearsight as ns

DEMANDS = (3.0, 5.0, 8.0)


def step(stock, shipments, rng):
    """Site 0 is the warehouse. Whatever is sent to a site this week is there next week."""
    after = stock.copy()
    after[0] -= sum(shipments[1:])
    cost = 0.3 * after[0]
    for shop in (1, 2, 3):
        left = stock[shop] - rng.poisson(DEMANDS[shop - 1])
        cost += left if left > 0 else -9 * left  # to hold a unit, or to lose a sale
        after[shop] = max(left, 0)
    return after + np.array(shipments), -cost, False


problem = ns.Simulator(
    reset=lambda rng: np.array([20, 5, 8, 12]),
    step=step,
    actions=ns.Box(0, (40, 20, 20, 20), integer=True),
    allowed=lambda stock, shipments: sum(shipments[1:]) <= stock[0],
)


def top_up(stock):
    """Today's rule: bring each site up to a level, the busiest shop first."""
    third = min(max(19 - stock[3], 0), stock[0])
    second = min(max(13 - stock[2], 0), stock[0] - third)
    first = min(max(8 - stock[1], 0), stock[0] - third - second)
    return max(20 - stock[0] + first + second + third, 0), first, second, third
