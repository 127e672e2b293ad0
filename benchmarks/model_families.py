"""Families of models, unlike one another, on which to time exact solvers.

Every state of a model has every action and no episode ends, so that all the peers can take it.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import stats
from scipy.sparse import csr_array

from nearsight import Model, domains


def tabulate(outcomes, rewards, discount):
    """Build from (next states, probability) pairs that broadcast to the shape of `rewards`."""
    successors, chances = (
        np.stack([np.broadcast_to(part, rewards.shape) for part in parts], -1, dtype=kind).ravel()
        for parts, kind in zip(zip(*outcomes, strict=True), (np.int32, float), strict=True)
    )
    borders = np.arange(0, len(chances) + 1, len(outcomes), dtype=np.int32)
    moves = csr_array((chances, successors, borders), shape=(rewards.size, len(rewards)))
    moves.sum_duplicates()
    moves.eliminate_zeros()
    return model_of(moves, rewards, discount)


def model_of(moves, rewards, discount):
    return replace(
        Model.from_arrays(moves, rewards.astype(float), action_axis=1), discount=discount
    )


def coordinates(*shape):
    """Return each component of every state as a column, to broadcast against a row of actions."""
    return [axis.reshape(-1, 1) for axis in np.indices(shape)]


def index(shape, *components):
    return np.ravel_multi_index(components, shape, mode="clip")


def poisson(mean, count):
    chances = stats.poisson.pmf(np.arange(count), mean)
    return list(enumerate(chances / chances.sum()))


def absorbing(model):
    """Give each terminal state every action, as a loop that pays nothing."""
    n_actions = len(model.actions)
    moves, rewards = model.transitions.tocoo(), np.zeros((model.n_states, n_actions))
    rewards[model.row_states, model.row_actions] = model.rewards
    loops = np.flatnonzero(np.repeat(model.terminal, n_actions))
    rows = np.append((model.row_states * n_actions + model.row_actions)[moves.row], loops)
    places = rows.astype(np.int32), np.append(moves.col, loops // n_actions).astype(np.int32)
    chances = np.append(moves.data, np.ones(len(loops)))
    return model_of(csr_array((chances, places)), rewards, model.discount)


def shuffled(build):
    model = build()
    order, n_actions = np.random.default_rng(0).permutation(model.n_states), len(model.actions)
    rows = np.add.outer(order * n_actions, np.arange(n_actions))
    moves = model.transitions[rows.ravel()][:, order].sorted_indices()
    return model_of(moves, model.rewards[rows], model.discount)


def grid(size=300):
    return absorbing(domains.grid(size=size))


def sailing(size=240):
    """Reach a harbour inside a rough sea, against a current."""
    shape, (row, column) = (size, size), coordinates(size, size)
    north, east = np.array([1, 0, -1, 0]), np.array([0, 1, 0, -1])
    afloat = (row != size // 3) | (column != size // 2)
    drifts = [(north, east, 0.72), (east, north, 0.08), (-east, -north, 0.08), (0, -1, 0.12)]
    outcomes = [(index(shape, row + afloat * y, column + afloat * x), p) for y, x, p in drifts]
    roughness = np.random.default_rng(1).uniform(1, 3, row.shape)
    return tabulate(outcomes, -roughness * afloat * np.ones(4), 0.999)


def replacement(n_states=25_000):
    """Keep, overhaul or replace an engine that ages by a few steps at a time."""
    (age,) = coordinates(n_states)
    after = np.maximum(age - [0, 15, n_states], 0)
    outcomes = [(np.minimum(after + k, n_states - 1), p) for k, p in poisson(1.2, 5)]
    return tabulate(outcomes, -after / 150 - [0, 4, 200], 0.999)


def ordering(levels=1200):
    """Order one item in cases of two, at a fixed cost: many actions, and long rows."""
    (stock,), cases, demands = coordinates(levels), np.arange(70), poisson(18, 45)
    shelf = np.minimum(stock + 2 * cases, levels - 1)
    costs = sum(p * np.maximum(0.08 * (shelf - k), 5 * (k - shelf)) for k, p in demands)
    outcomes = [(np.maximum(shelf - k, 0), p) for k, p in demands]
    return tabulate(outcomes, -costs - 50 * (cases > 0), 0.995)


def tandem_queues(room=190):
    """Choose the speeds of two servers in series, under heavy load."""
    shape, (first, second) = (room, room), coordinates(room, room)
    speeds = np.array([[0.2, 0.2, 0.36, 0.36], [0.2, 0.36, 0.2, 0.36]])
    passing = (first > 0) & (second < room - 1)
    outcomes = [
        (index(shape, first + 1, second), 0.27),
        (index(shape, first - passing, second + passing), speeds[0]),
        (index(shape, first, second - 1), speeds[1]),
        (index(shape, first, second), 0.73 - speeds.sum(0)),
    ]
    return tabulate(outcomes, -0.1 * first - 0.15 * second - 50 * (speeds**2).sum(0), 0.999)


def lead_times(most=13):
    """Order for a shelf that loses unmet demand, with three orders on their way."""
    shape, orders, demands = (3 * most, most, most, most), np.arange(most), poisson(4.5, 15)
    shelf, due, *later = coordinates(*shape)
    costs = sum(p * np.maximum(shelf - k, 19 * (k - shelf)) for k, p in demands)
    outcomes = [
        (index(shape, np.maximum(shelf - k, 0) + due, *later, orders), p) for k, p in demands
    ]
    return tabulate(outcomes, -costs * np.ones(most), 0.99)


def road_network(n_states=100_000):
    """Drive to a depot over local roads and a few motorways. Nothing is random."""
    rng, (town,) = np.random.default_rng(2), coordinates(n_states)
    roads = (town + np.array([-1, 1, -5, 11])) % n_states
    motorways = rng.choice(n_states, n_states // 150)
    roads[motorways, 3], roads[0] = rng.permutation(motorways), 0
    return tabulate([(roads, 1.0)], -rng.uniform(0.3, 2, roads.shape) * (town > 0), 0.999)


def communities(count=160, size=250):
    """Groups that mix quickly within, and seldom with each other."""
    rng, (group, _) = np.random.default_rng(3), coordinates(count, size)
    shape = count * size, 4
    outcomes = [(group * size + rng.integers(size, size=shape), 0.333) for _ in range(3)]
    outcomes.append((rng.integers(count * size, size=shape), 0.001))
    return tabulate(outcomes, rng.random(shape) + 2 * rng.random(count)[group], 0.999)


def american_option(days=300, prices=350):
    """Exercise a put or wait, until it expires: no state comes twice."""
    shape, (day, price) = (days, prices), coordinates(days, prices)
    following = np.maximum(day + 1, [0, days - 1])
    outcomes = [(index(shape, following, price + k), p) for k, p in ((-1, 0.48), (1, 0.52))]
    payoffs = np.maximum(prices / 2 - price, 0) * (day < days - 1)
    return tabulate(outcomes, payoffs * [0, 1], 0.999)


def dense(n_states=1400):
    rng = np.random.default_rng(4)
    moves = rng.dirichlet(np.full(n_states, 0.2), 5 * n_states)
    return model_of(csr_array(moves), rng.random((n_states, 5)), 0.99)


def savings(levels=300, incomes=7):
    """Choose next year's wealth, on an income that persists: as many actions as levels."""
    shape, (level, income) = (levels, incomes), coordinates(levels, incomes)
    wealth = np.linspace(0, 30, levels)
    spent = 1.015 * wealth[level] + np.exp(0.25 * (income - 3)) - wealth
    changes = ((-1, 0.08), (0, 0.84), (1, 0.08))
    outcomes = [(index(shape, np.arange(levels), income + k), p) for k, p in changes]
    return tabulate(outcomes, np.where(spent > 0.01, -1 / np.maximum(spent, 0.01), -100), 0.98)


