"""How much the return varies from one episode to the next, by playing a model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearsight.analysis.action_values import Phases
from nearsight.analysis.explanations import explain_policy
from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.explanation import Explanation
from nearsight.core.model import ENDED, Model
from nearsight.models.assembly import outcomes_by_row, weighted_means

# A long-run average has no spread, so it is shown over windows of this many steps.
WINDOW = 100
_MOST_STEPS, _DRAWS, _EPISODES = 5000, 3_000_000, (1000, 10_000)
# Steps of less weight than this add nothing visible, so their expected value stands in for them.
_FAINT = 0.02


@dataclass(frozen=True, eq=False)
class Spread:
    """The returns of independent episodes.

    Attributes
    ----------
    window
        For a long-run average, the steps that each return is the mean of.
    cut_at
        The step from which long episodes were given their expected value, if that matters.
    mean_rewards
        Whether each step was paid its pair's mean reward, for want of a reward for each outcome.
    """

    returns: Floats
    window: int | None = None
    cut_at: int | None = None
    mean_rewards: bool = False


def model_spread(why: Explanation, seed: int = 0) -> Spread | None:
    """Play the policy. None in continuous time, or if the returns are not finite."""
    model, objective, rng = why.model, why._objective, np.random.default_rng(seed)
    is_average, discount = objective.is_average, objective.discount
    if model.event_rate or model.duration or (is_average and model.can_end):
        return None
    wanted = WINDOW if is_average else objective.steps_that_count(_FAINT) or math.inf
    steps = int(min(wanted, _MOST_STEPS))
    start = why.occupancy if is_average else model.start
    states: Ints = rng.choice(model.n_states, int(np.clip(_DRAWS // steps, *_EPISODES)), p=start)
    returns, playing = np.zeros(len(states)), np.arange(len(states))
    phases = Phases(model, why.policy, steps)
    played = np.zeros(model.n_rows + 1, bool)
    for phase in phases.steps:
        played[phases.rows_at(phase.start)] = True
    draws = _Draws(model, played[:-1])
    for phase in phases.steps:
        rows = phases.rows_at(phase.start)
        for step in phase:
            going = (states != ENDED) & (rows[states] >= 0)
            if not (playing := playing[going]).size:
                states = playing
                break
            states, rewards = draws.draw(rows[states[going]], rng)
            returns[playing] += discount**step * rewards
    if is_average:
        return Spread(returns / steps, WINDOW, mean_rewards=draws.mean_rewards)
    left = np.where(states == ENDED, 0.0, _values_at(why, steps)[states])
    returns[playing] += discount**steps * left
    cut_at = steps if steps < wanted and np.count_nonzero(left) > _FAINT * len(returns) else None
    spread = Spread(returns, cut_at=cut_at, mean_rewards=draws.mean_rewards)
    return spread if np.isfinite(returns).all() else None


class _Draws:
    """The outcomes of some rows, laid end to end so that one search draws for many episodes."""

    def __init__(self, model: Model, played: Bools) -> None:
        rows, following, probabilities, rewards = _outcomes(model, played)
        self.mean_rewards = np.allclose(rewards, model.rewards[rows], rtol=1e-9, atol=0)
        order = np.argsort(rows, kind="stable")
        self._following, self._rewards = following[order], rewards[order]
        self._totals = np.concatenate([[0.0], np.cumsum(probabilities[order])])
        self._first = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=model.n_rows))])

    def draw(self, rows: Ints, rng: np.random.Generator) -> tuple[Ints, Floats]:
        first, stop = self._first[rows], self._first[rows + 1]
        low, high = self._totals[first], self._totals[stop]
        found = self._totals.searchsorted(low + (high - low) * rng.random(len(rows)), "right") - 1
        found = np.minimum(found, stop - 1)
        return self._following[found], self._rewards[found]


def _outcomes(model: Model, played: Bools) -> tuple[Ints, Ints, Floats, Floats]:
    """List the row, next state, probability and reward of each outcome of the played rows."""
    parts: list[Sequence[np.ndarray]] = []
    unlisted = played.copy()
    if model.outcomes:
        rows, (_, _, following, probabilities, rewards) = outcomes_by_row(model, model.outcomes)
        means = weighted_means(rewards, probabilities, rows, model.n_rows)
        listed = rows, following, probabilities, rewards - means[rows]
        parts.append([column[played[rows]] for column in listed])
        unlisted[rows] = False
    rows = np.flatnonzero(unlisted)
    moves = model.transitions[rows].tocoo()
    parts.append((rows[moves.row], moves.col, moves.data, np.zeros(moves.nnz)))
    parts.append((rows, np.full(len(rows), ENDED), model.endings[rows], np.zeros(len(rows))))
    rows, following, probabilities, noise = map(np.concatenate, zip(*parts, strict=True))
    return rows, following, probabilities, model.rewards[rows] + noise


def _values_at(why: Explanation, step: int) -> Floats:
    horizon = why._objective
    if horizon.steps is None:
        return why.values
    if step < horizon.steps:
        return explain_policy(why.model, why.policy, horizon, step=step).values
    final = 0.0 if horizon.final_rewards is None else horizon.final_rewards
    return np.where(why.model.terminal, 0.0, final)
