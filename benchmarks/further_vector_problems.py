"""Further problems whose actions are a `Box`, each with its optimal policy."""

import math
from dataclasses import replace
from pathlib import Path
from runpy import run_path

import numpy as np
from scipy import stats
from vector_problems import Case, exact_policy

import nearsight as ns

EXAMPLES = Path(__file__).parents[1] / "examples"


def battery():
    """Rewards are linear between whole charges, so the best whole actions are the best of all."""
    simulator = run_path(str(EXAMPLES / "battery.py"))["problem"]

    def best():
        whole = replace(simulator, actions=replace(simulator.actions, integer=True))
        policy = exact_policy(whole, horizon=48)
        table = np.zeros((48, 11, 5))
        for step in range(48):
            for state in policy.states.tolist():
                if state[1] == step % 24:
                    table[step, int(state[0]), state[2] + 2] = policy.action(state, step=step)
        return lambda state, step: table[step, int(state.charge), state.scarcity + 2]

    yield Case("a battery over 48 hours", simulator, None, best, {"horizon": 48})


def savings():
    """With logarithmic utility, it is best to spend wealth evenly over the steps that are left."""

    def step(wealth, spent, rng):
        return (wealth - spent) * rng.lognormal(0.03, 0.15), math.log(spent), False

    box = ns.Box(lambda wealth: 0.001 * wealth, lambda wealth: 0.999 * wealth)
    simulator = ns.Simulator(reset=lambda rng: 100.0, step=step, actions=box)

    def best():
        return lambda wealth, step: wealth * min(1 / (20 - step), 0.999)

    yield Case("savings over 20 years", simulator, None, best, {"horizon": 20})


def shared_line():
    """Four products share 11 units of capacity, and there is room for 6 of each."""

    def step(stock, made, rng):
        after, cost = stock.copy(), 0.0
        for item in range(4):
            left = stock[item] + made[item] - rng.binomial(6, 0.3 + 0.1 * item)
            cost += max(left, -(14 - 3 * item) * left)
            after[item] = max(left, 0)
        return after, -cost, False

    simulator = ns.Simulator(
        reset=lambda rng: np.zeros(4, np.int64),
        step=step,
        actions=ns.Box(0, lambda stock: 6 - stock, integer=True),
        allowed=lambda stock, made: sum(made) <= 11,
    )

    def best():
        axes = np.indices((7,) * 4).reshape(4, -1).T
        moves, costs = [], np.zeros(len(axes))
        for item in range(4):
            left = np.arange(7)[:, None] - np.arange(7)
            chances = stats.binom.pmf(np.arange(7), 6, 0.3 + 0.1 * item)
            moves.append(np.array([np.bincount(row.clip(0), chances, 7) for row in left]))
            costs += (np.maximum(left, -(14 - 3 * item) * left) @ chances)[axes[:, item]]
        made = axes[None] - axes[:, None]
        barred = np.where((made >= 0).all(axis=2) & (made.sum(axis=2) <= 11), 0, np.inf)
        values = np.zeros(len(axes))
        for _ in range(30):
            later = np.einsum(
                "ai,bj,ck,dl,ijkl->abcd", *moves, values.reshape((7,) * 4), optimize=True
            )
            totals = barred + costs + later.ravel()
            values = totals.min(axis=1)
        table = (axes[totals.argmin(axis=1)] - axes).reshape(7, 7, 7, 7, 4)
        return lambda stock: table[stock[0], stock[1], stock[2], stock[3]]

    yield Case("four products on one line", simulator, None, best)


def set_up_costs(count=5):
    """Items that each pay 30 for an order, and so are best ordered by an (s, S) rule."""

    def restock(stock, order, mean, rng):
        left = stock + order - rng.poisson(mean)
        return min(max(left, 0), 40), 30 * (order > 0) + max(left, -15 * left)

    def step(stock, orders, rng):
        after, cost = stock.copy(), 0
        for item in range(count):
            after[item], paid = restock(stock[item], orders[item], 2.0 + item, rng)
            cost += paid
        return after, -cost, False

    def one_item(mean):
        def alone(stock, order, rng):
            after, paid = restock(stock, order, mean, rng)
            return after, -paid, False

        policy = exact_policy(ns.Simulator(reset=lambda rng: 0, step=alone, actions=31))
        return [policy[stock] for stock in range(41)]

    def best():
        table = np.array([one_item(2.0 + item) for item in range(count)])
        return lambda stock: np.array([table[item, stock[item]] for item in range(count)])

    box = ns.Box(0, (30,) * count, integer=True)
    simulator = ns.Simulator(reset=lambda rng: np.zeros(count, np.int64), step=step, actions=box)
    yield Case(f"{count} items with set-up costs", simulator, None, best)


