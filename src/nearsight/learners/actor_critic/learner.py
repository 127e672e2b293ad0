"""The actor and the critic as they learn, and how their settings change as play goes on.

Every setting depends on the number of steps played, and never on the clock. So a run can be
stopped or paused at any moment, and the seed alone fixes its iterates.
"""

import math
import operator
from functools import partial

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.pool import Pool
from nearsight.core.simulator import Simulator, is_masked
from nearsight.core.solver import Run
from nearsight.core.states import MASK_KEY, state_vector
from nearsight.core.streams import TERMINATED, TRUNCATED
from nearsight.jit.generators import new_generator
from nearsight.learners.actor_critic.actor import Actor, observer
from nearsight.learners.actor_critic.collecting import Experience
from nearsight.learners.actor_critic.controls import controls_of
from nearsight.learners.actor_critic.heads import Head, Pulls
from nearsight.learners.actor_critic.imitation import Demonstration, imitate
from nearsight.learners.actor_critic.network import Adam, Network, Singles, layers
from nearsight.learners.actor_critic.scaling import Moments, scaled
from nearsight.learners.actor_critic.updates import (
    advantages_of,
    improve_actor,
    improve_critic,
    values_of,
)
from nearsight.simulation.hosting import host_of
from nearsight.simulation.rollouts import UNLIMITED

MOST_NUMBERS = 10_000
TRACE_DECAY = 0.9
# The actor's rate is lowered whenever a batch changes the policy by more than this divergence.
ACTOR_RATE, CRITIC_RATE, DIVERGENCE = 1e-3, 1e-3, 0.02
# A batch holds this share of all the steps so far, within these limits.
FIRST_BATCH, BATCH_SHARE, LARGEST_BATCH = 1024, 1 / 64, 32_768
# The first batches are passed over so often, in minibatches of this size. Both follow the square
# root of a batch's growth, the passes down and the size up.
FIRST_PASSES, FEWEST_PASSES, FIRST_MINIBATCH = 8, 3, 128
# See `Pulls`. That of entropy has halved after so many steps.
ENTROPY_PULL, ENTROPY_STEPS, MASK_PULL = 0.05, 60_000, 0.1
# The horizon is 1 / (1 - discount).
FIRST_HORIZON, HORIZON_DOUBLING_STEPS = 20, 50_000
# Noise persists for so many episodes or steps, and for fewer where no goal has been found.
PERSISTENCE, PERSISTENT_EPISODES, PERSISTENT_STEPS, GOALLESS_STEPS = 0.9, 150, 50_000, 12_000
AVERAGED_BATCHES = 8


def first_actor(simulator: Simulator, units: int, rng: np.random.Generator) -> Actor:
    """Return an actor that plays at random, with every output 0."""
    state, controls, host = (
        simulator.reset(new_generator(0)),
        controls_of(simulator),
        host_of(simulator),
    )
    size = len(state_vector(observer(simulator)(state)))
    if size > MOST_NUMBERS:
        raise InputError(
            f"ActorCritic takes observations of up to {MOST_NUMBERS:,} numbers, and these hold "
            f"{size:,}; show it fewer, such as positions in the place of a picture"
        )
    limits = controls.limits[None].copy()
    controls.write_limits(state, limits, 0)
    head = Head.spanning(controls.options, *controls.ends(limits), controls.head_rounds)
    scaling = Moments(size + 1).scaling(host.categories if host else np.empty((0, 3), np.int64))
    return Actor(scaling, Network.random(scaling.width, units, head.outputs, rng), head, UNLIMITED)


class Critic:
    """State values, as ``centre + scale * output``. Both follow the targets, in any units."""

    def __init__(self, network: Network) -> None:
        self.network, self.parts = network, (network, Adam.of(network.weights))
        self._centre, self._scale = 0.0, 0.0

    def values(self, inputs: Singles) -> Floats:
        return self._centre + self._scale * values_of(self.network, inputs)

    def standardised(self, targets: Floats) -> Floats:
        """Move the centre and the scale towards the targets, and leave the values unchanged."""
        share = 0.3 if self._scale else 1.0
        centre = self._centre + share * (targets.mean() - self._centre)
        variance = share * np.mean((targets - centre) ** 2) + (1 - share) * self._scale**2
        if not (scale := math.sqrt(variance)):
            return np.zeros(len(targets))
        _, _, last, direct = layers(self.network)
        last *= self._scale / scale
        direct *= self._scale / scale
        last[-1] += (self._centre - centre) / scale
        self._centre, self._scale = centre, scale
        return (targets - centre) / scale


