"""Training a policy network by the slopes of `step`, which are found by finite differences.

Slopes are carried back along each path by the chain rule. A second network, the critic, estimates
the costates, and so stands in for the steps beyond a window (Fairbank and Alonso, 2012).
"""

import math
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.errors import InputError
from nearsight.core.pool import Pool
from nearsight.core.seeds import child_seed
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Run
from nearsight.core.states import StateCodec, state_vector
from nearsight.jit.generators import ScenarioGenerator, new_generator
from nearsight.learners.actor_critic.actor import Actor
from nearsight.learners.actor_critic.heads import Head
from nearsight.learners.actor_critic.network import Adam, Network, Singles, ascend, single
from nearsight.learners.actor_critic.scaling import Scaling
from nearsight.learners.boxes import kernels
from nearsight.learners.boxes.kernels import HEAD, REWARD, Mapping, Nudges, Window
from nearsight.learners.boxes.windows import fastest_form, sweeper
from nearsight.simulation.action_spaces import BoxActions
from nearsight.simulation.play import SAMPLED_EPISODE_STEPS, transitions

# An update plays a window in each of these groups of paths, which may run on separate threads.
GROUPS, PATHS, PLAIN_PATHS, STEPS = 2, 8, 2, 32
LEAST_UNITS, UNITS_EACH, MOST_UNITS = 64, 4, 512
# The steps that each update adds to the horizon of planning, and to the length of an episode.
HORIZON_GROWTH, EPISODE_GROWTH = 0.1, 0.2
TRACE_DECAY = 0.95
# Adam's rate falls as the square root of the updates, once there have been about so many.
RATE, CRITIC_RATE, RATE_UPDATES = 6e-3, 1e-2, 300.0
# The policy that is returned averages the weights over about this share of the latest updates.
AVERAGED_SHARE = 0.15
# These are shares of a number's standard deviation. Exploration fades over so many updates.
NUDGE, EXPLORATION, EXPLORING_UPDATES = 0.03, 0.3, 200.0
# The pull on an action that is one deviation beyond its limits, as a share of the usual slope.
PULL = 0.02
# The actor is rebuilt when a deviation has changed by this factor since it was built.
DRIFT = 2.5
# Compiled code loses a little memory with each error that it catches.
_MOST_REFUSALS = 500_000
_FIRST_STEPS, _IMITATED_STEPS, _FITTING_UPDATES, _FITTING_BATCH = 1000, 5000, 400, 128


class Group(NamedTuple):
    """Paths that are played together, and their source of chance."""

    window: Window
    rng: np.random.Generator