def reservoir():
    """Power grows as the square root of the release, and what the dam cannot hold is spilled."""

    def step(level, release, rng):
        return min(level - release + rng.exponential(10.0), 60.0), math.sqrt(release), False

    def best():
        levels = np.linspace(0, 60, 601)
        below = stats.expon.cdf(levels[None] + 0.05 - levels[:, None], scale=10)
        below[:, -1] = 1
        moves, released = np.diff(below, axis=1, prepend=0), levels[:, None] - levels
        gains, values = np.where(released < 0, -np.inf, np.sqrt(abs(released))), np.zeros(601)
        for _ in range(300):
            totals = gains + 0.97 * moves @ values
            values = totals.max(axis=1)
        releases = levels - levels[totals.argmax(axis=1)]
        return lambda level: min(np.interp(level, levels, releases), level)

    box = ns.Box(0.0, lambda level: level)
    simulator = ns.Simulator(reset=lambda rng: 30.0, step=step, actions=box)
    yield Case("a reservoir", simulator, None, best, {"discount": 0.97})


def docking():
    """Bring a drifting mass to rest at the origin in 25 steps, with two thrusters."""
    drift = np.kron(np.eye(2), [[1.0, 0.5], [0.0, 1.0]])
    thrust = np.kron(np.eye(2), [[0.125], [0.5]])

    def step(state, push, rng):
        force = np.array(push)
        return drift @ state + thrust @ force + rng.normal(0, 0.1, 4), -(force @ force), False

    def best():
        values, gains = 20 * np.eye(4), np.zeros((25, 2, 4))
        for now in reversed(range(25)):
            pulled = thrust.T @ values
            gains[now] = -np.linalg.solve(np.eye(2) + pulled @ thrust, pulled @ drift)
            values = drift.T @ values @ (drift + thrust @ gains[now])
        return lambda state, step: gains[step] @ state

    simulator = ns.Simulator(
        reset=lambda rng: rng.normal(0, 2, 4), step=step, actions=ns.Box(-20.0, (20.0, 20.0))
    )
    goal = {"horizon": 25, "final_rewards": lambda state: -20 * (state @ state)}
    yield Case("docking in 25 steps", simulator, None, best, goal)


def fuel_tank():
    """A real order with a set-up cost. With exponential demand, (s, S) has a closed form."""

    def step(stock, order, rng):
        left = stock + order - rng.exponential(10.0)
        return left, -(60 * (order > 0) + max(left, -12 * left)), False

    def best():
        batch = math.sqrt(2 * 60 * 10)
        low = 10 * math.log(13 / (1 + batch / 10))
        return lambda stock: min(low + batch - stock, 120.0) if stock < low else 0.0

    simulator = ns.Simulator(reset=lambda rng: 0.0, step=step, actions=ns.Box(0.0, 120.0))
    yield Case("a tank with a delivery charge", simulator, None, best)


def markdowns():
    """Real prices for four products over 12 weeks. Sales are whole, so `step` has no slope."""

    def step(stock, prices, rng):
        after, revenue = stock.copy(), 0.0
        for item in range(4):
            wanted = rng.poisson(8 * math.exp(-prices[item] / (10 + 5 * item)))
            after[item] = max(stock[item] - wanted, 0)
            revenue += prices[item] * (stock[item] - after[item])
        return after, revenue, False

    def best():
        prices, table = np.linspace(0, 100, 1001), np.zeros((12, 4, 16))
        sold = np.minimum(np.arange(16)[:, None], np.arange(40))
        for item in range(4):
            chances = stats.poisson.pmf(
                np.arange(40)[:, None], 8 * np.exp(-prices / (10 + 5 * item))
            )
            values = np.zeros(16)
            for now in reversed(range(12)):
                totals = sold @ chances * prices + values[np.arange(16)[:, None] - sold] @ chances
                table[now, item], values = prices[totals.argmax(axis=1)], totals.max(axis=1)
        return lambda stock, step: np.array([table[step, item, stock[item]] for item in range(4)])

    box = ns.Box(0.0, (100.0,) * 4)
    simulator = ns.Simulator(reset=lambda rng: np.full(4, 15), step=step, actions=box)
    yield Case("four prices over 12 weeks", simulator, None, best, {"horizon": 12})


