"""Policy iteration with a small network, which sets its own scales, batches and horizons."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Progress, State
from nearsight.core.objectives import Average
from nearsight.core.pool import interrupts_held
from nearsight.core.seeds import child_seed
from nearsight.core.simulator import Simulator, action_labels, state_vector
from nearsight.core.solver import Run
from nearsight.jit.float_lanes import LANES
from nearsight.learners.backups import FAR, backups_of, logged_states, value_ceiling
from nearsight.learners.exploring_starts import STARTS, far_apart, rewards_are_equal, walks
from nearsight.learners.hinge_layout import blank_values, has_drifted, relaid, widened
from nearsight.learners.network_fit import Mapper, refitted, retrained
from nearsight.learners.runaways import anchored
from nearsight.simulation.episodes import transitions
from nearsight.simulation.network_play import AT_RANDOM, Learning
from nearsight.simulation.network_policy import NetworkPolicy
from nearsight.simulation.outcome_rows import Scenarios
from nearsight.simulation.play_loop import LoopStream
from nearsight.simulation.rollouts import Batch
from nearsight.simulation.scenario_reduction import count_draws, reduced_scenarios, spread_scenarios
from nearsight.simulation.transitions import state_matrix

PATHS = 8
# Planning starts short-sighted, because a poor policy may have no finite values at all.
FIRST_HORIZON, HORIZON_GROWTH, LONGEST_HORIZON = 12.0, 1.25, 1e7
# The states that an iteration fits to, and how they and the network grow.
FIRST_STATES, MOST_STATES, GROWTH = 1500, 24_000, 1.08
# The share of the residuals that a step sets out to remove.
STEP_SHARE = 0.7
# Where episodes end, the share of next values that a step holds fixed; less if they last long.
_MOST_FIXED, _USUAL_ENDING_RATE = 0.1, 0.01
# Where a decision looks at fewer next states than this, more are played than are fitted to.
_CHEAP_LOOKS = 250
# A path that ends this many standard deviations out starts afresh.
_OUTLYING = 6


class Plan(NamedTuple):
    """A solver's settings, with nothing left open."""

    units: int
    scenarios: int
    exploration: float


