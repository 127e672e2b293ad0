"""Policy iteration with a small network, which sets its own scales, batches and horizons."""

import math
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, State
from nearsight.core.pool import Pool
from nearsight.core.simulator import Simulator, action_labels
from nearsight.core.solver import Run, child_seed
from nearsight.core.states import StateCodec, state_vector
from nearsight.jit.float_lanes import LANES
from nearsight.learners.neural.clocks import IdleClocks
from nearsight.learners.neural.equations import (
    FAR,
    anchored,
    backups_of,
    logged_states,
    value_ceiling,
)
from nearsight.learners.neural.fitting import Mapper, refitted, retrained
from nearsight.learners.neural.network import blank_values, has_drifted, relaid, widened
from nearsight.learners.neural.policy import NetworkPolicy
from nearsight.simulation.lookahead import Learning, Visitor, latest_log
from nearsight.simulation.lookahead_kernels import CHANCE, GOES_ON, HEAD, ORIGIN, REWARD, SLOT
from nearsight.simulation.play import LoopStream, state_matrix, transitions
from nearsight.simulation.rollouts import Batch
from nearsight.simulation.scenarios import ScenarioSearch

# An iteration plays this many paths, each of which goes on from where it last stopped.
PATHS = 8
# Planning starts short-sighted, because a poor policy may have no finite values at all.
FIRST_HORIZON, HORIZON_GROWTH, LONGEST_HORIZON = 12.0, 1.25, 1e7
# The states that an iteration fits to, and how they and the network grow.
FIRST_FITTED, MOST_FITTED, GROWTH = 1500, 24_000, 1.08
# The share of the residuals that a step sets out to remove.
STEP_SHARE = 0.7
# By default a decision looks at about this many next states, within these numbers of scenarios.
LOOKS, FEWEST_SCENARIOS, MOST_SCENARIOS = 512, 16, 64
# Plain Python is given this share of the work. It changes the size of each sample, and no more.
PLAIN_EFFORT = 0.25
# Of the exploring actions, this share is uniformly random. The rest are runners-up.
_RANDOM_SHARE = 0.15
# Where episodes end, the share of next values that a step holds fixed; less if they last long.
_MOST_FIXED, _USUAL_ENDING_RATE = 0.1, 0.01
# Where a decision looks at fewer next states than this, more are played than are fitted to.
_CHEAP_LOOKS = 250
# A path that ends this many standard deviations out starts afresh.
_OUTLYING = 6
# Random walks and the probes of scenarios start from this many states that lie far apart.
_SPREAD_STATES = 96
_CANDIDATE_SCENARIOS = 4096
# From this iteration on the network has its full size, and the policy may be found to have settled:
# if so many iterations in a row each gain less than this share of the reward of a step.
_FIRST_SETTLED, _SETTLED_ITERATIONS, _SLIGHT_GAIN = 18, 3, 1e-4
# The horizon then grows faster, so that no gain is missed for lying far ahead.
_SETTLED_HORIZON_GROWTH = 8


class Settings(NamedTuple):
    """A solver's settings, and whether the run may end once the policy has settled."""

    units: int
    scenarios: int | None
    exploration: float
    steps: int | None
    may_settle: bool