# These were not run until the methods were settled.


def lot_sizes():
    """Three items with seasonal demand, a charge for each order, and room for 30 of each."""
    means = np.array(
        [[4 + 3 * math.sin(week / 2 + item) for week in range(16)] for item in range(3)]
    )

    def restock(week, stock, order, item, rng):
        left = stock + order - rng.poisson(means[item, week])
        return max(left, 0), (20 + 10 * item) * (order > 0) + max(left, -12 * left)

    def step(state, orders, rng):
        after, cost = state.copy(), 0
        for item in range(3):
            after[item], paid = restock(state[3], state[item], orders[item], item, rng)
            cost += paid
        after[3] += 1
        return after, -cost, False

    def best():
        table, levels = np.zeros((16, 3, 31), np.int64), np.arange(31)
        left, orders = levels[:, None] - np.arange(60), levels - levels[:, None]
        for item in range(3):
            values = np.zeros(31)
            for week in reversed(range(16)):
                chances = stats.poisson.pmf(np.arange(60), means[item, week])
                later = (np.maximum(left, -12 * left) + values[left.clip(0)]) @ chances
                totals = np.where(orders < 0, np.inf, (20 + 10 * item) * (orders > 0) + later)
                table[week, item], values = totals.argmin(axis=1) - levels, totals.min(axis=1)
        return lambda state: np.array([table[state[3], item, state[item]] for item in range(3)])

    box = ns.Box(0, lambda state: 30 - state[:3], integer=True)
    simulator = ns.Simulator(reset=lambda rng: np.zeros(4, np.int64), step=step, actions=box)
    yield Case("lot sizes over 16 weeks", simulator, None, best, {"horizon": 16})


def advertising():
    """Share a budget of 10 among six channels. The best shares go as their pulls squared."""

    def step(pulls, spent, rng):
        sales = pulls @ np.sqrt(np.array(spent))
        return pulls**0.8 * np.exp(0.3 * rng.normal(size=6)), sales, False

    simulator = ns.Simulator(
        reset=lambda rng: np.ones(6),
        step=step,
        actions=ns.Box(0.0, (10.0,) * 6),
        allowed=lambda pulls, spent: sum(spent) <= 10,
    )

    def best():
        return lambda pulls: 9.999999 * pulls**2 / (pulls @ pulls)

    yield Case("a budget for six channels", simulator, None, best)


def workshop(count=8):
    """Each machine is run, serviced or replaced, so the numbers of an action have no order."""

    def tend(wear, work, frailty, rng):
        wear = (wear, max(wear - 3, 0), 0)[work]
        cost = (0, 14, 45)[work] + 0.15 * wear**2
        return min(wear + rng.binomial(6, frailty) + 7 * (rng.random() < 0.03), 20), cost

    def step(wears, work, rng):
        after, cost = wears.copy(), 0.0
        for at in range(count):
            after[at], paid = tend(wears[at], work[at], 0.1 + 0.04 * at, rng)
            cost += paid
        return after, -cost, False

    def one_machine(frailty):
        def alone(wear, work, rng):
            after, paid = tend(wear, work, frailty, rng)
            return after, -paid, False

        policy = exact_policy(ns.Simulator(reset=lambda rng: 0, step=alone, actions=3))
        return [policy[wear] for wear in range(21)]

    def best():
        table = np.array([one_machine(0.1 + 0.04 * at) for at in range(count)])
        return lambda wears: np.array([table[at, wears[at]] for at in range(count)])

    box = ns.Box(0, (2,) * count, integer=True)
    simulator = ns.Simulator(reset=lambda rng: np.zeros(count, np.int64), step=step, actions=box)
    yield Case(f"a workshop of {count} machines", simulator, None, best)


def further():
    groups = battery, savings, shared_line, set_up_costs, reservoir, docking, fuel_tank, markdowns
    for cases in groups:
        yield from cases()


def held_aside():
    for cases in (lot_sizes, advertising, workshop):
        yield from cases()
