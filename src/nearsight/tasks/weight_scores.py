"""Scoring other weights for a policy on a simulator: quickly to rank them, then surely."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from nearsight.core.aliases import Floats, Progress
from nearsight.core.objectives import Average, Objective
from nearsight.core.results import Score
from nearsight.core.seeds import child_seed
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Run, no_progress, part_of
from nearsight.core.statistics import unpaired_difference
from nearsight.core.streams import Budget
from nearsight.learners.search_directions import WeightedPolicy
from nearsight.simulation.estimators import episode_limit
from nearsight.simulation.play import policy_streams
from nearsight.simulation.returns import in_order, separate_episodes
from nearsight.simulation.rollouts import play
from nearsight.simulation.scoring import FADED, paired_scores
from nearsight.simulation.splitting import Rates, Splittable, pooled_score, split_rates

# An episode without a limit of its own is cut off at this many times the effort.
_PATIENCE = 4
_SPLIT_RUNS = 16


@dataclass(frozen=True, eq=False)
class WeightScores:
    """Called with flat weights, a seed and about how many steps, it is a `ScoreWeights`."""

    simulator: Simulator
    policy: WeightedPolicy
    objective: Objective
    progress: Progress = no_progress

    def with_weights(self, weights: Floats) -> WeightedPolicy:
        return replace(self.policy, weights=weights.reshape(self.policy.weights.shape))

    @cached_property
    def can_split(self) -> bool:
        """Whether the score is the return of whole episodes, on a domain that knows its danger."""
        is_whole = type(self.objective) is Objective and self._limit is None
        stream = is_whole and policy_streams(self.simulator, self.policy, max_steps=None)(0)
        return isinstance(stream, Splittable)

    @property
    def _limit(self) -> int | None:
        return episode_limit(self.simulator, self.objective, FADED)

    def __call__(self, weights: Floats, seed: int, effort: int) -> tuple[float, int]:
        policy = self.with_weights(weights)
        if self.can_split:
            rates = self._split(policy, seed, effort)
            return rates.earned / rates.endings, rates.steps
        if isinstance(self.objective, Average):
            return self._long_run(policy, seed, effort)
        return self._episodes(policy, seed, effort)

    def compared(self, rival: WeightedPolicy, steps: int, run: Run) -> list[Score]:
        """Return the rival's score, the policy's, and the first less the second."""
        if not self.can_split:
            return paired_scores(self.simulator, (rival, self.policy), Budget(steps=steps), run)
        new, old = (
            self._split_score(
                policy, steps, replace(run, progress=part_of(run.progress, "playing", at, 2))
            )
            for at, policy in enumerate((rival, self.policy))
        )
        return [new, old, unpaired_difference(new, old)]

    def _split_score(self, policy: WeightedPolicy, steps: int, run: Run) -> Score:
        runs: list[Rates] = []
        for rates in in_order(
            lambda at, _: self._split(policy, child_seed(run.seed, at), steps // _SPLIT_RUNS),
            _SPLIT_RUNS,
            run.jobs,
            lambda: run.progress("playing", len(runs) / _SPLIT_RUNS),
        ):
            runs.append(rates)
        return pooled_score(runs)

    def _split(self, policy: WeightedPolicy, seed: int, steps: int) -> Rates:
        stream = policy_streams(self.simulator, policy, max_steps=None)(seed)
        return split_rates(
            cast(Splittable, stream), steps, np.random.default_rng(child_seed(seed, 0))
        )

    def _long_run(self, policy: WeightedPolicy, seed: int, steps: int) -> tuple[float, int]:
        limit = None if self.simulator.explicit_states else steps
        streams = policy_streams(self.simulator, policy, max_steps=limit, synchronised=True)
        batch = play(streams, Budget(steps=steps), discount=1.0, seed=seed, progress=self.progress)
        # An ending forfeits all that follows, which a restart would hide.
        return batch.earned / batch.steps / (1 + batch.terminated) ** 2, batch.steps

    def _episodes(self, policy: WeightedPolicy, seed: int, effort: int) -> tuple[float, int]:
        """Double the episodes until they hold the effort, so that most candidates play as many."""
        simulator = replace(self.simulator, max_steps=self._limit or _PATIENCE * effort)
        returns: list[float] = []
        steps = 0
        while steps < effort / np.sqrt(2):
            run = Run(
                objective=self.objective,
                planning_discount=self.objective.discount,
                lookahead_weight=1.0,
                seed=child_seed(seed, len(returns)),
                progress=self.progress,
            )
            played = separate_episodes(simulator, policy, len(returns) or 1, run)
            returns, steps = returns + played.returns.tolist(), steps + played.steps
        return float(np.mean(returns)), steps
