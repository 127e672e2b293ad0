"""What the two learners from windows share: an actor, a critic, and the steps that move them.

Every setting depends on the number of updates made, and never on the clock. So a run can be
stopped at any moment, and the seed alone fixes its iterates.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.pool import Pool
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Run, child_seed
from nearsight.learners.actor_critic.actor import Actor
from nearsight.learners.actor_critic.heads import Head
from nearsight.learners.actor_critic.network import (
    Adam,
    Network,
    Singles,
    ascend,
    backward,
    single,
)
from nearsight.learners.actor_critic.scaling import Scaling, scaled
from nearsight.learners.boxes.kernels import HEAD, REWARD, Mapping, fitting_gradient
from nearsight.learners.boxes.windows import FirstPlay, Group, WindowPlay, rows_of
from nearsight.simulation.action_spaces import BoxActions

# An update plays a window in each of these groups of paths, which may run on separate threads.
GROUPS = 2
LEAST_UNITS, UNITS_EACH, MOST_UNITS = 64, 4, 512
# Adam's rates fall as the square root of the updates, once there have been about so many.
RATE_UPDATES = 300
# The policy that is returned averages the weights over about this share of the latest updates.
AVERAGED_SHARE = 0.15
# An actor that imitates the user's rule counts as this many updates old. It is held still for some
# more, while the critic learns.
HEAD_START, WARM_UP = 1000, 100
# A path that lies so many standard deviations out is cut at once, before its numbers overflow.
RUNAWAY = 1000
_FITTING_UPDATES, _FITTING_BATCH = 400, 128
NO_LEVELS = np.empty(0, np.int64)


class WindowLearner(ABC):
    """The state of one run. Each call of `improve` makes some updates.

    Attributes
    ----------
    shape
        The steps and the paths of a window.
    rates
        Adam's first rates, for the actor and for the critic.
    doublings
        The updates at which the paths double. Larger batches are cheaper for each step.
    least_whole_deviation
        Whole numbers are scaled as if they varied at least so much.
    """

    shape: ClassVar[tuple[int, int]]
    rates: ClassVar[tuple[float, float]]
    doublings: ClassVar[tuple[int, ...]]
    least_whole_deviation: ClassVar[float] = 0
    actor: Mapping
    critic: Mapping

    def __init__(self, simulator: Simulator, first: FirstPlay, units: int | None, run: Run) -> None:
        self.simulator, self.run, self.space = simulator, run, BoxActions(simulator)
        self.rng, self.horizon = np.random.default_rng(child_seed(run.seed, 0)), run.objective.steps
        self.units = units or min(max(LEAST_UNITS, UNITS_EACH * self.space.size), MOST_UNITS)
        self.updates, self._usual_norm = 0, 0.0
        self.levels = self._begin(first)
        self._critic_adam = Adam.of(self.critic.network.weights)
        self.windows = WindowPlay(simulator, first, self.actor, self.levels, run)
        steps, paths = self.shape
        paths = paths if self.windows.is_compiled else paths // 4
        self.groups = [self.windows.new_group(self.actor, at, steps, paths) for at in range(GROUPS)]

    @abstractmethod
    def _begin(self, first: FirstPlay) -> Ints:
        """Make the actor and the critic. Return the levels that the actor chooses among, if any."""

    @abstractmethod
    def _gradients(self, group: Group) -> tuple[Singles, Singles]:
        """Play a window, and return the directions in which to move the actor and the critic."""

    @abstractmethod
    def _adapt(self) -> None:
        """Follow the scales that the latest windows show."""

    @property
    @abstractmethod
    def _foresight(self) -> float:
        """How many steps ahead to plan. It grows, since a poor policy may have no finite values."""

    def improve(self) -> tuple[int, float]:
        """Return the steps that were played, and their mean reward."""
        count, earned = max(5, self.updates // 30), 0.0
        jobs = self.run.jobs if self.windows.is_compiled else 1
        # An update whose gradient overflows is skipped.
        with Pool(jobs) as pool, np.errstate(over="ignore", invalid="ignore"):
            for update in range(count):
                self.run.progress("learning", update / count)
                others = pool.map(self._gradients, self.groups[1:])
                gradients = zip(self._gradients(self.groups[0]), *others, strict=True)
                self._move(*(np.sum(parts, axis=0) for parts in gradients))
                earned += self.groups[0].window.outcomes[..., REWARD].mean() / count
        self.windows.take_note_of(self.latest("states"))
        self._adapt()
        steps = count * GROUPS * self.groups[0].window.restarts.size
        if any(self.updates - count < due <= self.updates for due in self.doublings):
            self.groups = [group.doubled() for group in self.groups]
        return steps, earned

    def averaged(self) -> Mapping:
        """Return a copy of the actor with the mean of its recent weights, which is steadier."""
        return self.actor._replace(network=self.actor.network.with_weights(self._averaged.copy()))

    def result(self) -> Actor:
        """Return the averaged actor in the form that a policy holds."""
        network, scaling, centre, spread = self.averaged()
        count = 0 if len(self.levels) else len(centre)
        is_whole, deviations = np.zeros(count, bool), np.zeros(count, single)
        head = Head(self.levels, centre[:count], spread[:count], is_whole, deviations)
        return Actor(scaling, network, head, (self.horizon or 1) - 1)

    @property
    def age(self) -> int:
        return self.updates + HEAD_START * (self.run.current is not None)

    @property
    def discount(self) -> float:
        return float(min(self.run.planning_discount, 1 - 1 / self._foresight))

    def restart_chance(self, length: float) -> float:
        """Return how often to cut paths, so that a poor policy does not run far away.

        With a discount, states then come about as often as they count. Paths over a horizon are
        seldom cut, which is enough to spread them over its steps.
        """
        if limit := self.simulator.max_steps:
            length = max(min(length, 10 * limit), limit / 2) if self.horizon else min(length, limit)
        return max(1 / length, (1 - self.run.discount) / 2)

    def reaches(self, group: Group) -> Floats:
        """Return how many standard deviations out each path has got."""
        centre, factor, *_ = self.critic.scaling
        return abs((group.window.states[-1] - centre) * factor).max(axis=1)

    def latest(self, name: str) -> Floats:
        """Return one array of all the latest windows, with a row for each step."""
        steps = self.shape[0]
        return np.vstack([rows_of(getattr(group.window, name)[:steps]) for group in self.groups])

    def scaling_of(self, rows: Floats) -> Scaling:
        """Standardise each number. Hide those that never vary, and the step but for a horizon."""
        mean, deviation = rows.mean(axis=0), rows.std(axis=0)
        mean[-1], deviation[-1] = (self.horizon or 0) / 2, (self.horizon or 0) / 4
        varies = deviation > 1e-9 * abs(mean)
        # A count that is nearly always 0 must not look far out when it is 1.
        deviation = np.maximum(deviation, self.least_whole_deviation * (rows % 1 == 0).all(axis=0))
        return Scaling(mean, varies / np.where(varies, deviation, 1), np.empty((0, 3), np.int64))

    def new_mapping(self, scaling: Scaling, centre: Floats, spread: Floats) -> Mapping:
        network = Network.random(scaling.width, self.units, len(centre), self.rng)
        return Mapping(network, scaling, centre, spread)

    def set_actor(self, actor: Mapping, seen: Floats, targets: Floats | None) -> None:
        """Take a new actor, first fitted to any targets."""
        if targets is not None:
            _fit(actor, seen, targets, self.rng)
        weights = actor.network.weights
        self.actor, self._averaged, self._adam = actor, weights.copy(), Adam.of(weights)

    def actor_gradient(self, group: Group, slopes: Floats) -> Singles:
        """Return the gradient of the sum of the actor's outputs in a window, times `slopes`."""
        (network, scaling, _, _), window = self.actor, group.window
        inputs = scaled(scaling, rows_of(window.seen), network.inputs)
        hidden = rows_of(window.lower), rows_of(window.upper)
        return backward(network, inputs, hidden, rows_of(slopes).astype(single, copy=False))

    @staticmethod
    def reached(group: Group) -> Floats:
        """Return rows of the states that a window's steps reached, even where a path was cut."""
        window = group.window
        return rows_of(np.dstack([window.outcomes[..., HEAD:], window.states[:-1, :, -1:] + 1]))

    def _move(self, gradient: Singles, critic_gradient: Singles) -> None:
        self.updates += 1
        slowing = math.sqrt((1 + self.age / RATE_UPDATES) * self.units / LEAST_UNITS)
        weights, is_held = self.actor.network.weights, self.age > self.updates < WARM_UP
        if not is_held and 0 < (norm := float(np.linalg.norm(gradient))) < math.inf:
            # Slopes shrink by orders of magnitude as play improves, faster than Adam forgets.
            self._usual_norm = max(self._usual_norm, norm / 3)
            ascend(weights, gradient / self._usual_norm, self._adam, self.rates[0] / slowing)
            self._usual_norm += 0.1 * (norm - self._usual_norm)
        self._averaged += min(1 / (AVERAGED_SHARE * self.updates), 1) * (weights - self._averaged)
        if 0 < (norm := float(np.linalg.norm(critic_gradient))) < math.inf:
            weights, rate = self.critic.network.weights, self.rates[1] / slowing
            ascend(weights, critic_gradient / norm, self._critic_adam, rate)


def _fit(mapping: Mapping, rows: Floats, targets: Floats, rng: np.random.Generator) -> None:
    """Fit a mapping's weights by least squares, in place."""
    weights, alike = mapping.network.weights, np.ones((_FITTING_BATCH, targets.shape[1]))
    adam = Adam.of(weights)
    for update in range(_FITTING_UPDATES):
        batch = rng.integers(len(rows), size=_FITTING_BATCH)
        gradient = fitting_gradient(mapping, rows[batch], targets[batch], alike)
        ascend(weights, gradient, adam, 0.01 * (1 - update / _FITTING_UPDATES))