class Learner:
    """The state of one run. Each call of `improve` plays a batch, and fits the values to it."""

    def __init__(self, simulator: Simulator, plan: Plan, run: Run) -> None:
        self.simulator, self.plan, self.run = simulator, plan, run
        self.rng = np.random.default_rng(child_seed(run.seed, 0))
        self.iteration, self.damping, self.ending_rate = 0, 1.0, 0.0
        self.horizon = FIRST_HORIZON if run.current is None else 100.0
        self.streams: dict[int, LoopStream] = {}
        self.starts: list[State] = []
        self.scenarios = (
            Scenarios.none() if simulator.outcomes else spread_scenarios(4, 1, self.rng)
        )
        self.richer: Scenarios | None = None
        states, choices = self._first_steps()
        self.values = blank_values(state_matrix(tuple(map(state_vector, states))), LANES, self.rng)
        self.is_compiled = self.policy()._play(simulator).is_compiled
        self._choose_scenarios(states)
        self._evaluate(states, choices)

    def policy(self) -> NetworkPolicy:
        planned = self.run.planning_discount
        return NetworkPolicy(
            simulator=self.simulator,
            features=self.values.hinges,
            weights=self.values.weights,
            lookahead_weight=self.run.lookahead_weight
            * (self.discount / planned if planned else 1),
            scenarios=self.scenarios,
        )

    @property
    def discount(self) -> float:
        return min(self.run.planning_discount, 1 - 1 / self.horizon)

    def improve(self) -> Batch:
        self.iteration += 1
        with _threads(self.run.jobs if self.is_compiled else 1, self.run.progress) as mapper:
            batch, logs, states = self._play(mapper)
            # Rewards that never vary suggest a goal that has not been found yet.
            rate = _USUAL_ENDING_RATE if rewards_are_equal(logs) else batch.terminated / batch.steps
            self.ending_rate = max(self.ending_rate, rate)
            if self.ending_rate:
                logs += self._explore(states)
            self.horizon = min(HORIZON_GROWTH * self.horizon, LONGEST_HORIZON)
            self._fit(logs, mapper, has_run_away=self._has_run_away(states))
        if self.iteration in (3, 10, 30, 100, 300):
            self._choose_scenarios(states)
        return batch

    def _play(self, mapper: Mapper) -> tuple[Batch, list[Floats], list[State]]:
        looks = len(action_labels(self.simulator)) * (len(self.scenarios.chances) or 16)
        thinning = min(max(_CHEAP_LOOKS / (looks + 5), 1), 30) if self.is_compiled else 1
        play = self.policy()._play(
            self.simulator, Learning(self.plan.exploration, 1 / thinning, self.richer)
        )
        wanted = min(FIRST_STATES * GROWTH ** min(self.iteration, 200), MOST_STATES) / (
            1 if self.is_compiled else 4
        )
        steps = int(wanted * thinning / PATHS)
        streams = [
            play.open(child_seed(self.run.seed, self.iteration, path), max_steps=self._length(path))
            for path in range(PATHS)
        ]
        for path, earlier in self.streams.items():
            streams[path].take_over(earlier)
        batches, states = [Batch(self.run.discount) for _ in streams], []
        logs: list[Floats] = []

        def advance(path: int) -> Floats:
            left = min(steps - batches[path].steps, 1 + steps // 16)
            batches[path].add(streams[path].advance(left, left))
            return play.drain()

        while batches[0].steps < steps:
            logs += mapper(advance, range(PATHS))
            states += [stream.state for stream in streams]
        for batch in batches[1:]:
            batches[0].merge(batch)
        near = np.flatnonzero(self._reaches(states[-PATHS:]) < _OUTLYING)
        self.streams = {path: streams[path] for path in near.tolist()}
        return batches[0], logs, states

    def _explore(self, states: list[State]) -> list[Floats]:
        """Without endings, states are often unbounded, and such walks would only run away."""
        play = self.policy()._play(self.simulator, Learning(AT_RANDOM, 1.0, self.richer))
        count = STARTS if self.is_compiled else STARTS // 4
        starts = far_apart([*self.starts, *states], self.values.hinges, count)
        logs, passed = walks(play, starts, child_seed(self.run.seed, self.iteration, PATHS))
        self.starts = [*passed, *starts]
        return logs

    def _reaches(self, states: list[State]) -> Floats:
        """Return how many standard deviations out each state lies."""
        points = np.array([state_vector(state) for state in states])
        return abs(self.values.hinges.standardised(points)).max(axis=1)

    def _has_run_away(self, states: list[State]) -> bool:
        """Whether some path was far out both of the last times that it was looked at."""
        return bool(
            (self._reaches(states[-2 * PATHS :]).reshape(-1, PATHS) > FAR).all(axis=0).any()
        )

    def _fit(self, logs: list[Floats], mapper: Mapper, *, has_run_away: bool) -> None:
        values, hinges = self.values, self.values.hinges
        parts = [log for index, log in enumerate(logs) if index % (PATHS + 1)], logs[:: PATHS + 1]
        fitting, held_out = map(np.concatenate, parts)
        points = np.clip(
            logged_states(fitting), *(hinges.centre + np.c_[[-_OUTLYING, _OUTLYING]] * hinges.scale)
        )
        batches = [backups_of(log, self.discount, hinges) for log in (fitting, held_out)]
        batches = [anchored(one, values, has_run_away=has_run_away) for one in batches]
        if self.ending_rate:
            share = _MOST_FIXED * min(self.ending_rate / _USUAL_ENDING_RATE, 1)
            ceiling = value_ceiling(fitting, self.discount)
            batches = [one.bootstrapped(values, share, ceiling) for one in batches]
        batches = [one.partway(values, STEP_SHARE) for one in batches]
        if has_drifted(hinges, points):
            values = refitted(relaid(hinges, points, self.rng), batches[0], 0.01, mapper)
        units = LANES * math.ceil(
            min(LANES * GROWTH ** min(self.iteration, 200) - 8, self.plan.units) / LANES
        )
        if units > len(values.hinges.units):
            values = widened(values, points, units, self.rng)
        self.values, self.damping = retrained(
            values, (batches[0], batches[1]), self.damping, self.rng, mapper
        )

    def _length(self, path: int) -> int:
        """Return how long an episode of a path may last. Short ones keep play near the start."""
        length, discount = 8 * self.horizon * 0.8**path, self.run.discount
        if discount < 1:
            length = min(length, 10 / (1 - discount) * 0.7**path)
        if not isinstance(self.run.objective, Average):
            length = min(length, self.simulator.max_steps or length)
        return math.ceil(length)

    def _first_steps(self) -> tuple[list[State], list[int]]:
        """Play the user's rule, or else at random."""
        run, states, choices = self.run, [], []
        play = transitions(
            self.simulator, run.current, seed=child_seed(run.seed, 0, 0), max_steps=self._length(3)
        )
        for step in islice(play, 1000):
            run.progress("learning", 0.0)
            states.append(step.origin)
            choices.append(step.choice)
        return states, choices

    def _evaluate(self, states: list[State], choices: list[int]) -> None:
        play = self.policy()._play(self.simulator, Learning(logged=1.0, scenarios=self.richer))
        visit, logs = play.visitor(), []
        for state, choice in zip(states, choices, strict=True):
            self.run.progress("learning", 0.0)
            visit(state, choice)
            logs.append(play.drain())
        self.values = refitted(
            self.values,
            backups_of(np.concatenate(logs), self.discount, self.values.hinges),
            0.01,
            map,
        )

    def _choose_scenarios(self, states: list[State]) -> None:
        if self.simulator.outcomes is not None:
            return
        fine, probes = (4096, 96) if self.is_compiled else (256, 32)
        states = far_apart(states, self.values.hinges, probes)
        scenarios = spread_scenarios(fine, count_draws(self.simulator, states, self.rng), self.rng)
        most = self.plan.scenarios, max(self.plan.scenarios, 64 if self.is_compiled else 32)
        self.scenarios, self.richer = reduced_scenarios(
            replace(self.policy(), scenarios=scenarios), states, most, self.rng, self.run.progress
        )


@contextmanager
def _threads(jobs: int, progress: Progress) -> Iterator[Mapper]:
    """Yield a `map` that runs on threads, keeps the order, and shows life after each result."""
    pool = ThreadPoolExecutor(jobs)

    def on_threads(task: Callable[[Any], Any], items: Any) -> Iterator[Any]:
        with interrupts_held():
            pending = deque(pool.submit(task, item) for item in items)
        while pending:
            with interrupts_held():
                result = pending.popleft().result()
            yield result

    def mapper(task: Callable[[Any], Any], items: Any) -> Iterator[Any]:
        for result in on_threads(task, items) if jobs > 1 else map(task, items):
            progress("learning", 0.5)
            yield result

    try:
        yield mapper
    finally:
        pool.shutdown(cancel_futures=True)
