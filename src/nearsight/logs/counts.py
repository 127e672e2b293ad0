"""Counting a log's transitions, and the model that the counts suggest."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack, vstack

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.log import Log
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.core.results import Coverage
from nearsight.core.statistics import TIE
from nearsight.logs.episodes import absorbing_states, episode_steps, follows_on
from nearsight.models.distinct_rows import number_rows

EVERY_ROW = slice(None)


class Tally:
    """Numbers the (state, action) pairs of a log, so that any part of it can be counted.

    Each distinct vector of a log without labels becomes a state, and `points` holds them.
    """

    def __init__(self, log: Log) -> None:
        self.points: Floats | None = None
        if log.states is None:
            log, self.points = _numbered(log)
        self.log, self.actions = log, log.actions
        self.states = np.asarray(log.states)
        columns = [log.origins, log.choices]
        self.row_pairs, firsts = number_rows(columns, [len(self.states), len(log.actions)])
        self.pair_states, self.pair_actions = (own[firsts].astype(np.int64) for own in columns)

    @cached_property
    def left(self) -> Bools:
        """Which states some transition left."""
        return np.bincount(self.pair_states, minlength=len(self.states)) > 0

    @cached_property
    def absorbing(self) -> Bools:
        """Which states are never left because episodes end there."""
        log, is_unleft = self.log, ~self.left
        if self.points is not None or not is_unleft.any():
            return is_unleft
        reached = np.bincount(log.destinations[~log.terminated], minlength=len(is_unleft)) > 0
        if log.terminated.any():  # This log marks its endings.
            return is_unleft & ~reached
        steps = episode_steps(log)
        if steps is None and not np.ptp(np.bincount(self.row_pairs)):
            return is_unleft  # Every pair was tried equally often, so these states have none.
        stops = ~np.append(follows_on(log)[1:], False)
        at_end = np.zeros(len(log), bool) if steps is None else steps == steps.max()
        if log.periods is not None:
            at_end |= log.periods == log.periods.max()
        found = absorbing_states(self.left, log.destinations[stops], at_end[stops], len(log))
        return found | (is_unleft & ~reached)

    def count(self, rows: Bools | Ints | slice = EVERY_ROW) -> Counts:
        """Count some of the log's rows."""
        pairs, ended = self.row_pairs[rows], self.log.terminated[rows]
        n_pairs = len(self.pair_states)
        cells = pairs[~ended], self.log.destinations[rows][~ended].astype(np.int32)
        ones = np.ones(len(cells[0]), np.int32)
        return Counts(
            tally=self,
            rows=rows,
            visits=np.bincount(pairs, minlength=n_pairs),
            rewards=np.bincount(pairs, self.log.rewards[rows], n_pairs).astype(float),
            endings=np.bincount(pairs[ended], minlength=n_pairs),
            # The copy frees the room that repeated cells took.
            moves=csr_array((ones, cells), shape=(n_pairs, len(self.states))).copy(),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Counts:
    """Totals over some rows of a log, for each pair of the whole log.

    Attributes
    ----------
    rows
        Which of the log's rows were counted.
    visits, rewards, endings
        Shape (n_pairs,).
    moves
        Shape (n_pairs, n_states), without the transitions that ended.
    measured
        What has been worked out from these counts, since every trial of a search asks again.
    """

    tally: Tally
    rows: Bools | Ints | slice
    visits: Ints
    rewards: Floats
    endings: Ints
    moves: csr_array
    measured: dict[Any, Any] = field(default_factory=dict, init=False)

    def by_state(self, totals: Floats | Ints | Bools) -> Floats:
        """Add up a total for each pair over the actions of each state."""
        return np.bincount(self.tally.pair_states, totals, len(self.tally.states)).astype(float)

    @cached_property
    def unknown(self) -> Bools:
        """The states from which an episode would go on, though no counted row says how."""
        return (self.by_state(self.visits) == 0) & ~self.tally.absorbing

    def ahead(self, values: Floats) -> Floats:
        """Return the value of where each counted row leads."""
        log = self.tally.log
        return np.where(log.terminated[self.rows], 0.0, values[log.destinations[self.rows]])

    def moments(self, amounts: Floats) -> tuple[Floats, Floats]:
        """Return each pair's mean and sum of squared errors, of an amount for each counted row."""
        pairs, size = self.tally.row_pairs[self.rows], len(self.visits)
        means = np.bincount(pairs, amounts, size) / np.maximum(self.visits, 1)
        errors = amounts - means[pairs]
        errors[np.abs(errors) <= TIE * np.abs(amounts).max(initial=0)] = 0
        return means, np.bincount(pairs, errors**2, size).astype(float)

    def backups(self, values: Floats, discount: float) -> tuple[Floats, Floats]:
        """Return the `moments` of the reward plus the discounted value of the next state."""
        return self.moments(self.tally.log.rewards[self.rows] + discount * self.ahead(values))

    def outcomes(self) -> csr_array:
        """Return `moves`, with a last column for the endings."""
        return hstack([self.moves, self.endings[:, None]], format="csr", dtype=float)

    def playable(self, min_count: int) -> Ints:
        """Return the pairs seen `min_count` times, and a state's most seen if it has none such."""
        needed = np.clip(self.most_visits, 1, min(min_count, len(self.tally.log)))
        return np.flatnonzero(self.visits >= needed[self.tally.pair_states])

    def model(self, min_count: int = 1) -> Model:
        """Return the most likely model, with a row for each playable pair."""
        tally, pairs = self.tally, self.playable(min_count)
        visits = self.visits[pairs]
        moves = self.moves if len(pairs) == len(self.visits) else self.moves[pairs]
        is_labelled = tally.points is None
        return Model(
            states=tally.states,
            actions=tally.actions,
            start=self.by_state(self.visits) / self.visits.sum(),
            transitions=scaled_rows(moves, 1 / visits),
            rewards=self.rewards[pairs] / visits,
            endings=self.endings[pairs] / visits,
            first_row=np.searchsorted(tally.pair_states[pairs], np.arange(len(tally.states) + 1)),
            row_actions=tally.pair_actions[pairs].astype(np.int32),
            components=tally.log.components if is_labelled else None,
            state_order=tally.log.state_order if is_labelled else None,
            action_order=tally.log.action_order,
        )

    def coverage(self, min_count: int) -> Coverage:
        """Say how much was seen, and how much of it often enough."""
        states = int(np.count_nonzero(self.most_visits))
        return Coverage(
            transitions=int(self.visits.sum()),
            states=states,
            pairs=int(np.count_nonzero(self.visits)),
            possible_pairs=states * len(self.tally.actions),
            usable_pairs=int(np.count_nonzero(self.visits >= min_count)),
            fallback_states=states - int(np.count_nonzero(self.most_visits >= min_count)),
            min_count=min_count,
        )

    @cached_property
    def checksum(self) -> str:
        """Recognise the same transitions in any order, whether read as rewards or as costs."""
        digest = sha256(f"{np.abs(self.rewards).sum():.8e}".encode())
        for part in (self.tally.pair_actions, self.visits, self.moves.indices, self.moves.data):
            digest.update(part.astype("<i8").tobytes())
        return digest.hexdigest()[:16]

    @cached_property
    def most_visits(self) -> Ints:
        """How often each state's most recorded action was seen."""
        most = np.zeros(len(self.tally.states), np.int64)
        np.maximum.at(most, self.tally.pair_states, self.visits)
        return most


def scaled_rows(matrix: csr_array, scales: Floats) -> csr_array:
    """Multiply each row by its scale. The result shares the matrix's indices."""
    data = np.repeat(scales, np.diff(matrix.indptr))
    data *= matrix.data
    return csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def _numbered(log: Log) -> tuple[Log, Floats]:
    """Replace a log's vectors by their positions among the distinct ones, and return those."""
    # Adding zero gives -0.0 the bytes of 0.0.
    vectors = np.concatenate([log.origins, log.destinations[~log.terminated]]) + 0.0
    vectors = np.ascontiguousarray(vectors)
    as_bytes = vectors.view(f"V{vectors[0].nbytes}").ravel()
    _, firsts, positions = np.unique(as_bytes, return_index=True, return_inverse=True)
    destinations = np.zeros(len(log), np.int64)
    destinations[~log.terminated] = positions[len(log) :]
    numbered = replace(
        log, states=np.arange(len(firsts)), origins=positions[: len(log)], destinations=destinations
    )
    return numbered, vectors[firsts]


def without_unknown_states(counts: Counts) -> Counts:
    """Lead the moves into unknown states to the commonest state instead.

    Over an endless run any such move is bound to happen, and as an ending it would leave nothing.
    """
    visits, moves = counts.by_state(counts.visits), counts.moves
    targets = np.where(counts.unknown, visits.argmax(), np.arange(len(visits))).astype(np.int32)
    led = csr_array((moves.data, targets[moves.indices], moves.indptr), shape=moves.shape)
    return replace(counts, moves=led)


def with_self_loops(model: Model) -> Model:
    """Let each state that was never left stay as it is, and so be paid its final reward."""
    idle = np.flatnonzero(model.terminal)
    order = np.argsort(np.r_[model.row_states, idle], kind="stable")
    stays = diags_array(np.ones(model.n_states), format="csr")[idle]
    return replace(
        model,
        transitions=vstack([model.transitions, stays], format="csr")[order],
        rewards=np.r_[model.rewards, np.zeros(len(idle))][order],
        endings=np.r_[model.endings, np.zeros(len(idle))][order],
        first_row=model.first_row + np.r_[0, np.cumsum(model.terminal)],
        row_actions=np.r_[model.row_actions, np.full(len(idle), NO_ACTION, np.int32)][order],
    )
