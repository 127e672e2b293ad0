"""Training an actor by comparing the action that it took with others, on the same draws.

The actor gives each number of an action a probability for each of its levels. For each number, the
step is taken again at one other level, and the critic's values say which was the better. Levels may
be far apart, so this sees set-up costs, and numbers that name things in no order.

The critic is fitted to λ-returns. Both networks see each number through a piecewise linear basis
as well, since the best action often changes at a sharp threshold.
"""

import math
from collections import deque

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.learners.actor_critic.network import (
    Singles,
    backward,
    forward,
    layers,
    single,
    vectorised,
)
from nearsight.learners.actor_critic.scaling import knots_among, scaled
from nearsight.learners.boxes.kernels import (
    GOES_ON,
    HEAD,
    IS_CUT,
    REWARD,
    Mapping,
    Window,
    fitting_gradient,
    mapped,
)
from nearsight.learners.boxes.learner import RUNAWAY, WindowLearner
from nearsight.learners.boxes.windows import FirstPlay, Group, rows_of

MOST_LEVELS = 33
TRACE_DECAY = 0.95
# Levels are less likely by a factor of e for each such share of a usual difference that they lose.
# The share falls as this power of the updates, towards a least one.
TEMPERATURE, COOLING, LEAST_TEMPERATURE = 0.4, 0.75, 0.008
# The scales of the inputs follow play for so many updates.
SCALING_UPDATES = 3000
# The most knots for each number of a state, and for all of its numbers together.
KNOTS, MOST_KNOTS = 16, 128
# Knots move to the states of the latest few windows whenever the updates have grown by a factor.
_KNOT_WINDOWS, _KNOT_GROWTH = 8, 1.5
# By how much the logit of the level that the user's rule takes is raised.
_IMITATED_LOGIT = 6.0
_LONGEST_LEAD, _STIFFNESS = 14.0, 100.0
# A path lasts about so many steps at first, since a poor policy soon strays, and so many at most.
SHORTEST_PATH, LONGEST_PATH = 20, 50_000
# How much more the critic's errors count in the difference between twins than on a single path.
TWIN_WEIGHT = 10
# A path that lies so many deviations out misleads the critic. It is cut in about so many steps.
_LOST, _LOST_STEPS = 8, 200


