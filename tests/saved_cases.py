"""The problems that the saved policies among the fixtures were made for. They must not change."""

import nearsight as ns

WEAR = (0.5, 0.3, 0.2)
LOG = {
    "s": ["b", "a", "a"] * 6,
    "a": ["y", "x", "y"] * 6,
    "r": [0, 1, 3] * 6,
    "sp": ["a", "a", "b"] * 6,
}


def after(ages, renewed, wear):
    """Two parts, of which one may wear. Renewing both together shares the cost of the visit."""
    front = min((0 if "f" in renewed else ages[0]) + (wear == 1), 4)
    rear = min((0 if "r" in renewed else ages[1]) + (wear == 2), 4)
    return (front, rear), -(front**2) - rear**2 - 6.0 * bool(renewed) - 4.0 * len(renewed)


def step(ages, renewed, rng):
    reached, reward = after(ages, renewed, rng.choice(3, p=WEAR))
    return reached, reward, False


def outcomes(ages, renewed):
    return [(chance, *after(ages, renewed, wear), False) for wear, chance in enumerate(WEAR)]


PARTS = ns.Simulator(
    reset=lambda rng: (0, 0),
    step=step,
    actions=[frozenset(parts) for parts in ("", "f", "r", "fr")],
    eval_steps=500,
)


def restock(stock, order, rng):
    """Two units are sold each day. At 9 for a delivery, it is best to order 6 when none is left."""
    left = stock + order - 2
    return max(left, 0), -(9 * (order > 0) + max(left, -20 * left)), False


DELIVERIES = ns.Simulator(
    reset=lambda rng: 0, step=restock, actions=ns.Box(0, lambda stock: 8 - stock, integer=True)
)