def scheduling(room=36):
    """Choose which of three queues to serve."""
    shape, queues, served = (
        (room,) * 3,
        np.array(coordinates(room, room, room)),
        np.eye(3, dtype=int),
    )
    outcomes = [(index(shape, *(queues + unit[:, None, None])), 0.15) for unit in served]
    rates, staying = np.array([0.55, 0.5, 0.45]), index(shape, *queues)
    outcomes += [(index(shape, *(queues - served[:, None])), rates), (staying, 0.55 - rates)]
    return tabulate(outcomes, -np.tensordot([1, 1.2, 1.3], queues, 1) * np.ones(3) / 10, 0.998)


def mountain_car(size=220):
    """Swing out of a valley, on a mesh with bilinear interpolation."""
    shape, (place, speed) = (size, size), coordinates(size, size)
    position, driving = -1.2 + 1.8 * place / (size - 1), place < size - 10
    push = driving * (0.001 * np.array([-1, 0, 1]) - 0.0025 * np.cos(3 * position))
    velocity = 0.14 * speed / (size - 1) - 0.07 + push
    x, v = place + driving * velocity * (size - 1) / 1.8, speed + push * (size - 1) / 0.14
    corners = [
        (np.floor(x).astype(int) + i, np.floor(v).astype(int) + j) for i, j in np.ndindex(2, 2)
    ]
    outcomes = [(index(shape, i, j), (1 - abs(x - i)) * (1 - abs(v - j))) for i, j in corners]
    return tabulate(outcomes, -1.0 * driving * np.ones(3), 0.999)


