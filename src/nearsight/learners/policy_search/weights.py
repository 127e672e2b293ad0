"""A policy's weights as the parameters of a search: how to vary them, and how to score them.

Linear policies are known here. Any other kind takes part by having `weights`, and a method
``_with_weights(flat_weights)`` that returns a copy. It may also have ``_search_directions``, with
the arguments and the result of `search_directions`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice, product
from typing import Any, cast

import numpy as np

from nearsight.core.aliases import Floats, Progress
from nearsight.core.policy import Policy
from nearsight.core.pool import Pool
from nearsight.core.results import Score
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Run, child_seed
from nearsight.core.statistics import unpaired_difference
from nearsight.core.streams import Budget, GreedyPlay
from nearsight.learners.action_values.policies import LinearActionPolicy
from nearsight.simulation import scoring
from nearsight.simulation.greedy import GreedyPolicy
from nearsight.simulation.play import policy_streams, transitions
from nearsight.simulation.rollouts import Rates
from nearsight.simulation.splitting import Splittable, pooled_score, split_rates

# A shorter run says more about its start than about the policy.
SHORTEST_RUN = 1000
# Noisy scores cannot steer more dimensions than this in a budget of minutes.
MOST_DIRECTIONS = 32
_GREEDY_SAMPLES, _ACTION_SAMPLES = 2000, 1000
# As shares of the largest component: mere rounding, and too slight to be stretched in full.
_NEGLIGIBLE, _SLIGHT = 1e-5, 0.03
_SPLIT_RUNS = 16


def has_weights(policy: Policy | None) -> bool:
    is_linear = isinstance(policy, GreedyPolicy | LinearActionPolicy)
    return is_linear or (hasattr(policy, "_with_weights") and hasattr(policy, "weights"))


def with_weights(policy: Any, weights: Floats) -> Any:
    if hasattr(policy, "_with_weights"):
        return policy._with_weights(weights)
    return replace(policy, weights=weights.reshape(policy.weights.shape))


@dataclass(frozen=True, eq=False)
class PolicyScores:
    """Scores a policy's variants: roughly when it is called, and surely in `compared`.

    Attributes
    ----------
    variant
        Builds one from a vector of parameters.
    """

    simulator: Simulator
    policy: Any
    run: Run
    variant: Callable[[Floats], Policy]

    @classmethod
    def of_weights(cls, simulator: Simulator, policy: Policy, run: Run) -> "PolicyScores":
        return cls(simulator, policy, run, partial(with_weights, policy))

    @cached_property
    def can_split(self) -> bool:
        """Whether the score is the return of whole episodes, on a domain that knows its danger."""
        is_whole = scoring.needs_endings(self.simulator, self.run.objective)
        stream = is_whole and policy_streams(self.simulator, self.policy, max_steps=None)(0)
        return isinstance(stream, Splittable)

    @cached_property
    def episode_length(self) -> int:
        if scoring.counts_endings(self.simulator, self.run.objective):
            return 0
        return scoring.episode_length(self.simulator, self.policy, scoring.PATIENCE, self.run) or 0

    def __call__(
        self, weights: Floats, seed: int, steps: int, progress: Progress
    ) -> tuple[float, int]:
        policy, run = self.variant(weights), replace(self.run, seed=seed, progress=progress)
        if self.can_split:
            rates = self._split(policy, steps, seed)
        else:
            length = self.episode_length
            rates = scoring.rough_rates(self.simulator, policy, steps, run, length=length)
        return rates.mean, rates.steps

    def compared(self, rival: Policy, steps: int, run: Run) -> list[Score]:
        """Return the rival's score, the policy's, and the first less the second."""
        policies = rival, self.policy
        if not self.can_split:
            return scoring.paired_scores(self.simulator, policies, Budget(steps=steps), run)
        seeds = [child_seed(run.seed, at) for at in range(_SPLIT_RUNS)]
        scores: list[Score] = []
        with Pool(run.jobs, report=lambda: run.progress("playing", len(scores) / 2)) as pool:
            for policy in policies:
                split = partial(self._split, policy, steps // _SPLIT_RUNS)
                scores.append(pooled_score(list(pool.map(split, seeds))))
        return [*scores, unpaired_difference(*scores)]

    def _split(self, policy: Policy, steps: int, seed: int) -> Rates:
        stream = cast(Splittable, policy_streams(self.simulator, policy, max_steps=None)(seed))
        return split_rates(stream, steps, np.random.default_rng(child_seed(seed, 0)))


def search_directions(simulator: Simulator, policy: Any, seed: int) -> Floats:
    """Return at most `MOST_DIRECTIONS` rows, each like the policy's flattened weights.

    They are the principal components of the features that the policy meets in play, each scaled
    to move its values by as much as those values vary already. So units do not matter.
    """
    if isinstance(policy, GreedyPolicy):
        return _of_state_values(simulator, policy, seed)
    if isinstance(policy, LinearActionPolicy):
        return _of_action_values(simulator, policy, seed)
    if hasattr(policy, "_search_directions"):
        return policy._search_directions(simulator, seed)
    count = policy.weights.size
    axes = np.linalg.qr(np.random.default_rng(seed).normal(size=(count, MOST_DIRECTIONS)))[0]
    return (float(np.linalg.norm(policy.weights)) or 1.0) * axes.T


def _of_state_values(simulator: Simulator, policy: GreedyPolicy, seed: int) -> Floats:
    """A choice turns on the differences between nearby states, such as one and the next."""
    features, rewards = zip(*islice(_steps(simulator, policy, seed), _GREEDY_SAMPLES), strict=True)
    changes = np.diff(features, axis=0)
    size = _size(changes @ policy.weights) or np.std(rewards) or 1.0
    directions = size * _components(changes)
    if len(directions) == MOST_DIRECTIONS and policy.weights.any():
        # Some were left out, so make room for how much the future counts against the reward.
        directions[-1] = policy.weights
    return directions


def _steps(simulator: Simulator, policy: GreedyPolicy, seed: int) -> Iterator[tuple[Floats, float]]:
    """Yield features and a reward for each step. A domain's own rollouts show no states."""
    limit, feature_set = simulator.max_steps, policy.feature_set
    stream: Any
    if feature_set.rollouts is None:
        stream = policy_streams(simulator, policy, max_steps=limit)(seed)
    else:
        weights, weight = policy.weights, policy.lookahead_weight
        play = GreedyPlay(
            weights=weights, lookahead_weight=weight, max_steps=limit, planning_discount=1.0
        )
        stream = feature_set.rollouts(play, seed)
    while True:
        step = stream.advance(1, 1)
        row = step.features[0] if feature_set.rollouts else feature_set.function(stream.state)
        yield np.array(row, float), step.rewards[0]


