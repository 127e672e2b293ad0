"""Training an actor by the slopes of `step`, which are found by finite differences.

A *costate* is the slope of all later rewards with respect to the numbers of a state. Costates are
carried back along each path by the chain rule. The critic estimates them, and so stands in for the
steps beyond a window (Fairbank and Alonso, 2012).
"""

import math
from typing import Any

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.learners.actor_critic.network import (
    Singles,
    hidden_slopes,
    layers,
    single,
    vectorised,
)
from nearsight.learners.actor_critic.scaling import Scaling, knots_among
from nearsight.learners.boxes.kernels import (
    GOES_ON,
    HEAD,
    REWARD,
    Mapping,
    Window,
    fitting_gradient,
    mapped,
)
from nearsight.learners.boxes.learner import NO_LEVELS, RUNAWAY, WindowLearner
from nearsight.learners.boxes.windows import FirstPlay, Group, rows_of
from nearsight.simulation.play import SAMPLED_EPISODE_STEPS

# How much of a path's own costate is kept at each step. The rest is the critic's.
TRACE_DECAY = 0.95
# These are shares of a number's standard deviation. Exploration fades over so many updates.
NUDGE, EXPLORATION, EXPLORING_UPDATES = 0.03, 0.3, 200
# The pull on an action that is one deviation beyond its limits, as a share of the usual slope.
# It is stronger while exploring, or an early overshoot would leave the actor where it has no slope.
PULL, EXPLORING_PULL = 0.02, 0.5
# For so many updates, the actor is built anew if a deviation has changed by this factor.
SCALING_UPDATES, DRIFT = 3000, 2.5
# The best action often changes sharply as a horizon nears, so the step has so many knots.
STEP_KNOTS = 32


class SlopeLearner(WindowLearner):
    shape, rates, doublings = (32, 8), (6e-3, 1e-2), (1500, 4000)

    def _begin(self, first: FirstPlay) -> Ints:
        count, controls = first.states.shape[1] - 1, self.space.size
        self._usual_slopes, self._sizes = np.zeros(controls), np.zeros(controls + count)
        # Numbers that no action affects, such as a clock or a price, are never nudged.
        self._is_moved = np.zeros(count, bool)
        self._found: dict[Group, tuple[Floats, Floats, Bools]] = {}
        self._recent: list[list[Floats]] = []
        self._next_check = 20
        imitated = None if self.run.current is None else first.actions
        self._build_actor(first.seen, first.actions, imitated)
        scaling = self.scaling_of(first.states)
        self.critic = self.new_mapping(scaling, np.zeros(count), np.ones(count))
        return NO_LEVELS

    @property
    def _foresight(self) -> float:
        return 10 + self.age / 10

    @property
    def _exploring(self) -> float:
        """A share that falls from 1 to 0."""
        return math.exp(-self.age / EXPLORING_UPDATES)

    def scaling_of(self, rows: Floats) -> Scaling:
        steps = np.linspace(0, (self.horizon or 1) - 1, 1000).round()[:, None]
        knots = knots_among(steps, min(self.horizon or 0, STEP_KNOTS))
        return super().scaling_of(rows)._replace(knots=knots)

    def _gradients(self, group: Group) -> tuple[Singles, Singles]:
        self._play(group)
        window, actor, controls = group.window, self.actor, self.space.size
        shape, is_moved = (*window.restarts.shape, -1), self._is_moved.copy()
        later = mapped(self.critic, self.reached(group)).reshape(shape)
        slopes = np.empty(window.sizes.shape)
        for start, end in self.windows.nudge(group, actor):
            _carry_back(actor, window, (start, end), later, slopes, is_moved, self.discount)
        slopes, costates = slopes[..., :controls], rows_of(slopes)[:, controls:]
        self._found[group] = rows_of(slopes), costates, is_moved
        counted = 1.0 * (rows_of(window.sizes)[:, controls:] != 0)
        # Beyond its limits an action has no slope, so it is pulled back a little.
        excess = ((window.wanted - window.taken) / actor.spread).clip(-3, 3)
        pulls = (PULL + EXPLORING_PULL * self._exploring) * self._usual_slopes * excess
        return (
            self.actor_gradient(group, (slopes - pulls) * actor.spread),
            fitting_gradient(self.critic, rows_of(window.states[:-1]), costates.copy(), counted),
        )

    def _play(self, group: Group) -> None:
        """Play a window, and choose its nudges."""
        window, rng, controls = group.window, group.rng, self.space.size
        exploration = EXPLORATION * self._exploring * self.actor.spread
        window.noise[:] = exploration * rng.standard_normal(window.noise.shape, single)
        if is_integer := self.space.box.integer:  # It rounds at random, and so is right on average.
            dither = rng.random(window.noise.shape) - 0.5
            window.noise[:] += dither
        length = 30 + self.age / 5
        if self.run.objective.is_average:
            length = min(length, SAMPLED_EPISODE_STEPS)
        chances = self.restart_chance(length) + (self.reaches(group) > RUNAWAY)
        self.windows.play(group, self.actor, chances)
        sizes = self._sizes * np.append(np.ones(controls), self._is_moved & group.may_nudge)
        np.copysign(sizes, rng.random(window.sizes.shape, single) - 0.5, out=window.sizes)
        if is_integer:  # Compare the two whole numbers on either side of the real one.
            was_rounded_up = window.wanted.round() > window.wanted - dither
            window.sizes[..., :controls] = 1 - 2 * was_rounded_up

    def _adapt(self) -> None:
        found = zip(*(self._found[group] for group in self.groups), strict=True)
        slopes, costates, moved = map(np.vstack, found)
        self._is_moved[:], self._usual_slopes = (
            moved.any(axis=0),
            _usual_sizes(slopes, self._usual_slopes),
        )
        states, spread, share = self.latest("states"), self.critic.spread, min(30 / self.updates, 1)
        usual = NUDGE * states[:, :-1].std(axis=0)
        self._sizes[self.space.size :] = np.where(self.windows.is_whole, np.ceil(usual), usual)
        sizes = _usual_sizes(costates, spread)
        self.critic = self.critic._replace(spread=spread ** (1 - share) * sizes**share)
        self._recent = [*self._recent[-3:], [states, self.latest("seen"), self.latest("taken")]]
        if self._next_check <= self.updates < SCALING_UPDATES:
            self._next_check = int(1.6 * self.updates)
            states, seen, taken = map(np.vstack, zip(*self._recent, strict=True))
            if self._has_drifted(seen, taken):
                reach, wanted = 3 * self._spread(taken), mapped(self.averaged(), seen)
                self._build_actor(seen, taken, wanted.clip(taken - reach, taken + reach))
                self.critic = self.critic._replace(scaling=self.scaling_of(states))

    def _has_drifted(self, seen: Floats, taken: Floats) -> bool:
        new, old = self.scaling_of(seen), self.actor.scaling
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.append(new.factor / old.factor, self._spread(taken) / self.actor.spread)
        if self.age > 4 * EXPLORING_UPDATES:  # By now a wider range is only a rare event.
            narrowing = np.append(ratios[: len(new.factor)], 1 / ratios[len(new.factor) :])
            return bool((narrowing[np.isfinite(narrowing)] > DRIFT).any())
        shifts = abs(new.centre - old.centre) * new.factor
        return bool(((ratios > DRIFT) | (ratios < 1 / DRIFT)).any() or (shifts > DRIFT).any())

    def _spread(self, actions: Floats) -> Floats:
        least = 1.0 if self.space.box.integer else 1e-3 * abs(actions).max(axis=0)
        spread = np.maximum(actions.std(axis=0), least)
        return np.where(spread > 0, spread, self.actor.spread if self.updates else 1.0)

    def _build_actor(self, seen: Floats, actions: Floats, targets: Floats | None) -> None:
        """Start an actor on the scales of some play, since a `Box` may be far too wide."""
        actor = self.new_mapping(self.scaling_of(seen), actions.mean(axis=0), self._spread(actions))
        self.set_actor(actor, seen, targets)
        self._sizes[: self.space.size] = NUDGE * actor.spread