def forest(ages=50_000):
    """Wait or cut, where a fire may send any age back to 0."""
    (age,) = coordinates(ages)
    outcomes = [(np.minimum(age + 1, ages - 1) * [1, 0], 0.998), (0, 0.002)]
    return tabulate(outcomes, (age / 100) ** 2 / (1 + (age / 300) ** 2) * [0, 1], 0.999)


def reservoir(levels=400, weeks=52, weathers=3):
    """Release water for power through the seasons: every state has period 52."""
    shape, (week, weather, level) = (weeks, weathers, levels), coordinates(weeks, weathers, levels)
    released, season = np.minimum(level, 2 * np.arange(10)), np.sin(2 * np.pi * week / weeks)
    kept = level - released + np.rint(4 + 3 * season).astype(int) + 2 * weather
    outcomes = [
        (index(shape, (week + 1) % weeks, weather + change, kept + rain), p * q)
        for change, p in ((-1, 0.1), (0, 0.8), (1, 0.1))
        for rain, q in poisson(1, 3)
    ]
    return tabulate(outcomes, (2 - season) * np.sqrt(released), 0.999)


def maze(size=151):
    """Find the way out of a maze with one path between any two cells, on a slippery floor."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    shape, (row, column) = (size, size), coordinates(size, size)
    cell, beside = (
        index(shape, row, column),
        index(shape, row + np.array([1, 0, -1, 0]), column + np.array([0, 1, 0, -1])),
    )
    places = np.repeat(cell, 4).astype(np.int32), beside.ravel().astype(np.int32)
    doors = minimum_spanning_tree(
        csr_array((1 + np.random.default_rng(5).random(beside.size), places))
    )
    is_open = (doors + doors.T)[places].reshape(-1, 4) > 0
    reached = np.where(is_open & (cell > 0), beside, cell)
    outcomes = [(np.roll(reached, k, 1), p) for k, p in enumerate((0.85, 0.05, 0.05, 0.05))]
    return tabulate(outcomes, (cell == 0) * np.ones(4), 0.999)


def fleet(machines=8, grades=4):
    """Choose which machine to renew, while one at random wears."""
    shape = (grades,) * machines
    units, wear = np.eye(machines + 1, machines, dtype=int), np.array(coordinates(*shape))
    after = wear * (1 - units.T[:, None])
    outcomes = [
        (index(shape, *(after + unit[:, None, None])), 1 / (machines + 1)) for unit in units
    ]
    weights = np.linspace(1, 2, machines)
    return tabulate(outcomes, -np.tensordot(weights, after**2, 1) - 25 * units.sum(1), 0.99)


def web_graph(pages=80_000):
    """Choose a page's links, most of which lead to a few popular pages."""
    rng, shape = np.random.default_rng(6), (pages, 3)
    popular = rng.permutation(pages)
    links = [popular[(pages * rng.random(shape) ** 6).astype(int)] for _ in range(2)]
    (page,) = coordinates(pages)
    outcomes = [(links[0], 0.1), (links[1], 0.05), ((page + np.arange(1, 4)) % pages, 0.85)]
    return tabulate(outcomes, rng.exponential(size=shape), 0.95)


