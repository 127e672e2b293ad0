"""Models whose truth is known, the rules that log them, and the logs that those leave."""

from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.stats import binom, poisson

import nearsight as ns
from nearsight.domains.tabular import garnet

COLUMNS = ("state", "action", "reward", "next_state", "terminated")


def draw(chances, rng):
    """Pick one column of each row of probabilities."""
    limits = chances.cumsum(axis=1)
    return (rng.random((len(chances), 1)) * limits[:, -1:] >= limits).sum(axis=1)


@dataclass(frozen=True, kw_only=True)
class World:
    """`moves` and `rewards` are by state, action and outcome. The last outcome is an ending."""

    moves: np.ndarray
    rewards: np.ndarray
    behaviour: np.ndarray
    start: np.ndarray
    discount: float
    noise: float = 0.0

    def log(self, episodes, steps, seed):
        return ns.read_log(self.table(episodes, steps, seed))

    def table(self, episodes, steps, seed):
        """Follow the logging rule for so many episodes, each of at most so many steps."""
        rng, parts = np.random.default_rng([1, seed]), []
        names, states = np.arange(episodes), rng.choice(len(self.start), episodes, p=self.start)
        while len(states) and len(parts) < steps:
            actions = draw(self.behaviour[states], rng)
            parts.append((names, *self._outcomes(states, actions, rng)))
            reached, ended = parts[-1][-2:]
            names, states = names[~ended], reached[~ended]
        columns = map(np.concatenate, zip(*parts, strict=True))
        return dict(zip(("episode", *COLUMNS), columns, strict=True))

    def samples(self, count, seed):
        """Try each pair so many times."""
        states, actions = (np.repeat(one, count) for one in np.nonzero(self.behaviour))
        columns = self._outcomes(states, actions, np.random.default_rng([1, seed]))
        return ns.read_log(dict(zip(COLUMNS[:-1], columns, strict=False)))

    def true_return(self, policy=None):
        """Return a policy's true return. Where it has no action, the logging rule acts."""
        chances = self.behaviour.copy()
        for state, action in (policy or {}).items():
            chances[state] = np.arange(chances.shape[1]) == action
        moves = np.einsum("sa,sat->st", chances, self.moves[:, :, :-1])
        rewards = (chances * self._mean_rewards).sum(axis=1)
        return self.start @ np.linalg.solve(np.eye(len(moves)) - self.discount * moves, rewards)

    @cached_property
    def optimal_policy(self):
        size, actions = self.behaviour.shape
        moves = np.concatenate([self.moves, np.zeros((1, actions, size + 1))])
        rewards = np.concatenate([self._mean_rewards, np.zeros((1, actions))])
        model = ns.Model.from_arrays(moves, rewards, action_axis=1, terminal=[size])
        return dict(ns.solve(model, discount=self.discount).policy)

    @cached_property
    def optimum(self):
        return self.true_return(self.optimal_policy)

    def logged_by(self, rule, exploration):
        """Return it with a logging rule that takes a uniformly random action so often."""
        actions = self.behaviour.shape[1]
        usual = np.eye(actions)[[rule[state] for state in range(len(self.start))]]
        return replace(self, behaviour=(1 - exploration) * usual + exploration / actions)

    @cached_property
    def _mean_rewards(self):
        return (self.moves * self.rewards).sum(axis=2)

    def _outcomes(self, states, actions, rng):
        reached = draw(self.moves[states, actions], rng)
        paid = np.broadcast_to(self.rewards, self.moves.shape)[states, actions, reached]
        paid = paid + self.noise * rng.normal(size=len(paid))
        return states, actions, paid, reached, reached == len(self.start)


def _world(moves, rewards, start, discount, noise=0.0):
    """Complete moves by the chance of ending, and log them at random."""
    endings = np.maximum(1 - moves.sum(axis=2, keepdims=True), 0).round(12)
    return World(
        moves=np.concatenate([moves, endings], axis=2),
        rewards=rewards,
        behaviour=np.full(moves.shape[:2], 1 / moves.shape[1]),
        start=start / start.sum(),
        discount=discount,
        noise=noise,
    )


def random_garnet(seed, n_states=20, discount=0.99, noise=0.0):
    model = garnet(n_states=n_states, n_actions=4, n_successors=5, rng=seed)
    moves = model.transitions.toarray().reshape(n_states, 4, n_states)
    return _world(moves, model.rewards.reshape(n_states, 4, 1), np.ones(n_states), discount, noise)


