"""A Markov decision process whose probabilities are known."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nearsight.core.actions import Box
from nearsight.core.aliases import Bools, Floats, Ints, Label, Labels, Progress, State
from nearsight.core.errors import InputError
from nearsight.core.notes import keeps_notes

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from scipy.sparse import csr_array

    from nearsight.core.simulator import Simulator

MAX_STATES = 2_000_000

ENDED = -1
# Solving never reads outcomes, so a large model is spared their memory.
MOST_OUTCOMES = 2_000_000


class Outcomes(NamedTuple):
    """One entry for each outcome, in any order, with rewards or costs as the user gave them.

    States and actions are positions in the model's, and a next state may be `ENDED`. Entries of
    pairs that the model lacks are ignored.
    """

    states: Ints
    actions: Ints
    next_states: Ints
    probabilities: Floats
    rewards: Floats


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    """One sparse row for each available (state, action) pair, grouped by state.

    Build one with `read_model` or one of the `from_` methods, which check their input.
    A state without rows is terminal and worth 0.

    Attributes
    ----------
    states, actions
        The labels, in order. Every array over states follows `states`.
    start
        Shape (n_states,). The distribution over which a policy's values are averaged.
    discount
        The default of a built-in model, or None.
    transitions
        Shape (n_rows, n_states), float64. Row i sums to ``1 - endings[i]``. Within a row,
        columns may be out of order, and repeats add up.
    rewards, endings
        Shape (n_rows,). The expected reward, and the probability that the episode ends.
    first_row
        Shape (n_states + 1,), int64. State s owns rows ``first_row[s]:first_row[s + 1]``.
    row_actions
        Shape (n_rows,). Each row's position in `actions`, rising within a state;
        -1 for the one row that pays a terminal state's own reward.
    components
        The names of a state's parts, if the states are tuples.
    state_order, action_order
        Positions in `states` and `actions`, in the order to show them; None if that is theirs.
    event_rate
        In continuous time, the steps in a unit of time of the uniformised chain.
        `transitions`, `rewards` and `endings` are then those of one such step.
    outcomes
        What each outcome pays, if rewards were given by outcome and are not too many.
        Only the spread of returns uses it.
    time_limit
        The steps after which the environment that the model came from truncates an episode.
    measures
        By name, each of shape (n_rows,): the expected amount, as `rewards` is of the reward.
    duration, durations
        The name of the measure that is the time a step takes, if steps differ in length; and the
        outcomes with that time in the place of their rewards, if they are not too many.
    cost_evidence
        What shows that the rewards are costs, if anything does. Such a model must be minimised.
    unlisted_costs
        A question about pairs that a list of rewards left out, to ask if the model is minimised.
    notes
        What was assumed or left out in building it.
    """

    states: Labels
    actions: Labels
    start: Floats
    transitions: csr_array
    rewards: Floats
    endings: Floats
    first_row: Ints
    row_actions: Ints
    discount: float | None = None
    components: tuple[str, ...] | None = None
    state_order: Ints | None = None
    action_order: Ints | None = None
    event_rate: float | None = None
    outcomes: Outcomes | None = None
    time_limit: int | None = None
    measures: Mapping[str, Floats] = field(default_factory=dict)
    duration: str | None = None
    durations: Outcomes | None = None
    cost_evidence: str | None = None
    unlisted_costs: str | None = None
    notes: tuple[str, ...] = ()

    @staticmethod
    @keeps_notes
    def from_arrays(
        transitions: Any,
        rewards: Any,
        *,
        action_axis: int | None = None,
        state_indices: ArrayLike | None = None,
        action_indices: ArrayLike | None = None,
        states: Iterable[Label] | None = None,
        actions: Iterable[Label] | None = None,
        terminal: Any = None,
        start: Any = None,
    ) -> Model:
        """Build a model of S states and A actions from dense or sparse arrays.

        Parameters
        ----------
        transitions
            Shape (A, S, S), (S, A, S) or (S, S, A); a list of A matrices of shape (S, S), or a
            mapping from actions to them; or one matrix with S columns and a row for each pair.
            A row of zeros, or None, marks an unavailable action. Pandas frames are matched by
            label, and supply `states` and `actions`.
            A float64 CSR matrix that needs no change is shared, so do not edit it afterwards.
        rewards
            Shape (S, A) or (S,); one for each row of a single matrix; or one for each transition,
            laid out like `transitions`. A masked entry, a reward of ``-inf`` or a cost of ``inf``
            marks an unavailable action. With shape (S,), a terminal state pays on arrival.
        action_axis
            0 if `transitions` is indexed by action first (pymdptoolbox), 1 if by state first
            (QuantEcon), 2 if by action last. Needed only where the shape does not tell.
        state_indices, action_indices
            The pair that each row of a single matrix belongs to, when not every pair has a row.
        states, actions
            Labels, in the order of the arrays. By default, the numbers from 0.
        terminal
            The labels of states that end an episode, or a boolean mask. Their rows are ignored.
        start
            A state's label, a mapping from labels to probabilities, or an array of shape (S,).
            By default, uniform over all states.
        """
        from nearsight.models.arrays import Arrays, rows_from_arrays

        given = Arrays(
            transitions, rewards, action_axis, state_indices, action_indices, states, actions
        )
        return rows_from_arrays(given).model(terminal=terminal, start=start)

    @staticmethod
    @keeps_notes
    def from_function(
        outcomes: Callable[[State, Any], Iterable[tuple[Any, ...]]],
        *,
        start: Any,
        actions: int | Sequence[Label] | Box | Callable[[State], Iterable[Label]],
        legal: Callable[[State], Any] | None = None,
        allowed: Callable[[State, Any], bool] | None = None,
        rates: bool = False,
        reward_rate: Callable[[State, Any], float] | None = None,
        duration: str | None = None,
        max_states: int = MAX_STATES,
        progress: Progress | None = None,
    ) -> Model:
        """Build the model of all the states that can be reached from `start`, in sorted order.

        Parameters
        ----------
        outcomes
            ``outcomes(state, action)`` lists or yields ``(probability, next_state, reward)``,
            with `terminated` as a fourth item if wanted, and a dictionary of measures as the last.
            Repeated next states add up.
        start
            A state, such as a number or a tuple, or a mapping from states to probabilities.
        actions
            How many there are, for actions 0, 1, 2 and so on; their labels; a `Box` of whole
            numbers; or a function that lists those of a state. A state with none is terminal.
        legal
            ``legal(state)`` returns one boolean for each action. By default all are legal.
        allowed
            In place of `legal`, ``allowed(state, action)`` tells whether one action may be taken.
        rates
            Time is continuous: an outcome's first item is its rate, and its reward is paid on the
            jump. Discounts and averages are then per unit of time.
        reward_rate
            With `rates`, ``reward_rate(state, action)`` accrues per unit of time between jumps.
        duration
            The name of the measure that is the time a step takes. Discounts and averages are then
            per unit of that time.
        max_states
            The search is refused when it finds more.
        progress
            ``progress(stage, share)`` is told the share of the states found that were visited.
        """
        from nearsight.models.definition import Definition, starts_of
        from nearsight.models.state_search import searched_model

        definition = Definition(
            outcomes=outcomes,
            starts=starts_of(start),
            actions=actions,
            legal=legal,
            allowed=allowed,
            rates=rates,
            reward_rate=reward_rate,
            duration=duration,
        )
        return searched_model(definition, max_states=max_states, progress=progress)

    @staticmethod
    @keeps_notes
    def from_simulator(
        simulator: Simulator, *, max_states: int = MAX_STATES, progress: Progress | None = None
    ) -> Model:
        """Build the model that a simulator plays, by going through the draws of `reset` and `step`.

        They may call `integers`, `choice`, `poisson`, `binomial` and `geometric`, and compare
        ``random()`` with numbers. Far tails are cut, with a note. If the simulator has `outcomes`,
        that is used in the place of `step`. States that are arrays are labelled by tuples.
        `max_states` and `progress` are as for `from_function`.
        """
        from nearsight.models.replays import simulated_model

        return simulated_model(simulator, max_states=max_states, progress=progress)

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_rows(self) -> int:
        return len(self.rewards)

    @cached_property
    def terminal(self) -> Bools:
        """Which states have no rows."""
        return np.diff(self.first_row) == 0

    @cached_property
    def can_end(self) -> bool:
        """Whether an episode can end."""
        return bool(self.endings.any() or self.terminal.any())

    @cached_property
    def row_states(self) -> Ints:
        """Each row's position in `states`."""
        return np.repeat(np.arange(self.n_states, dtype=np.int32), np.diff(self.first_row))

    def _negated(self) -> Model:
        """Turn costs into rewards."""
        if self.unlisted_costs:
            raise InputError(self.unlisted_costs)
        return replace(self, rewards=-self.rewards, cost_evidence=None)

    def __repr__(self) -> str:
        return (
            f"Model({self.n_states:,} states, {len(self.actions):,} actions, "
            f"{self.transitions.nnz:,} transitions)"
        )