def epidemic(people=280):
    """Choose how far to restrict contact, as people fall ill, recover and lose immunity."""
    shape, (ill, immune) = (people, people), coordinates(people, people)
    contact, healthy = np.array([1, 0.7, 0.4]), np.maximum(people - 1 - ill - immune, 0)
    events = [
        (index(shape, ill + 1, immune), 0.9 * contact * (ill + 0.5) * healthy / people**2),
        (index(shape, ill - 1, immune + 1), 0.3 * ill / people),
        (index(shape, ill, immune - 1), 0.05 * immune / people),
    ]
    events.append((index(shape, ill, immune), 1 - sum(chance for _, chance in events)))
    return tabulate(events, -((ill / 40) ** 2) - 2 * (1 - contact) ** 2, 0.9995)


def bandit(pulls=38):
    """Pull one of two arms and count wins and losses, until the counts are wiped."""
    shape = (pulls // 2,) * 4
    counts, units = np.array(coordinates(*shape)), np.eye(4, dtype=int)[:, :, None]
    wins, losses = counts[0::2, :, 0].T, counts[1::2, :, 0].T
    chance = (wins + 1) / (wins + losses + 2)
    won, lost = (index(shape, *(counts + units[:, first::2, 0][:, None])) for first in (0, 1))
    return tabulate([(won, 0.99 * chance), (lost, 0.99 * (1 - chance)), (0, 0.01)], chance, 0.995)


def battery(charges=120, prices=60, hours=24):
    """Charge or discharge against a price that reverts to a daily pattern."""
    shape, (hour, price, charge) = (hours, prices, charges), coordinates(hours, prices, charges)
    after = np.clip(charge + np.array([-9, -3, 0, 3, 9]), 0, charges - 1)
    usual = prices / 2 + prices / 4 * np.sin(2 * np.pi * hour / hours)
    drifted = np.rint(0.8 * price + 0.2 * usual).astype(int)
    shocks = ((-3, 0.25), (0, 0.5), (3, 0.25))
    outcomes = [(index(shape, (hour + 1) % hours, drifted + k, after), p) for k, p in shocks]
    bought = after - charge
    return tabulate(outcomes, -price * np.where(bought > 0, bought, 0.85 * bought) / 50, 0.998)


def call_centre(agents=90, room=500):
    """Admit or turn away cheap calls, while agents come and go far more slowly."""
    shape, (staff, calls) = (agents, room), coordinates(agents, room)
    arriving = 0.25 + 0.2 * np.arange(2)
    events = [
        (index(shape, staff, calls + 1), arriving),
        (index(shape, staff, calls - 1), (np.minimum(calls, staff + 20) + 0.1 * calls) / 320),
        (index(shape, staff + 1, calls), 0.002),
        (index(shape, staff - 1, calls), 0.004 * staff / agents),
    ]
    events.append((index(shape, staff, calls), 1 - sum(chance for _, chance in events)))
    return tabulate(events, 3 * arriving - 0.02 * np.maximum(calls - staff - 20, 0), 0.999)


def gambler(goal=1500, stakes=100):
    """Stake part of a fortune at unfair odds, and start again after ruin or success."""
    (fortune,) = coordinates(goal)
    stake = np.minimum(1 + np.arange(stakes), np.maximum(fortune, 1))
    won, lost = fortune + stake, fortune - stake
    outcomes = [(np.where(won < goal, won, 100), 0.47), (np.where(lost > 0, lost, 100), 0.53)]
    return tabulate(outcomes, 47.0 * (won >= goal), 0.999)


_OWN = sailing, replacement, ordering, tandem_queues, lead_times, road_network, communities
_OWN += american_option, dense, savings, scheduling, mountain_car, forest
_OWN += reservoir, maze, fleet, web_graph, epidemic, bandit, battery, call_centre, gambler
FAMILIES = {
    "garnet": partial(domains.garnet, n_states=10**5, n_actions=10, n_successors=10),
    "grid": grid,
    "queue": partial(domains.queue, n_states=20_000),
    **{build.__name__: build for build in _OWN},
    **{
        f"shuffled_{build.__name__}": partial(shuffled, build)
        for build in (grid, tandem_queues, replacement)
    },
}
# These are solved without the kernels, and timed only on request.
SMALL = {
    "small_garnet": domains.garnet,
    "small_queue": domains.queue,
    "small_sailing": partial(sailing, 25),
    "small_ordering": partial(ordering, 150),
    "small_replacement": partial(replacement, 500),
    "small_tandem_queues": partial(tandem_queues, 20),
    "small_savings": partial(savings, 50),
    "small_fleet": partial(fleet, 4),
    "tiny_garnet": partial(domains.garnet, n_states=20),
}