class ComparisonLearner(WindowLearner):
    shape, rates, doublings = (16, 32), (2e-3, 3e-3), (2000, 6000)
    least_whole_deviation = 2

    def _begin(self, first: FirstPlay) -> Ints:
        (low, high), is_integer = first.ends.transpose(1, 0, 2), self.space.box.integer
        levels = np.full(self.space.size, MOST_LEVELS)
        if is_integer:
            levels = np.minimum(levels, self.space.counts(first.ends)).astype(np.int64)
        outputs, targets = int(levels.sum()), None
        if self.run.current is not None:
            strides = np.maximum((high - low) / np.maximum(levels - 1, 1), is_integer or 1e-300)
            taken = levels.cumsum() - levels + ((first.actions - low) / strides).round().astype(int)
            targets = np.zeros((len(taken), outputs))
            np.put_along_axis(targets, taken, _IMITATED_LOGIT, axis=1)
        seen, states = (
            self.scaling_of(rows)._replace(knots=self._knots(rows)) for rows in first[1::-1]
        )
        actor = self.new_mapping(seen, np.zeros(outputs), np.ones(outputs))
        self.set_actor(actor, first.seen, targets)
        self.critic = self.new_mapping(states, np.zeros(1), np.ones(1))
        self._usual_gains, self._has_endings = np.zeros(len(levels)), False
        self._recent: deque[tuple[Floats, Floats]] = deque(maxlen=_KNOT_WINDOWS)
        self._next_knots = 10.0
        self._found: dict[Group, tuple[Floats, ...]] = {}
        return levels

    @property
    def _foresight(self) -> float:
        return 10 + (self.age / 15) ** 1.5

    @property
    def _path_length(self) -> float:
        return min(SHORTEST_PATH + self.age / 4 + (self.age / 65) ** 2, LONGEST_PATH)

    @property
    def _temperature(self) -> float:
        return LEAST_TEMPERATURE + TEMPERATURE / (1 + self.age / 100) ** COOLING

    def _gradients(self, group: Group) -> tuple[Singles, Singles]:
        window, rng, discount = group.window, group.rng, self.discount
        rng.random(out=window.noise)
        reaches = self.reaches(group)
        chances = self.restart_chance(self._path_length) + (reaches > _LOST) / _LOST_STEPS
        self.windows.play(group, self.actor, chances + (reaches > RUNAWAY))
        weights = _propose(window, self.levels, rng.random(window.noise.shape))
        later = mapped(self.critic, self.reached(group)).reshape(window.restarts.shape)
        gains = np.zeros(window.sizes.shape)
        for steps in self.windows.nudge(group, self.actor):
            _compare(self.critic, window, steps, later, gains, discount)
        temperatures = self._temperature * self._usual_gains
        slopes = _logit_slopes(window, self.levels, gains, weights, temperatures)
        baseline = 0.0 if self._has_endings else _mean_error(window, later, discount)
        targets = _returns(window, later, baseline, discount)
        self._found[group] = rows_of(gains), rows_of(weights), targets.ravel()
        fitted = rows_of(window.states[:-1]), targets.reshape(-1, 1), np.ones((targets.size, 1))
        actor_gradient = self.actor_gradient(group, slopes)
        critic_gradient = fitting_gradient(self.critic, *fitted)
        # The twins overwrite the window, so they come last.
        twin_gradient = self._twin_gradient(group, steps[1], baseline)
        return actor_gradient, critic_gradient + TWIN_WEIGHT * twin_gradient

    def _twin_gradient(self, group: Group, held: int, baseline: float) -> Singles:
        """Play on from both outcomes of some comparisons, and fit the differences in their returns.

        Decisions rest on such differences alone, and the same draws rid them of most of their
        noise. The first `held` steps still have their nudges. The window is overwritten.
        """
        window, rng, (network, scaling, centre, spread) = group.window, group.rng, self.critic
        starts = _twin_starts(window, held, rng)
        if starts is None:
            return np.zeros_like(network.weights)
        stopped, window.states[-1] = window.states[-1].copy(), starts
        window.noise[:] = rng.random(window.noise[:, ::2].shape).repeat(2, axis=1)
        self.windows.play(group, self.actor, 0.0, copies=2)
        window.states[-1] = stopped
        later = mapped(self.critic, self.reached(group)).reshape(window.restarts.shape)
        targets = _returns(window, later, baseline, self.discount).reshape(-1, 1)
        inputs = scaled(scaling, rows_of(window.states[:-1]), network.inputs)
        values, hidden = forward(network, inputs)
        errors = ((targets - centre) / spread - values).astype(single).reshape(-1, 2)
        return backward(network, inputs, hidden, (errors - errors[:, ::-1]).reshape(-1, 1))

    def _adapt(self) -> None:
        found = zip(*(self._found[group] for group in self.groups), strict=True)
        gains, weights, targets = map(np.concatenate, found)
        outcomes = self.latest("outcomes")
        share = max(min(30 / self.updates, 1) ** 2, 0.1)
        usual = np.sqrt((weights * gains**2).sum(axis=0) / (weights.sum(axis=0) + 1e-300))
        self._usual_gains += share * (usual - self._usual_gains)
        is_last = self.latest("seen")[:, -1] + 1 == self.horizon
        self._has_endings |= not (outcomes[:, GOES_ON] + is_last).all()
        self._recent.append((self.latest("states"), self.latest("seen")))
        if self.updates >= self._next_knots:
            self._next_knots = _KNOT_GROWTH * self.updates
            states, seen = (
                self._knots(np.vstack(rows)) for rows in zip(*self._recent, strict=True)
            )
            self.critic = _with_knots(self.critic, states)
            self._averaged = _with_knots(self.averaged(), seen).network.weights
            self.actor = _with_knots(self.actor, seen)
        if self.updates < SCALING_UPDATES:
            centre, spread = self.critic.centre, self.critic.spread
            critic = self.critic._replace(
                centre=centre + share * (targets.mean() - centre),
                spread=spread ** (1 - share) * (targets.std() or spread) ** share,
            )
            self.critic = self._rescaled(critic, self.latest("states"), share)
            if self.run.current is None:
                self.actor = self._rescaled(self.actor, self.latest("seen"), share)

    def _rescaled(self, mapping: Mapping, rows: Floats, share: float) -> Mapping:
        old, new = mapping.scaling, self.scaling_of(rows)
        factor = np.where(old.factor * new.factor, old.factor ** (1 - share) * new.factor**share, 0)
        scaling = old._replace(
            centre=old.centre + share * (new.centre - old.centre),
            factor=np.where(factor, factor, old.factor + new.factor),
        )
        return mapping._replace(scaling=scaling)

    def _knots(self, rows: Floats) -> Floats:
        # Without a horizon the step is hidden, so its knots must stay where they are.
        rows = np.column_stack([rows[:, :-1], rows[:, -1] * bool(self.horizon)])
        return knots_among(rows, min(KNOTS, MOST_KNOTS // rows.shape[1]))


def _twin_starts(window: Window, held: int, rng: np.random.Generator) -> Floats | None:
    """Return pairs of rows: a state that a step reached, and another that its nudge did."""
    reached, nudged = window.states[1 : held + 1], window.nudged[:held]
    others = nudged[..., HEAD : HEAD + reached.shape[2] - 1]
    differs = (window.sizes[:held] != 0) & (others != reached[:, :, None, :-1]).any(axis=3)
    both_go_on = (reached[..., -1:] > 0) & (nudged[..., GOES_ON] > nudged[..., IS_CUT])
    if not len(forks := np.argwhere(differs & both_go_on)):
        return None
    now, path, at = forks[rng.integers(len(forks), size=reached.shape[1] // 2)].T
    starts = reached[now, path].repeat(2, axis=0)
    starts[1::2, :-1] = others[now, path, at]
    return starts


def _with_knots(mapping: Mapping, knots: Floats) -> Mapping:
    """Return a mapping that has other knots, and gives the same values at them."""
    network, (numbers, count) = mapping.network, knots.shape
    network = network.with_weights(network.weights.copy())
    first, _, _, direct = layers(network)
    for at, (new, old) in enumerate(zip(knots, mapping.scaling.knots, strict=True)):
        shares = np.array([np.interp(new, old, one) for one in np.eye(count)]).T
        start = network.inputs - (numbers - at) * count
        for layer in (first, direct):
            layer[start : start + count] = shares @ layer[start : start + count]
    return mapping._replace(network=network, scaling=mapping.scaling._replace(knots=knots))


def _mean_error(window: Window, later: Floats, discount: float) -> float:
    """Return the constant which, taken from every reward, leaves the critic no error on average.

    That changes no decision while no action can end an episode. It spares the critic from chasing
    the level of the values, which dwarfs their differences (Naik and others, 2024).
    """
    outcomes, goes_on = window.outcomes[1:], window.states[1:-1, :, -1] > 0
    errors = outcomes[..., REWARD] + discount * outcomes[..., GOES_ON] * later[1:] - later[:-1]
    return float(errors[goes_on].sum() / max(goes_on.sum(), 1))


@vectorised
def _propose(window: Window, levels: Ints, luck: Floats) -> Floats:
    """Write the nudges to other levels, each drawn by the square root of its probability.

    Return the sums of those roots, by which the comparisons are weighted. So a level that has
    become unlikely is still tried, and can come back.
    """
    outputs, wanted, sizes = window.outputs, window.wanted, window.sizes
    weights = np.zeros(sizes.shape)
    for now in range(len(sizes)):
        for path in range(sizes.shape[1]):
            start = 0
            for at in range(len(levels)):
                taken, total = int(wanted[now, path, at]), 0.0
                for level in range(levels[at]):
                    total += math.sqrt(outputs[now, path, start + level]) * (level != taken)
                left, picked = luck[now, path, at] * total, taken
                for level in range(levels[at]):
                    if level != taken and left >= 0:
                        left, picked = left - math.sqrt(outputs[now, path, start + level]), level
                sizes[now, path, at], weights[now, path, at] = picked - taken, total
                start += levels[at]
    return weights


@vectorised
def _compare(
    critic: Mapping,
    window: Window,
    steps: tuple[int, int],
    later: Floats,
    gains: Floats,
    discount: float,
) -> None:
    """Write what each nudge of a range of steps gained. `later` values the states reached."""
    outcomes, nudged, (start, end) = window.outcomes, window.nudged, steps
    paths, controls, count = gains.shape[1], gains.shape[2], window.states.shape[2] - 1
    rows = np.empty(((end - start) * paths * controls, count + 1))
    owners, used = np.empty(len(rows), np.int64), 0
    for now in range(start, end):
        for path in range(paths):
            base = outcomes[now, path]
            for at in range(controls):
                if not window.sizes[now, path, at]:
                    continue
                other = nudged[now - start, path, at]
                gain, differs = other[REWARD] - base[REWARD], other[GOES_ON] != base[GOES_ON]
                for number in range(count):
                    rows[used, number] = other[HEAD + number]
                    differs |= other[HEAD + number] != base[HEAD + number]
                if differs:
                    gain -= discount * base[GOES_ON] * later[now, path]
                if differs and other[GOES_ON]:
                    rows[used, count] = window.states[now, path, count] + 1
                    owners[used], used = (now * paths + path) * controls + at, used + 1
                gains[now, path, at] = gain
    values, flat = mapped(critic, rows[:used]), gains.reshape(gains.size)
    for row in range(used):
        flat[owners[row]] += discount * values[row, 0]


@vectorised
def _logit_slopes(
    window: Window, levels: Ints, gains: Floats, weights: Floats, temperatures: Floats
) -> Singles:
    """Move the logits of each pair of levels until they differ by the gain over the temperature.

    A long lead counts for far more than it is, so that no level becomes too unlikely to come back.
    """
    outputs, slopes = window.outputs, np.zeros(window.outputs.shape, single)
    for now in range(len(gains)):
        for path in range(gains.shape[1]):
            start = 0
            for at in range(len(levels)):
                taken = start + int(window.wanted[now, path, at])
                other = taken + int(window.sizes[now, path, at])
                lead = math.log(outputs[now, path, other] / outputs[now, path, taken])
                lead += math.sinh(min(max(lead, -_LONGEST_LEAD), _LONGEST_LEAD)) / _STIFFNESS
                slope = weights[now, path, at] * (gains[now, path, at] - temperatures[at] * lead)
                slopes[now, path, other] += slope
                slopes[now, path, taken] -= slope
                start += levels[at]
    return slopes


@vectorised
def _returns(window: Window, later: Floats, baseline: float, discount: float) -> Floats:
    """Return the λ-return of each step, with `baseline` taken from every reward."""
    steps, paths = later.shape
    returns = np.empty((steps, paths))
    for now in range(steps - 1, -1, -1):
        for path in range(paths):
            outcome, value = window.outcomes[now, path], later[now, path]
            if now + 1 < steps and window.states[now + 1, path, -1]:
                value += TRACE_DECAY * (returns[now + 1, path] - value)
            returns[now, path] = outcome[REWARD] - baseline + discount * outcome[GOES_ON] * value
    return returns