def wet_chicken():
    """A boat earns most near a waterfall, past which it starts again."""
    moves, rule = np.zeros((25, 5, 25)), {}
    for state, (x, y) in enumerate(np.ndindex(5, 5)):
        rule[state] = 2 if x > 2 or x == y == 2 else 0 if y == 2 else 3 if y < 2 else 4
        for action, (along, across) in enumerate([(0, 0), (-1, 0), (-2, 0), (0, 1), (0, -1)]):
            centre, reach = x + along + 0.6 * y, 3.5 - 0.6 * y
            below = np.clip((np.arange(5) + 0.5 - centre + reach) / (2 * reach), 0, 1)
            moves[state, action, np.clip(y + across, 0, 4) :: 5] = np.diff(below, prepend=0)
            moves[state, action, 0] += 1 - below[-1]
    return _world(moves, np.arange(26) // 5, np.eye(25)[0], 0.95).logged_by(rule, 0.1)


def icu_sepsis():
    """Needs the `benchmarks` extra. The last three states are death, survival and what follows."""
    # Importing the package would load two RL frameworks, and only its arrays are needed.
    arrays = np.load(Path(find_spec("icu_sepsis").origin).parent / "envs/assets/dynamics.npz")
    moves, patients = arrays["tx_mat"][:713], slice(713)
    world = _world(moves[:, :, patients], np.zeros((713, 25, 714)), arrays["d_0"][patients], 1.0)
    world.rewards[:, :, -1] = moves[:, :, 714] / np.maximum(world.moves[:, :, -1], 1e-12)
    return replace(world, behaviour=arrays["expert_policy"][patients])


def customers(seed, effect=1.0, exploration=0.3):
    """Customers of 6 degrees of loyalty in 8 segments are left alone, mailed, or given an offer.

    An offer costs money, and lifts loyalty by as much as the segment responds, times `effect`.
    Current practice makes offers to the most loyal.
    """
    rng, moves = np.random.default_rng(seed), np.zeros((48, 3, 48))
    spends, responses = rng.uniform(20, 60, 8), rng.uniform(0, 1, (8, 3)) * [0, 0.2, 0.5] * effect
    rewards = np.zeros((48, 3, 1))
    for state, (segment, loyalty) in enumerate(np.ndindex(8, 6)):
        for action, lift in enumerate(responses[segment]):
            staying = 1 - 0.2 * 0.6**loyalty * (1 - lift)
            for step, chance in ((1, 0.12 + lift), (-1, 0.25 * (1 - lift))):
                moves[state, action, 6 * segment + np.clip(loyalty + step, 0, 5)] += (
                    staying * chance
                )
            moves[state, action, state] += staying - moves[state, action].sum()
            rewards[state, action] = spends[segment] * (0.5 + 0.15 * loyalty)
            rewards[state, action] -= effect * (0, 2, 12)[action]
    world = _world(moves, rewards, np.tile([1.0, 2, 2, 1, 0, 0], 8), 0.95, noise=15.0)
    return world.logged_by({state: 2 * (state % 6 > 3) for state in range(48)}, exploration)


def subscribers():
    """Subscribers on three plans pay until they leave, whichever of three things is done."""
    moves = np.array([[0.85, 0.07, 0], [0.03, 0.9, 0.03], [0, 0.02, 0.95]])[:, None].repeat(3, 1)
    rewards = np.array([10.0, 20, 40])[:, None, None].repeat(3, 1)
    return _world(moves, rewards, np.array([3.0, 2, 1]), 0.98).logged_by([0, 0, 0], 0.1)


def stock_room():
    """Orders of up to 5 meet Poisson demand. The rule orders 5 below 2; rewards are costs."""
    moves, rewards = np.zeros((16, 6, 16)), np.zeros((16, 6, 17))
    for stock, order in np.ndindex(16, 6):
        level = min(stock + order, 15)
        moves[stock, order, 1 : level + 1] = poisson.pmf(level - np.arange(1, level + 1), 3)
        moves[stock, order, 0] = poisson.sf(level - 1, 3)
        rewards[stock, order] = -4 * (order > 0) - 0.5 * np.arange(17) - 12 * (np.arange(17) == 0)
    world = _world(moves, rewards, np.eye(16)[5], 0.98)
    return world.logged_by({stock: 5 * (stock < 2) for stock in range(16)}, 0.3)


def river():
    """Swimming upstream pays only at the far end, so a short sight never leaves the bank."""
    moves, rewards = np.zeros((8, 2, 8)), np.zeros((8, 2, 1))
    for place in range(8):
        moves[place, 0, max(place - 1, 0)] = 1
        for step, chance in ((1, 0.5), (0, 0.4), (-1, 0.1)):
            moves[place, 1, np.clip(place + step, 0, 7)] += chance
    rewards[0, 0], rewards[7, 1] = 0.2, 1
    world = _world(moves, rewards, np.eye(8)[0], 0.98, noise=0.1)
    return world.logged_by(dict.fromkeys(range(8), 1), 0.6)


def cliff_walk():
    """A slippery path along a cliff costs 1 a step, and far more for a fall, until its end."""
    moves, rewards = np.zeros((32, 4, 32)), np.full((32, 4, 33), -1.0)
    headings, rule = [(1, 0), (0, 1), (-1, 0), (0, -1)], {}
    for state, (x, y) in enumerate(np.ndindex(8, 4)):
        rule[state] = 3 if x == 7 else 1 if y < 3 else 0
        for action, heading in np.ndindex(4, 4):
            along, up = np.clip(np.add((x, y), headings[heading]), 0, (7, 3))
            chance = 0.85 if heading == action else 0.05
            if up == 0 and 0 < along < 7:
                moves[state, action, 0] += chance
                rewards[state, action, 0] = -30 if x else -10
            elif (along, up) != (7, 0):
                moves[state, action, 4 * along + up] += chance
    return _world(moves, rewards, np.eye(32)[0], 0.98).logged_by(rule, 0.3)


def engines():
    """An engine is run, serviced or replaced; worn ones seldom fail, but at a great cost."""
    moves, rewards = np.zeros((20, 3, 20)), np.zeros((20, 3, 21))
    for wear, action in np.ndindex(20, 3):
        level = (wear, max(wear - 3, 0), 0)[action]
        failing = 0.0005 * level**2
        np.add.at(moves[wear, action], np.minimum(level + np.arange(1, 4), 19), [0.5, 0.3, 0.2])
        moves[wear, action] *= 1 - failing
        moves[wear, action, 0] = failing
        rewards[wear, action] = 30 - 0.5 * level - (0, 15, 45)[action] - 200 * (np.arange(21) == 0)
    world = _world(moves, rewards, np.eye(20)[1], 0.97, noise=3.0)
    return world.logged_by({wear: 2 * (wear > 13) for wear in range(20)}, 0.15)


def frozen_lake():
    """The only reward is for crossing slippery ice without falling into a hole."""
    moves, rewards = np.zeros((25, 4, 25)), np.zeros((25, 4, 26))
    headings, holes = [(1, 0), (0, 1), (-1, 0), (0, -1)], {(1, 1), (3, 1), (1, 3), (3, 4)}
    for state, place in enumerate(np.ndindex(5, 5)):
        for action in range(4):
            won = 0.0
            for turn, chance in ((0, 0.7), (1, 0.15), (-1, 0.15)):
                x, y = np.clip(np.add(place, headings[(action + turn) % 4]), 0, 4)
                won += chance * (x == y == 4)
                moves[state, action, 5 * x + y] += chance * ((x, y) not in {*holes, (4, 4)})
            rewards[state, action, -1] = won and won / (1 - moves[state, action].sum())
    rule = {state: int(x > y) for state, (x, y) in enumerate(np.ndindex(5, 5))}
    return _world(moves, rewards, np.eye(25)[0], 0.99).logged_by(rule, 0.4)


def rentals():
    """A price, of five, sets how many of 14 cars go out. Each comes back with chance 0.2."""
    moves, rewards = np.zeros((15, 5, 15)), np.zeros((15, 5, 1))
    for free, price in np.ndindex(15, 5):
        hired = poisson.pmf(np.arange(free + 1), 6 * 0.6**price)
        hired[-1] += 1 - hired.sum()
        returned = binom.pmf(np.arange(15 - free), 14 - free, 0.2)
        moves[free, price] = np.convolve(hired[::-1], returned)
        rewards[free, price] = (30 + 15 * price) * hired @ np.arange(free + 1)
    world = _world(moves, rewards, np.eye(15)[7], 0.95, noise=50.0)
    return world.logged_by(dict.fromkeys(range(15), 1), 0.25)


def dosing():
    """A dose, of five, lowers a reading that drifts up. Doctors nearly know how much to give."""
    levels, moves = np.arange(21), np.zeros((21, 5, 21))
    for level, dose in np.ndindex(21, 5):
        chances = np.exp(-(((levels - (level + 2 - 1.5 * dose)) / (1.5 + 0.5 * dose)) ** 2) / 2)
        moves[level, dose] = chances / chances.sum()
    rewards = np.r_[-np.abs(levels - 8.0) - 25 * (levels < 3), 0] - 0.3 * np.arange(5)[:, None]
    world = _world(moves, rewards[None], np.ones(21), 0.95)
    return world.logged_by(np.clip((levels - 5) // 3, 0, 4), 0.2)