def _of_action_values(simulator: Simulator, policy: LinearActionPolicy, seed: int) -> Floats:
    """Only contrasts between actions matter. Smooth ones come first, as for quantities."""
    describe = policy.features._function()
    played = transitions(
        simulator,
        policy,
        seed=seed,
        max_steps=simulator.max_steps,
        record=lambda state: np.array(describe(policy._seen(state)), float).ravel(),
    )
    rows = np.array([step.origin for step in islice(played, _ACTION_SAMPLES)])
    values, components, actions = rows @ policy.weights.T, _components(rows), len(policy.weights)
    size = _size(values - values.mean(axis=1, keepdims=True)) or 1.0
    pairs = product(range(1, max(actions, 2)), range(len(components)))
    chosen = sorted(pairs, key=lambda pair: pair[0] * (pair[1] + 1))[:MOST_DIRECTIONS]
    angles = np.pi * (np.arange(actions) + 0.5) / actions
    return size * np.array(
        [np.kron(np.cos(waves * angles), components[at]) for waves, at in chosen]
    )


def _components(rows: Floats) -> Floats:
    """Return the leading weight vectors whose values on `rows` are uncorrelated and of size 1."""
    scales = np.sqrt(np.mean(rows**2, axis=0))
    used = np.flatnonzero(scales)
    if not used.size:
        return np.eye(MOST_DIRECTIONS, len(scales))[: len(scales)]
    _, sizes, axes = np.linalg.svd(rows[:, used] / scales[used], full_matrices=False)
    kept = min(MOST_DIRECTIONS, int(np.sum(sizes > _NEGLIGIBLE * sizes[0])))
    stretch = np.sqrt(len(rows)) / np.maximum(sizes[:kept], _SLIGHT * sizes[0])
    components = np.zeros((kept, len(scales)))
    components[:, used] = stretch[:, None] * axes[:kept] / scales[used]
    return components


def _size(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