class ValueLearner:
    """The state of one run. Each call of `improve` plays a batch, and fits the values to it.

    Attributes
    ----------
    met
        The numbers of the states that the latest iteration fitted to.
    planning_horizon
        Values are fitted at no higher a discount than ``1 - 1 / planning_horizon``.
    ending_rate
        The most endings a step that any batch has had. It is 0 if episodes never end, and is given
        a usual value while rewards are all equal, since an ending may then still be found.
    """

    def __init__(self, simulator: Simulator, settings: Settings, run: Run) -> None:
        self.simulator, self.settings, self.run = simulator, settings, run
        self.rng = np.random.default_rng(child_seed(run.seed, 0))
        self.iteration, self.damping, self.ending_rate = 0, 1.0, 0.0
        self.planning_horizon = FIRST_HORIZON if run.current is None else 100.0
        self.paths: dict[int, LoopStream] = {}
        self.walk_starts: list[State] = []
        self._next_scenarios, self._slight_gains = 3, 0
        self.scenarios = ScenarioSearch(simulator, seed=child_seed(run.seed, 0, 1))
        states, choices = self._first_steps()
        self.codec = StateCodec(states[0])
        self.met = state_matrix(tuple(map(self.codec.numbers, states)))
        self.clocks = IdleClocks(self.codec, self.rng)
        self.values = blank_values(self.met, np.ones(self.codec.size), LANES, self.rng)
        self.effort = 1.0 if self.policy().play(Learning(logged=1.0)).is_compiled else PLAIN_EFFORT
        self.scenarios.most = self._most_scenarios()
        self._choose_scenarios(states)
        every = round(1 / self.effort)
        self._fit_first_steps(states[::every], choices[::every])

    @property
    def discount(self) -> float:
        return min(self.run.planning_discount, 1 - 1 / self.planning_horizon)

    @property
    def has_settled(self) -> bool:
        return self._slight_gains >= _SETTLED_ITERATIONS

    def policy(self) -> NetworkPolicy:
        planned = self.run.planning_discount
        return NetworkPolicy(
            simulator=self.simulator,
            features=self.values.hinges,
            weights=self.values.weights,
            lookahead_weight=self.run.lookahead_weight
            * (self.discount / planned if planned else 1),
            scenarios=self.scenarios.choosing,
        )

    def visitor(self) -> Visitor:
        """Return a way to log the outcomes of any action in any state."""
        return Visitor(self.policy().play(Learning(logged=1.0, scenarios=self.scenarios.backup)))

    def improve(self) -> Batch:
        self.iteration += 1
        before = self.policy()
        with Pool(self.run.jobs, report=lambda: self.run.progress("learning", 0.5)) as pool:
            batch, logs, states, has_run_away = self._play(pool.map)
            # Rewards that never vary suggest a goal that has not been found yet.
            rate = (
                _USUAL_ENDING_RATE if _rewards_are_equal(logs) else batch.terminated / batch.steps
            )
            self.ending_rate = max(self.ending_rate, rate)
            if self.ending_rate:
                logs += self._random_walks(states)
            growth = _SETTLED_HORIZON_GROWTH if self._slight_gains else HORIZON_GROWTH
            self.planning_horizon = min(growth * self.planning_horizon, LONGEST_HORIZON)
            self._fit(logs, pool.map, has_run_away=has_run_away)
        is_surprised = self.scenarios.explain_surprise(self.policy(), self.run.progress)
        # Where episodes end, a better ending may still be found, however steady the policy is.
        if self.settings.may_settle and self.iteration >= _FIRST_SETTLED and not self.ending_rate:
            is_slight = self._gain(before, states) < _SLIGHT_GAIN * abs(batch.earned / batch.steps)
            self._slight_gains = self._slight_gains + 1 if is_slight and not is_surprised else 0
        if self.iteration == self._next_scenarios:
            self._next_scenarios *= 3
            self._choose_scenarios(states)
        return batch

    def _gain(self, before: NetworkPolicy, states: list[State]) -> float:
        """Return what the policy gains in a step over an earlier one, by the present values."""
        policy, old, new = self.policy(), Visitor(before.play()), self.visitor()

        def worth(state: State, choice: int) -> float:
            rows = new.log(state, choice)[1:]
            later = rows[:, GOES_ON] * (policy.weights[0] + policy.values(rows[:, HEAD:]))
            return rows[:, CHANCE] @ (rows[:, REWARD] + policy.lookahead_weight * later)

        choices = [(state, new.choice(state), old.choice(state)) for state in states]
        gains = [abs(worth(one, a) - worth(one, b)) for one, a, b in choices if a != b]
        return sum(gains) / len(states)

    # Playing

    def _first_steps(self) -> tuple[list[State], list[int]]:
        """Play the user's rule, or else at random."""
        run, states, choices = self.run, [], []
        seed, limit = child_seed(run.seed, 0, 0), self._episode_limit(3)
        for step in islice(
            transitions(self.simulator, run.current, seed=seed, max_steps=limit), 1000
        ):
            run.progress("learning", 0.0)
            states.append(step.origin)
            choices.append(step.choice)
        return states, choices

    def _play(self, mapper: Mapper) -> tuple[Batch, list[Floats], list[State], bool]:
        """Play the greedy policy, with some exploration.

        Return its sums, its logs, a sample of its states, and whether a path has run away: that
        is, was far out both of the last times that it was looked at.
        """
        policy, exploration = self.policy(), self.settings.exploration
        steps_per_state = max(self.effort**2 * _CHEAP_LOOKS / (policy.looks + 5), 1)
        at_random = _RANDOM_SHARE * exploration
        play = policy.play(
            Learning(at_random, exploration - at_random, 1 / steps_per_state, self.scenarios.backup)
        )
        wanted = self.settings.steps or self.effort * min(FIRST_FITTED * self._growth, MOST_FITTED)
        steps = math.ceil(wanted * steps_per_state / PATHS)
        streams = [
            play.open(
                child_seed(self.run.seed, self.iteration, path), max_steps=self._episode_limit(path)
            )
            for path in range(PATHS)
        ]
        for path, earlier in self.paths.items():
            streams[path].state, streams[path].step = earlier.state, earlier.step

        def follow(stream: LoopStream) -> tuple[Batch, list[Floats], list[State]]:
            batch, logs, states = Batch(self.run.discount), [], []
            while left := min(steps - batch.steps, 1 + steps // 16):
                batch.add(stream.advance(left, left))
                logs.append(latest_log(stream))
                states.append(stream.state)
                self.scenarios.watch(stream.latest, logs[-1])
            return batch, logs, states

        batches, logs, states = zip(*mapper(follow, streams), strict=True)
        for batch in batches[1:]:
            batches[0].merge(batch)
        reaches = np.array([self._reaches([path[0], *path][-2:]) for path in states])
        self.paths = {at: one for at, one in enumerate(streams) if reaches[at, 1] < _OUTLYING}
        has_run_away = bool((reaches > FAR).all(axis=1).any())
        return batches[0], list(chain(*logs)), list(chain(*states)), has_run_away

    def _episode_limit(self, path: int) -> int:
        """Return how long an episode of a path may last. Short ones keep play near the start."""
        length, discount = 8 * self.planning_horizon * 0.8**path, self.run.discount
        if discount < 1:
            length = min(length, 10 / (1 - discount) * 0.7**path)
        if not self.run.objective.is_average:
            length = min(length, self.simulator.max_steps or length)
        return math.ceil(length)

    def _random_walks(self, states: list[State]) -> list[Floats]:
        """Log short random walks from states that lie far apart, so that a distant goal is found.

        The states that they pass are among the next starts, which spreads those further. Without
        endings, states are often unbounded, and such walks would only run away.
        """
        play = self.policy().play(
            Learning(at_random=1.0, logged=1.0, scenarios=self.scenarios.backup)
        )
        stream = play.open(child_seed(self.run.seed, self.iteration, PATHS), max_steps=None)
        starts, logs, passed = self._far_apart([*self.walk_starts, *states]), [], []
        for start in starts:
            stream.state = start
            for _ in range(3):
                stream.advance(3, 1)
                logs.append(latest_log(stream))
                passed.append(stream.state)
        self.walk_starts = [*passed, *starts]
        return logs

    def _most_scenarios(self) -> tuple[int, int]:
        """Return how many may be used to choose an action, and how many for its backup."""
        affordable = LOOKS // len(action_labels(self.simulator))
        usual = self.effort * min(max(affordable, FEWEST_SCENARIOS), MOST_SCENARIOS)
        choosing = self.settings.scenarios or math.ceil(usual)
        return choosing, max(choosing, math.ceil(math.sqrt(self.effort) * MOST_SCENARIOS))

    def _choose_scenarios(self, states: list[State]) -> None:
        candidates = int(self.effort**2 * _CANDIDATE_SCENARIOS)
        self.scenarios.choose(self.policy(), self._far_apart(states), candidates, self.run.progress)

    def _far_apart(self, states: list[State]) -> list[State]:
        """Pick states, each as far as can be from those before it. They repeat if they are few."""
        wanted, points = int(self.effort * _SPREAD_STATES), self._standardised(states)
        picks, distances = [0], np.full(len(points), np.inf)
        while len(picks) < wanted and distances.any():
            distances = np.minimum(distances, abs(points - points[picks[-1]]).sum(axis=1))
            picks.append(int(distances.argmax()))
        return [states[pick] for pick in np.resize(picks, wanted)]

    def _standardised(self, states: list[State]) -> Floats:
        return self.values.hinges.standardised(np.array([state_vector(one) for one in states]))

    def _reaches(self, states: list[State]) -> Floats:
        """Return how many standard deviations out each state lies."""
        return abs(self._standardised(states)).max(axis=1)

    # Fitting

    @property
    def _growth(self) -> float:
        return GROWTH ** min(self.iteration, 200)

    def _fit_first_steps(self, states: list[State], choices: list[int]) -> None:
        visitor, logs = self.visitor(), []
        for state, choice in zip(states, choices, strict=True):
            self.run.progress("learning", 0.0)
            logs.append(visitor.log(state, choice))
        backups = backups_of(np.concatenate(logs), self.discount, self.values.hinges)
        self.values = refitted(self.values, backups, 0.01, map)

    def _fit(self, logs: list[Floats], mapper: Mapper, *, has_run_away: bool) -> None:
        values, hinges = self.values, self.values.hinges
        logs = [log for log in logs if len(log)]
        held_out = np.concatenate(logs[::9])
        fitting = np.concatenate([log for at, log in enumerate(logs) if at % 9] or logs)
        self.met = logged_states(fitting)
        # Where episodes end, any number may be what leads to an ending that has not been met.
        counted = np.ones(self.codec.size)
        if not self.ending_rate:
            counted -= self.clocks.idle_numbers(fitting, self.visitor)
        points = np.clip(self.met, *(hinges.centre + np.c_[[-_OUTLYING, _OUTLYING]] * hinges.scale))
        points = np.where(hinges.counted, points, self.met)
        is_outdated = (counted != hinges.counted).any() or has_drifted(hinges, points)
        laid_out = relaid(hinges, points, counted, self.rng) if is_outdated else None
        batches = []
        for log in (fitting, held_out):
            backups = backups_of(log, self.discount, (laid_out or values).hinges)
            backups = anchored(backups, values, has_run_away=has_run_away)
            if self.ending_rate:
                share = _MOST_FIXED * min(self.ending_rate / _USUAL_ENDING_RATE, 1)
                backups = backups.bootstrapped(values, share, value_ceiling(fitting, self.discount))
            batches.append(backups.partway(values, STEP_SHARE))
        if laid_out:
            values = refitted(laid_out, batches[0], 0.01, mapper)
        units = LANES * math.ceil(min(LANES * self._growth - 8, self.settings.units) / LANES)
        if units > len(values.hinges.units):
            values = widened(values, points, units, self.rng)
        self.values, self.damping = retrained(
            values, (batches[0], batches[1]), self.damping, self.rng, mapper
        )


def _rewards_are_equal(logs: list[Floats]) -> bool:
    rewards = np.concatenate([log[log[:, SLOT] != ORIGIN, REWARD] for log in logs])
    return bool((rewards == rewards[:1]).all())