def _usual_sizes(rows: Floats, earlier: Any) -> Any:
    """Return the root mean square of each column's entries other than 0, or else the earlier."""
    counts = np.count_nonzero(rows, axis=0)
    return np.where(counts, np.sqrt((rows**2).sum(axis=0) / np.maximum(counts, 1)), earlier)


@vectorised
def _carry_back(
    actor: Mapping,
    window: Window,
    steps: tuple[int, int],
    later: Floats,
    slopes: Floats,
    is_moved: Bools,
    discount: float,
) -> None:
    """Turn the nudges of a range of steps into the slopes of their actions and of their states.

    `later` holds the critic's costates of the states reached, and is overwritten.
    """
    count, controls = len(is_moved), window.wanted.shape[2]
    for now in range(steps[1] - 1, steps[0] - 1, -1):
        nudged, sizes, found = window.nudged[now - steps[0]], window.sizes[now], slopes[now]
        for path in range(len(sizes)):
            base, costates = window.outcomes[now, path], later[now, path]
            if now + 1 < len(slopes) and window.states[now + 1, path, count]:
                for at in range(count):
                    if window.sizes[now + 1, path, controls + at]:
                        error = slopes[now + 1, path, controls + at] - costates[at]
                        costates[at] += TRACE_DECAY * error
            for nudge in range(controls + count):
                size, change = sizes[path, nudge], 0.0
                if size:
                    if base[GOES_ON] or nudged[path, nudge, GOES_ON]:
                        for at in range(HEAD, HEAD + count):
                            change += costates[at - HEAD] * (nudged[path, nudge, at] - base[at])
                    change = (nudged[path, nudge, REWARD] - base[REWARD] + discount * change) / size
                    for at in range(count if path == 0 else 0):
                        is_moved[at] |= nudged[path, nudge, HEAD + at] != base[HEAD + at]
                found[path, nudge] = change
        _add_responses(actor, window, now, nudged, found)


@vectorised
def _add_responses(actor: Mapping, window: Window, now: int, nudged: Floats, found: Floats) -> None:
    """Add to each costate what the actor's own response to that number is worth."""
    network, scaling, spread = actor.network, actor.scaling, actor.spread
    paths, controls, count = len(found), len(spread), window.states.shape[2] - 1
    slopes = np.empty((paths, controls), single)
    for path in range(paths):
        for at in range(controls):
            slopes[path, at] = found[path, at] * spread[at]
    first, _, _, direct = layers(network)
    lower = hidden_slopes(network, (window.lower[now], window.upper[now]), slopes)[1]
    through, directly = np.dot(lower, first[:-1].T), np.dot(slopes, direct[:-1].T)
    shown = nudged.shape[2] - HEAD - count
    for path in range(paths):
        for at in range(len(scaling.factor) - 1):
            response = (through[path, at] + directly[path, at]) * scaling.factor[at]
            if not shown:  # The actor sees the state itself.
                found[path, controls + at] += response
                continue
            for nudge in range(controls, controls + count):
                size, seen = window.sizes[now, path, nudge], window.seen[now, path, at]
                if size:
                    found[path, nudge] += response * (nudged[path, nudge, at - shown] - seen) / size
