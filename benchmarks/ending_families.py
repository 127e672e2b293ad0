"""Families of models whose episodes end, on which to time exact solvers at discount 1."""

from dataclasses import replace

import model_families as endless
import numpy as np
from model_families import coordinates, index, poisson, tabulate

from nearsight import Model


def until(model, terminal, rewards=None):
    """End the episodes of a model at the states that `terminal` marks."""
    rewards = model.rewards if rewards is None else rewards
    rewards = np.broadcast_to(rewards, model.n_rows).reshape(model.n_states, -1)
    ended = Model.from_arrays(model.transitions, rewards, action_axis=1, terminal=terminal.ravel())
    return replace(ended, discount=1.0)


def until_absorbed(model, rewards=None):
    """End the episodes at the states that no action leaves."""
    moves = model.transitions.tocoo()
    owners = model.row_states[moves.row]
    exits = np.bincount(owners[moves.col != owners], minlength=model.n_states)
    return until(model, exits == 0, rewards)


def chance_of(model, won, lost):
    """Maximise the probability of reaching `won` before `lost`."""
    return until(model, won | lost, model.transitions @ won.ravel())


def harbour():
    return until_absorbed(endless.sailing(160))


def depot():
    return until_absorbed(endless.road_network())


def put_option():
    return until_absorbed(endless.american_option())


def hilltop():
    (place, _) = coordinates(150, 150)
    return until(endless.mountain_car(150), place >= 140)


def jobs(count=15):
    """Choose which job to work on, until all are done. A state is the set of those left."""
    rng, (left,) = np.random.default_rng(0), coordinates(2**count)
    bits, chances = 1 << np.arange(count), rng.uniform(0.1, 0.6, count)
    waiting = ((left & bits) > 0) @ rng.uniform(1, 3, (count, 1))
    outcomes = [(left & ~bits, chances), (left, 1 - chances)]
    return until(tabulate(outcomes, -waiting * np.ones(count), 1), left == 0)


def retransmission(frames=400, tries=12, timer=25):
    """Send a file frame by frame, loudly or softly, and wait longer after each loss."""
    shape, (frame, tried, wait) = (frames, tries, timer), coordinates(frames, tries, timer)
    arrives = np.where(wait > 0, 0.0, [0.6, 0.9])
    again = index(shape, frame, (tried + 1) % tries, 2 * tried)
    outcomes = [
        (index(shape, frame + 1, 0, 0), arrives),
        (np.where(wait > 0, index(shape, frame, tried, wait - 1), again), 1 - arrives),
    ]
    return until(tabulate(outcomes, -1 - (wait == 0) * np.array([1, 4]), 1), frame == frames - 1)


def thin_ice(size=120):
    """Cross a slippery lake with holes in it. Many places can be roamed for ever at no risk."""
    shape, (row, column) = (size, size), coordinates(size, size)
    north, east = np.array([1, 0, -1, 0]), np.array([0, 1, 0, -1])
    slips = (north, east), (east, north), (-east, -north)
    outcomes = [(index(shape, row + y, column + x), 1 / 3) for y, x in slips]
    holes, far_side = np.random.default_rng(1).random(row.shape) < 0.12, row == size - 1
    return chance_of(tabulate(outcomes, np.zeros((size**2, 4)), 1), far_side, holes)


def shared_coin(barrier=40, phases=200):
    """Delay a random walk's arrival at either barrier, through a cycle of phases."""
    shape, (count, phase) = (2 * barrier + 1, phases), coordinates(2 * barrier + 1, phases)
    following, step = (phase + np.array([1, 7])) % phases, phase % 5 == 0
    step = step | (following % 3 == 0)
    outcomes = [(index(shape, count + sign * step, following), 0.5) for sign in (-1, 1)]
    return until(tabulate(outcomes, np.ones(following.shape), 1), count % (2 * barrier) == 0)


def dice_race(goal=250):
    """Roll on or bank the points of this turn, to reach a goal in the fewest turns."""
    shape, (banked, held) = (goal + 1, 60), coordinates(goal + 1, 60)
    bank = index(shape, banked + held, 0)
    rolls = [index(shape, banked, 0), *(index(shape, banked, held + pips) for pips in range(2, 7))]
    outcomes = [(np.hstack([roll, bank]), 1 / 6) for roll in rolls]
    return until(tabulate(outcomes, -np.ones_like(held) * [1 / 6, 1], 1), banked == goal)


def clearance(stock=600, weeks=100):
    """Price a stock that must be sold by a deadline."""
    shape, (week, left) = (weeks, stock), coordinates(weeks, stock)
    prices = np.array([4, 6, 8, 10])
    sales = [(k, np.array([poisson(24 / price, 12)[k][1] for price in prices])) for k in range(12)]
    outcomes = [(index(shape, week + 1, left - k), p) for k, p in sales]
    revenue = sum(p * prices * np.minimum(k, left) for k, p in sales)
    return until(tabulate(outcomes, revenue, 1), week == weeks - 1)


def draining(room=110):
    """Empty two queues in series at the least cost, while customers keep arriving."""
    return until(endless.tandem_queues(room), np.arange(room**2) == 0)


def casino(goal=2000, stakes=30):
    """Reach a fortune at slightly unfair odds."""
    (fortune,) = coordinates(goal + 1)
    stake = np.minimum(1 + np.arange(stakes), np.maximum(fortune, 1))
    outcomes = [
        (index((goal + 1,), fortune + stake), 0.49),
        (index((goal + 1,), fortune - stake), 0.51),
    ]
    return chance_of(tabulate(outcomes, 0 * stake, 1), fortune == goal, fortune == 0)


