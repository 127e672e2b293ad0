"""When to charge a battery: nearsight solve examples/battery.py:problem --horizon 48"""

import math
from typing import NamedTuple

import nearsight as ns

CAPACITY, POWER, EFFICIENCY = 10.0, 3.0, 0.9


class Battery(NamedTuple):
    charge: float
    hour: int
    scarcity: int  # from -2 to 2; it moves the price


def step(battery, stored, rng):
    """A negative amount is taken out and sold."""
    price = 50 - 20 * math.cos(2 * math.pi * (battery.hour - 4) / 24) + 12 * battery.scarcity
    bought = stored / EFFICIENCY if stored > 0 else stored * EFFICIENCY
    scarcity = min(max(battery.scarcity + rng.integers(-1, 2), -2), 2)
    return (
        Battery(battery.charge + stored, (battery.hour + 1) % 24, scarcity),
        -price * bought,
        False,
    )


problem = ns.Simulator(
    reset=lambda rng: Battery(0.0, 0, 0),
    step=step,
    actions=ns.Box(
        low=lambda battery: -min(POWER, battery.charge),
        high=lambda battery: min(POWER, CAPACITY - battery.charge),
    ),
)
