"""Solving a simulator exactly, when its states turn out to be few.

A network is smooth, and the best policy often is not: it turns on a deadline, or on one week of a
season. So the states that can follow those met in play are listed, by trying every action in the
backups' scenarios. If they fit a budget, the model that they make is solved exactly.

A queue or a backlog has no bound, so states are clipped to a box well beyond those met.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from nearsight.core.aliases import Floats, Ints
from nearsight.core.errors import InputError, SolverError
from nearsight.core.model import Model
from nearsight.exact.solver import ExactSolver
from nearsight.learners.driver import Training
from nearsight.learners.neural.learner import ValueLearner
from nearsight.simulation.lookahead import EVERY_ACTION
from nearsight.simulation.lookahead_kernels import (
    CHANCE,
    GOES_ON,
    HEAD,
    ORIGIN,
    REWARD,
    SLOT,
    row_keys,
)
from nearsight.simulation.scenarios import BACKUP_ERROR

# Listing so many takes about a second, compiled.
MOST_STATES, MOST_OUTCOMES = 30_000, 6_000_000
_STATES_AT_ONCE = 128
# The box reaches at least so far beyond the states met; further if it may hold a distant goal.
_MARGIN, _GOAL_MARGIN = 2, 200
# The column of an ending, until the number of states is known.
_ENDING = 2**30


class SolvedTable(NamedTuple):
    """The best choice in each listed state. It `is_exact` unless it clips or guesses a chance."""

    points: Floats
    choices: Ints
    is_exact: bool


def solved_table(learner: ValueLearner) -> SolvedTable | None:
    """Return None if the states are too many, or the model that they make has no optimum."""
    margins = (_GOAL_MARGIN, _MARGIN) if learner.ending_rate else (_MARGIN,)
    listings = (_Listing(learner, margin) for margin in margins)
    if (listing := next((one for one in listings if one.list_all()), None)) is None:
        return None
    run = replace(learner.run, warm_start=None, current=None)
    try:
        model = listing.model()
        policy = Training(partial(ExactSolver()._on_model, model), run).advance().fit().policy
    except (InputError, SolverError):
        return None
    choices = np.array(policy.actions(range(len(listing.points))), np.int64)  # type: ignore[union-attr]
    is_exact = not listing.is_clipped and learner.scenarios.error < BACKUP_ERROR
    return SolvedTable(np.array(listing.points), choices, is_exact)


class _Listing:
    """A search of states, which keeps the rows of a model.

    It goes on from the newest states, so that it soon finds out if they are too many.
    """

    def __init__(self, learner: ValueLearner, least_margin: int) -> None:
        self._learner, self._policy = learner, learner.policy()
        self._counted, met = learner.values.hinges.counted, learner.met
        margin = np.where(self._counted, np.ceil(np.ptp(met, axis=0) / 2) + least_margin, np.inf)
        self._box = met.min(axis=0) - margin, met.max(axis=0) + margin
        self.is_clipped = False
        self.points: list[Floats] = []
        self._positions: dict[int, int] = {}
        self._parts: list[tuple[Ints, Ints, np.ndarray, csr_array]] = []
        self._unvisited: list[int] = []
        self._positions_of(met)

    def list_all(self) -> bool:
        """Return whether every state could be listed within the budget."""
        learner, done, outcomes = self._learner, 0, 0
        visitor = learner.visitor()
        while self._unvisited:
            outcomes_each = outcomes / done if done else self._policy.looks
            too_many = len(self.points) * outcomes_each > learner.effort**2 * MOST_OUTCOMES
            if too_many or len(self.points) > MOST_STATES:
                return False
            learner.run.progress("learning", 0.5)
            logs, visited = [], self._unvisited[-_STATES_AT_ONCE:]
            del self._unvisited[-_STATES_AT_ONCE:]
            for position in visited:
                try:
                    state = learner.codec.from_numbers(self.points[position])
                    logs.append(visitor.log(state, EVERY_ACTION))
                except Exception:  # A clipped state may be one that the simulator refuses.
                    return False
                if visitor.is_log_full:
                    return False
            log = np.concatenate(logs)
            self._add_rows(log, np.array(visited))
            done, outcomes = done + len(logs), outcomes + len(log)
        return True

    def model(self) -> Model:
        """Return the model of the listed states. One more state, the last, stands for endings."""
        states, actions, rewards, blocks = zip(*self._parts, strict=True)
        moves, ending = vstack(blocks, "csr"), len(self.points)
        columns = np.minimum(moves.indices, ending)
        return Model.from_arrays(
            csr_array((moves.data, columns, moves.indptr), shape=(moves.shape[0], ending + 1)),
            np.concatenate(rewards),
            state_indices=np.concatenate(states),
            action_indices=np.concatenate(actions),
            terminal=[ending],
        )

    def _add_rows(self, log: Floats, visited: Ints) -> None:
        is_origin = log[:, SLOT] == ORIGIN
        states, log = visited[is_origin.cumsum() - 1][~is_origin], log[~is_origin]
        starts_pair = (np.diff(states, prepend=-1) != 0) | (np.diff(log[:, SLOT], prepend=-1) != 0)
        pairs, goes_on = starts_pair.cumsum() - 1, log[:, GOES_ON] > 0
        reached, rewards = log[goes_on, HEAD:], log[:, REWARD].copy()
        clipped = np.clip(reached, *self._box)
        if (is_outside := (clipped != reached).any(axis=1)).any():
            # The network says what clipping spares, so that the edge of the box is no refuge.
            spared = self._policy.values(clipped[is_outside]) - self._policy.values(
                reached[is_outside]
            )
            rewards[np.flatnonzero(goes_on)[is_outside]] -= np.maximum(spared, 0)
            self.is_clipped = True
        columns = np.full(len(log), _ENDING)
        columns[goes_on] = self._positions_of(clipped)
        chances = log[:, CHANCE] / np.bincount(pairs, log[:, CHANCE])[pairs]
        moves = csr_array((chances, (pairs, columns)), shape=(pairs[-1] + 1, _ENDING + 1))
        actions = log[starts_pair, SLOT].astype(np.int64)
        self._parts.append(
            (states[starts_pair], actions, np.bincount(pairs, chances * rewards), moves)
        )

    def _positions_of(self, points: Floats) -> Ints:
        """Return each state's position in the list, to which new states are added."""
        keys, firsts, inverse = np.unique(
            row_keys(np.ascontiguousarray(points), self._counted),
            return_index=True,
            return_inverse=True,
        )
        known = len(self.points)
        positions = np.array(
            [self._positions.setdefault(key, len(self._positions)) for key in keys.tolist()],
            np.int64,
        )
        self.points += list(points[firsts[positions >= known]])
        self._unvisited += range(known, len(self.points))
        return positions[inverse]