def racetrack(size=44, top=4):
    """Drive round a bend. The controls sometimes fail, and a crash leads back to the start."""
    shape = size, size, 2 * top + 1, 2 * top + 1
    x, y, east, north = coordinates(*shape)
    start, outcomes = index(shape, 2, 0, top, top), []
    for works, chance in ((1, 0.85), (0, 0.15)):
        pushes = works * (np.indices((3, 3)).reshape(2, -1) - 1)
        u, v = np.clip([east + pushes[0], north + pushes[1]], 0, 2 * top)
        to_x, to_y = x + u - top, y + v - top
        on_track = (to_x >= 0) & (to_y >= 0) & (to_y < size) & ((to_x < 14) | (to_y >= size - 14))
        outcomes.append((np.where(on_track, index(shape, to_x, to_y, u, v), start), chance))
    return until(tabulate(outcomes, -np.ones(u.shape), 1), x == size - 1)


def ladders(squares=40_000):
    """Choose a die on a long board of snakes and ladders."""
    rng, (square,) = np.random.default_rng(7), coordinates(squares)
    jumps = rng.integers(-60, 40, squares) * (rng.random(squares) < 0.1)
    lands = index((squares,), np.arange(squares) + jumps * (np.arange(squares) < squares - 1))
    rolls = [index((squares,), square + 1 + face % np.array([2, 3, 6])) for face in range(6)]
    outcomes = [(lands[roll], 1 / 6) for roll in rolls]
    return until(tabulate(outcomes, -np.ones((squares, 3)), 1), square == squares - 1)


def repairs(parts=13):
    """Mend broken parts one at a time, while sound ones break, until all work at once."""
    rng, (broken,) = np.random.default_rng(8), coordinates(2**parts)
    bits, breaking = 1 << np.arange(parts), rng.uniform(0.005, 0.03, parts)
    outcomes = [(broken | bit, chance) for bit, chance in zip(bits, breaking, strict=True)]
    outcomes.append((broken & ~bits, 1 - breaking.sum()))
    costs = ((broken & bits) > 0) @ rng.uniform(1, 2, (parts, 1))
    return until(tabulate(outcomes, -costs * np.ones(parts), 1), broken == 0)


def smuggler(towns=60_000):
    """Cross a country by roads that are safe, or short and watched. Waiting is free."""
    rng, (town,) = np.random.default_rng(9), coordinates(towns)
    roads = index((towns,), town + rng.integers(-150, 200, (towns, 4)) * np.array([0, 1, 1, 1]))
    risks = rng.uniform(0, 0.01, roads.shape) * (rng.random(roads.shape) < 0.7) * (roads != town)
    model = tabulate([(roads, 1 - risks), (0, risks)], np.zeros(roads.shape), 1)
    return chance_of(model, town == towns - 1, town == 0)


def outbreak(people=160):
    """Pay for treatment and for distancing, until nobody is ill."""
    shape, (ill, healthy) = (people, people), coordinates(people, people)
    contact, cure = np.array([1, 0.5, 1, 0.5]), np.array([0.2, 0.2, 0.35, 0.35])
    events = [
        (index(shape, ill + 1, healthy - 1), 0.6 * contact * ill * healthy / people**2),
        (index(shape, ill - 1, healthy), cure * ill / people),
        (index(shape, ill, healthy + 1), 0.02),
    ]
    events.append((index(shape, ill, healthy), 1 - sum(chance for _, chance in events)))
    return until(tabulate(events, -ill / people - (1 - contact) - cure, 1), ill == 0)


def pursuit(size=15):
    """Catch a quarry that wanders at random over a board."""
    shape, moves = (size,) * 4, np.array([[1, 0, -1, 0, 0], [0, 1, 0, -1, 0]])
    x, y, u, v = coordinates(*shape)
    outcomes = [(index(shape, x + moves[0], y + moves[1], u + a, v + b), 0.2) for a, b in moves.T]
    return until(tabulate(outcomes, -np.ones((size**4, 5)), 1), (x == u) & (y == v))


def prospecting(size=170):
    """Wander over a field at a small cost for each step, or stop and sell the claim."""
    shape, (row, column) = (size, size), coordinates(size, size)
    worth = np.sin(row / 9) * np.cos(column / 13) + np.sin((row + column) / 23) + 2
    steps = (1, 0), (0, 1), (-1, 0), (0, -1)
    outcomes = [(index(shape, row + y, column + x) * [1, 0], 0.25) for y, x in steps]
    return until(tabulate(outcomes, worth * [0, 1] - [0.001, 0], 1), row + column == 0)


def rework(stages=3000, faults=12):
    """Pass a product down a line, testing it or not. A fault that is found sends it back."""
    shape, (stage, hidden) = (stages, faults), coordinates(stages, faults)
    found = np.array([0.02, 0.3, 0.8]) * (1 - 0.5**hidden)
    outcomes = [
        (index(shape, stage - 4, hidden - 1), found),
        (index(shape, stage + 1, hidden + 1), 0.08 * (1 - found)),
        (index(shape, stage + 1, hidden), 0.92 * (1 - found)),
    ]
    costs = 1 + 0.3 * hidden + np.array([0, 0.3, 1])
    return until(tabulate(outcomes, -costs, 1), stage == stages - 1)


_OWN = harbour, depot, put_option, jobs, retransmission, thin_ice, shared_coin, dice_race
_OWN += hilltop, clearance, draining, casino
ENDING = {build.__name__: build for build in _OWN}
# The methods were not designed on these, so they show better what a new model can expect.
_FURTHER = racetrack, ladders, repairs, smuggler, outbreak, pursuit, prospecting, rework
FURTHER = {build.__name__: build for build in _FURTHER}