class Learner:
    """Improves an actor, one batch of its play at a time.

    Attributes
    ----------
    actor
        The one that plays. Its weights change in place.
    """

    def __init__(self, simulator: Simulator, units: int, run: Run) -> None:
        self._rng, self._run, self._simulator = np.random.default_rng(run.seed), run, simulator
        self.actor, self.steps, self._batches = first_actor(simulator, units, self._rng), 0, 0
        scaling, network, head, _ = self.actor
        self._critic = Critic(Network.random(network.inputs, units, 1, self._rng))
        for own in (network, self._critic.network):
            _sharpen(own, self._rng)
        self._optimisers = Adam.of(network.weights), Adam.of(head.log_deviations)
        self._moments, self._mean_weights = Moments(len(scaling.centre)), network.weights.copy()
        self._rate, self._mean_reward, self._last_step = ACTOR_RATE, Moments(1), 0
        # Those since play first showed that one action is better than another.
        self._informed_steps = self._informed_episodes = 0
        self._has_terminated = False
        self._first_deviations = head.log_deviations.copy()
        self._episode_lengths: set[float] = set()
        has_clock = bool(simulator.max_steps) or not simulator.explicit_states
        self._sees_step = has_clock and not run.objective.is_average
        self._ends_at_limit = run.objective.ends_at_limit
        if self._ends_at_limit and simulator.max_steps:
            self.actor = self.actor._replace(last_step=simulator.max_steps - 1)
        self._mask_pull = MASK_PULL * _hides_mask(simulator)

    @property
    def batch_steps(self) -> int:
        """Batches grow, which lessens the noise as a falling learning rate would."""
        return int(min(max(self.steps * BATCH_SHARE, FIRST_BATCH), LARGEST_BATCH))

    @property
    def persistence(self) -> float:
        """At first the actor holds to its random choices for a while, and so gets further."""
        steps = PERSISTENT_STEPS if self._has_terminated else GOALLESS_STEPS
        past = self._informed_steps / steps, self._informed_episodes / PERSISTENT_EPISODES
        return PERSISTENCE * max(1 - max(past) ** 2, 0.0)

    @property
    def discount(self) -> float:
        """Rise to the planning discount.

        A poor policy that looks far ahead sees only that it will fail, and learns to fail at once.
        """
        shortfall = 0.5 ** (self._informed_steps / HORIZON_DOUBLING_STEPS) / FIRST_HORIZON
        return min(self._run.planning_discount, 1 - shortfall)

    def averaged(self) -> Actor:
        """Return a copy of the actor with the mean of its recent weights, which is steadier."""
        network = self.actor.network.with_weights(self._mean_weights.copy())
        return self.actor._replace(network=network, last_step=self._last_step)

    def start_from(self, shown: Demonstration) -> None:
        self._rescale(shown.seen)
        imitate(self.actor, shown, self._rng)
        self._mean_weights[:] = self.actor.network.weights
        self._informed_episodes = PERSISTENT_EPISODES

    def learn(self, played: Experience, pool: Pool) -> None:
        self._rescale(played.seen)
        scaling, network, head, _ = self.actor
        critic, inputs = self._critic, scaled(scaling, played.seen, scaling.width)
        advantages, targets = self._advantages_and_targets(played, inputs)
        self.steps, self._batches = self.steps + len(inputs), self._batches + 1
        self._has_terminated |= TERMINATED in played.endings
        if self._informed_steps or np.ptp(played.rewards) or len(self._episode_lengths) > 1:
            self._informed_steps += len(inputs)
            self._informed_episodes += len(played.returns)
        batches = self._minibatches(len(inputs))
        taken = inputs, played.limits, played.draws, played.log_chances
        pulls = Pulls(ENTROPY_PULL / (1 + self._informed_steps / ENTROPY_STEPS), self._mask_pull)
        actor = network, head, self._optimisers
        updates = (
            partial(improve_actor, *actor, taken, advantages, batches, self._rate, pulls),
            partial(improve_critic, *critic.parts, inputs, targets, batches, CRITIC_RATE),
        )
        divergence, _ = pool.map(operator.call, updates)
        if self.persistence:  # It is too soon to stop exploring.
            head.log_deviations[:] = self._first_deviations
        change = min(max((DIVERGENCE / max(divergence, 1e-9)) ** 0.25, 0.7), 1.2)
        self._rate = min(self._rate * change, ACTOR_RATE)
        averaged = min(1 + self._batches / 10, AVERAGED_BATCHES)
        self._mean_weights += (network.weights - self._mean_weights) / averaged

    def _rescale(self, seen: Floats) -> None:
        self._check_finite(seen)
        self._moments.add(seen)
        scaling = self._moments.scaling(self.actor.scaling.categories)
        scaling.factor[-1] *= self._sees_step
        self.actor = self.actor._replace(scaling=scaling)
        self._last_step = max(self._last_step, int(seen[:, -1].max()))

    def _advantages_and_targets(self, played: Experience, inputs: Singles) -> tuple[Floats, Floats]:
        self._check_finite(played.reached)
        scaling, endings, critic = self.actor.scaling, played.endings, self._critic
        values = critic.values(inputs)
        later = np.append(values[1:], 0.0)
        later[endings > TERMINATED] = critic.values(scaled(scaling, played.reached, scaling.width))
        ends = (endings == TERMINATED) | (self._ends_at_limit & (endings == TRUNCATED))
        errors = played.rewards + self.discount * np.where(ends, 0.0, later) - values
        if len(self._episode_lengths) < 2:
            self._episode_lengths.update(played.seen[ends, -1].tolist())
        if len(self._episode_lengths) < 2:
            # While no action changes an episode's length, a constant can be taken from all rewards.
            # Values then stay small, even at discount 1.
            self._mean_reward.add(played.rewards[:, None])
            errors -= self._mean_reward.mean if self._episode_lengths else errors.mean()
        advantages = advantages_of(errors, endings, self.discount * TRACE_DECAY)
        targets = critic.standardised(values + advantages)
        return (advantages - advantages.mean()) / (advantages.std() or 1.0), targets

    def _minibatches(self, count: int) -> Ints:
        """Shuffle a batch several times. Early steps are few, and so each is used more often."""
        growth = math.sqrt(max(count / FIRST_BATCH, 1))
        passes = round(max(FIRST_PASSES / growth, FEWEST_PASSES))
        size = min(int(FIRST_MINIBATCH * growth), count)
        shuffled = [self._rng.permutation(count)[: count // size * size] for _ in range(passes)]
        return np.concatenate(shuffled).reshape(-1, size)

    def _check_finite(self, seen: Floats) -> None:
        if np.isfinite(seen).all():
            return
        *numbers, step = seen[np.isfinite(seen).all(axis=1).argmin()].tolist()
        place = host.place if (host := host_of(self._simulator)) else "step"
        raise InputError(
            f"{place} gave an observation with the numbers {numbers!r:.300}, "
            f"after {step:.0f} steps of an episode; they must all be finite, and never NaN"
        )


def _sharpen(network: Network, rng: np.random.Generator) -> None:
    """With few inputs, make the first layer's units steep and unlike, to see thresholds."""
    first, extra = layers(network)[0], 2 / math.sqrt(network.inputs)
    first *= 1 + extra
    first[-1] = rng.normal(0, extra, network.units)


def _hides_mask(simulator: Simulator) -> bool:
    """Whether there is a mask that the observation does not hold."""
    if not is_masked(simulator):
        return False
    observation = simulator.reset(new_generator(0))[0]
    return not (isinstance(observation, dict) and MASK_KEY in observation)
