"""Published problems whose actions are vectors, each with its optimal policy or a tuned rule."""

from collections.abc import Callable
from functools import cache, partial
from itertools import permutations, product
from typing import Any, NamedTuple

import numba
import numpy as np
from scipy import linalg, signal, stats

import nearsight as ns

AVERAGE = {"average": True}


class Case(NamedTuple):
    """A problem, and what a learned policy is set beside.

    Attributes
    ----------
    reference
        The optimal cost, or None to take the rule's.
    rule
        Returns a policy that has that cost. Playing both on the same draws shows a small gap.
    """

    name: str
    simulator: ns.Simulator
    reference: float | None
    rule: Callable[[], Any]
    objective: dict[str, Any] = AVERAGE


def exact_policy(simulator, **objective):
    return ns.solve(ns.Model.from_simulator(simulator), **(objective or AVERAGE)).policy


# A serial chain (Alvo, Russo and Kanoria), with optima by the recursion of Chen and Zheng

HOLDING = (1.0, 0.5, 0.2, 0.1)
CHAIN_OPTIMA = {1: (6.899, 8.367, 9.608, 10.701), 4: (8.752, 10.734, 12.420, 13.910)}


def serial_chain():
    for lead_time, optima in CHAIN_OPTIMA.items():
        for penalty, optimum in zip((4.0, 9.0, 19.0, 39.0), optima, strict=True):
            leads = (lead_time, 3, 4, 2)
            rule = partial(_echelon_base_stock, leads, penalty)
            yield Case(f"L = {lead_time}, p = {penalty:g}", _chain(leads, penalty), optimum, rule)


def _chain(leads, penalty):
    """Each site has its stock in the state, and then the shipments on their way to it."""
    firsts = tuple(np.cumsum([0, *leads]).tolist())

    def step(state, shipments, rng):
        after, cost = np.empty_like(state), 0.0
        for site in range(4):
            taken = shipments[site - 1] if site else max(0.0, rng.normal(5.0, 2.0))
            first, last = firsts[site], firsts[site + 1] - 1
            left = state[first] - taken
            cost += max(HOLDING[site] * left, -penalty * left)
            for at in range(first, last):
                after[at] = state[at + 1]
            after[last] = shipments[site]
            after[first] += left
        return after, -cost, False

    def high(state):
        return state[firsts[1]], state[firsts[2]], state[firsts[3]], 50.0

    return ns.Simulator(
        reset=lambda rng: np.full(firsts[4], 5.0), step=step, actions=ns.Box(0.0, high)
    )


def _echelon_base_stock(leads, penalty):
    cell, firsts = 0.01, tuple(np.cumsum([0, *leads]).tolist())
    grid, levels = np.arange(-400, 200, cell), []
    demand = np.diff(stats.norm(5, 2).cdf(np.arange(cell / 2, 20, cell)), prepend=0)
    costs = (penalty + HOLDING[0]) * np.maximum(-grid, 0)
    for site, added in enumerate(-np.diff([*HOLDING, 0])):
        costs = costs + added * grid
        for _ in range(leads[site] + (site == 0)):
            padded = np.pad(costs, (len(demand) - 1, 0), "edge")
            costs = signal.fftconvolve(padded, demand, "valid")
        best = costs.argmin()
        costs[best:] = costs[best]
        levels.append(float(grid[best]))

    def shipment(state, site):
        most = state[firsts[site + 1]] if site < 3 else 50.0
        return min(max(levels[site] - state[: firsts[site + 1]].sum(), 0.0), most)

    return lambda state: (
        shipment(state, 0),
        shipment(state, 1),
        shipment(state, 2),
        shipment(state, 3),
    )


# Independent copies of lost sales, at lead time 2 (Zipkin, 2008)


def items(count):
    def step(state, orders, rng):
        after, cost = np.empty_like(state), 0
        for item in range(count):
            left = state[item, 0] - rng.poisson(5.0)
            cost += max(left, -9 * left)
            after[item, 0], after[item, 1] = max(left, 0) + state[item, 1], orders[item]
        return after, -cost, False

    simulator = ns.Simulator(
        reset=lambda rng: np.zeros((count, 2), np.int64),
        step=step,
        actions=ns.Box(0, (14,) * count, integer=True),
    )
    yield Case(f"{count} items", simulator, 6.09 * count, _best_orders)


