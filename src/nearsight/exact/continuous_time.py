"""Discounts per unit of time, in terms of the steps of a uniformised chain."""

import math
from dataclasses import replace

from nearsight.core.model import Model

# Rounding a discount for one step may change the length of its horizon by this share, unmended.
_HARMLESS = 2.0**-52


def step_discount(model: Model, discount: float) -> float:
    """Return the expected discount over one step, whose length is exponential in continuous time.

    With the interest rate ``β = -log(discount)``, that is ``event_rate / (event_rate + β)``.
    It is rounded up, so that `discrete_equivalent` can make up the difference.
    """
    if model.event_rate is None or discount in (0, 1):
        return discount
    rounded = model.event_rate / (model.event_rate - math.log(discount))
    while 1 - rounded > _share_lost(model.event_rate, discount) * (1 + _HARMLESS):
        rounded = math.nextafter(rounded, 1.0)
    return rounded


def discrete_equivalent(model: Model, discount: float) -> tuple[Model, float]:
    """Return a model of steps and a discount for them, under which every policy keeps its values.

    A pair that earns ρ per unit of time, by jumps and by accrual together, is worth
    ``ρ / (event_rate + β)`` until the next step. A model of steps is returned as it is.

    Notes
    -----
    With fast events the step's discount is so near 1 that few digits of its distance from 1
    survive rounding. The rest of that distance becomes a tiny probability of ending.
    """
    if model.event_rate is None:
        return model, discount
    each_step, endings = step_discount(model, discount), model.endings
    if 0 < discount < 1:
        missing = max(_share_lost(model.event_rate, discount) - (1 - each_step), 0.0) / each_step
        endings = endings + missing * (1 - endings)
    rewards = model.rewards * each_step
    stepped = replace(model, rewards=rewards, endings=endings, event_rate=None, discount=None)
    return stepped, each_step


def _share_lost(event_rate: float, discount: float) -> float:
    """Return 1 less the discount over one step, to full precision."""
    interest = -math.log(discount)
    return interest / (event_rate + interest)