class Learner:
    """The state of one run. Each call of `improve` makes some updates."""

    def __init__(self, simulator: Simulator, units: int | None, run: Run) -> None:
        self.simulator, self.run = simulator, run
        self.space, self.horizon = BoxActions(simulator), run.objective.steps or 0
        self.rng = np.random.default_rng(child_seed(run.seed, 0))
        self.updates, self._next_check, self._usual_norm = 0, 20, 0.0
        self._recent: list[tuple[Floats, Floats, Floats]] = []
        states, seen, actions = self._first_steps()
        count, controls = states.shape[1] - 1, self.space.size
        self.units = units or min(max(LEAST_UNITS, UNITS_EACH * controls), MOST_UNITS)
        self._is_whole = np.ones(count, bool)
        self._nudges = Nudges(
            np.ones(controls + count),
            np.full(count, np.inf),
            np.full(count, -np.inf),
            np.zeros(count, bool),
            np.zeros(count, np.int64),
        )
        self._build_actor(seen, actions, imitate=run.current is not None)
        network = Network.random(count + 1, self.units, count, self.rng)
        self.critic = Mapping(network, self._scaling(states), np.zeros(count), np.ones(count))
        self._critic_adam, self._pulls = Adam.of(network.weights), np.zeros(controls)
        self._measure_states(states)
        plain = sweeper(self.simulator, self.horizon)
        self._sweep = fastest_form(plain, lambda: self._arguments(self._new_group(0, 2, 3)))
        self.is_compiled = self._sweep is not plain
        paths = PATHS if self.is_compiled else PLAIN_PATHS
        self._groups = [self._new_group(1 + group, paths, STEPS) for group in range(GROUPS)]

    def improve(self) -> tuple[int, float]:
        """Return the steps that were played, and their mean reward."""
        count, earned = max(5, self.updates // 30), 0.0
        with Pool(self.run.jobs if self.is_compiled else 1) as pool:
            for update in range(count):
                self.run.progress("learning", update / count)
                earned += self._update(pool.map)
        self._adapt()
        return count * GROUPS * self._groups[0].window.restarts.size, earned / count

    # One update

    def _update(self, mapper: Callable[..., Any]) -> float:
        gradients, critic_gradients, rewards, moved = zip(
            *mapper(self._gradients, self._groups), strict=True
        )
        self._nudges.is_moved[:] = np.any(moved, axis=0)
        self.updates += 1
        gradient, slowing = sum(gradients), math.sqrt(1 + self.updates / RATE_UPDATES)
        if 0 < (norm := float(np.linalg.norm(gradient))) < math.inf:
            # Slopes shrink by orders of magnitude as play improves, faster than Adam forgets.
            self._usual_norm = max(self._usual_norm, norm / 3)
            gradient /= self._usual_norm
            self._usual_norm += 0.1 * (norm - self._usual_norm)
            ascend(self.actor.network.weights, gradient, self._adam, self._rate / slowing)
        gradient = sum(critic_gradients)
        if 0 < (norm := float(np.linalg.norm(gradient))) < math.inf:
            weights, rate = self.critic.network.weights, CRITIC_RATE / slowing
            ascend(weights, gradient / norm, self._critic_adam, rate)
        share = min(1 / (AVERAGED_SHARE * self.updates), 1)
        self.averaged += single(share) * (self.actor.network.weights - self.averaged)
        return sum(rewards) / GROUPS

    def _gradients(self, group: Group) -> tuple[Singles, Singles, float, Any]:
        example, window, learning, draws, rng = arguments = self._arguments(group)
        try:
            self._sweep(*arguments)
        except Exception:  # A compiled error has no traceback, so Python plays the window again.
            sweeper(self.simulator, self.horizon)(example, window, learning, draws, rng)
        states, count = _rows(window.states[:-1]), len(self._is_whole)
        counts = _rows(window.sizes)[:, -count:] != 0
        return (
            kernels.actor_gradient(self.actor, window, self._pulls),
            kernels.fitting_gradient(self.critic, states, _rows(window.costates), counts),
            float(window.outcomes[..., REWARD].mean()),
            learning[2].is_moved,
        )

    def _arguments(self, group: Group) -> tuple[Any, ...]:
        """Draw all that a group's next window needs, and return the arguments of a sweep."""
        window, rng = group
        steps, paths = window.restarts.shape
        window.states[0] = window.states[-1]
        # At each step, the paths' draws fall in different strata, which steadies their mean.
        strata = rng.random((steps, paths, self._width), single).argsort(axis=1)
        draws = ScenarioGenerator(_rows(strata + rng.random(strata.shape)) / paths)
        if (exploration := EXPLORATION * math.exp(-self.updates / EXPLORING_UPDATES)) > 1e-4:
            window.noise[:] = rng.normal(0, exploration * self.actor.spread, window.noise.shape)
        if self.space.box.integer:
            window.dither[:] = rng.random(window.dither.shape) - 0.5
        window.sizes[:] = np.copysign(self._nudges.sizes, rng.random(window.sizes.shape) - 0.5)
        window.restarts[:] = rng.random((steps, paths)) < self._restart_chance
        # Planning starts short-sighted, because a poor policy may have no finite costates at all.
        discount = min(self.run.planning_discount, 1 - 1 / (10 + HORIZON_GROWTH * self.updates))
        nudges = self._nudges._replace(is_moved=self._nudges.is_moved.copy())
        learning = self.actor, self.critic, nudges, float(discount), TRACE_DECAY
        return self._example, window, learning, draws, rng

    @property
    def _restart_chance(self) -> float:
        """Episodes are short at first, so that a poor policy does not run far away."""
        usual = 1 / SAMPLED_EPISODE_STEPS if self.run.objective.is_average else 0
        if limit := self.simulator.max_steps:
            usual = 0.1 / limit if self.horizon else 1 / limit
        return max(usual, (1 - self.run.discount) / 2, 1 / (30 + EPISODE_GROWTH * self.updates))

    # Scales

    def _adapt(self) -> None:
        """Follow the scales of states, actions and slopes, as the latest windows show them."""

        def latest(name: str, steps: slice = slice(None)) -> Floats:
            return np.vstack([_rows(getattr(one.window, name)[steps]) for one in self._groups])

        states = latest("states")
        self._measure_states(states)
        self._pulls = PULL * _root_mean_square(latest("slopes"))
        sizes = _root_mean_square(latest("costates"))
        sizes = np.where(sizes > 0, sizes, self.critic.spread)
        share = min(1, 30 / (1 + self.updates))
        spread = self.critic.spread ** (1 - share) * sizes**share
        self.critic = self.critic._replace(spread=spread)
        self._recent.append((states, latest("seen"), latest("taken")))
        if self.updates >= self._next_check:
            self._next_check *= 2
            states, seen, taken = map(np.vstack, zip(*self._recent[-4:], strict=True))
            self._recent.clear()
            if self._has_drifted(seen, taken):
                self._build_actor(seen, taken, imitate=True, wanted=self._wanted(seen))
                self.critic = self.critic._replace(scaling=self._scaling(states))
        del self._recent[:-4]

    def _wanted(self, seen: Floats) -> Floats:
        return kernels.mapped(self.policy_mapping(), seen)[0]

    def averaged_actor(self) -> Actor:
        network, scaling, centre, spread = self.policy_mapping()
        is_whole = np.full(len(centre), bool(self.space.box.integer))
        head = Head(np.empty(0, np.int64), centre, spread, is_whole, np.zeros(len(centre), single))
        return Actor(scaling, network, head, max(self.horizon - 1, 0))

    def policy_mapping(self) -> Mapping:
        return self.actor._replace(network=self.actor.network.with_weights(self.averaged.copy()))

    def _has_drifted(self, seen: Floats, taken: Floats) -> bool:
        if self.updates > 4 * EXPLORING_UPDATES:
            return False
        new, old = self._scaling(seen), self.actor.scaling
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.append(new.factor / old.factor, self._spread(taken) / self.actor.spread)
        shifts = abs(new.centre - old.centre) * new.factor
        return bool(((ratios > DRIFT) | (ratios < 1 / DRIFT)).any() or (shifts > DRIFT).any())

    def _spread(self, actions: Floats) -> Floats:
        least = 1.0 if self.space.box.integer else 1e-3 * abs(actions).max(axis=0)
        spread = np.maximum(actions.std(axis=0), least)
        return np.where(spread > 0, spread, self.actor.spread if self.updates else 1.0)

    def _build_actor(
        self, seen: Floats, actions: Floats, *, imitate: bool, wanted: Floats | None = None
    ) -> None:
        """Start a network on the scales of some play, and have it act alike if asked."""
        network = Network.random(seen.shape[1], self.units, self.space.size, self.rng)
        actor = Mapping(network, self._scaling(seen), actions.mean(axis=0), self._spread(actions))
        if imitate:
            reach = 3 * actor.spread
            targets = actions if wanted is None else wanted.clip(actions - reach, actions + reach)
            _fit(actor, seen, targets, self.rng)
        self.actor, self.averaged = actor, network.weights.copy()
        self._rate = RATE * (64 / self.units) ** 0.5
        self._adam = Adam.of(network.weights)
        if not self.space.box.integer:
            self._nudges.sizes[: self.space.size] = NUDGE * actor.spread

    def _scaling(self, rows: Floats) -> Scaling:
        """Standardise each number. Hide those that never vary, and the step but for a horizon."""
        mean, deviation = rows.mean(axis=0), rows.std(axis=0)
        mean[-1], deviation[-1] = self.horizon / 2, self.horizon / 4
        varies = deviation > 1e-9 * abs(mean)
        return Scaling(mean, varies / np.where(varies, deviation, 1), np.empty((0, 3), np.int64))

    def _measure_states(self, states: Floats) -> None:
        sizes, lowest, highest, _, refusals = self._nudges
        numbers, count = states[:, :-1], len(lowest)
        np.minimum(lowest, numbers.min(axis=0), out=lowest)
        np.maximum(highest, numbers.max(axis=0), out=highest)
        self._is_whole &= (numbers % 1 == 0).all(axis=0)
        usual = NUDGE * numbers.std(axis=0)
        sizes[-count:] = np.where(self._is_whole, np.maximum(usual.round(), 1), usual)
        sizes[-count:] *= refusals < _MOST_REFUSALS / count
        # A state may begin as whole numbers, and compiled code needs the type it comes to have.
        example = self._codec.numbers(self._codec.example)
        self._example = self._codec.from_numbers(np.where(self._is_whole, example, 0.5))

    # Starting

    def _first_steps(self) -> tuple[Floats, Floats, Floats]:
        """Play the user's rule, or else at random. Return rows of states, views and actions."""
        simulator, current = self.simulator, self.run.current
        observe, states, seen, actions, age = simulator.observe or (lambda s: s), [], [], [], 0
        limit = self.horizon or min(simulator.max_steps or 200, 200 if current else 30)
        played = transitions(simulator, current, seed=child_seed(self.run.seed, 1), max_steps=limit)
        draws = ScenarioGenerator(np.full((1, 1), 0.5))
        self._width = 1
        for step in islice(played, _IMITATED_STEPS if current else _FIRST_STEPS):
            self.run.progress("learning", 0.0)
            states.append([*state_vector(step.origin), age])
            seen.append([*state_vector(observe(step.origin)), age])
            actions.append(state_vector(step.action))
            age = 0 if step.ending else age + 1
            if len(states) % 50 == 1:
                draws.begin(0)
                self._codec = StateCodec(simulator.step(step.origin, step.action, draws)[0])
                self._width = max(self._width, draws.cursor)
        if len({len(row) for row in states}) > 1:
            raise InputError("every state must hold as many numbers as the first; pad them")
        return np.array(states), np.array(seen), np.array(actions)

    def _new_group(self, number: int, paths: int, steps: int) -> Group:
        rng = new_generator(child_seed(self.run.seed, 2, number))
        count, controls, seen = len(self._is_whole), self.space.size, self.actor.network.inputs

        def zeros(width: int, kind: type = float) -> Any:
            return np.zeros((steps, paths, width), kind)

        window = Window(
            states=np.zeros((steps + 1, paths, count + 1)),
            seen=zeros(seen),
            noise=zeros(controls),
            dither=zeros(controls),
            restarts=np.zeros((steps, paths), bool),
            wanted=zeros(controls),
            taken=zeros(controls),
            sizes=zeros(controls + count),
            outcomes=zeros(HEAD + count),
            nudged=np.zeros((paths, controls + count, HEAD + count + seen - 1)),
            slopes=zeros(controls),
            costates=zeros(count),
            lower=zeros(self.units, single),
            upper=zeros(self.units, single),
        )
        window.states[-1, :, :-1] = [state_vector(self.simulator.reset(rng)) for _ in range(paths)]
        return Group(window, rng)


def _fit(mapping: Mapping, rows: Floats, targets: Floats, rng: np.random.Generator) -> None:
    """Fit a mapping's weights to targets by least squares, in place."""
    weights, counts = mapping.network.weights, np.ones((_FITTING_BATCH, targets.shape[1]), bool)
    adam = Adam.of(weights)
    for update in range(_FITTING_UPDATES):
        batch = rng.integers(len(rows), size=_FITTING_BATCH)
        gradient = kernels.fitting_gradient(mapping, rows[batch], targets[batch], counts)
        ascend(weights, gradient, adam, 0.01 * (1 - update / _FITTING_UPDATES))


def _rows(array: Any) -> Any:
    return array.reshape(-1, array.shape[-1])


def _root_mean_square(rows: Floats) -> Floats:
    return np.sqrt((rows**2).mean(axis=0))