def _best_orders():
    def step(state, order, rng):
        left = state[0] - rng.poisson(5.0)
        return (min(max(left, 0) + state[1], 59), order), -max(left, -9 * left), False

    policy = exact_policy(ns.Simulator(reset=lambda rng: (0, 0), step=step, actions=15))
    table = np.array([[policy[stock, due] for due in range(15)] for stock in range(14, 60)])
    low = [[policy.get((stock, due), 0) for due in range(15)] for stock in range(14)]
    table = np.vstack([low, table])
    return lambda state: np.array([table[stock, due] for stock, due in state])


# Joint replenishment (Vanvuchelen, Gijsbrechts and Boute)

REPLENISHMENT_OPTIMA = {
    (10, 10): (64.918, 77.942, 81.410, 94.788),
    (40, 10): (71.445, 86.055, 95.529, 109.498),
}


def joint_replenishment():
    for set_up, optima in REPLENISHMENT_OPTIMA.items():
        for holding, optimum in zip(product((1, 5), repeat=2), optima, strict=True):
            rule = partial(_best_truckloads, set_up, holding)
            yield Case(f"k = {set_up}, h = {holding}", _trucks(set_up, holding), optimum, rule)


def _trucks(set_up, holding, reach=10**9):
    def step(state, orders, rng):
        first = state[0] + orders[0] - rng.integers(6)
        second = state[1] + orders[1] - rng.integers(4)
        cost = 75 * (sum(orders) // 6) + set_up[0] * (orders[0] > 0) + set_up[1] * (orders[1] > 0)
        cost += holding[0] * max(first, -19 * first) + holding[1] * max(second, -19 * second)
        return (min(max(first, -reach), reach), min(max(second, -reach), reach)), -cost, False

    return ns.Simulator(
        reset=lambda rng: (0, 0),
        step=step,
        actions=ns.Box(0, (24, 24), integer=True),
        allowed=lambda state, orders: sum(orders) % 6 == 0 and sum(orders) <= 24,
    )


def _best_truckloads(set_up, holding):
    policy = exact_policy(_trucks(set_up, holding, reach=30))
    table = np.array([[policy[x, y] for y in range(-20, 31)] for x in range(-20, 31)])
    return lambda state: table[state[0] + 20, state[1] + 20]


# An unstable linear system (Dean and others)

DYNAMICS = np.array([[1.01, 0.01, 0.0], [0.01, 1.01, 0.01], [0.0, 0.01, 1.01]])


def linear_system():
    def step(state, push, rng):
        force = np.array(push)
        cost = 0.001 * (state @ state) + force @ force
        return DYNAMICS @ state + force + rng.normal(size=3), -cost, False

    def riccati():
        values = linalg.solve_discrete_are(DYNAMICS, np.eye(3), 0.001 * np.eye(3), np.eye(3))
        gains = -np.linalg.solve(np.eye(3) + values, values @ DYNAMICS)
        return lambda state: gains @ state

    box = ns.Box((-10.0,) * 3, 10.0)
    simulator = ns.Simulator(reset=lambda rng: np.zeros(3), step=step, actions=box)
    yield Case("three dimensions", simulator, 0.137287, riccati)


# Van Roy's retailer. Row 0 of a state is the warehouse. Each row holds stock, and goods under way.


def retailer():
    def step(state, shipments, rng):
        after, waiting, lost = np.empty_like(state), 0, 0
        after[0, 0] = state[0, 0] - sum(shipments) + shipments[0]
        for store in range(1, 11):
            left = state[store, 0] - max(round(rng.normal(5.0, 14.0)), 0)
            after[store, 0], waiting = max(left, 0), waiting + max(-left, 0)
        delivered = min(rng.binomial(waiting, 0.8), after[0, 0])
        after[0, 0], lost = after[0, 0] - delivered, waiting - delivered
        cost = 60 * lost
        for site in range(11):
            cost += 3 * after[site, 0]
            after[site, 0], after[site, 1] = after[site, 0] + state[site, 1], shipments[site]
        return after, -cost, False

    def room(state):
        most = 100 - state[:, 0] - state[:, 1]
        most[0] = min(100, most[0] + 900)
        return most

    simulator = ns.Simulator(
        reset=lambda rng: np.full((11, 2), 10),
        step=step,
        actions=ns.Box(0, room, integer=True),
        allowed=lambda state, shipments: sum(shipments) - shipments[0] <= state[0, 0],
    )

    def tuned():
        levels = {"warehouse": (100, 500), "store": (5, 60)}
        search = ns.RuleSearch(_order_up_to, **levels)
        return ns.solve(simulator, average=True, solver=search, rng=0).policy

    yield Case("ten stores", simulator, None, tuned)


def _order_up_to(state, warehouse, store):
    """Fill the emptiest stores first, and then bring the warehouse back up to its level."""
    positions, shipments, stock = state[:, 0] + state[:, 1], np.zeros(11, np.int64), state[0, 0]
    for level in range(positions[1:].min(), store):
        for site in range(1, 11):
            if positions[site] <= level and stock > 0:
                shipments[site], stock = shipments[site] + 1, stock - 1
    shipments[0] = min(max(warehouse - stock - state[0, 1], 0), 100)
    return shipments


# A network of 3L classes (Dai and Gluzman, 2022)

ARRIVAL, SERVICE = 9 / 140, (1 / 8, 1 / 2, 1 / 4, 1 / 6, 1 / 7, 1.0)
# By the number of stations: what PPO reached, and the best published (Baek, 2026).
NETWORK_COSTS = {2: (14.13, 13.86), 4: (32.17, 29.37), 6: (51.47, 42.93)}


def network():
    for count, (by_ppo, published) in NETWORK_COSTS.items():
        name = f"L = {count}; PPO {by_ppo}, best published {published}"
        yield Case(name, _stations(count), None, partial(_best_priority, count))


def _stations(count):
    """A step is one tick of a clock that is as fast as all the servers can be together."""
    fastest = np.array([max(SERVICE[3 * (station % 2) :][:3]) for station in range(count)])
    clock = 2 * ARRIVAL + fastest.sum()

    def step(jobs, served, rng):
        after, draw = jobs.copy(), rng.random() * clock - 2 * ARRIVAL
        if draw < 0:
            after[0 if draw < -ARRIVAL else 2] += 1
        for station in range(count):
            kind = 3 * station + served[station]
            if 0 <= draw < SERVICE[kind % 6] and jobs[kind] > 0:
                after[kind] -= 1
                if station < count - 1 or served[station] == 0:
                    after[kind + 3 if station < count - 1 else 1] += 1
            draw -= fastest[station]
        return after, -jobs.sum(), False

    box = ns.Box(0, (2,) * count, integer=True)
    return ns.Simulator(reset=lambda rng: np.zeros(3 * count, np.int64), step=step, actions=box)


def _best_priority(count):
    """Improve one station's order of its classes at a time, on the same draws, until none gains."""
    draws, orders = np.random.default_rng(0).random(10**7), [(2, 1, 0)] * count
    cost = cache(lambda *orders: _jobs_under_priority(np.array(orders), draws))
    for station in [*range(count)] * 3:
        choices = [
            [*orders[:station], one, *orders[station + 1 :]] for one in permutations(range(3))
        ]
        orders = min(choices, key=lambda choice: cost(*choice))
    table = np.array(orders)
    return lambda jobs: np.array([_first_waiting(table, jobs, at) for at in range(count)])


@numba.njit
def _first_waiting(orders, jobs, station):
    for kind in orders[station]:
        if jobs[3 * station + kind]:
            return kind
    return 0


@numba.njit
def _jobs_under_priority(orders, draws):
    count, present, total = len(orders), 0, 0
    jobs = np.zeros(3 * count, np.int64)
    for draw in draws * (2 * ARRIVAL + count) - 2 * ARRIVAL:
        total += present
        if draw < 0:
            jobs[0 if draw < -ARRIVAL else 2] += 1
            present += 1
            continue
        station = int(draw)
        kind = 3 * station + _first_waiting(orders, jobs, station)
        if draw - station < SERVICE[kind % 6] and jobs[kind]:
            jobs[kind] -= 1
            if station < count - 1 or kind % 3 == 0:
                jobs[kind + 3 if station < count - 1 else 1] += 1
            else:
                present -= 1
    return total / len(draws)
